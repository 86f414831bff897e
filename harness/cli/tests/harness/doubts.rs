//! A doubtful check fails and says what to write. A right check passes, however close it comes.

use serde_json::json;

use crate::support::*;

/// What the lines of `mistakes.txt` and `right.txt` abbreviate. A name comes before those that it starts with.
const OBJECTS: [(&str, &str); 5] = [
    ("SHOP_POD", "apiVersion: v1, kind: Pod, metadata: {namespace: store, labels: {app: shop}}"),
    ("SHOP", "apiVersion: apps/v1, kind: Deployment, metadata: {name: shop, namespace: store}"),
    ("SITE", "apiVersion: example.test/v1, kind: Site, metadata: {name: east}"),
    ("STATE", "apiVersion: v1, kind: ConfigMap, metadata: {name: sync-state, namespace: store}"),
    ("NO_IMAGE", "apiVersion: v1, kind: Pod, metadata: {name: no-image, namespace: store}"),
];

/// A kept cluster with the objects of `set-up.yaml`.
struct Store {
    kubeconfig: String,
    _run: Kept,
}

impl Store {
    fn new() -> Self {
        let workdir = Workdir::with(include_str!("doubts/set-up.yaml"));
        let set_up = workdir.command(&["run", "s.yaml", "--keep"]).output().unwrap();
        let run = Kept(workdir.run_id());
        assert!(set_up.status.success(), "{}", String::from_utf8_lossy(&set_up.stdout));
        let kept = workdir.events().into_iter().find(|event| event["event"] == "kept").unwrap();
        Self { kubeconfig: json!({"kubeconfig": kept["clusters"][0][1]}).to_string(), _run: run }
    }

    fn workdir(&self, steps: &[&str]) -> Workdir {
        let steps = OBJECTS.iter().fold(steps.join("\n  - "), |steps, (name, object)| steps.replace(name, object));
        Workdir::with(&format!("name: s\nclusters: {{main: {}}}\nsteps:\n  - {steps}\n", self.kubeconfig))
    }

    #[track_caller]
    fn exits(&self, status: i32, steps: &[&str]) -> String {
        self.workdir(steps).exits(status, &["run", "s.yaml"])
    }
}

fn lines(file: &str) -> impl Iterator<Item = &str> {
    file.lines().filter(|line| !line.starts_with('#'))
}

/// `more` are further keys of the check.
fn step(line: &str, more: &str) -> String {
    match line.split_once(": ").unwrap() {
        ("never log", regex) => {
            format!(
                "never: {{for: 500ms, cluster: main, {more} log: {{namespace: store, selector: app=talker, matches: '{regex}'}}}}"
            )
        }
        (verb, object) => format!("{verb}: {{for: 100ms, cluster: main, {more} object: {object}}}"),
    }
}

#[test]
fn a_doubtful_check_fails_and_a_right_one_passes() {
    let store = Store::new();
    let right: Vec<String> = lines(include_str!("doubts/right.txt")).map(|line| step(line, "")).collect();
    store.workdir(&Vec::from_iter(right.iter().map(String::as_str))).exits(0, &["run", "s.yaml", "--strict"]);
    each_mistake_fails_unless_it_is_meant(&store);
    a_near_miss_counts_at_any_moment(&store);
    a_later_step_can_show_that_a_selection_is_right(&store);
    every_branch_watches_before_any_acts(&store);
    other_objects_are_read_by_their_metadata_alone(&store);
}

fn each_mistake_fails_unless_it_is_meant(store: &Store) {
    let mut meant = Vec::new();
    for (cause, line) in lines(include_str!("doubts/mistakes.txt")).map(|line| line.split_once(" | ").unwrap()) {
        let workdir = store.workdir(&[&step(line, "")]);
        let status = workdir.command(&["run", "s.yaml"]).output().unwrap().status;
        let report = workdir.report();
        assert!(!status.success(), "it passes: {line}");
        assert_has(report["message"].as_str().unwrap(), &[cause]);
        // A value outside the schema's own enum is never meant.
        if report["errorKind"] != "input" {
            assert_has(report["message"].as_str().unwrap(), &["asWritten: true"]);
            meant.push(step(line, "asWritten: true,"));
        }
    }
    store.exits(0, &Vec::from_iter(meant.iter().map(String::as_str)));
}

