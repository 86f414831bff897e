//! What was written or stored with a release still works. These need no Docker.

#[rustfmt::skip]
#[path = "../frozen/cebbcb7/examples.rs"]
mod examples_of_cebbcb7;

use std::path::PathBuf;

use hubspoke_test_support::repository;
use serde_json::Value;

use crate::support::*;

fn frozen(name: &str) -> PathBuf {
    repository().join("harness/cli/tests/frozen/fd87698").join(name)
}

#[test]
fn its_scenario_and_stack_open() {
    assert_eq!(
        hubspoke::variants(frozen("scenario.yaml"), &hubspoke::Options::new()).unwrap(),
        ["plain", "faults", "charts"]
    );
}

#[test]
fn its_report_is_compared_with_a_later_one() {
    let (workdir, stored) = (Workdir::new(), frozen("report.json"));
    let text = std::fs::read_to_string(&stored).unwrap();
    workdir.write("same.json", &text);
    workdir.exits(0, &["compare", stored.to_str().unwrap(), "same.json"]);
    workdir.write("worse.json", text.replace(r#""reached": 2"#, r#""reached": 1"#));
    assert_has(
        &workdir.exits(1, &["compare", stored.to_str().unwrap(), "worse.json"]),
        &["rounds/made was reached by 1"],
    );
}

/// Whether `later` has all that `stored` has. Times were rounded once more on their way into the events.
#[track_caller]
fn assert_keeps(stored: &Value, later: &Value, path: &str) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| assert_keeps(field, &later[key], &format!("{path}.{key}")));
        }
        Value::Array(items) => {
            assert_eq!(later.as_array().map(Vec::len), Some(items.len()), "{path}");
            (0..items.len()).for_each(|index| assert_keeps(&items[index], &later[index], &format!("{path}[{index}]")));
        }
        Value::Number(number) => {
            let difference = later.as_f64().expect(path) - number.as_f64().unwrap();
            assert!(difference.abs() < 0.05, "{path}: {later} for {stored}");
        }
        _ => assert_eq!(later, stored, "{path}"),
    }
}

#[test]
fn its_events_give_all_of_its_report() {
    let mut stored: Value = serde_json::from_slice(&std::fs::read(frozen("report.json")).unwrap()).unwrap();
    let (workdir, run) = (Workdir::new(), &mut stored["runs"][0]);
    let events = std::fs::read(frozen("events.jsonl")).unwrap();
    workdir.write(&format!("hubspoke-out/{}/events.jsonl", run["directory"].as_str().unwrap()), events);
    assert_has(&workdir.exits(0, &["report"]), &["PASS frozen/plain: healthy"]);
    // That release did not put it into the events.
    run["command"] = "".into();
    assert_keeps(run, &workdir.report(), "run");
}

fn of_cebbcb7(name: &str) -> String {
    repository().join("harness/cli/tests/frozen/cebbcb7").join(name).display().to_string()
}

#[test]
fn the_tutorial_scenario_of_cebbcb7_opens() {
    let printed = Workdir::new().exits(0, &["check", &of_cebbcb7("my-bug.yaml"), "--strict"]);
    assert_has(&printed, &["ok (reported, bootstrap-updated)"]);
}

#[test]
fn a_config_of_cebbcb7_finds_its_stack() {
    let (scenario, config) = (of_cebbcb7("greeting.yaml"), of_cebbcb7("greeter-config.yaml"));
    assert_has(&Workdir::new().exits(0, &["check", &scenario, "--config", &config, "--strict"]), &["ok (default)"]);
}

#[test]
fn the_upstream_config_of_cebbcb7_opens() {
    let workdir = Workdir::new();
    workdir.write("config/ocm.yaml", std::fs::read(of_cebbcb7("ocm.yaml")).unwrap());
    for program in ["registration-operator", "registration", "work", "placement", "addon"] {
        workdir.write(&format!("config/bin/{program}"), patched_bash());
    }
    for chart in ["cluster-manager", "klusterlet"] {
        workdir.write(&format!("ocm/deploy/{chart}/chart/{chart}/Chart.yaml"), format!("name: {chart}"));
    }
    assert_has(&workdir.exits(0, &["check", "work-and-addon", "--config", "config/ocm.yaml"]), &["ok (default)"]);
}

#[test]
fn the_events_of_cebbcb7_give_all_of_its_report() {
    let stored: Value = serde_json::from_slice(&std::fs::read(of_cebbcb7("report.json")).unwrap()).unwrap();
    let (workdir, run) = (Workdir::new(), &stored["runs"][0]);
    let events = std::fs::read(of_cebbcb7("events.jsonl")).unwrap();
    workdir.write(&format!("hubspoke-out/{}/events.jsonl", run["directory"].as_str().unwrap()), events);
    assert_has(&workdir.exits(0, &["report"]), &["/faulty: reproduced"]);
    assert_keeps(run, &workdir.report(), "run");
    workdir.exits(0, &["compare", &of_cebbcb7("report.json"), "hubspoke-out/report.json"]);
}

#[test]
fn a_finding_of_cebbcb7_opens() {
    let finding = of_cebbcb7("search/findings/error-configmaps-213d84.yaml");
    assert_has(&Workdir::new().exits(0, &["check", &finding]), &["ok (faulty, control)"]);
}
