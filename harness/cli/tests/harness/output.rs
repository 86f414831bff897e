//! An output directory that is used again, or that holds other files. These need no Docker.

use std::os::unix::net::UnixListener;

use hubspoke_test_support::repository;
use rstest::rstest;
use rustix::process::Signal;

use crate::support::*;

const SCENARIO: &str = "{name: s, clusters: {main: {}}, steps: []}";
const REPORTS: [&str; 5] = ["report.json", "junit.xml", "report.html", "summary.md", "ticket.tar.gz"];

fn with_an_earlier_pass() -> Workdir {
    let workdir = Workdir::with(SCENARIO);
    let events = std::fs::read(repository().join("harness/cli/tests/frozen/fd87698/events.jsonl")).unwrap();
    workdir.write("hubspoke-out/earlier/events.jsonl", &events);
    workdir.write("hubspoke-out/later/events.jsonl", &events);
    workdir.exits(0, &["report"]);
    assert_eq!(workdir.report()["passed"], true);
    workdir
}

#[test]
fn a_run_that_dies_leaves_no_earlier_pass() {
    let workdir = with_an_earlier_pass();
    // An engine that never answers holds the run.
    let engine = UnixListener::bind(workdir.path("engine")).unwrap();
    let host = format!("unix://{}", workdir.path("engine").display());
    let mut run = workdir.command(&["run", "s.yaml"]).env("DOCKER_HOST", host).spawn().unwrap();
    let _connection = engine.accept().unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_child(&run), Signal::KILL).unwrap();
    run.wait().unwrap();

    assert_eq!([&workdir.report()["scenario"], &workdir.report()["passed"]], [&"s".into(), &serde_json::json!(false)]);
    for name in &REPORTS[..4] {
        let report = std::fs::read_to_string(workdir.path("hubspoke-out").join(name)).unwrap();
        assert!(report.contains("it was killed") && !report.contains("frozen"), "{name}: {report}");
    }
    assert!(!workdir.path("hubspoke-out/ticket.tar.gz").exists());
    workdir.exits(0, &["report"]);
}

#[rstest]
#[case(&["run", "missing.yaml"])]
#[case(&["run", "s.yaml", "--config=missing.yaml"])]
#[case(&["run", "s.yaml", "--no-such-flag", "--out", "hubspoke-out"])]
fn bad_input_leaves_no_earlier_pass(#[case] arguments: &[&str]) {
    let workdir = with_an_earlier_pass();
    workdir.exits(2, arguments);
    assert_eq!(REPORTS.map(|name| workdir.path("hubspoke-out").join(name).exists()), [false; 5]);
    workdir.exits(0, &["report"]);
}

#[rstest]
fn a_file_of_the_users_is_not_overwritten(#[values(0, 1, 2, 3, 4)] index: usize) {
    let (workdir, name) = (with_an_earlier_pass(), format!("hubspoke-out/{}", REPORTS[index]));
    workdir.write(&name, "my own");
    for arguments in [&["run", "s.yaml"][..], &["report"]] {
        assert_has(&workdir.exits(2, arguments), &[&format!("{name}; move it")]);
    }
    assert_eq!(workdir.read(&name), "my own");
}

#[test]
fn repeated_runs_have_names_of_their_own_in_junit() {
    let junit = std::fs::read_to_string(with_an_earlier_pass().path("hubspoke-out/junit.xml")).unwrap();
    let names: Vec<&str> =
        junit.split(r#"<testcase name=""#).skip(1).map(|case| case.split('"').next().unwrap()).collect();
    assert_eq!(names, [names[0], &format!("{} #2", names[0])]);
}
