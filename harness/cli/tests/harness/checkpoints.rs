//! `checkpoint`. The store is shared with all other tests, so each gives its scenario a param that no other has.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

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

fn runs(workdir: &Workdir) -> Vec<Value> {
    let report: Value = serde_json::from_str(&workdir.read("hubspoke-out/report.json")).unwrap();
    report["runs"].as_array().unwrap().clone()
}

#[test]
fn a_restored_run_has_all_of_the_state_and_nothing_of_the_run_before() {
    let workdir = Workdir::with(include_str!("checkpoints.yaml"));
    workdir.write("call.sh", CALL);
    workdir.write("look.sh", LOOK);
    let (stack, unique) = (greeter_stack(), unique());
    let run = |more: &[&str]| {
        let mut command = workdir.command(&["run", "s.yaml", "--checkpoints", "--stack", &stack, &unique]);
        // Other tests hold the usual slots, and no copy is made ready without a free one.
        exits(0, command.args(more).env("HUBSPOKE_SLOTS", "8"))
    };

    assert_has(
        &run(&["--repeat=2"]),
        &["saved, in", "restored during the run before", "partial: restored from checkpoint full"],
    );
    let restored: Vec<Value> = runs(&workdir).iter().map(|run| run["restored"]["checkpoint"].clone()).collect();
    assert_eq!(restored, [Value::Null, "full".into()]);
    assert_eq!(Vec::from_iter(runs(&workdir).iter().map(|run| run["partial"].clone())), [false, true]);
    for file in ["junit.xml", "report.html", "summary.md"] {
        assert_has(&workdir.read(&format!("hubspoke-out/{file}")), &["partial", "restored from checkpoint full"]);
    }

    let said = run(&["--repeat=2", "--jobs=2"]);
    assert_eq!(said.matches("restored as it was").count(), 2, "{said}");
    assert_eq!(workdir.read("played").lines().count(), 1);
    let found = workdir.read("found");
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
  - run: {reads: [data], command: [./install, "${unique}", "${early}", "${images.shell}"]}
  - apply: {cluster: main, manifest: &login {apiVersion: v1, kind: Secret, metadata: {name: login, namespace: default}}}
  - run: {cluster: main, reads: [], command: [sh, -c, 'kubectl patch secret login -p "{\"data\": {\"k\": \"$(echo ZZ$HUBSPOKE_RUN | base64)\"}}"']}
  - save: {as: password, cluster: main, object: *login, value: unbase64(object.data.k)}
  - delete: {cluster: main, object: *login}
  - checkpoint: here
  - load: {cluster: main, images: ["${images.shell}"]}
  - run: {command: [echo, "${late}", "${password}"]}
"#;

#[test]
fn a_changed_file_param_or_image_misses_the_checkpoint() {
    let (stack, unique) = (greeter_stack(), unique());
    let run = ["run", "s.yaml", "--stack", &stack, &unique, "--checkpoints"];
    let original = || {
        let workdir = Workdir::with(KEYED);
        workdir.write("m.yaml", config_map("a", Value::Null).to_string());
        workdir.write("data/one", "1");
        workdir.write("install", "#!/bin/sh");
        std::fs::set_permissions(workdir.path("install"), PermissionsExt::from_mode(0o755)).unwrap();
        workdir
    };
    assert_has(&original().exits(0, &run), &["saved, in"]);

    // That is settled before the boot. Each run is in another directory.
    let is_restored = |file: Option<(&str, &[u8])>, flags: &[&str]| {
        let workdir = original();
        if let Some((name, content)) = file {
            workdir.write(name, content);
        }
        let mut running = workdir.start(&[&run, flags].concat());
        running.reach("booting");
        running.signal(Signal::INT);
        running.exits(130);
        workdir.events().iter().any(|event| event["event"] == "restored")
    };
    assert!(is_restored(None, &["--set=late=b"]));
    assert!(!is_restored(None, &["--set=early=b"]));
    assert!(!is_restored(None, &["--fresh"]));
    assert!(!is_restored(Some(("m.yaml", config_map("b", Value::Null).to_string().as_bytes())), &[]));
    assert!(!is_restored(Some(("data/one", b"2")), &[]));
    assert!(!is_restored(Some(("data/two", b"")), &[]));
    assert!(!is_restored(Some(("patched", &patched_bash())), &["--image=shell=./patched"]));
    assert!(!is_restored(Some(("install", b"#!/bin/sh\nexit")), &[]));
    let restored = original().exits(0, &run);
    assert!(
        restored.contains("partial") && restored.contains("a [redacted]") && !restored.contains("ZZ"),
        "{restored}"
    );
    assert_has(&original().exits(0, &run[..5]), &["not saved: the run has no --checkpoints"]);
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
    let workdir = Workdir::with(SPOILED);
    workdir.write("data", "old");
    workdir.write("spoil.sh", SPOIL);
    exits(0, workdir.command(&["run", "s.yaml", "--checkpoints", "--repeat=2", &unique()]).env("HUBSPOKE_SLOTS", "8"));
    assert_eq!(runs(&workdir)[1]["restored"], Value::Null);
    assert_eq!(workdir.read("nodes").lines().count(), 1);
}

#[test]
fn what_has_expired_goes_without_a_clean_and_the_users_files_stay() {
    let workdir = Workdir::with(WAITING);
    let (new, old) = (format!("checkpoints/{}", "a".repeat(64)), format!("checkpoints/{}", "b".repeat(64)));
    let old_files = [format!("images/{}.tar", "c".repeat(32)), "images/mine.tar".into()];
    for file in [&new, &old, "checkpoints/mine"].map(|dir| format!("{dir}/index.json")).iter().chain(&old_files) {
        workdir.write(file, "{}");
    }
    let all = [&new, &old, "checkpoints/mine", &old_files[0], &old_files[1]];
    for name in &all[1..] {
        let month_ago = SystemTime::now() - Duration::from_hours(30 * 24);
        std::fs::File::open(workdir.path(name)).unwrap().set_modified(month_ago).unwrap();
    }
    let left_after = |arguments: &[&str]| {
        exits(0, workdir.command(arguments).env("HUBSPOKE_CACHE", workdir.path("")));
        all.map(|name| workdir.path(name).exists())
    };
    assert_eq!(left_after(&["prepare", "s.yaml"]), [true, false, true, false, true]);
    assert_eq!(left_after(&["clean"]), [true, false, true, false, true]);
    assert_eq!(left_after(&["clean", "--checkpoints"]), [false, false, true, false, true]);
}
