//! The checks that poll, the short form, and what a run says about its pods. They share one cluster, to spare the boots.
//!
//! The control plane's own etcd and API server are the HTTP servers.

use std::time::Duration;

use hubspoke::{Check, Clusters, Error, Judge, Verdict};
use serde_json::{Value, json};

use crate::support::*;

/// It takes 40 MB once the file /dev/shm/grow exists.
const HUNGRY: &str = "until [ -e /dev/shm/grow ]; do read -rt 0.2; done; printf -v kept %40000000s; read";

async fn is_true(main: &mut Clusters, check: Check) {
    main.eventually(LONG, check).await.unwrap();
}

async fn is_false(main: &mut Clusters, check: Check, shown: &str) {
    let result = main.holds(BRIEF, check.clone()).await;
    assert!(matches!(result, Err(Error::Failed(_))), "{result:?}");
    fails(result, &[shown]);
    is_true(main, !check).await;
}

async fn is_unknown(main: &mut Clusters, check: Check, cause: &str) {
    for result in [main.never(BRIEF, check.clone()).await, main.never(BRIEF, !check).await] {
        assert!(matches!(result, Err(Error::Inconclusive(_))), "{result:?}");
        fails(result, &[cause]);
    }
}

fn shell(script: &str) -> Check {
    Check::exec("main", "default", "app=hungry", &["/shell", "-c", script])
}

/// `defaults`, with each of `keys` added or replaced.
fn with(mut defaults: Value, keys: Value) -> Value {
    defaults.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    defaults
}

fn etcd(keys: Value) -> Value {
    with(json!({"namespace": "kube-system", "selector": "component=etcd", "port": 2379}), keys)
}

#[tokio::test]
async fn each_check_is_true_or_false_or_unknown_and_the_report_explains() {
    let mut main = one_cluster().await;
    main.apply("main", shell_pod("hungry", HUNGRY)).await.unwrap();
    cause_problems(&mut main).await;
    short_forms(&mut main).await;
    commands(&mut main).await;
    responses(&mut main).await;
    metrics(&mut main).await;
    usage(&mut main).await;
    saved_values(&mut main).await;
    fails(
        main.eventually(Duration::from_secs(3), Check::resource("main", "deploy/crasher").condition("Available")).await,
        &["false"],
    );
    the_events_explain(
        &std::fs::read_to_string(main.into_outcome().await.unwrap().directory.join("events.jsonl")).unwrap(),
    );
}

