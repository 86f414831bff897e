//! `checkpoint`. The store is shared with all other tests, so each gives its scenario a param that no other has.

use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

fn unique() -> String {
    format!("--set=unique=at-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos())
}

/// From the node of `main`, calls `other` with the kubeconfig that was saved before the checkpoint.
const CALL: &str = r#"
echo "$ACCESS" | docker exec -i "hubspoke-$HUBSPOKE_RUN-main-control-plane" \
    sh -c 'cat >/run/access; kubectl --kubeconfig /run/access --request-timeout 3s get --raw /api'
[ $? = "$EXPECTED" ]"#;

/// Adds a line to `found`, with what the run has found in its node.
const LOOK: &str = r#"
EXPECTED=0 sh call.sh || exit
docker exec "hubspoke-$HUBSPOKE_RUN-main-control-plane" sh -c '
    lease() { kubectl --kubeconfig /etc/kubernetes/admin.conf get lease "$1" -o "jsonpath={.spec.$2}"; }
    case $(lease heartbeat renewTime) in 2020-01-01T00:00:00.000000Z) beat=old ;; *) beat=moved ;; esac
    echo starts $(cat /var/lib/kubelet/pods/*/volumes/*/empty/starts | wc -l) $(wc -l </var/data/starts), \
        leader "[$(lease leader holderIdentity)]", heartbeat $beat, \
        shared $(find /var/lib/containerd -maxdepth 4 -name fs -type l -lname "/opt/hubspoke-image-*" | wc -l | sed s/^[1-9].*/yes/)' >>found"#;

fn runs(desk: &Desk) -> Vec<Value> {
    let report: Value = serde_json::from_str(&desk.read("hubspoke-out/report.json")).unwrap();
    report["runs"].as_array().unwrap().clone()
}

#[test]
fn a_restored_run_has_all_of_the_state_and_nothing_of_the_run_before() {
    let desk = Desk::with(include_str!("checkpoints.yaml"));
    desk.write("call.sh", CALL);
    desk.write("look.sh", LOOK);
    let (stack, unique) = (greeter_stack(), unique());
    let run = |more: &[&str]| {
        let mut command = desk.command(&["run", "s.yaml", "--stack", &stack, &unique]);
        // Other tests hold the usual slots, and no copy is made ready without a free one.
        exits(0, command.args(more).env("HUBSPOKE_SLOTS", "8"))
    };

    assert_has(
        &run(&["--repeat=2"]),
        &["saved, in", "restored during the run before", "restored from checkpoint full"],
    );
    let restored: Vec<Value> = runs(&desk).iter().map(|run| run["restored"]["checkpoint"].clone()).collect();
    assert_eq!(restored, [Value::Null, "full".into()]);
    assert_has(&desk.read("hubspoke-out/junit.xml"), &["restored from checkpoint full"]);

    let said = run(&["--repeat=2", "--jobs=2"]);
    assert_eq!(said.matches("restored as it was").count(), 2, "{said}");
    assert_eq!(desk.read("played").lines().count(), 1);
    let found = desk.read("found");
    let found: Vec<&str> = found.lines().collect();
    assert!(found[0].starts_with("starts 1 1, leader [gone], heartbeat old"), "{found:?}");
    assert_eq!(found[1..], ["starts 2 2, leader [], heartbeat moved, shared yes"; 3]);
}

const KEYED: &str = r#"
name: s
params: {unique: "", early: a, late: a}
clusters: {main: {}}
steps:
  - apply: {cluster: main, file: m.yaml}
  - run: {reads: [data], command: ["true", "${unique}", "${early}", "${images.shell}"]}
  - checkpoint: here
  - load: {cluster: main, images: ["${images.shell}"]}
  - run: {command: ["true", "${late}"]}
"#;

#[test]
fn a_changed_file_param_or_image_misses_the_checkpoint() {
    let (stack, unique) = (greeter_stack(), unique());
    let run = ["run", "s.yaml", "--stack", &stack, &unique];
    let original = || {
        let desk = Desk::with(KEYED);
        desk.write("m.yaml", config_map("a", Value::Null).to_string());
        desk.write("data/one", "1");
        desk
    };
    assert_has(&original().exits(0, &run), &["saved, in"]);

    // That is settled before the boot. Each run is in another directory.
    let is_restored = |file: Option<(&str, &[u8])>, flags: &[&str]| {
        let desk = original();
        if let Some((name, content)) = file {
            desk.write(name, content);
        }
        let mut running = desk.start(&[&run, flags].concat());
        running.reach("booting");
        running.signal(Signal::INT);
        running.exits(130);
        desk.events().iter().any(|event| event["event"] == "restored")
    };
    assert!(is_restored(None, &["--set=late=b"]));
    assert!(!is_restored(None, &["--set=early=b"]));
    assert!(!is_restored(None, &["--fresh"]));
    assert!(!is_restored(Some(("m.yaml", config_map("b", Value::Null).to_string().as_bytes())), &[]));
    assert!(!is_restored(Some(("data/one", b"2")), &[]));
    assert!(!is_restored(Some(("data/two", b"")), &[]));
    assert!(!is_restored(Some(("patched", &patched_bash())), &["--image=shell=./patched"]));
    assert!(is_restored(None, &[]));
}

/// Its first run changes an input once the copy for the second has a node. No other test has a cluster of this name.
const SPOILED: &str = r#"
name: s
params: {unique: ""}
clusters: {spoiled: {}}
steps:
  - run: {reads: [data], command: ["true", "${unique}"]}
  - checkpoint: here
  - run: {command: [sh, spoil.sh]}
"#;

const SPOIL: &str = r#"
nodes() { docker ps --all --format '{{.Names}}' --filter name=-spoiled-control-plane; }
if [ "$(cat data)" = old ]; then
    until [ "$(nodes | wc -l)" = 2 ]; do sleep 0.1; done
    echo new >data
else
    nodes >nodes
fi"#;

#[test]
fn a_ready_copy_is_removed_if_an_input_has_changed_since() {
    let desk = Desk::with(SPOILED);
    desk.write("data", "old");
    desk.write("spoil.sh", SPOIL);
    exits(0, desk.command(&["run", "s.yaml", "--repeat=2", &unique()]).env("HUBSPOKE_SLOTS", "8"));
    assert_eq!(runs(&desk)[1]["restored"], Value::Null);
    assert_eq!(desk.read("nodes").lines().count(), 1);
}

#[test]
fn clean_removes_checkpoints_that_are_whole_only_when_asked() {
    let desk = Desk::new();
    desk.write("cache/checkpoints/whole/index.json", "{}");
    desk.write("cache/checkpoints/broken/node-hub.tar", "");
    let clean =
        |flags: &[&str]| exits(0, desk.command(&["clean"]).args(flags).env("HUBSPOKE_CACHE", desk.path("cache")));
    assert_has(&clean(&[]), &["removed 1 checkpoints"]);
    assert!(desk.path("cache/checkpoints/whole").exists());
    assert_has(&clean(&["--checkpoints"]), &["removed 1 checkpoints"]);
    assert!(!desk.path("cache/checkpoints/whole").exists());
}
