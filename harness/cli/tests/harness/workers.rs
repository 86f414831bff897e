//! Clusters with worker nodes. Each test covers several steps, to spare the boots.

use hubspoke::{Check, Clusters, Error};
use serde_json::{Value, json};

use crate::support::*;

fn pod(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": name}})
}

fn on(node: &str) -> Value {
    json!({"cluster": "main", "node": node})
}

/// A pod on `node` that is ready for as long as it can connect to port 53 of `address`.
fn caller(name: &str, node: &str, address: &str) -> Value {
    let mut pod = shell_pod(name, "while :; do echo awake; read -rt 1; done");
    let connect = json!({"exec": {"command": ["/shell", "-c", format!(": </dev/tcp/{address}/53")]}});
    pod["spec"]["containers"][0]["readinessProbe"] = connect;
    pod["spec"]["containers"][0]["readinessProbe"]["periodSeconds"] = 1.into();
    pod["spec"]["containers"][0]["readinessProbe"]["failureThreshold"] = 1.into();
    pod["spec"]["nodeName"] = node.into();
    pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
    pod
}

fn is_ready(name: &str, status: &str) -> Check {
    let mut pod = pod(name);
    pod["status"] = json!({"conditions": [{"type": "Ready", "status": status}]});
    Check::object("main", pod)
}

fn restarts(name: &str, count: u32) -> Check {
    is_ready(name, "True").filter(&format!("object.status.containerStatuses[0].restartCount == {count}"))
}

/// Boots two workers, each with a pod that connects to CoreDNS on the control plane.
async fn with_callers(options: hubspoke::Options) -> Clusters {
    let options = options.stack(greeter_stack()).evidence_always();
    let mut main = Clusters::boot_with(json!({"main": {"workers": 2}}), &options).await.unwrap();
    let dns = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": {"k8s-app": "kube-dns"}}});
    let address = main.save("main", dns, "object.status.podIP").await.unwrap();
    main.apply("main", caller("one", "worker1", address.as_str().unwrap())).await.unwrap();
    main.apply("main", caller("two", "worker2", "kube-dns.kube-system")).await.unwrap();
    main.eventually(LONG, Check::all([is_ready("one", "True"), is_ready("two", "True")])).await.unwrap();
    main
}

/// Starts a server on worker2, and checks that the pod on worker1 reaches it unless the two are partitioned.
async fn workers_reach_each_other(main: &mut Clusters) {
    let dns = Check::resource("main", "pods").selector("k8s-app=kube-dns");
    let image = main.save_from(dns, "object.spec.containers[0].image").await.unwrap();
    let mut server = pod("server");
    server["spec"] = json!({"nodeName": "worker2", "containers": [{"name": "dns", "image": image}]});
    main.apply("main", server).await.unwrap();
    let address = main.save_from(is_ready("server", "True"), "object.status.podIP").await.unwrap();
    let timeout = "connecting=$!; (read -t 2 <> <(:); kill $connecting) &>/dev/null & wait $connecting";
    let connect = format!(": </dev/tcp/{}/53 & {timeout}", address.as_str().unwrap());
    let connects = Check::exec("main", "default", "app=one", &["/shell", "-c", &connect]);
    main.eventually(LONG, connects.clone()).await.unwrap();
    main.step(json!({"partition": [on("worker1"), on("worker2")]})).await.unwrap();
    main.never(BRIEF, connects).await.unwrap();
    main.step(json!({"heal": [on("worker1"), on("worker2")]})).await.unwrap();
    main.delete("main", pod("server")).await.unwrap();
}

