//! An API-only cluster's life, with a client on the host. It is one test to spare the boots.

use std::time::Instant;

use hubspoke::{Check, Clusters};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::support::*;

/// A client on this machine with a token of the ServiceAccount `default`.
async fn client(main: &mut Clusters, lifetime: &str) -> kube::Api<ConfigMap> {
    let request = json!({"as": "saved", "cluster": "main", "namespace": "default", "serviceAccount": "default", "lifetime": lifetime});
    main.step(json!({"kubeconfig": request})).await.unwrap();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}});
    let text = main.save("main", namespace, "params.saved").await.unwrap();
    let (mut own, admin) = (Kubeconfig::from_yaml(text.as_str().unwrap()).unwrap(), main.kubeconfig("main").unwrap());
    own.clusters = Kubeconfig::read_from(admin).unwrap().clusters;
    let config = kube::Config::from_custom_kubeconfig(own, &KubeConfigOptions::default()).await.unwrap();
    kube::Api::namespaced(config.try_into().unwrap(), "default")
}

/// The ServiceAccount has no rights, so a valid token gets 403.
async fn status(client: &kube::Api<ConfigMap>) -> Option<u16> {
    match client.get("before").await {
        Err(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

#[tokio::test]
async fn an_api_only_cluster_takes_every_fault_that_needs_no_node() {
    let described = json!({"main": {"apiOnly": true}, "other": {"apiOnly": true}});
    let mut main = Clusters::boot_with(described, &options().proxy("main").evidence_always()).await.unwrap();
    let (expiring, lasting) = (client(&mut main, "1s").await, client(&mut main, "9m").await);
    assert_eq!([status(&expiring).await, status(&lasting).await], [Some(403); 2]);
    let (container, other) = (node(main.id(), "main"), node(main.id(), "other"));
    assert!(!docker(&["exec", &container, "ps", "-eo", "comm"]).contains("kubelet"));

    main.inject("broken", "main", "default", json!({"effect": {"status": 500}})).await.unwrap();
    assert_eq!(status(&lasting).await, Some(500));
    main.lift("broken").await.unwrap();

    let api_server = format!("{}/6443", main.address("main").unwrap());
    let is_reachable = || can_connect(&other, &api_server);
    assert!(is_reachable());
    main.partition("main", "other").await.unwrap();
    assert!(!is_reachable());
    main.heal("main", "other").await.unwrap();
    main.outage("main").await.unwrap();
    assert!(!is_reachable());
    main.restore("main").await.unwrap();
    assert!(is_reachable());
    main.rotate("main", "serving").await.unwrap();

    main.apply("main", config_map("before", json!({}))).await.unwrap();
    main.backup("main", "old").await.unwrap();
    main.apply("main", config_map("after", json!({}))).await.unwrap();
    main.stop("main").await.unwrap();
    main.start("main").await.unwrap();
    main.holds(BRIEF, has("after")).await.unwrap();
    main.destroy("main").await.unwrap();
    main.step(json!({"create": {"cluster": "main", "from": "old"}})).await.unwrap();
    main.holds(BRIEF, Check::all([has("before"), Check::absent("main", config_map("after", Value::Null))]))
        .await
        .unwrap();

    let began = Instant::now();
    while status(&expiring).await != Some(401) {
        assert!(began.elapsed() < LONG, "the token did not expire");
        tokio::time::sleep(BRIEF).await;
    }
    assert_eq!(status(&lasting).await, Some(403));
    let outcome = main.into_outcome().await.unwrap();
    assert!(outcome.passed(), "{outcome:?}");
    assert!(outcome.directory.join("evidence/final/main/logs/kube-system_etcd.etcd.0.log").exists());
}
