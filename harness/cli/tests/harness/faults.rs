//! Each fault bites, and its inverse restores service. The agent's one long-lived connection is the witness.

use futures::StreamExt;
use hubspoke::{Check, Clusters};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::WatchParams;
use rstest::rstest;
use serde_json::{Value, json};

use crate::support::*;

const AGENT: [&str; 2] = ["open-cluster-management-agent", "app=klusterlet-agent"];

fn available(status: &str) -> Check {
    let conditions = json!([{"type": "ManagedClusterConditionAvailable", "status": status}]);
    let cluster = json!({"apiVersion": "cluster.open-cluster-management.io/v1", "kind": "ManagedCluster", "status": {"conditions": conditions}});
    Check::object("hub", cluster)
}

fn agent_logs(regex: &str) -> Check {
    Check::log("spoke", AGENT[0], AGENT[1], regex)
}

/// A new work reaches the spoke, so the agent's watches work, and not only its lease.
async fn delivers(clusters: &mut Clusters, name: &str) {
    let object = config_map(name, json!({"from": "hub"}));
    let work = json!({
        "apiVersion": "work.open-cluster-management.io/v1",
        "kind": "ManifestWork",
        "metadata": {"namespace": "spoke", "name": name},
        "spec": {"workload": {"manifests": [object]}},
    });
    clusters.apply("hub", work).await.unwrap();
    clusters.eventually(LONG, Check::all([available("True"), Check::object("spoke", object)])).await.unwrap();
}

#[rstest]
#[tokio::test]
async fn partition_and_outage_cut_open_connections(#[future(awt)] mut joined: Clusters) {
    joined.partition("hub", "spoke").await.unwrap();
    joined
        .eventually(LONG, Check::all([available("Unknown"), agent_logs("unable to (get|update) Lease")]))
        .await
        .unwrap();
    joined.heal("hub", "spoke").await.unwrap();
    delivers(&mut joined, "after-partition").await;

    joined.watch("lost", Check::object("hub", config_map("never-made", Value::Null))).await.unwrap();
    let maps = kube::Api::<ConfigMap>::namespaced(joined.client("hub").unwrap(), "no-such-namespace");
    let mut open_watch = maps.watch(&WatchParams::default().disable_bookmarks(), "0").await.unwrap().boxed();
    joined.outage("hub").await.unwrap();
    let ended = tokio::time::timeout(LONG, open_watch.next()).await.expect("the open watch is cut");
    assert!(!matches!(ended, Some(Ok(_))), "{ended:?}");
    joined.eventually(LONG, agent_logs("unable to (get|update) Lease")).await.unwrap();
    fails(joined.holds(BRIEF, available("True")).await, &["gap", "unreachable"]);
    fails(joined.never(BRIEF, available("Unknown")).await, &["gap", "unreachable"]);
    fails(joined.eventually(BRIEF, Check::absent("hub", config_map("never-made", Value::Null))).await, &["unknown"]);
    joined.restore("hub").await.unwrap();
    delivers(&mut joined, "after-outage").await;
    // The server still has what the watch missed.
    joined.eventually(LONG, Check::seen("lost").count(0)).await.unwrap();
    let restarted =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "open-cluster-management-hub"}});
    joined
        .holds(BRIEF, Check::every("hub", restarted).filter("object.status.containerStatuses[0].restartCount == 0"))
        .await
        .unwrap();
}

#[rstest]
#[tokio::test]
async fn a_rotated_authority_locks_out_the_agent_until_it_bootstraps(#[future(awt)] mut joined: Clusters) {
    // The second time, as under a kernel that cannot destroy sockets.
    let deaf = r#"printf '#!/bin/sh\n[ "$1" = -tK ] || exec %s "$@"\n' "$(command -v ss)" >/tmp/ss; install /tmp/ss /usr/local/sbin"#;
    for (work, preparation) in [("after-serving", "true"), ("after-resets", deaf)] {
        docker(&["exec", &node(joined.id(), "hub"), "sh", "-ec", preparation]);
        joined.rotate("hub", "serving").await.unwrap();
        joined.eventually(LONG, Check::all([available("Unknown"), agent_logs("UnknownIssuer")])).await.unwrap();
        joined.import("hub", "spoke", json!({"leaseDurationSeconds": 2})).await.unwrap();
        delivers(&mut joined, work).await;
    }
    assert_has(&docker(&["exec", &node(joined.id(), "hub"), "iptables", "-S", "INPUT"]), &["--dport 6443 -j REJECT"]);

    joined.rotate("hub", "client").await.unwrap();
    joined.eventually(LONG, Check::all([available("Unknown"), agent_logs("401")])).await.unwrap();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": AGENT[0], "name": "hub-kubeconfig-secret"}});
    joined.delete("spoke", secret).await.unwrap();
    let pod = || json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": AGENT[0]}});
    let uid = joined.save("spoke", pod(), "object.metadata.uid").await.unwrap();
    joined.kill("spoke", AGENT[0], AGENT[1]).await.unwrap();
    let killed = format!(
        "object.metadata.uid == {uid} && object.status.containerStatuses[0].lastState.terminated.exitCode == 137"
    );
    joined.eventually(LONG, Check::object("spoke", pod()).filter(&killed)).await.unwrap();
    delivers(&mut joined, "after-client").await;
}

#[rstest]
#[tokio::test]
async fn stop_keeps_the_data_and_destroy_does_not(#[future(awt)] mut one_cluster: Clusters) {
    let main = &mut one_cluster;
    main.apply("main", config_map("data", json!({}))).await.unwrap();
    main.watch("rebuilt", has("new")).await.unwrap();
    let old_client = main.client("main").unwrap();
    main.stop("main").await.unwrap();
    fails(main.holds(BRIEF, has("data")).await, &["unreachable"]);
    main.start("main").await.unwrap();
    main.holds(BRIEF, has("data")).await.unwrap();
    old_client.apiserver_version().await.unwrap();

    main.destroy("main").await.unwrap();
    fails(main.eventually(BRIEF, Check::absent("main", config_map("data", Value::Null))).await, &["unreachable"]);
    main.create("main").await.unwrap();
    main.never(BRIEF, has("data")).await.unwrap();
    let refusal = format!("{:?}", old_client.apiserver_version().await.unwrap_err());
    assert_has(&refusal, &["UnknownIssuer"]);
    main.apply("main", config_map("new", json!({}))).await.unwrap();
    main.eventually(LONG, Check::seen("rebuilt")).await.unwrap();
}
