//! Separate processes, as two `cargo test` commands are, share one machine and one cache.

use std::process::Stdio;

use crate::support::*;

/// Each run waits for the other with its cluster up, and then must not see the other's object.
const MEETING: &str = r#"
name: meeting
params: {me: "", other: ""}
clusters: {main: {}}
steps:
  - apply: {cluster: main, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${me}"}}}
  - run: {timeout: 5m, command: [sh, -c, "touch ${me}.up; until [ -e ${other}.up ]; do sleep 0.1; done"]}
  - eventually: {cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${me}"}}}
  - never: {for: 500ms, cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${other}"}}}
"#;

#[test]
fn two_processes_at_once_both_pass() {
    let workdir = Workdir::with(MEETING);
    let start = |(me, other): (&str, &str)| {
        let mut command = workdir.command(&[
            "run",
            "s.yaml",
            "--out",
            me,
            &format!("--set=me={me}"),
            &format!("--set=other={other}"),
        ]);
        // Neither may wait for a slot that the other holds.
        command.env("HUBSPOKE_SLOTS", "64").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for run in [("one", "two"), ("two", "one")].map(start) {
        let output = run.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }
}

#[test]
fn jobs_play_variants_side_by_side() {
    let variants = "variants: {one: {params: {me: one, other: two}}, two: {params: {me: two, other: one}}}";
    let workdir = Workdir::with(&format!("{MEETING}{variants}"));
    let said = exits(0, workdir.command(&["run", "s.yaml", "--jobs=2"]).env("HUBSPOKE_SLOTS", "64"));
    assert_has(&said, &["[1 one] PASS meeting/one", "[2 two] PASS meeting/two"]);
    assert_eq!(workdir.report()["variant"], "one");
}
