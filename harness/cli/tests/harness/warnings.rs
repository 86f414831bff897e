//! A warning is in every report, and fails with `--strict`.

use std::process::Command;

use hubspoke::{Clusters, Error};
use rstest::rstest;
use serde_json::json;

use crate::support::*;

const CHECK: &str = "eventually: {cluster: main, object: {apiVersion: v1, kind: Namespace}}";
const WATCH: &str = "watch: {as: w, cluster: main, object: {apiVersion: v1, kind: Pod}}";

fn scenario(steps: &[&str]) -> String {
    format!("name: s\nparams: {{n: 1}}\nclusters: {{main: {{}}}}\nsteps: [{}]", steps.join(", "))
}

#[rstest]
#[case(&[], "s.yaml:4: no step runs")]
#[case(&["{when: 'params.n == 2', stop: main}"], "no step runs")]
#[case(&["stop: main"], "there is no check")]
#[case(&["install: {cluster: main, component: hub}"], "there is no check")]

fn check_warns(#[case] steps: &[&str], #[case] warning: &str) {
    let workdir = Workdir::with(&scenario(steps));
    assert_has(&workdir.exits(0, &["check", "s.yaml"]), &["warning: ", warning, "s.yaml: ok"]);
    assert_has(&workdir.exits(1, &["check", "s.yaml", "--strict"]), &[warning, "error: s.yaml: --strict"]);
}

#[rstest]
#[case(&[CHECK])]
#[case(&[&format!("repeat: {{times: 2, steps: [{CHECK}]}}")[..]])]
#[case(&[WATCH, "never: {for: 1s, any: [seen: w]}"])]
#[case(&["delete: {cluster: main, all: true, allNamespaces: true, object: {apiVersion: v1, kind: Pod}}", CHECK])]
#[case(&["delete: {cluster: main, all: true, object: {apiVersion: v1, kind: Pod, metadata: {namespace: a}}}", CHECK])]
#[case(&["delete: {cluster: main, all: true, object: {apiVersion: v1, kind: PersistentVolume}}", CHECK])]
fn check_has_no_doubt(#[case] steps: &[&str]) {
    assert_eq!(Workdir::with(&scenario(steps)).exits(0, &["check", "s.yaml", "--strict"]), "s.yaml: ok (default)\n");
}

#[test]
fn check_names_the_variants_that_a_warning_is_about() {
    let variants = "\nvariants: {played: {}, skipped: {params: {n: 2}}}";
    let workdir = Workdir::with(&(scenario(&["{when: 'params.n == 1', stop: main}"]) + variants));
    assert_has(&workdir.exits(0, &["check", "s.yaml"]), &["`judge` (in played)", "`when` (in skipped)"]);
}

#[test]
fn every_report_has_the_warning_and_strict_fails_on_it() {
    let workdir = Workdir::with("{name: s, clusters: {main: {}}, steps: []}");
    let terminal = workdir.exits(1, &["run", "s.yaml", "--strict"]);
    assert_has(&terminal, &["warning: s.yaml:1: no step runs", "--strict makes", "FAIL s/default", "with 1 warning"]);
    assert_has(workdir.report()["warnings"][0].as_str().unwrap(), &["no step runs"]);
    assert_has(workdir.report()["command"].as_str().unwrap(), &["--strict"]);
    for (file, mark) in [("junit.xml", "name=\"warning\""), ("report.html", "Warning:"), ("summary.md", "Warnings:")] {
        assert_has(&std::fs::read_to_string(workdir.path("hubspoke-out").join(file)).unwrap(), &[mark, "no step runs"]);
    }
}

#[tokio::test]
async fn a_strict_rust_test_fails_at_its_finish() {
    let mut clusters = Clusters::boot(&["main"], &options().strict()).await.unwrap();
    clusters.step(json!({"run": {"command": ["sh", "-c", "sleep 60 &"]}})).await.unwrap();
    let Err(Error::Failed(message)) = clusters.finish().await else { panic!("it had to fail") };
    assert_has(&message, &["left sleep running"]);
    assert_eq!(message.lines().count(), 2, "there is no other warning: {message}");
}

/// The missing image ends the run before any boot.
#[tokio::test]
async fn a_quiet_run_records_its_warning() {
    let steps = json!([{"load": {"cluster": "main", "images": ["${images.absent}"]}}]);
    let file = json!({"name": "s", "clusters": {"main": {}}, "images": {"absent": {}}, "steps": steps});
    let workdir = Workdir::with(&file.to_string());
    let options = hubspoke::Options::new().quiet().out(workdir.path("hubspoke-out"));
    fails(hubspoke::run(workdir.path("s.yaml"), &options).await, &["images are missing"]);
    assert_has(&workdir.report()["warnings"].to_string(), &["there is no check"]);
}

#[test]
fn a_rust_test_that_passes_still_shows_its_warning() {
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", "warnings::a_quiet_run_records_its_warning"]);
    assert_has(&exits(0, &mut test), &["1 passed", "warning: s/default: ", "there is no check"]);
}