#[tokio::test]
async fn workers_carry_pod_traffic_and_take_faults() {
    let mut main = with_callers(options()).await;
    let own_subnet = "object.status.podIP.startsWith('10.244.1.')";
    main.holds(BRIEF, Check::object("main", pod("one")).filter(own_subnet)).await.unwrap();
    workers_reach_each_other(&mut main).await;

    let worker1 = format!("hubspoke-{}-main-worker1", main.id());
    let reaches = |address: &str| can_connect(&worker1, address);
    let (dns, kubelet) = ("10.96.0.10/53", format!("{}/10250", main.address("main").unwrap()));
    main.step(json!({"partition": [on("worker1"), on("control-plane")]})).await.unwrap();
    main.step(json!({"partition": [on("worker1"), "main"]})).await.unwrap();
    main.step(json!({"heal": [on("control-plane"), on("worker1")]})).await.unwrap();
    assert!(!reaches(dns) && !reaches(&kubelet), "the other partition is still active");
    main.holds(BRIEF, is_ready("two", "True")).await.unwrap();
    fails(
        main.never(BRIEF, Check::log("main", "default", "app=one", "panic")).await,
        &["kept node worker1 from reporting"],
    );
    // kube-proxy inserts such a rule whenever it starts.
    docker(&["exec", &worker1, "iptables", "-w", "-I", "OUTPUT", "-j", "ACCEPT"]);
    assert!(!reaches(&kubelet));
    main.step(json!({"heal": [on("worker1"), "main"]})).await.unwrap();
    assert!(reaches(dns) && reaches(&kubelet));
    fails(main.step(json!({"partition": [on("worker1"), on("worker1")]})).await, &["the same node"]);

    main.outage("main").await.unwrap();
    let control_plane = node(main.id(), "main");
    let connects = |address: &str| can_connect(&control_plane, address);
    assert!(!connects("10.96.0.1/443") && connects("127.0.0.1/6443"), "a pod with hostNetwork is cut off too");
    main.restore("main").await.unwrap();

    main.kill("main", "default", "app=two").await.unwrap();
    main.eventually(LONG, restarts("two", 1)).await.unwrap();
    main.stop_node("main", "worker2").await.unwrap();
    fails(main.kill("main", "default", "app=two").await, &["no running pod"]);
    main.start_node("main", "worker2").await.unwrap();
    main.eventually(LONG, restarts("two", 2)).await.unwrap();

    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "one"}}});
    let mut budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "one"}});
    budget["spec"] = spec;
    main.apply("main", budget.clone()).await.unwrap();
    let blocked = main.step(json!({"drain": {"cluster": "main", "node": "worker1", "within": "1s"}})).await;
    assert!(matches!(blocked, Err(Error::Failed(_))), "{blocked:?}");
    fails(blocked, &["default/one: 429", "disruption budget"]);
    main.delete("main", budget).await.unwrap();
    main.drain("main", "worker1").await.unwrap();
    main.holds(BRIEF, Check::absent("main", pod("one"))).await.unwrap();
    fails(main.drain("main", "worker1").await, &["no pod to evict"]);
    main.uncordon("main", "worker1").await.unwrap();
    let nodes = json!({"apiVersion": "v1", "kind": "Node"});
    main.holds(BRIEF, Check::every("main", nodes).filter("!has(object.spec.unschedulable)")).await.unwrap();

    let outcome = main.into_outcome().await.unwrap();
    assert!(outcome.passed(), "{outcome:?}");
    assert!(outcome.directory.join("evidence/final/main/logs/default_two.shell.2.log").exists());
}

#[tokio::test]
async fn an_upgrade_a_backup_and_the_health_check_cover_every_node() {
    let mut main = with_callers(options().kubernetes("1.33")).await;
    let run_version = |minor: u8| {
        let filter = format!("object.status.nodeInfo.kubeletVersion.startsWith('v1.{minor}.')");
        Check::object("main", json!({"apiVersion": "v1", "kind": "Node"})).filter(&filter).count(3)
    };
    main.backup("main", "old").await.unwrap();
    main.upgrade("main", "1.34").await.unwrap();
    main.holds(BRIEF, run_version(34)).await.unwrap();
    main.destroy("main").await.unwrap();
    main.step(json!({"create": {"cluster": "main", "from": "old"}})).await.unwrap();
    main.holds(BRIEF, run_version(33)).await.unwrap();
    main.eventually(LONG, Check::log("main", "default", "app=two", "awake")).await.unwrap();

    docker(&["exec", &format!("hubspoke-{}-main-worker2", main.id()), "systemctl", "stop", "kubelet"]);
    fails(main.finish().await, &["kubelet on node", "worker2", "died"]);
}

#[test]
fn a_checkpoint_after_an_upgrade_restores_every_node() {
    let scenario = json!({
        "name": "restored",
        "stack": greeter_stack(),
        "clusters": {"main": {"workers": 1, "kubernetes": "1.33"}, "store": {"apiOnly": true, "kubernetes": "1.33"}},
        "steps": [
            {"apply": {"cluster": "main", "manifest": caller("one", "worker1", "kube-dns.kube-system")}},
            {"apply": {"cluster": "store", "manifest": config_map("saved", Value::Null)}},
            {"upgrade": {"cluster": "main", "kubernetes": "1.34"}},
            {"upgrade": {"cluster": "store", "kubernetes": "1.34"}},
            {"checkpoint": "upgraded"},
            {"eventually": {"cluster": "main", "log": {"namespace": "default", "selector": "app=one", "matches": "awake"}}},
            {"eventually": {"cluster": "main", "object": pod("one"), "where": "object.status.containerStatuses[0].ready"}},
            {"eventually": {"cluster": "store", "object": config_map("saved", Value::Null)}},
        ],
    });
    let workdir = Workdir::with(&scenario.to_string());
    workdir.exits(0, &["run", "s.yaml", "--checkpoints"]);
    assert_has(&workdir.exits(0, &["run", "s.yaml", "--checkpoints"]), &["partial"]);
}
