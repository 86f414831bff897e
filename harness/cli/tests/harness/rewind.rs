//! `--rewind`. Each test plays many edits of one file on one kept run.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::*;

const START: &str = r#"
name: s
clusters: {main: {}}
steps:
  - install: {cluster: main, component: greeter}
  - apply: {cluster: main, manifest: &owner {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: owner}}}
  - save: {as: uid, cluster: main, object: *owner, value: object.metadata.uid}
  - apply:
      cluster: main
      manifest:
        apiVersion: v1
        kind: ConfigMap
        metadata: {namespace: default, name: owned, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: "${uid}"}]}
  - name: last
"#;

/// Passes only in the state before `last`, and then leaves another behind, with a rule and an outage.
const RUIN: &str = r#"holds:
      for: 1s
      all:
        - {cluster: main, object: cm/owner, where: object.metadata.uid == params.uid}
        - {cluster: main, object: cm/owned}
        - {cluster: main, absent: cm/stuck}
        - {cluster: main, object: deploy/greeter, condition: Available}
        - {cluster: main, exec: {namespace: default, selector: app=greeter, command: [/shell, -c, "[ ! -e /dev/shm/used ]"]}}
  - eventually: {cluster: main, exec: {namespace: default, selector: app=greeter, command: [/shell, -c, ": >/dev/shm/used"]}}
  - delete: {cluster: main, object: *owner}
  - eventually: {cluster: main, absent: cm/owned}
  - apply: {cluster: main, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: stuck, finalizers: [a.io/b]}}}
  - inject: {as: rule, cluster: main, client: anyone, effect: {status: 500}}
  - outage: main
  - name: give up
    run: {command: ["false"]}"#;
const EDIT_COREFILE: &str = "patch: {cluster: main, object: {apiVersion: v1, kind: ConfigMap, \
    metadata: {namespace: kube-system, name: coredns}, data: {Corefile: '.:53'}}}";
const PASS: &str = "holds: {for: 1s, cluster: main, object: cm/owned}";

struct Edits {
    workdir: Workdir,
    run: Kept,
}

impl Edits {
    fn new(status: i32, last: &str) -> Self {
        let workdir = Workdir::with(&format!("{START}    {last}"));
        workdir.exits(status, &["run", "s.yaml", "--keep", "--stack", &greeter_stack()]);
        Self { run: Kept(workdir.run_id()), workdir }
    }

    #[track_caller]
    fn rewinds(&self, status: i32, last: &str, more: &[&str]) -> String {
        self.rewinds_to("last", status, last, more)
    }

    #[track_caller]
    fn rewinds_to(&self, step: &str, status: i32, last: &str, more: &[&str]) -> String {
        self.workdir.write("s.yaml", format!("{START}    {last}"));
        let flags = ["run", "s.yaml", "--stack", &greeter_stack(), "--reuse", &self.run.0, "--from", step, "--rewind"];
        self.workdir.exits(status, &[&flags, more].concat())
    }
}

#[test]
fn a_rewind_undoes_objects_processes_and_faults() {
    let edits = Edits::new(1, RUIN);
    assert_has(&edits.rewinds(1, RUIN, &[]), &["rewound to step last"]);
    let report = edits.workdir.report();
    assert_eq!([&report["steps"][4]["status"], &report["steps"][10]["status"]], ["passed", "passed"]);
    assert_eq!(report["reused"], json!({"run": edits.run.0, "from": "5", "rewound": true}));

    assert_has(&edits.rewinds(0, PASS, &[]), &["partial: kept run"]);
    assert!(!edits.workdir.read("hubspoke-out/summary.md").contains("--reuse"));
    let dns_pod = || {
        let kubectl = ["exec", &node(&edits.run.0, "main"), "kubectl", "--kubeconfig=/etc/kubernetes/admin.conf"];
        docker(
            &[&kubectl[..], &["get", "pods", "-A", "-l", "k8s-app=kube-dns", "-o", "jsonpath={..metadata.uid}"]]
                .concat(),
        )
    };
    let first_dns_pod = dns_pod();
    edits.rewinds(0, &format!("{EDIT_COREFILE}\n  - {PASS}"), &[]);
    assert_eq!(dns_pod(), first_dns_pod);
    let failing = format!("holds: {{for: 1s, cluster: main, object: cm/missing}}\n  - name: after\n    {PASS}");
    edits.rewinds(1, &failing, &[]);
    assert_ne!(dns_pod(), first_dns_pod);
    assert_has(&edits.rewinds_to("after", 1, &failing, &[]), &["--from skips `last`, which has not passed"]);
    edits.workdir.write("s.yaml", format!("{}    {PASS}", START.replace("name: owned", "name: other")));
    let flags = ["run", "s.yaml", "--stack", &greeter_stack(), "--reuse", &edits.run.0, "--from=last", "--rewind"];
    assert_has(&edits.workdir.exits(2, &flags), &["Use --from 4"]);
}

#[test]
fn what_cannot_be_rewound_runs_on_new_clusters() {
    let edits = Edits::new(0, &format!("rotate: {{cluster: main, ca: client}}\n  - {PASS}"));
    assert_has(&edits.rewinds(0, PASS, &[]), &["cannot rewind", "CAs was rotated"]);
    assert_eq!(edits.workdir.report()["partial"], false);

    // Something outside the clusters keeps changing an object, until the node is replaced.
    let (node, is_done) = (node(&edits.run.0, "main"), AtomicBool::new(false));
    let container = docker(&["inspect", "--format={{.Id}}", &node]);
    let said = std::thread::scope(|scope| {
        scope.spawn(|| {
            let annotate =
                "kubectl --kubeconfig=/etc/kubernetes/admin.conf annotate --overwrite cm/owner n=$(date +%N)";
            for _ in (0..600).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let _ = std::process::Command::new("docker").args(["exec", &container, "sh", "-c", annotate]).output();
                std::thread::sleep(BRIEF / 10);
            }
        });
        let said = edits.rewinds(0, PASS, &[]);
        is_done.store(true, Ordering::Relaxed);
        said
    });
    assert_has(&said, &["main differs from the recorded state: metadata.annotations.n of ConfigMap default/owner"]);

    let saves_a_pod = format!(
        "save: {{as: pod, cluster: main, object: pods, selector: app=greeter, value: object.metadata.uid}}\n  - name: after\n    {PASS}"
    );
    edits.rewinds(0, &saves_a_pod, &[]);
    assert_has(&edits.rewinds_to("after", 0, &saves_a_pod, &[]), &["cannot rewind", "saved a value from one"]);

    edits.workdir.write("patched", patched_bash());
    let said = edits.rewinds(0, PASS, &["--image=shell=./patched"]);
    assert_has(&said, &["rewound to step last", "ran in Deployment default/greeter on main"]);
}