fn a_near_miss_counts_at_any_moment(store: &Store) {
    let set = |phase: &str| format!("patch: {{cluster: main, object: {{STATE, data: {{phase: {phase}}}}}}}");
    let blip = format!("{}, {}", set("Failed"), set("Degraded"));
    let lower_case = "cluster: main, object: {STATE, data: {phase: failed}}";
    let in_a_window = format!("parallel: [[never: {{for: 2s, {lower_case}}}], [{blip}]]");
    assert_has(&store.exits(1, &[&in_a_window]), &["only just missed"]);
    let in_a_watch =
        [&format!("watch: {{as: w, {lower_case}}}"), &set("Failed"), &set("Degraded"), "never: {for: 1ms, seen: w}"];
    assert_has(&store.exits(1, &in_a_watch), &["only just missed"]);

    let map = |name: &str| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: store}}}}");
    let short_life =
        format!("apply: {{cluster: main, manifest: {0}}}, delete: {{cluster: main, object: {0}}}", map("briefly"));
    let misspelt =
        format!("parallel: [[never: {{for: 2s, cluster: main, object: {}}}], [{short_life}]]", map("breifly"));
    assert_has(&store.exits(1, &[&misspelt]), &["did you mean `briefly`"]);
}

fn a_later_step_can_show_that_a_selection_is_right(store: &Store) {
    let copy = "{apiVersion: v1, kind: ConfigMap, metadata: {name: shard-1, namespace: default}}";
    let (absent, created) = (
        format!("holds: {{for: 100ms, cluster: main, absent: {copy}}}"),
        format!("apply: {{cluster: main, manifest: {copy}}}"),
    );
    assert_has(&store.exits(1, &[&absent]), &["another namespace"]);
    store.exits(0, &[&absent, &created, &format!("delete: {{cluster: main, object: {copy}}}")]);
}

fn every_branch_watches_before_any_acts(store: &Store) {
    let set = |phase: &str| format!("patch: {{cluster: main, object: {{STATE, data: {{phase: {phase}}}}}}}");
    let sees_the_start = "eventually: {within: 5s, cluster: main, object: {STATE, data: {phase: Degraded}}}";
    let nested = format!("parallel: [[parallel: [[{}], [{sees_the_start}]]], [{sees_the_start}]]", set("Healthy"));
    let true_at_once = "eventually: {cluster: main, object: {SITE}}";
    let nested = nested.replace("[eventually", &format!("[{true_at_once}, {true_at_once}, eventually"));
    store.exits(0, &[&format!("repeat: {{times: 20, steps: [{nested}, {}]}}", set("Degraded"))]);
}

fn other_objects_are_read_by_their_metadata_alone(store: &Store) {
    let workdir = store.workdir(&[
        "never: {for: 1s, cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: absent}}}",
    ]);
    let requests = exits(
        0,
        workdir.command(&["run", "s.yaml", "--evidence=always"]).env("HUBSPOKE_LOG", "hubspoke::cluster::api=trace"),
    );
    assert_has(&requests, &["/v1/configmaps?&labelSelector="]);
    for request in requests.lines().filter(|line| line.contains("/configmaps") && !line.contains("fieldSelector")) {
        assert_has(request, &["as=PartialObjectMetadata"]);
    }
    for file in files_under(&workdir.path("hubspoke-out")).iter().filter(|file| !file.ends_with("ticket.tar.gz")) {
        assert!(!std::fs::read_to_string(file).unwrap().contains("sync-state"), "{}", file.display());
    }
}
