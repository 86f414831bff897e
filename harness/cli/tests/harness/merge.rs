//! `merge` combines the shards of a search, and never makes a part look like the whole. These need no Docker.

use rstest::rstest;
use serde_json::{Value, json};

use crate::support::*;

/// The record of shard `index` of 2, with one trial that has this result.
pub fn shard(index: usize, result: &str, subject: &str) -> Value {
    let point =
        json!({"cluster": "hub", "client": subject, "verb": "create", "resource": "pods", "step": 1, "nth": index});
    let trial = json!({"id": format!("t{index}"), "harm": "error", "point": point});
    let difference = json!({"subject": subject, "clean": "exists", "seen": subject, "healthy": null, "symptom": null});
    let row = |mark: Value| json!({"seconds": 0.5, "client": subject, "text": subject, "mark": mark});
    let finding = json!({
        "trial": trial, "differences": [difference], "command": "hubspoke run elsewhere/f.yaml --stack upstream",
        "timelines": {"clean": [row(Value::Null)], "faulty": [row("fault".into()), row("only-here".into())]},
    });
    let seconds = json!({"start": 1, "steps": 2, "compare": 3, "finish": 4});
    json!({
        "format": 1, "inputs": "same", "scenario": "s", "variant": "v", "shard": {"index": index, "count": 2}, "seconds": 1, "points": 2, "unsteady": 0,
        "trials": [{"id": trial["id"], "harm": "error", "point": point, "result": result}],
        "findings": Vec::from_iter((result == "finding").then_some(finding)),
        "runs": [{"name": "sweep-1", "purpose": "sweep", "faults": 1, "isRewound": true, "seconds": seconds, "symptom": (result == "finding").then_some(subject)}],
    })
}

pub fn workdir_with(shards: [Value; 2]) -> Workdir {
    let workdir = Workdir::new();
    for (dir, record) in ["a", "b"].into_iter().zip(shards) {
        workdir.write(&format!("{dir}/search.json"), record.to_string());
    }
    workdir
}

#[rstest]
#[case("harmless", 0)]
#[case("suspect", 4)]
#[case("finding", 1)]
fn the_status_is_that_of_the_whole_search(#[case] result: &str, #[case] status: i32) {
    let workdir = workdir_with([shard(1, "recovered", "x"), shard(2, result, "x")]);
    assert_has(&workdir.exits(status, &["merge", "b", "a"]), &["of 2 trials", "recovered in a sweep: 1"]);
    workdir.exits(status, &["merge", "a", "b"]);
}

#[rstest]
#[case("/runs/0/symptom", json!("a copy differs"), 4)]
#[case("/ignored", json!(["hub: ConfigMap default/copy"]), 4)]
#[case("/trials/0/result", json!("unconfirmed"), 4)]
#[case("/ignored", json!(["--ignore copy"]), 0)]
fn a_symptom_without_a_finding_is_no_pass(#[case] pointer: &str, #[case] value: Value, #[case] status: i32) {
    let mut second = shard(2, "recovered", "x");
    second["ignored"] = json!([]);
    *second.pointer_mut(pointer).unwrap() = value;
    let printed = workdir_with([shard(1, "harmless", "x"), second]).exits(status, &["merge", "a", "b"]);
    assert_eq!(printed.contains("no finding explains"), status == 4, "{printed}");
}

#[rstest]
#[case("x", "findings: 1, duplicates: 1")]
#[case("y", "findings: 2, duplicates: 0")]
fn a_symptom_that_two_shards_have_found_is_one_finding(#[case] second: &str, #[case] counts: &str) {
    let workdir = workdir_with([shard(1, "finding", "x"), shard(2, "finding", second)]);
    assert_has(&workdir.exits(1, &["merge", "a", "b", "--out", "all"]), &[counts]);
    assert_has(&workdir.read("all/search.md"), &["hubspoke run a/findings/t1.yaml --stack upstream"]);
}

#[rstest]
#[case(&["a"], json!({}), "shard 2/2 is missing")]
#[case(&["a", "a", "b"], json!({}), "given twice")]
#[case(&["a", "c"], json!({}), "c/search.json")]
#[case(&["a", "b"], json!({"inputs": "other"}), "another scenario")]
#[case(&["a", "b"], json!({"learnedTrials": "other"}), "has other --points")]
#[case(&["a", "b"], json!({"shard": null}), "not run with --shard")]
#[case(&["a", "b"], json!({"points": null}), "has not finished its clean runs")]
#[case(&["a", "b", "--out", "a"], json!({}), "holds a search")]
fn a_part_of_a_search_is_refused(#[case] arguments: &[&str], #[case] changes: Value, #[case] message: &str) {
    let mut second = shard(2, "harmless", "x");
    second.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let workdir = workdir_with([shard(1, "harmless", "x"), second]);
    assert_has(&workdir.exits(2, &[&["merge"], arguments].concat()), &[message]);
}
