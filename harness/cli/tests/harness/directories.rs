//! Directories of scenarios and of runs: `check`, `test_directory` and `report`. These need no Docker.

use std::process::Command;

use hubspoke_test_support::{example, repository};
use rstest::rstest;
use serde_json::json;

use crate::support::*;

const CHECK: &str = "eventually: {cluster: main, object: {apiVersion: v1, kind: Node}}";

fn scenario(variants: &str, step: &str) -> String {
    format!("name: s\nparams: {{n: 1}}\nclusters: {{main: {{}}}}\nvariants: {variants}\nsteps: [{step}, {CHECK}]")
}

fn without_docker(workdir: &Workdir, mut command: Command) -> Command {
    command
        .current_dir(workdir.path(""))
        .env("DOCKER_HOST", format!("unix://{}", workdir.path("absent.sock").display()));
    command
}

/// Two scenarios, among files that are none.
fn mixed_directory() -> Workdir {
    let workdir = Workdir::new();
    workdir.write("tests/one.yaml", scenario("{a: {}, b: {stacks: [upstream]}}", "stop: main"));
    workdir.write("tests/deep/two.yml", format!("{{name: two, clusters: {{main: {{}}}}, steps: [{CHECK}]}}"));
    workdir
        .write("tests/objects.yaml", "{apiVersion: v1, kind: Config, clusters: []}\n---\n{apiVersion: v1, kind: Pod}");
    workdir.write("tests/values.yaml", "replicas: 1");
    workdir.write("tests/own/stack.yaml", "name: own");
    workdir.write("tests/chart/Chart.yaml", "name: chart");
    workdir.write("tests/chart/templates/pod.yaml", "{{ if }} [");
    workdir
}

#[test]
fn check_finds_the_scenarios_in_a_directory_and_every_broken_one() {
    let workdir = mixed_directory();
    let said = workdir.exits(0, &["check", "tests", "--set=n=2"]);
    assert_has(&said, &["tests/one.yaml: ok (a, b on upstream)", "tests/deep/two.yml: ok", "tests/own/stack.yaml: ok"]);
    assert_eq!(said.lines().count(), 3, "{said}");
    assert_has(&workdir.exits(2, &["check", "tests", "--set=m=2"]), &["unknown param `m`"]);
    assert_has(&workdir.exits(2, &["check", "tests/chart/templates"]), &["pod.yaml:1"]);

    workdir.write("tests/unparsed.yaml", "steps: [");
    workdir.write("tests/slip.yaml", "{name: slip, clusters: {main: {}}, stpes: []}");
    assert_has(&workdir.exits(2, &["check", "tests"]), &["unparsed.yaml:", "did you mean `steps`?", "one.yaml: ok"]);
    workdir.write("empty/notes.txt", "");
    assert_has(&workdir.exits(2, &["check", "empty"]), &["holds no scenario"]);
}

#[test]
fn check_passes_the_built_in_directory() {
    let said =
        Workdir::new().exits(0, &["check", repository().join("scenarios/examples").to_str().unwrap(), "--offline"]);
    assert_has(
        &said,
        &["work-race.yaml: ok (reported on upstream without the stack's steps that need --set, bundled-agent)"],
    );
}

#[rstest]
#[case::own_step("upstream", "{when: params.n == 2, start: main}", 2, "cluster main is not stopped")]
#[case::component("upstream", "{when: params.n == 2, install: {cluster: main, component: hubb}}", 2, "mean `hub`?")]
#[case::needs_a_checkout("upstream", "install: {cluster: main, component: lifecycle-manager}", 0, "that need --set")]
#[case::unknown("theirs", "stop: main", 2, "unknown stack `theirs`")]
#[case::nowhere("", "stop: main", 2, "can never run")]
fn check_looks_at_a_variant_of_another_stack(
    #[case] stack: &str,
    #[case] step: &str,
    #[case] status: i32,
    #[case] said: &str,
) {
    let workdir =
        Workdir::with(&scenario(&format!("{{here: {{}}, there: {{params: {{n: 2}}, stacks: [{stack}]}}}}"), step));
    assert_has(&workdir.exits(status, &["check", "s.yaml"]), &[said]);
}

