//! `--reuse` and `--from`. Each test plays many edits of one file on one kept run.

use serde_json::json;

use crate::support::*;

const GREETING: &str = r#"
name: s
params: {word: one}
clusters: {main: {}}
steps:
  - watch: {as: greeted, asWritten: true, cluster: main, object: &map {apiVersion: v1, kind: ConfigMap, metadata: {name: greeting}}}
  - name: set up
    install: {cluster: main, component: greeter}
  - save: {as: text, cluster: main, object: *map, value: object.data.text}
  - run: {background: true, reads: [], command: [sh, -c, "echo ${word} >>background; sleep 600"]}
  - run: {reads: [input], command: [sh, -c, "echo once >>played"]}
  - name: last
"#;

/// A kept run of `start`, which ends in a step that lacks its verb.
struct Loop {
    workdir: Workdir,
    start: &'static str,
    flags: Vec<String>,
    run: Kept,
}

impl Loop {
    /// Its first run fails at the last step.
    fn new(start: &'static str, cluster: &str, flags: &[&str]) -> Self {
        let workdir = Workdir::with(&format!("{start}    {}", FAIL.replace("main", cluster)));
        let said = workdir.exits(1, &[&["run", "s.yaml", "--keep"], flags].concat());
        let run = Kept(workdir.run_id());
        assert_has(&said, &[&format!("--reuse {} --from", run.0)]);
        Self { workdir, start, flags: flags.iter().map(ToString::to_string).collect(), run }
    }

    /// `rest` is the last step's verb, and any steps after it.
    #[track_caller]
    fn exits(&self, status: i32, rest: &str, more: &[&str]) -> String {
        self.workdir.write("s.yaml", format!("{}    {rest}", self.start));
        exits(status, self.workdir.command(&["run", "s.yaml", "--reuse", &self.run.0]).args(&self.flags).args(more))
    }
}

const FAIL: &str = "never: {for: 1s, cluster: main, object: {apiVersion: v1, kind: Node}}";
const PASS: &str = "eventually: {cluster: main, object: *map}";

#[test]
fn an_edited_file_goes_on_where_it_stopped() {
    let edits = Loop::new(GREETING, "main", &["--stack", &greeter_stack()]);
    a_failed_check_is_not_skipped_in_silence(&edits);
    what_earlier_steps_left_is_back(&edits);
    what_nobody_watched_is_unknown(&edits);
    a_file_that_does_not_fit_is_refused(&edits);
    another_image_is_swapped_in(&edits);
    a_fault_stays_until_it_is_lifted(&edits);
    a_pass_does_not_rest_on_an_earlier_try(&edits);
    assert_eq!(edits.workdir.read("played"), "once\n");
}

fn a_failed_check_is_not_skipped_in_silence(edits: &Loop) {
    assert_has(
        &edits.exits(1, &format!("{FAIL}\n  - {PASS}"), &["--from=7"]),
        &["--from skips `last`, which has not passed"],
    );
}

fn a_pass_does_not_rest_on_an_earlier_try(edits: &Loop) {
    let said = edits.exits(1, PASS, &["--from=6", "--image=shell=./patched"]);
    assert_has(&said, &["the steps have passed, but the clusters still have the effects of `last`"]);
}

fn what_earlier_steps_left_is_back(edits: &Loop) {
    let rest = r#"eventually: {seen: greeted}
  - eventually: {cluster: main, log: {namespace: default, selector: app=greeter, matches: "${text}", since: set up}}"#;
    let said = edits.exits(0, rest, &["--from=last"]);
    assert_has(&said, &[&format!("partial: from step 6 on kept run {}", edits.run.0)]);
    assert!(edits.workdir.read("background").lines().count() > 1);
    let report = edits.workdir.report();
    assert_eq!(report["reused"], json!({"run": edits.run.0, "from": "6"}));
    assert_eq!([&report["steps"][4]["status"], &report["steps"][5]["status"]], ["skipped", "passed"]);
}

