//! Clusters outlive the run that made them, with their faults, and another process takes them over.

use std::process::Command;

use hubspoke::Clusters;
use serde_json::json;

use crate::support::*;

const FAULTY: &str = "
name: faulty
clusters: {main: {}, other: {}}
steps:
  - apply: {cluster: main, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: before}}}
  - repeat: {times: 1, steps: [partition: [main, other], stop: other]}
  - outage: main
";

#[tokio::test]
async fn a_kept_run_is_taken_over_with_its_faults_and_authorities() {
    let workdir = Workdir::with(FAULTY);
    let said = workdir.exits(0, &["run", "s.yaml", "--keep"]);
    let Kept(run) = &Kept(workdir.run_id());
    assert_has(&said, &["2.1.2 stop other"]);
    assert_has(&workdir.read("hubspoke-out/report.html"), &["<title>2.1.1. partition"]);

    let mut clusters = Clusters::attach(run, &options()).await.unwrap();
    fails(Clusters::attach(run, &options()).await.map(drop), &["is in use"]);
    fails(clusters.outage("main").await, &["cluster main is not up"]);
    fails(clusters.holds(BRIEF, has("before")).await, &["unreachable"]);
    clusters.restore("main").await.unwrap();
    clusters.holds(BRIEF, has("before")).await.unwrap();
    // This signs with the root's key, and waits until the API server serves the result.
    clusters.rotate("main", "serving").await.unwrap();
    clusters.start("other").await.unwrap();
    let main = clusters.address("main").unwrap();
    drop(clusters);

    // The node that was down has got its side of the partition, which refuses at once.
    let connect = format!(": </dev/tcp/{main}/6443");
    let from_other = || {
        let mut command = Command::new("docker");
        command.args(["exec", &node(run, "other"), "bash", "-c", &connect]);
        command
    };
    exits(1, &mut from_other());
    assert_has(&docker(&["exec", &node(run, "other"), "iptables", "-w", "-S", "OUTPUT"]), &[&format!("-d {main}/32")]);

    let mut clusters = Clusters::attach(run, &options()).await.unwrap();
    fails(clusters.start("other").await, &["is not stopped"]);
    clusters.heal("other", "main").await.unwrap();
    exits(0, &mut from_other());
    clusters.apply("other", config_map("after", json!({}))).await.unwrap();
    clusters.finish().await.unwrap();

    docker(&["kill", &node(run, "other")]);
    fails(Clusters::attach(run, &options()).await.map(drop), &["exited with status 137"]);
    workdir.exits(0, &["down", run]);
    assert_eq!(holdings(run), [""; 0]);
    fails(Clusters::attach(run, &options()).await.map(drop), &["unknown kept run"]);
}