#[test]
fn a_directory_becomes_tests() {
    let workdir = mixed_directory();
    workdir.write("tests/broken.yaml", "steps: [");
    let trials = |arguments: &[&str]| {
        let mut command = without_docker(&workdir, Command::new(example("trials")));
        command.args(arguments);
        command
    };
    // As nextest asks.
    let listed = exits(0, &mut trials(&["--list", "--format", "terse"]));
    assert_eq!(listed, "broken: test\ndeep/two::default: test\none::a: test\none::b: test\n");
    assert_eq!(exits(0, &mut trials(&["--list", "--format", "terse", "--ignored"])), "one::b: test\n");

    assert_has(&exits(101, &mut trials(&["--exact", "broken"])), &["broken.yaml:"]);
    assert_has(
        &exits(101, &mut trials(&["one::"])),
        &["cannot reach Docker", "hubspoke-out/one-a/report.html", "1 ignored"],
    );
    assert_has(&exits(101, trials(&["deep"]).env("TRIALS_SET", "n=2")), &["cannot reach Docker"]);
    assert_has(&exits(101, trials(&["deep"]).env("TRIALS_SET", "m=2")), &["unknown param `m`"]);
}

#[test]
fn the_events_give_the_same_reports_again() {
    let workdir = Workdir::with(&scenario("{a: {}}", "stop: main"));
    exits(3, &mut without_docker(&workdir, workdir.command(&["run", "s.yaml"])));
    let files = ["report.json", "report.html", "summary.md"].map(|name| workdir.path("hubspoke-out").join(name));
    let read = || files.each_ref().map(|file| std::fs::read_to_string(file).unwrap());
    let (live, run) = (read(), format!("hubspoke-out/{}", workdir.report()["directory"].as_str().unwrap()));
    for argument in ["hubspoke-out", &run, &format!("{run}/events.jsonl")] {
        files.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        workdir.exits(0, &["report", argument]);
        assert_eq!(read(), live);
    }
    assert_has(&workdir.read("hubspoke-out/junit.xml"), &["<error"]);
}

#[test]
fn events_that_stop_short_are_no_pass() {
    let events = [
        json!({"event": "runStarted", "scenario": "s", "hasJudge": true, "steps": ["judge", "wait", "last"], "at": 0}),
        json!({"event": "booting", "run": "r", "clusters": ["main"], "at": 1}),
        json!({"event": "stepFinished", "step": "1", "name": "judge", "status": "passed", "seconds": 1, "message": "healthy", "at": 2}),
        json!({"event": "stepStarted", "step": "2", "name": "wait", "clusters": [], "fault": false, "at": 2}),
        json!({"event": "ofALaterRelease", "at": 5}),
    ];
    let whole: String = events.iter().map(|event| format!("{event}\n")).collect();
    let workdir = Workdir::new();
    workdir.write("hubspoke-out/run/events.jsonl", whole.clone() + r#"{"event": "runFinished", "verdict": "hea"#);
    workdir.write("hubspoke-out/killed at once/events.jsonl", "");
    assert_has(&workdir.exits(0, &["report"]), &["FAIL s/: inconclusive"]);
    let report = workdir.report();
    let statuses: Vec<_> = report["steps"].as_array().unwrap().iter().map(|step| &step["status"]).collect();
    assert_eq!(
        json!([statuses, report["passed"], report["steps"][1]["seconds"]]),
        json!([["passed", "failed", "skipped"], false, 3.0])
    );

    workdir.write("hubspoke-out/run/events.jsonl", whole.replace(r#"{"event":"booting""#, "<<<"));
    assert_has(&workdir.exits(2, &["report"]), &["events.jsonl:2: not an event"]);
    assert_has(&Workdir::new().exits(2, &["report", "."]), &["holds no run"]);
}
