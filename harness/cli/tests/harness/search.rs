//! A search finds the bug of the example `copier`, which its own checks do not see, and none in its mended twin.

use serde_json::{Value, json};

use crate::support::*;

fn search(workdir: &Workdir, status: i32, scenario: &str, flags: &str) -> String {
    let line = format!("search {scenario} --jobs 1 --hold 2s --heal 6s {flags}");
    workdir.exits(status, &Vec::from_iter(line.split_whitespace()))
}

fn copier() -> String {
    std::fs::read_to_string(hubspoke_test_support::repository().join("scenarios/examples/copier.yaml")).unwrap()
}

fn record(workdir: &Workdir, dir: &str) -> Value {
    serde_json::from_str(&workdir.read(&format!("{dir}/search.json"))).unwrap()
}

/// Each trial of a search with one of `results`, as its fault and its verb.
fn trials_with(record: &Value, results: &[&str]) -> Vec<String> {
    let trials = record["trials"].as_array().unwrap().iter();
    let chosen = trials.filter(|trial| results.contains(&trial["result"].as_str().unwrap()));
    let mut lines =
        Vec::from_iter(chosen.map(|trial| format!("{} {}", trial["harm"], trial["point"]["verb"]).replace('"', "")));
    lines.sort();
    lines
}

#[test]
fn a_sweep_finds_that_the_broken_copier_loses_a_copy() {
    let workdir = Workdir::new();
    search(&workdir, 0, "copier", "--variant broken --learn --out out");
    let resumed = search(&workdir, 1, "copier", "--variant broken --limit 4 --out out");
    assert!(!resumed.contains("a clean run"), "{resumed}");
    assert_has(&resumed, &["sweep-1: a 500", "(the client did not retry by itself)"]);
    let record = record(&workdir, "out");
    assert_eq!(trials_with(&record, &["finding"]), ["error create"], "{resumed}");
    let runs = record["runs"].as_array().unwrap();
    assert!(runs.iter().any(|run| run["purpose"] == "alone" && run["isRewound"] == true), "{runs:?}");

    let row = "| main: ConfigMap default/note-copy | exists | does not exist |";
    assert_has(
        &workdir.read("out/search.md"),
        &[row, "## Trials: not tried", "hubspoke run out/findings/error-configmaps-"],
    );
    assert_has(&workdir.read("out/search.html"), &["create configmaps default&#x2f;note-copy on main: 500"]);
    let [finding] = &files_under(&workdir.path("out/findings"))[..] else { panic!("there is one finding") };
    workdir.exits(0, &["check", finding.to_str().unwrap()]);
    assert_has(&search(&workdir, 2, "copier", "--variant mended --out out"), &["holds a search of another scenario"]);
}

#[test]
fn the_same_sweeps_find_nothing_in_the_mended_copier() {
    let workdir = Workdir::new();
    let printed = search(&workdir, 4, "copier", "--variant mended --limit 4 --out out");
    let cleared = trials_with(&record(&workdir, "out"), &["recovered", "harmless"]);
    assert_eq!(cleared, ["error create", "error get", "error patch", "hold watch"], "{printed}");
    assert!(!workdir.path("out/findings").exists());
}

#[test]
fn shards_share_their_points_and_a_recheck_finds_nothing_more() {
    let workdir = Workdir::new();
    search(&workdir, 0, "copier", "--variant broken --learn --out points");
    for shard in [1, 2] {
        let flags = format!(
            "search copier --hold 2s --heal 6s --variant broken --points points --shard {shard}/2 --recheck 99 --out {shard}"
        );
        let output = workdir.command(&Vec::from_iter(flags.split(' '))).output().unwrap();
        assert!([Some(0), Some(1)].contains(&output.status.code()), "{output:?}");
    }
    workdir.exits(1, &["merge", "1", "2", "--out", "all"]);
    let (points, all) = (record(&workdir, "points"), record(&workdir, "all"));
    assert_eq!(trials_with(&all, &["finding", "duplicate", "harmless"]), trials_with(&points, &["untried", "pruned"]));
    assert_eq!(trials_with(&all, &["finding", "duplicate"]), ["error create", "kill patch", "lost-answer patch"]);
    let mut rechecked =
        all["trials"].as_array().unwrap().iter().filter(|trial| trial["beforeRecheck"].is_string()).peekable();
    assert!(rechecked.peek().is_some() && rechecked.all(|trial| trial["result"] == "harmless"));

    let command = all["findings"][0]["command"].as_str().unwrap();
    assert_eq!(all["findings"].as_array().unwrap().len(), 1);
    assert_has(&workdir.exits(0, &Vec::from_iter(command.split(' ').skip(1))), &["reproduced"]);
}

