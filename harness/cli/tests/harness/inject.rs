//! Each effect of `inject` bites the chosen client and no other, and `lift` restores service.

use futures::StreamExt;
use futures::stream::BoxStream;
use hubspoke::{Check, Clusters};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{WatchEvent, WatchParams};
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::support::*;

/// A ServiceAccount that may do anything, and its ConfigMaps in `default`.
struct Account(kube::Api<ConfigMap>);

struct Events(BoxStream<'static, kube::Result<WatchEvent<ConfigMap>>>);

impl Account {
    async fn new(main: &mut Clusters, name: &str) -> Self {
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        });
        main.apply("main", binding).await.unwrap();
        main.apply("main", json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}))
            .await
            .unwrap();
        let kubeconfig = Kubeconfig::from_yaml(&main.account_kubeconfig("main", "default", name).await.unwrap());
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig.unwrap(), &Default::default()).await.unwrap();
        config.default_retry = false;
        Self(kube::Api::namespaced(config.try_into().unwrap(), "default"))
    }

    /// The status of the answer, if there is one.
    async fn create(&self, name: &str) -> Option<u16> {
        match self.0.create(&Default::default(), &serde_json::from_value(config_map(name, Value::Null)).unwrap()).await
        {
            Ok(_) => Some(201),
            Err(kube::Error::Api(status)) => Some(status.code),
            Err(_) => None,
        }
    }

    async fn watch(&self) -> Events {
        let now = self.0.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
        Events(self.0.watch(&WatchParams::default().disable_bookmarks(), &now).await.unwrap().boxed())
    }
}

impl Events {
    async fn next(&mut self) -> String {
        match timeout(LONG, self.0.next()).await.unwrap().transpose().unwrap() {
            Some(WatchEvent::Added(object)) => object.metadata.name.unwrap(),
            Some(WatchEvent::Error(status)) => format!("{} {}", status.code, status.reason),
            other => format!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn rules_on_one_cluster() {
    let main = &mut Clusters::boot(&["main"], &options().stack(greeter_stack()).proxy("main")).await.unwrap();
    let (victim, bystander) = (&Account::new(main, "victim").await, &Account::new(main, "bystander").await);
    a_status_stops_the_request(main, victim, bystander).await;
    a_delay_only_postpones_it(main, victim, bystander).await;
    a_conflict_comes_from_a_real_change(main, victim).await;
    a_lost_answer_hides_a_write(main, victim, bystander).await;
    a_held_watch_is_late_and_whole(main, victim, bystander).await;
    an_expired_watch_loses_what_was_held(main, victim, bystander).await;
    go_clients_are_understood(main).await;
    a_rule_that_never_fired_says_why(main, victim).await;
    the_proxy_outlives_its_api_server(main).await;
    the_rest_works_as_without_the_proxy(main, victim).await;
}

async fn a_status_stops_the_request(main: &mut Clusters, victim: &Account, bystander: &Account) {
    main.inject("all", "main", ":victim$", json!({"effect": {"status": 503}})).await.unwrap();
    assert_eq!([victim.create("a").await, victim.create("a").await], [Some(503); 2]);
    assert_eq!(bystander.create("b").await, Some(201));
    main.holds(BRIEF, Check::seen("all").count(2)).await.unwrap();
    main.lift("all").await.unwrap();
    assert_eq!(victim.create("a").await, Some(201));

    let some = json!({"verb": "create", "resource": "configmaps", "name": "a", "nth": 2, "times": 2, "effect": {"status": 500}});
    main.inject("some", "main", "victim", some).await.unwrap();
    let mut statuses = Vec::new();
    for name in ["a", "b", "a", "a", "a"] {
        statuses.extend(victim.create(name).await);
    }
    assert_eq!(statuses, [409, 409, 500, 500, 409]);
    main.lift("some").await.unwrap();
}

async fn a_delay_only_postpones_it(main: &mut Clusters, victim: &Account, bystander: &Account) {
    main.inject("short", "main", "victim", json!({"nth": 1, "effect": {"delay": "700ms"}})).await.unwrap();
    let began = std::time::Instant::now();
    assert_eq!(victim.create("soon").await, Some(201));
    assert!(began.elapsed() >= BRIEF);

    main.inject("long", "main", "victim", json!({"effect": {"delay": "1h"}})).await.unwrap();
    let (late, ()) = tokio::join!(victim.create("late"), async {
        main.eventually(LONG, Check::seen("long")).await.unwrap();
        assert_eq!(bystander.create("early").await, Some(201));
        main.never(BRIEF, has("late")).await.unwrap();
        main.lift("long").await.unwrap();
    });
    assert_eq!(late, Some(201));
    main.lift("short").await.unwrap();
}

async fn a_conflict_comes_from_a_real_change(main: &mut Clusters, victim: &Account) {
    assert_eq!(victim.create("contested").await, Some(201));
    let (before, mut events) = (victim.0.get("contested").await.unwrap(), victim.watch().await);
    main.inject("conflict", "main", "victim", json!({"verb": "update", "effect": "conflict"})).await.unwrap();
    let refusal = victim.0.replace("contested", &Default::default(), &before).await.unwrap_err();
    assert_has(&refusal.to_string(), &["the object has been modified"]);
    assert_has(&events.next().await, &["Modified"]);
    main.lift("conflict").await.unwrap();
    let mut after = victim.0.get("contested").await.unwrap();
    assert_eq!(after.metadata.annotations, None);

    after.metadata.resource_version = None;
    main.inject("unconditional", "main", "victim", json!({"verb": "update", "effect": "conflict"})).await.unwrap();
    victim.0.replace("contested", &Default::default(), &after).await.unwrap();
    fails(main.lift("unconditional").await, &["never fired", "names a `resourceVersion`"]);
}

async fn a_lost_answer_hides_a_write(main: &mut Clusters, victim: &Account, bystander: &Account) {
    main.inject("lost", "main", "victim", json!({"effect": "lose-answer"})).await.unwrap();
    assert_eq!([victim.create("unknown").await, bystander.create("unknown").await], [None, Some(409)]);
    main.lift("lost").await.unwrap();
    assert_eq!(victim.create("unknown").await, Some(409));
}

async fn a_held_watch_is_late_and_whole(main: &mut Clusters, victim: &Account, bystander: &Account) {
    let (mut held, mut free) = (victim.watch().await, bystander.watch().await);
    main.inject("held", "main", "victim", json!({"name": "second", "effect": "hold-watch"})).await.unwrap();
    for name in ["first", "second", "third"] {
        assert_eq!(victim.create(name).await, Some(201));
        assert_eq!(free.next().await, name);
    }
    assert_eq!(held.next().await, "first");
    timeout(BRIEF, held.next()).await.unwrap_err();
    main.lift("held").await.unwrap();
    assert_eq!([held.next().await, held.next().await], ["second", "third"]);
}

async fn an_expired_watch_loses_what_was_held(main: &mut Clusters, victim: &Account, bystander: &Account) {
    let (mut expiring, mut free) = (victim.watch().await, bystander.watch().await);
    main.inject("behind", "main", "victim", json!({"effect": "hold-watch"})).await.unwrap();
    victim.create("unseen").await;
    main.eventually(LONG, Check::seen("behind")).await.unwrap();
    main.inject("expired", "main", "victim", json!({"resource": "configmaps", "effect": "expire-watch"}))
        .await
        .unwrap();
    assert_eq!([expiring.next().await, expiring.next().await], ["410 Expired", "None"]);
    main.lift("behind").await.unwrap();
    main.lift("expired").await.unwrap();

    let mut again = victim.watch().await;
    victim.create("seen").await;
    assert_eq!([free.next().await, free.next().await, again.next().await], ["unseen", "seen", "seen"]);
}

/// CoreDNS speaks protobuf over HTTP/2.
async fn go_clients_are_understood(main: &mut Clusters) {
    let on_services = |effect: Value| json!({"resource": "services", "effect": effect});
    main.inject("dns-held", "main", "coredns", json!({"name": "new", "effect": "hold-watch"})).await.unwrap();
    let spec = json!({"ports": [{"port": 80}]});
    main.apply("main", json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "new"}, "spec": spec}))
        .await
        .unwrap();
    main.eventually(LONG, Check::seen("dns-held")).await.unwrap();
    main.lift("dns-held").await.unwrap();

