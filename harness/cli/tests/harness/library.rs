//! The Rust API beside other crates.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use hubspoke::{Check, Clusters};
use rstest::rstest;
use serde_json::json;
use testcontainers::core::WaitFor;
use testcontainers::runners::AsyncRunner;
use testcontainers::{GenericImage, ImageExt};

use crate::support::*;

const SERVER: &str = r#"use IO::Socket::INET; $| = 1; $listener = IO::Socket::INET->new(LocalPort => 7000, Listen => 5);
    print "listening\n"; while ($caller = $listener->accept) { print $caller "hello from the side\n"; close $caller }"#;

#[rstest]
#[tokio::test]
async fn a_pod_calls_a_side_container_and_nothing_beyond_the_network(#[future(awt)] mut one_cluster: Clusters) {
    let image = node_image();
    let (algorithm, digest) = image.split_once(':').unwrap();
    let server = || {
        let image = GenericImage::new(algorithm, digest)
            .with_entrypoint("perl")
            .with_wait_for(WaitFor::message_on_stdout("listening"));
        image.with_cmd(["-e", SERVER]).with_labels(one_cluster.labels())
    };
    let inside = server().with_network(one_cluster.network().unwrap()).start().await.unwrap();
    let outside = server().start().await.unwrap();
    let address =
        |id: &str| docker(&["inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", id]);
    let script = format!(
        "read -r line </dev/tcp/{}/7000 && echo $line
        : </dev/tcp/kubernetes.default.svc.cluster.local/443 && echo a Service answers by name
        : </dev/tcp/{}/7000
        read -r",
        address(inside.id()),
        address(outside.id()),
    );
    one_cluster
        .step(json!({"name": "call", "apply": {"cluster": "main", "manifest": shell_pod("caller", &script)}}))
        .await
        .unwrap();
    // Docker's own isolation would drop the packet. Only the node's firewall refuses it.
    let lines = ["hello from the side", "a Service answers by name", "Connection refused"];
    let logged = lines.map(|line| Check::log("main", "default", "app=caller", line).since("call"));
    one_cluster.eventually(LONG, Check::all(logged)).await.unwrap();
    // The API server calls a webhook from the node itself, which takes other firewall rules than a pod's call.
    let from_node = node(&one_cluster.labels()["hubspoke.run"], "main");
    docker(&["exec", &from_node, "bash", "-c", ": </dev/tcp/10.96.0.10/53"]);
    inside.rm().await.unwrap();
    outside.rm().await.unwrap();
    one_cluster.finish().await.unwrap();
}

#[rstest]
#[tokio::test]
async fn a_panic_removes_the_clusters(#[future(awt)] one_cluster: Clusters) {
    let run = one_cluster.labels()["hubspoke.run"].clone();
    assert_eq!(holdings(&run).len(), 3, "a container, a network and a volume");
    let test = async move {
        let _owned = one_cluster;
        panic!("as a failed assertion would");
    };
    assert!(AssertUnwindSafe(test).catch_unwind().await.is_err());
    assert_eq!(holdings(&run), [""; 0]);
}

#[tokio::test]
async fn a_malformed_bundle_fails_the_step_with_its_file() {
    let workdir = Workdir::new();
    workdir.write("mine/manifests/csv.yaml", "kind: ClusterServiceVersion");
    let mut clusters = Clusters::boot(&["main"], &options()).await.unwrap();
    clusters.install("main", "lifecycle-manager", json!({})).await.unwrap();
    let upload = json!({"cluster": "main", "namespace": "olm", "configMap": "own", "dirs": [workdir.path("mine")]});
    clusters.step(json!({"upload": upload})).await.unwrap();
    fails(
        clusters.install("main", "catalog", json!({"name": "own"})).await,
        &["mine/metadata/annotations.yaml is missing"],
    );
}