#[test]
fn symptoms_outside_the_objects_are_found_and_confirmed() {
    let workdir = Workdir::with(&copier().replace("args: [copier,", "args: [copier, --misbehaves-after-an-error,"));
    let printed = search(&workdir, 1, "s.yaml", "--variant mended --limit 1 --out out");
    let finding = &record(&workdir, "out")["findings"][0];
    let subjects =
        Value::from_iter(finding["differences"].as_array().unwrap().iter().map(|one| one["subject"].clone()));
    let expected = [
        "panics of container copier",
        "restarts of container copier",
        "get of clusterroles",
        "patch of configmaps",
        "delete of configmaps",
    ];
    assert_has(&format!("{subjects} {printed}"), &expected);
    let faulty = workdir.read(&format!("out/runs/{}/faulty/summary.md", finding["trial"]["id"].as_str().unwrap()));
    let symptom = faulty.split_once("symptom").unwrap().1;
    assert_eq!(
        json!(["true", "false"].map(|truth| symptom.matches(&format!("  {truth}: ")).count() >= expected.len())),
        json!([true, true]),
        "{faulty}"
    );
}

#[test]
fn a_trial_gives_up_a_stuck_step_and_its_repeat_waits_for_the_whole_limit() {
    let waits = "  - eventually: {within: 20s, cluster: main, object: configmap/note-copy, namespace: default}\n";
    let workdir = Workdir::with(&(copier() + waits));
    let printed = search(&workdir, 1, "s.yaml", "--variant broken --limit 4 --out out");
    let finding = &record(&workdir, "out")["findings"][0];
    assert_has(&format!("{} {printed}", finding["failedStep"]), &["much longer than in the clean runs", "note-copy"]);
    let faulty = workdir.read(&format!("out/runs/{}/faulty/summary.md", finding["trial"]["id"].as_str().unwrap()));
    assert_has(&faulty, &["reproduced", "28s"]);
}

#[test]
fn a_timer_that_fires_only_in_a_slow_run_is_no_symptom() {
    let completes_late = "
  - apply:
      cluster: main
      manifest:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: late}
        spec: {template: {spec: {restartPolicy: Never, containers: [{name: late, image: '${images.sleep}', args: ['40']}]}}}";
    let scenario = copier().replace("images:\n", "images:\n  sleep: {binary: sleep}\n");
    let workdir = Workdir::with(&scenario.replace("\n  - checkpoint: installed", completes_late));
    let line = "search s.yaml --variant mended --from 5 --jobs 1 --hold 50s --heal 6s --limit 2 --out out";
    let printed = workdir.exits(4, &Vec::from_iter(line.split(' ')));
    let record = record(&workdir, "out");
    assert_eq!(trials_with(&record, &["harmless"]), ["error create", "hold watch"], "{printed}");
    assert_has(&workdir.read("out/search.md"), &["Also seen without a fault", "late .status.succeeded is 1"]);
    assert_eq!(record["ignored"], json!([]));
}

#[test]
fn many_kills_in_one_sweep_do_not_keep_a_client_down() {
    let copier = copier();
    let (_, steps) = copier.split_once("  - checkpoint: installed\n").unwrap();
    let more = String::from_iter((1..6).map(|number| steps.replace("name: note", &format!("name: note-{number}"))));
    let workdir = Workdir::with(&format!("{copier}{more}"));
    let printed = search(&workdir, 0, "s.yaml", "--variant mended --out out");
    let recovered = trials_with(&record(&workdir, "out"), &["recovered"]);
    assert_eq!(recovered.iter().filter(|trial| *trial == "kill create").count(), 6, "{printed}");
}

#[test]
fn a_request_that_the_scenario_delays_still_gets_its_faults() {
    let delay = "  - inject: {as: slow, cluster: main, client: copier, resource: configmaps, verb: create, effect: {delay: 50ms}}\n";
    let checkpoint = "  - checkpoint: installed\n";
    let workdir = Workdir::with(&copier().replace(checkpoint, &format!("{checkpoint}{delay}")));
    let printed = search(&workdir, 1, "s.yaml", "--variant broken --limit 4 --out out");
    assert_eq!(trials_with(&record(&workdir, "out"), &["finding"]), ["error create"], "{printed}");
}

#[test]
fn damage_that_a_nested_step_removes_is_not_harmless() {
    let copier = copier();
    let (setup, steps) = copier.split_once("  - checkpoint: installed\n").unwrap();
    let steps = format!(
        "{steps}  - settle: {{clusters: [main], for: 1s}}
  - delete: {{cluster: main, ifPresent: true, object: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: note-copy}}}}}}"
    );
    let nested = steps.replace('\n', "\n    ");
    let workdir =
        Workdir::with(&format!("{setup}  - checkpoint: installed\n  - repeat:\n      times: 1\n      steps:{nested}"));
    let printed = search(&workdir, 4, "s.yaml", "--variant broken --limit 4 --out out");
    assert_eq!(trials_with(&record(&workdir, "out"), &["inconclusive"]), ["error create"], "{printed}");
    assert_has(&printed, &["make that change a top-level step"]);
}

#[test]
fn a_search_may_not_ignore_everything() {
    for pattern in ["", ".", "status|", r"\w", "main", "main: .+", r"\S$"] {
        assert_has(
            &Workdir::new().exits(2, &["search", "copier", "--ignore", pattern]),
            &["matches everything on the cluster main"],
        );
    }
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