    let mut lists = on_services(json!({"status": 500}));
    lists["verb"] = "list".into();
    main.named("expiry").inject("dns-lists", "main", "coredns", lists).await.unwrap();
    main.inject("dns-expired", "main", "coredns", on_services("expire-watch".into())).await.unwrap();
    let logs = |regex| Check::log("main", "kube-system", "k8s-app=kube-dns", regex).since("expiry");
    main.eventually(LONG, logs("Service: injected by hubspoke's rule `dns-lists`")).await.unwrap();
    main.never(BRIEF, logs("unable to decode")).await.unwrap();
    main.lift("dns-expired").await.unwrap();
    main.lift("dns-lists").await.unwrap();
}

async fn a_rule_that_never_fired_says_why(main: &mut Clusters, victim: &Account) {
    let cases = [
        (
            "^hubspoke$",
            json!({}),
            "while it was active, there were no requests of a user that matches `^hubspoke$`. Users so far: system:",
        ),
        ("victim", json!({"resource": "configmap"}), "only other requests, such as: create configmaps"),
        ("victim", json!({"name": "b"}), "only other requests, such as: create configmaps default/a"),
        ("victim", json!({"nth": 2}), "`nth` is 2, but its count of requests reached only 1"),
    ];
    for (number, (client, mut rule, cause)) in cases.into_iter().enumerate() {
        let name = format!("idle-{number}");
        rule["effect"] = "lose-answer".into();
        main.inject(&name, "main", client, rule).await.unwrap();
        main.apply("main", config_map(&name, Value::Null)).await.unwrap();
        assert_eq!(victim.create("a").await, Some(409));
        fails(main.lift(&name).await, &["never fired", cause]);
    }
}