async fn short_forms(main: &mut Clusters) {
    let dns = || Check::resource("main", "deployment/coredns").namespace("kube-system");
    is_true(main, dns().condition("Available")).await;
    is_false(main, dns().condition("Available=False"), "condition Available is True").await;
    fails(main.never(BRIEF, dns().condition("Availbale=False")).await, &["doubtful", r#"type "Available""#]);

    let gadget = || Check::resource("main", "gd/one");
    is_unknown(main, gadget(), "never served a kind named `gd`").await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "example.com", "scope": "Cluster", "names": {"kind": "Gadget", "plural": "gadgets", "shortNames": ["gd"]},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let metadata = json!({"name": "gadgets.example.com"});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    main.apply("main", definition).await.unwrap();
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    main.apply(
        "main",
        json!({"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": {"name": "one"}, "status": status}),
    )
    .await
    .unwrap();
    is_true(main, gadget().condition("Ready")).await;
    main.never(BRIEF, Check::resource("main", "gadgets.example").condition("Ready=False")).await.unwrap();
    fails(main.never(BRIEF, gadget().condition("Broken")).await, &["doubtful", "choose from: Ready"]);
    fails(main.never(BRIEF, Check::resource("main", "gadgtes")).await, &["did you mean `gadgets`"]);
    is_true(main, gadget().filter("now() - timestamp(object.metadata.creationTimestamp) > duration('3s')")).await;
}

async fn commands(main: &mut Clusters) {
    let output = "result.stdout == 'out\\n' && result.stderr == 'err\\n' && result.exitCode == 3";
    is_true(main, shell("echo out; echo err >&2; exit 3").filter(output)).await;
    is_false(main, shell("echo sorry >&2; false"), "it printed: sorry").await;
    is_unknown(main, Check::exec("main", "default", "app=hungry", &["/missing"]), "did not run").await;
    is_unknown(main, shell("missing"), "a program is missing").await;
    is_unknown(main, Check::exec("main", "default", "app=nobody", &["/shell"]).count(0), "no pod is selected").await;
    let hanging = json!({"namespace": "default", "selector": "app=hungry", "command": ["/shell", "-c", "read -t 5 <> <(:)"], "timeout": "500ms"});
    fails(
        main.step(json!({"never": {"for": "1s", "cluster": "main", "exec": hanging}})).await,
        &["did not end within"],
    );
}

async fn responses(main: &mut Clusters) {
    let get = |keys: Value| Check::http("main", etcd(keys));
    let version = "response.headers['Content-Type'] == 'application/json' && has(yaml(response.body).etcdserver)";
    is_true(main, get(json!({"path": "/version"})).filter(version)).await;
    is_true(main, get(json!({"path": "/v3/kv/range", "method": "post", "body": r#"{"key": "YQ=="}"#}))).await;
    is_false(main, get(json!({"path": "/version"})).filter("response.status == 500"), "response.status is 200").await;
    is_unknown(main, get(json!({"port": 9})), "nothing listens on port 9").await;
    is_unknown(main, get(json!({"path": "/typo"})).filter("response.body.contains('x')"), "the status is 404").await;

    let spec = json!({"selector": {"component": "kube-apiserver"}, "ports": [{"name": "web", "port": 443, "targetPort": 6443}]});
    let metadata = json!({"name": "api", "namespace": "kube-system"});
    main.apply("main", json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
        .await
        .unwrap();
    let ca = main
        .save_from(Check::resource("main", "cm/kube-root-ca.crt").namespace("default"), "object.data['ca.crt']")
        .await
        .unwrap();
    let api = |keys: Value| {
        Check::http(
            "main",
            with(json!({"namespace": "kube-system", "service": "api", "port": "web", "path": "/api"}), keys),
        )
    };
    let trusted = json!({"ca": ca, "serverName": "kubernetes"});
    is_true(main, api(json!({"tls": trusted, "serviceAccount": "default/default"}))).await;
    let wrong_token = json!({"tls": {"insecureSkipVerify": true}, "headers": {"Authorization": "Bearer wrong-token"}});
    is_true(main, api(wrong_token).filter("response.status == 401")).await;
    is_unknown(main, api(json!({"tls": {"ca": ca}})), "certificate").await;
    is_true(
        main,
        api(json!({"tls": trusted, "serviceAccount": "default/default", "path": "/api/v1/secrets"}))
            .filter("response.status == 403"),
    )
    .await;
}

async fn metrics(main: &mut Clusters) {
    let puts = || Check::metric("main", etcd(json!({"name": "etcd_mvcc_put_total"})));
    main.named("before").eventually(LONG, puts().since("before")).await.unwrap();
    for number in 0..5 {
        main.apply("main", config_map("counted", json!({"n": number.to_string()}))).await.unwrap();
    }
    main.holds(BRIEF, puts().since("before").filter("metric.growth >= 5 && metric.growth < metric.value"))
        .await
        .unwrap();
    is_false(main, puts().filter("metric.value < 5"), "metric.value is").await;
    let metric = |keys: Value| Check::metric("main", etcd(keys)).filter("metric.value > 0");
    is_unknown(main, metric(json!({"name": "etcd_mvcc_puts_total"})), "did you mean `etcd_mvcc_put_total`").await;
    is_unknown(main, metric(json!({"name": "go_info", "labels": {"version": 0}})), "no series with those labels").await;
}

async fn usage(main: &mut Clusters) {
    let usage = || Check::usage("main", "default", "app=hungry");
    let grown = || usage().since("idle").filter("usage.memoryGrowth > '30Mi'");
    main.named("idle").never(BRIEF, grown()).await.unwrap();
    main.watch("grew", usage().filter("usage.memory > '35Mi'")).await.unwrap();
    is_true(main, shell(": >/dev/shm/grow")).await;
    let judge =
        Judge::within(LONG).hold(BRIEF).symptom(!grown()).healthy(grown()).healthy(usage().filter("usage.cpu < 0.5"));
    assert_eq!(main.decide(judge).await.unwrap(), Verdict::Healthy);
    is_true(main, Check::seen("grew")).await;
    main.kill("main", "default", "app=hungry").await.unwrap();
    is_true(
        main,
        Check::resource("main", "pod/hungry")
            .filter("object.status.containerStatuses.exists(c, c.ready && c.restartCount == 1)"),
    )
    .await;
    is_unknown(main, grown(), "it has restarted").await;
}

async fn saved_values(main: &mut Clusters) {
    assert_eq!(main.save_from(shell("echo $((6 * 7))"), "int(result.stdout.trim())").await.unwrap(), 42);
    let exec = json!({"namespace": "default", "selector": "app=hungry", "command": ["/shell", "-c", "echo wrong-$((1))-word"]});
    let save = json!({"as": "password", "within": "1s", "cluster": "main", "exec": exec, "where": "result.stdout == ''", "value": "result.stdout"});
    assert!(!fails(main.step(json!({"save": save})).await, &["is false"]).contains("wrong-1-word"));
    assert_eq!(main.output_of("main", &["sh", "-c", "echo noise >&2; echo 'a b'"]).await.unwrap(), "a b");
    main.apply("main", config_map("saved", json!({"text": "${output}"}))).await.unwrap();
    is_true(main, Check::object("main", config_map("saved", json!({"text": "a b"})))).await;
}

/// Starts a pod that crashes, one that cannot pull its image, and one that the API server refuses.
async fn cause_problems(main: &mut Clusters) {
    for (name, account) in [("crasher", "default"), ("refused", "missing")] {
        let mut template = shell_pod(name, "echo no disk; exit 7");
        template["spec"]["serviceAccountName"] = account.into();
        template["spec"]["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 1}});
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": template["spec"]});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        main.apply(
            "main",
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}),
        )
        .await
        .unwrap();
    }
    let mut unpullable = shell_pod("unpullable", "");
    unpullable["spec"]["containers"][0] = json!({"name": "c", "image": "missing:1", "imagePullPolicy": "Never"});
    main.apply("main", unpullable).await.unwrap();
}

fn the_events_explain(events: &str) {
    let has_event = |parts: &[&str]| {
        assert!(events.lines().any(|line| parts.iter().all(|part| line.contains(part))), "no event has {parts:?}");
    };
    has_event(&[r#""problem""#, "default/crasher-", "exited with 7", "its log ends with: no disk"]);
    has_event(&[r#""problem""#, "default/unpullable", "ErrImageNeverPull"]);
    has_event(&[r#""problem""#, "ReplicaSet default/refused-", "serviceaccount"]);
    has_event(&[r#""problem""#, "denied: ", "cannot list resource"]);
    has_event(&[r#""waiting""#, "Deployment crasher", "MinimumReplicasUnavailable"]);
    has_event(&[r#""stepFinished""#, "polled every 1s: usage of app=hungry"]);
    has_event(&[
        r#""objectChanged""#,
        "default/counted",
        r#""client":"hubspoke""#,
        r#""before":"\"3\"","after":"\"4\"""#,
    ]);
    has_event(&[r#""objectChanged""#, r#""kind":"ReplicaSet""#, "default/crasher-", "kube-controller-manager"]);
    has_event(&[r#""objectChanged""#, r#""kind":"Pod""#, "default/crasher-", r#""client":"kubelet""#]);
    has_event(&[r#""objectChanged""#, "default/crasher-", r#""restarted""#]);
    assert!(!events.contains("wrong-token"));
}
