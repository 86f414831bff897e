//! The flags and feature gates of the Kubernetes components.

use hubspoke::{Check, Clusters, Error};
use rstest::rstest;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn each_component_gets_its_flags() {
    let flags = json!({
        "apiServer": {"runtime-config": "autoscaling/v2=false", "cors-allowed-origins": "//it's $(HOME) $$"},
        "controllerManager": {"cluster-signing-duration": "2m", "kube-api-qps": 77},
        "scheduler": {"kube-api-qps": 78},
        "kubelet": {"max-pods": 17},
    });
    let described = json!({"main": {"flags": flags, "featureGates": {"ContainerCheckpoint": false}}});
    let mut main = Clusters::boot_with(described, &options()).await.unwrap();
    let small = json!({"apiVersion": "v1", "kind": "Node", "status": {"capacity": {"pods": "17"}}});
    main.holds(BRIEF, Check::object("main", small)).await.unwrap();

    let processes = docker(&["exec", &node(main.id(), "main"), "ps", "-eww", "-o", "args"]);
    assert_has(&processes, &["--cors-allowed-origins=//it's $(HOME) $$", "--kube-api-qps=77", "--kube-api-qps=78"]);
    assert!(!processes.contains("--kube-api-qps=500"), "{processes}");
    assert_eq!(processes.matches("--feature-gates=ContainerCheckpoint=false").count(), 5, "{processes}");
    let groups = main.client("main").unwrap().list_api_groups().await.unwrap().groups;
    assert_eq!(groups.iter().find(|group| group.name == "autoscaling").unwrap().versions.len(), 1);
}

#[rstest]
#[case::api_server(json!({"apiOnly": true, "flags": {"apiServer": {"no-such": 1}}}), &["kube-apiserver", "unknown flag: --no-such"])]
#[case::kubelet(json!({"flags": {"kubelet": {"max-pods": "many"}}}), &["kubelet refused", r#"invalid argument \"many\""#])]
#[case::scheduler(json!({"flags": {"scheduler": {"no-such": 1}}}), &["kube-scheduler", "unknown flag: --no-such"])]
#[case::gate(json!({"apiOnly": true, "featureGates": {"NoSuch": true}}), &["unrecognized feature gate: NoSuch"])]
#[tokio::test]
async fn a_refused_flag_fails_the_boot_with_its_message(#[case] main: Value, #[case] message: &[&str]) {
    let booted = Clusters::boot_with(json!({"main": main}), &options()).await.map(drop);
    assert!(matches!(booted, Err(Error::Input(_))), "{booted:?}");
    fails(booted, message);
}