/// The kill breaks the watches that CoreDNS has open.
async fn the_proxy_outlives_its_api_server(main: &mut Clusters) {
    main.kill("main", "kube-system", "component=kube-apiserver").await.unwrap();
    let status = json!({"containerStatuses": [{"name": "kube-apiserver", "restartCount": 1, "ready": true}]});
    let restarted = json!({"apiVersion": "v1", "kind": "Pod", "status": status});
    main.eventually(LONG, Check::object("main", restarted)).await.unwrap();
}

async fn the_rest_works_as_without_the_proxy(main: &mut Clusters, victim: &Account) {
    main.named("start").apply("main", shell_pod("talker", "echo hello; read")).await.unwrap();
    main.eventually(LONG, Check::log("main", "default", "app=talker", "hello").since("start")).await.unwrap();
    let node = node(main.id(), "main");
    let on_node = |script| docker(&["exec", "-e", "KUBECONFIG=/etc/kubernetes/admin.conf", &node, "sh", "-c", script]);
    let exec = "for w in true false; do echo 'echo $((6*7))' | KUBECTL_REMOTE_COMMAND_WEBSOCKETS=$w kubectl exec -i talker -- /shell; done";
    assert_eq!(on_node(exec), "42\n42");
    let nobody = "kubectl --as=nobody get pods 2>&1; kubectl --kubeconfig=/dev/null -s https://10.96.0.1 --insecure-skip-tls-verify --token=a.b.c get --raw /api 2>&1; true";
    assert_has(&on_node(nobody), &[r#"User "nobody" cannot list"#, "You must be logged in"]);
    let audited: Value = serde_json::from_str(&on_node("grep -m1 :victim /var/log/kubernetes/audit.log")).unwrap();
    assert_eq!(audited["user"]["username"], "system:serviceaccount:default:victim");
    assert_ne!(audited["sourceIPs"][0], "127.0.0.1");

    main.outage("main").await.unwrap();
    main.inject("after-outage", "main", "victim", json!({"effect": {"status": 429}})).await.unwrap();
    assert_eq!(victim.create("a").await, None);
    main.restore("main").await.unwrap();
    assert_eq!(victim.create("a").await, Some(429));
    main.stop("main").await.unwrap();
    main.start("main").await.unwrap();
    assert_eq!(victim.create("a").await, Some(409), "a power cut ends a rule");

    on_node("pkill -KILL -x hubspoke-proxy");
    fails(main.eventually(BRIEF, has("never-made")).await, &["hubspoke-proxy on node", "can give no verdict"]);
}

#[tokio::test]
async fn a_cluster_without_the_proxy_takes_no_rule() {
    let mut main = one_cluster().await;
    fails(
        main.inject("a", "main", "b", json!({"effect": "lose-answer"})).await,
        &["without the proxy", "Options::proxy"],
    );
    fails(main.lift("a").await, &["no rule `a` is active"]);
    assert!(!docker(&["exec", &node(main.id(), "main"), "ls", "-R", "/etc/kubernetes"]).contains("hubspoke-proxy"));
}

#[test]
fn rules_between_a_hub_and_a_spoke() {
    let workdir = Workdir::with(include_str!("inject.yaml"));
    let printed = workdir.exits(1, &["run", "s.yaml"]);
    assert_has(&printed, &["the rule `idle` never fired", "system:open-cluster-management:spoke:"]);
    let report = workdir.report();
    assert_eq!(report["steps"].as_array().unwrap().last().unwrap()["status"], "passed", "{printed}");
    let firing = &report["firings"][0];
    assert_eq!([&firing["rule"], &firing["request"]["resource"]], ["agent-dies", "manifestworks/status"]);
    let timeline = workdir.read("hubspoke-out/report.html");
    assert_has(&timeline, &[r#"<circle class="fired""#, "agent-dies: "]);
}

#[test]
fn an_addon_leaves_nothing_though_the_bundled_controllers_miss_its_end() {
    Workdir::with(include_str!("leftovers.yaml")).exits(0, &["run", "s.yaml"]);
}

#[test]
fn a_client_that_restarts_into_a_stale_view_catches_up_after_the_lift() {
    let copier =
        std::fs::read_to_string(hubspoke_test_support::repository().join("scenarios/examples/copier.yaml")).unwrap();
    let steps = "
  - inject: {as: stale, cluster: main, client: copier, verb: create, nth: 1, effect: stale-restart, for: 1h}
  - name: create
    apply: {cluster: main, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: note, labels: {copier.example/copy: 'true'}}}}
  - eventually: {cluster: main, requests: {client: copier, verb: list, since: create}}
  - never: {for: 2s, cluster: main, object: &marked {apiVersion: v1, kind: ConfigMap, metadata: {annotations: {copier.example/copied: 'yes'}}}}
  - lift: stale
  - eventually: {cluster: main, object: *marked}
";
    let workdir = Workdir::with(&[copier.split_once("  - checkpoint").unwrap().0, steps].concat());
    workdir.exits(0, &["run", "s.yaml", "--variant", "mended"]);
}
