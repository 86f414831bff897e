//! A search finds the bug of the example `copier`, which its own checks do not see, and none in its mended twin.

use serde_json::{Value, json};

use crate::support::*;

fn search(workdir: &Workdir, status: i32, variant: &str, limit: &str) -> String {
    workdir.exits(status, &["search", "copier", "--variant", variant, "--limit", limit, "--heal", "5s", "--out", "out"])
}

/// Of the first three trials.
fn results(workdir: &Workdir) -> Value {
    let record: Value = serde_json::from_str(&workdir.read("out/search.json")).unwrap();
    let summary = |trial: &Value| json!([trial["harm"], trial["point"]["verb"], trial["result"]]);
    record["trials"].as_array().unwrap().iter().take(3).map(summary).collect()
}

#[test]
fn the_broken_copier_loses_a_copy_to_one_error() {
    let workdir = Workdir::new();
    search(&workdir, 4, "broken", "1");
    let resumed = search(&workdir, 1, "broken", "2");
    assert!(!resumed.contains("clean run"), "{resumed}");
    assert_eq!(
        results(&workdir),
        json!([["error", "patch", "harmless"], ["hold", "watch", "harmless"], ["error", "create", "finding"]])
    );
    let row = "| main: ConfigMap default/note-copy | exists | does not exist |";
    assert_has(
        &workdir.read("out/search.md"),
        &[row, "## Trials: not tried", "hubspoke run out/findings/error-configmaps-"],
    );
    let [finding] = &files_under(&workdir.path("out/findings"))[..] else { panic!("there is one finding") };
    assert_has(&workdir.exits(0, &["run", finding.to_str().unwrap(), "--variant", "faulty"]), &["reproduced"]);
    assert_has(&search(&workdir, 2, "mended", "1"), &["holds a search of another scenario"]);
}

#[test]
fn the_mended_copier_withstands_the_same_faults() {
    let workdir = Workdir::new();
    search(&workdir, 4, "mended", "3");
    assert_eq!(
        results(&workdir),
        json!([["error", "create", "harmless"], ["hold", "watch", "harmless"], ["error", "patch", "harmless"]])
    );
    assert!(!workdir.path("out/findings").exists());
}

#[test]
fn a_search_does_not_go_on_after_a_file_has_changed() {
    let workdir = Workdir::with("{name: s, clusters: {main: {}}, steps: [run: {command: ['true'], reads: [chart]}]}");
    workdir.write("chart/values.yaml", "old");
    let mut running = workdir.start(&["search", "s.yaml"]);
    running.reach("booting");
    running.signal(rustix::process::Signal::INT);
    running.exits(130);
    workdir.write("chart/values.yaml", "new");
    assert_has(&workdir.exits(2, &["search", "s.yaml"]), &["holds a search of another"]);
}

#[test]
fn a_scenario_that_passes_only_at_times_is_refused() {
    let workdir = Workdir::with("{name: s, clusters: {main: {}}, steps: [run: {command: [mkdir, once]}]}");
    assert_has(&workdir.exits(2, &["search", "s.yaml"]), &["the clean runs disagree", "Run 2 failed", "File exists"]);
}

#[test]
fn an_attempt_turns_a_failed_step_into_a_verdict() {
    let workdir = Workdir::with(
        "
name: s
clusters: {main: {}}
variants: {only: {expect: reproduced}}
steps:
  - judge:
      expect: healthy
      for: 1s
      symptom: [{cluster: main, absent: &any {apiVersion: v1, kind: Namespace}}]
      healthy: [{cluster: main, object: *any}]
  - attempt:
      - run: {command: ['true']}
      - judge: {expect: reproduced, for: 1s, symptom: [{cluster: main, absent: *any}], healthy: [{cluster: main, object: *any}]}
",
    );
    assert_has(
        &workdir.exits(0, &["run", "s.yaml"]),
        &["reproduced: judge: expected reproduced, and the verdict is healthy"],
    );
}