fn what_nobody_watched_is_unknown(edits: &Loop) {
    let at_most_once = "holds: {for: 1s, seen: greeted, count: {max: 1}}";
    assert_has(&edits.exits(1, at_most_once, &["--from=6"]), &["nothing watched between the runs"]);
    let silent = "never: {for: 1s, cluster: main, log: {namespace: default, selector: app=greeter, matches: bye, since: set up}}";
    assert_has(&edits.exits(1, silent, &["--from=6"]), &["only after that step"]);
}

fn a_file_that_does_not_fit_is_refused(edits: &Loop) {
    assert_has(&edits.exits(2, PASS, &["--from=lats"]), &["last", "from 1 to 6"]);
    assert_has(&edits.exits(2, PASS, &["--from=6", "--set=word=two"]), &["s.yaml:10", "differs", "Use --from 4"]);
    assert_has(&edits.exits(2, PASS, &["--from=6", "--kubernetes=1.34"]), &["[main]", "[main on 1.34]"]);
    edits.workdir.write("input", "new");
    assert_has(&edits.exits(2, PASS, &["--from=6"]), &["depends on input", "Use --from 5"]);
    std::fs::remove_file(edits.workdir.path("input")).unwrap();
    let mut with_a_variable = edits.workdir.command(&["run", "s.yaml", "--reuse", &edits.run.0, "--from=6"]);
    assert_has(&exits(2, with_a_variable.args(&edits.flags).env("TAG", "new")), &["the variable TAG"]);
    let unplayed = format!("run: {{command: ['true']}}\n  - {PASS}");
    assert_has(&edits.exits(2, &unplayed, &["--from=7"]), &["has not passed on them", "Use --from 6"]);
}

fn a_fault_stays_until_it_is_lifted(edits: &Loop) {
    edits.exits(0, "outage: main", &["--from=6", "--image=shell=./patched"]);
    // A check that had passed before the image was swapped would prove nothing now, so this one is new.
    let lifted =
        "outage: main\n  - restore: main\n  - eventually: {cluster: main, object: {apiVersion: v1, kind: Node}}";
    assert_has(&edits.exits(2, lifted, &["--from=6"]), &["{outage:main}", "The nearest that fits is --from 7"]);
    edits.exits(0, lifted, &["--from=7", "--image=shell=./patched"]);
}

fn another_image_is_swapped_in(edits: &Loop) {
    edits.workdir.write("patched", patched_bash());
    let check = "eventually: {cluster: main, every: {apiVersion: v1, kind: Pod, metadata: {labels: {app: greeter}}, spec: {containers: [image: '${images.shell}']}}}";
    let running = || {
        let get = [
            "kubectl",
            "--kubeconfig=/etc/kubernetes/admin.conf",
            "get",
            "pods",
            "--field-selector=status.phase=Running",
        ];
        docker(&[&["exec", &node(&edits.run.0, "main")], &get[..], &["-o=jsonpath={..containers[*].image}"]].concat())
    };
    let before = running();
    let said = edits.exits(0, check, &["--from=6", "--image=shell=./patched"]);
    assert_has(&said, &["swapping in shell", "ran in Deployment default/greeter on main"]);

    assert_ne!(running(), before);
}

const JOINED: &str = "
name: s
clusters: {hub: {}, spoke: {}}
steps:
  - install: {cluster: hub, component: hub}
  - name: last
";

#[test]
fn a_kept_hub_imports_its_spoke_and_takes_a_new_build() {
    let edits = Loop::new(JOINED, "hub", &[]);
    let import = "import: {hub: hub, cluster: spoke}";
    edits.exits(0, import, &["--from=last"]);

    edits.workdir.write("patched", patched(hubspoke_test_support::binaries().join("hubspoke-controllers")));
    let delivered = format!(
        "{import}
  - apply:
      cluster: hub
      manifest:
        apiVersion: work.open-cluster-management.io/v1
        kind: ManifestWork
        metadata: {{namespace: spoke, name: w}}
        spec: {{workload: {{manifests: [{map}]}}}}
  - eventually: {{cluster: spoke, object: {map}}}",
        map = config_map("delivered", json!({"k": "v"}))
    );
    let said = edits.exits(0, &delivered, &["--from=3", "--image=controllers=./patched"]);
    assert_has(&said, &["Deployment open-cluster-management-agent/klusterlet-agent on spoke"]);
}
