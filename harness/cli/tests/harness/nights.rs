//! `trend` reads the reports of many nights, and `merge` combines those of one night's jobs. These need no Docker.

use rstest::rstest;
use serde_json::{Value, json};

use crate::support::*;

const MIB: u64 = 1 << 20;

/// A measurement whose one container peaks at `mebibytes`, and was not read in its second sample.
pub fn measurement(container: &str, mebibytes: u64) -> Value {
    let container = json!({
        "name": container, "controlPlane": false, "memoryBytes": [MIB, null, MIB, mebibytes * MIB], "cpuSeconds": [0, null, 1, 2],
        "peakMemoryBytes": mebibytes * MIB, "totalCpuSeconds": 2, "restarts": 0,
    });
    json!({
        "event": "measured", "at": 7, "name": "join", "cluster": "hub", "seconds": 6, "subjects": 100, "intervalSeconds": 2,
        "stages": [{"name": "joined", "reached": 100, "waiting": 0, "curve": [0, 10, 25, 100]}],
        "stragglers": [], "requests": [], "throttled": 0, "notes": [],
        "resources": {"seconds": [0, 2, 4, 6], "subjects": [0, 10, 25, 100], "etcdBytes": [null, null, null, null], "containers": [container]},
        "missing": [{"figure": "etcd's size", "cause": container["name"]}],
    })
}

/// Writes the output of a run on that day of January into `dir`.
pub fn write_run(workdir: &Workdir, dir: &str, day: u8, measurement: Value, error: Option<&str>) {
    let digest = format!("sha256:{}", measurement["resources"]["containers"][0]["peakMemoryBytes"]);
    let events = [
        json!({"event": "runStarted", "scenario": "s", "variant": "v", "stack": "none", "at": 0, "time": format!("2027-01-{day:02}T02:00:00Z")}),
        json!({"event": "images", "at": 1, "images": [{"name": "manager", "source": "bin", "digest": digest, "ran": true}]}),
        measurement,
        json!({"event": "runFinished", "at": 8, "error": error}),
    ];
    let run = format!("{dir}/run-{}", dir.replace('/', "-"));
    workdir.write(&format!("{run}/events.jsonl"), events.map(|event| format!("{event}\n")).concat());
    workdir.exits(0, &["report", dir]);
}

#[test]
fn nights_are_ordered_by_date_and_a_failed_one_has_no_figures() {
    let workdir = Workdir::new();
    for (dir, day, mebibytes, error) in
        [("a", 4, 200, None), ("b/part", 3, 200, None), ("c", 2, 999, Some("late")), ("d", 1, 100, None)]
    {
        write_run(&workdir, dir, day, measurement("manager", mebibytes), error);
    }
    let said = workdir.exits(0, &["trend", "a/report.json", "b", "c", "d"]);
    let change = "2027-01-03 (b): peak memory of join/manager went from 100.0 MiB to 200.0 MiB";
    assert_has(&said, &[change, &format!("new image: manager sha256:{}", 200 * MIB), "failed on 2027-01-02 (c)"]);
    assert_eq!(said.matches("went from").count(), 1, "{said}");
}

#[test]
fn a_night_that_stalls_or_loses_its_figures_is_named() {
    let workdir = Workdir::new();
    let mut stalled = measurement("manager", 100);
    (stalled["stages"][0]["reached"], stalled["resources"]) = (json!(3), Value::Null);
    write_run(&workdir, "a", 1, measurement("manager", 100), None);
    write_run(&workdir, "b", 2, stalled, None);
    let lost = "lost figures on 2027-01-02 (b): peak memory of join/all pods";
    assert_has(&workdir.exits(0, &["trend", "a", "b"]), &["unfinished subjects of join went from 0 to 97", lost]);
}

