//! One cluster's life: an older Kubernetes, a backup, an upgrade, and the way back. It is one test to spare the boots.

use hubspoke::{Check, Clusters};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::support::*;

fn sleeper() -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": "sleeper"}})
}

async fn runs(main: &mut Clusters, minor: &str) {
    assert_eq!(main.client("main").unwrap().apiserver_version().await.unwrap().minor, minor);
    let node = Check::every("main", json!({"apiVersion": "v1", "kind": "Node"}))
        .filter(&format!("object.status.nodeInfo.kubeletVersion.startsWith('v1.{minor}.')"));
    let parts = Check::object("main", json!({"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Running"}}))
        .filter(&format!("object.spec.containers[0].image.contains(':v1.{minor}.')"))
        .count(4);
    main.eventually(LONG, Check::all([node, parts])).await.unwrap();
}

async fn revision(client: &kube::Client) -> u64 {
    let list = kube::Api::<ConfigMap>::all(client.clone()).list(&Default::default()).await.unwrap();
    list.metadata.resource_version.unwrap().parse().unwrap()
}

#[tokio::test]
async fn an_upgrade_keeps_the_data_and_a_backup_brings_back_what_was() {
    let options = options().stack(greeter_stack()).kubernetes("1.33").evidence_always();
    let mut main = Clusters::boot(&["main"], &options).await.unwrap();
    let first_client = main.client("main").unwrap();
    runs(&mut main, "33").await;
    main.apply("main", shell_pod("sleeper", "while :; do echo awake; read -rt 1; done")).await.unwrap();
    let container =
        main.save("main", sleeper(), "object.status.containerStatuses[0].state.running.startedAt").await.unwrap();
    main.apply("main", config_map("before", json!({}))).await.unwrap();
    main.backup("main", "old").await.unwrap();
    main.apply("main", config_map("after", json!({}))).await.unwrap();

    main.watch("never-made", has("never-made")).await.unwrap();
    main.watch("gone", Check::absent("main", config_map("before", Value::Null))).await.unwrap();
    main.named("upgrade").upgrade("main", "1.34").await.unwrap();
    runs(&mut main, "34").await;
    main.holds(BRIEF, Check::all([has("before"), has("after")])).await.unwrap();
    let undisturbed = format!("object.status.containerStatuses[0].state.running.startedAt == {container}");
    main.holds(BRIEF, Check::object("main", sleeper()).filter(&undisturbed)).await.unwrap();
    let panics = Check::log("main", "default", "app=sleeper", "panic").since("upgrade");
    main.never(BRIEF, Check::any([Check::seen("never-made"), Check::seen("gone"), panics])).await.unwrap();

    let last_revision = revision(&first_client).await;
    main.destroy("main").await.unwrap();
    main.step(json!({"create": {"cluster": "main", "from": "old"}})).await.unwrap();
    runs(&mut main, "33").await;
    main.holds(BRIEF, Check::all([has("before"), Check::absent("main", config_map("after", Value::Null))]))
        .await
        .unwrap();
    assert!(revision(&first_client).await > last_revision, "old credentials work, and no old watch is in the future");
    main.eventually(LONG, Check::log("main", "default", "app=sleeper", "awake")).await.unwrap();

    let outcome = main.into_outcome().await.unwrap();
    assert!(outcome.passed() && outcome.directory.join("evidence/final/main").is_dir(), "{outcome:?}");
}

/// Needs only the default node image, unlike the test above.
#[tokio::test]
async fn a_cluster_is_recreated_from_its_backup() {
    let mut main = one_cluster().await;
    main.apply("main", config_map("before", json!({}))).await.unwrap();
    main.backup("main", "old").await.unwrap();
    main.apply("main", config_map("after", json!({}))).await.unwrap();
    main.destroy("main").await.unwrap();
    main.step(json!({"create": {"cluster": "main", "from": "old"}})).await.unwrap();
    let restored = Check::all([has("before"), Check::absent("main", config_map("after", Value::Null))]);
    main.holds(BRIEF, restored).await.unwrap();
}