#[test]
fn compare_says_what_it_could_not_compare() {
    let workdir = Workdir::new();
    let mut renamed = measurement("manager", 100);
    renamed["name"] = "other".into();
    write_run(&workdir, "failed", 1, measurement("manager", 1), Some("late"));
    write_run(&workdir, "other", 1, renamed, None);
    write_run(&workdir, "new", 2, measurement("manager", 100), None);
    workdir.write("empty/report.json", r#"{"format": 1, "runs": []}"#);
    for (earlier, status, message) in [
        ("failed", 0, "it failed in every earlier report"),
        ("other", 1, "the measurement join is new"),
        ("empty", 2, "nothing was compared"),
        ("./new", 2, "is the report to check"),
    ] {
        let earlier = format!("{earlier}/report.json");
        assert_has(&workdir.exits(status, &["compare", &earlier, "new/report.json"]), &[message]);
    }
}

#[test]
fn compare_reads_its_reports_from_pipes() {
    let workdir = Workdir::new();
    write_run(&workdir, "a", 1, measurement("manager", 1), None);
    write_run(&workdir, "b", 2, measurement("manager", 1), None);
    let script = r#""$0" compare <(cat a/report.json) <(cat b/report.json)"#;
    let said =
        printed(tool("bash").args(["-c", script]).arg(env!("CARGO_BIN_EXE_hubspoke")).current_dir(workdir.path(".")));
    assert_has(&said, &["no regression"]);
}

#[test]
fn a_merge_into_links_to_its_input_loses_nothing() {
    let workdir = Workdir::new();
    write_run(&workdir, "a", 1, measurement("manager", 1), None);
    let events = workdir.read("a/run-a/events.jsonl");
    std::fs::create_dir(workdir.path("out")).unwrap();
    std::os::unix::fs::symlink(workdir.path("a/run-a"), workdir.path("out/run-a")).unwrap();
    workdir.exits(0, &["merge", "a", "--out", "out"]);
    assert_eq!(workdir.read("a/run-a/events.jsonl"), events);
}

#[rstest]
#[case(&["trend", "a", "empty"], "empty has no run")]
#[case(&["trend", "a", "nowhere"], "cannot read nowhere")]
#[case(&["trend", "a", "--out", "empty"], "did not write empty/trend.html")]
#[case(&["merge", "a", "empty"], "empty/report.json")]
#[case(&["merge", "a", "./a"], "given twice")]
#[case(&["merge", "a", "--out", "./a"], "is being merged")]
#[case(&["merge", "a", "copy"], "lacks the events")]
fn a_wrong_directory_is_refused_and_nothing_is_lost(#[case] arguments: &[&str], #[case] message: &str) {
    let workdir = Workdir::new();
    write_run(&workdir, "a", 1, measurement("manager", 1), None);
    write_run(&workdir, "copy", 1, measurement("manager", 1), None);
    workdir.write("copy/report.json", workdir.read("a/report.json"));
    workdir.write("empty/trend.html", "mine");
    assert_has(&workdir.exits(2, arguments), &[message]);
    assert!(workdir.path("a/report.json").exists() && workdir.read("empty/trend.html") == "mine");
}

#[test]
fn the_jobs_of_a_matrix_merge_into_one_report_that_fails_if_one_did() {
    let workdir = Workdir::new();
    write_run(&workdir, "a", 1, measurement("manager", 1), None);
    write_run(&workdir, "b", 1, measurement("manager", 2), Some("late"));
    workdir.write("b/run-b/evidence/pod.log", "a line");
    // An earlier command left this run, and it is in no report.
    workdir.write("a/earlier/events.jsonl", workdir.read("b/run-b/events.jsonl"));
    workdir.exits(0, &["merge", "a"]);
    assert_has(&workdir.exits(1, &["merge", "a", "b"]), &["PASS s/v", "FAIL s/v"]);
    let runs =
        |dir: &str| serde_json::from_str::<Value>(&workdir.read(&format!("{dir}/report.json"))).unwrap()["runs"].take();
    assert_eq!(runs("hubspoke-out/merged"), json!([runs("a")[0], runs("b")[0]]));
    assert_eq!(workdir.read("hubspoke-out/merged/run-b/evidence/pod.log"), "a line");

    workdir.exits(2, &["merge", "a", "nowhere"]);
    assert!(!workdir.path("hubspoke-out/merged/report.json").exists());
}
