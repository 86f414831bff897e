//! A failure can be explained from its artifacts, and they give no secret away.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

const PLANTED: &str = "planted-0a1b2c3d4e5f";

const SCENARIO: &str = r#"
name: leaky
params: {password: ""}
images: {shell: {binary: bash}}
clusters: {main: {}}
steps:
  - install: {cluster: main, component: hub}
  - apply: {cluster: main, manifest: &secret {apiVersion: v1, kind: Secret, metadata: {name: planted}, stringData: {key: "${password}"}}}
  - apply:
      cluster: main
      manifest:
        <<: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork}
        metadata: {name: carrier, finalizers: [example.test/stuck], annotations: {copy: "it is ${password}"}}
        spec: {workload: {manifests: [*secret]}}
  - delete: {cluster: main, wait: false, object: {<<: *work, metadata: {name: carrier}}}
  - name: start
    apply:
      cluster: main
      manifest:
        apiVersion: v1
        kind: Pod
        metadata: {name: talker, labels: {app: talker}}
        spec:
          containers:
            - name: shell
              image: "${images.shell}"
              stdin: true
              # Its first life ends, and its second stays.
              args: [-c, 'printf "said %s <script>alert(1)</script> ]]> \033[2J\n" "$KEY"; [ -e /dev/shm/lived ] && read -r; : >/dev/shm/lived']
              env: [{name: KEY, valueFrom: {secretKeyRef: {name: planted, key: key}}}]
  - eventually: {cluster: main, count: {min: 2}, log: &said {namespace: default, selector: app=talker, matches: said, since: start}}
  - name: take the hub's rights away
    delete: {cluster: main, object: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: hub}}}
  - kill: {cluster: main, namespace: open-cluster-management-hub, selector: app=hub}
  - eventually: {cluster: main, log: {namespace: open-cluster-management-hub, selector: app=hub, matches: forbidden}}
  - eventually:
      within: 1s
      all:
        - {cluster: main, log: *said, count: 0}
        - {cluster: main, object: {<<: *work, metadata: {annotations: {copy: other}}}}
        - {cluster: main, object: {apiVersion: v1, kind: Secret, metadata: {name: planted}, data: {key: b3RoZXI=}}}
"#;

#[test]
fn a_failure_leaves_its_causes_and_no_secret() {
    let workdir = Workdir::with(SCENARIO);
    let terminal = workdir.exits(1, &["run", "s.yaml", "--set", &format!("password={PLANTED}")]);
    assert_eq!(holdings(&workdir.run_id()), [""; 0]);
    let out = workdir.path("hubspoke-out");
    printed(Command::new("tar").args(["-xzf", "ticket.tar.gz"]).current_dir(&out));
    std::fs::remove_file(out.join("ticket.tar.gz")).unwrap();

    let read = |file: &std::path::PathBuf| (file.display().to_string(), std::fs::read_to_string(file).unwrap());
    let mut artifacts: Vec<(String, String)> = files_under(&out).iter().map(read).collect();
    artifacts.push(("terminal".into(), terminal));
    for (name, content) in &artifacts {
        for forbidden in [PLANTED, BASE64_STANDARD.encode(PLANTED).trim_end_matches('='), "PRIVATE KEY", "eyJhbGciOi"] {
            assert!(!content.contains(forbidden), "{name} holds {forbidden}");
        }
    }
    let artifact =
        |end: &str| &artifacts.iter().find(|(name, _)| name.ends_with(end)).unwrap_or_else(|| panic!("no {end}")).1;
    assert_has(artifact("hubspoke/summary.md"), &["hubspoke run s.yaml --variant default", "sha256:"]);
    assert_has(artifact("main/stuck.jsonl"), &["example.test/stuck"]);
    assert_has(artifact("main/history.jsonl"), &["carrier", "it is [redacted]"]);
    assert_has(artifact("main/denied.jsonl"), &["system:serviceaccount:open-cluster-management-hub:hub"]);
    assert_has(artifact("main/events.txt"), &["Pod default/talker"]);
    let lives = artifacts
        .iter()
        .filter(|(name, content)| name.contains("default_talker") && content.contains("said [redacted]"));
    assert!(lives.count() >= 4, "two containers' logs, in the directory and in the ticket");

    for end in ["report.html", "junit.xml"] {
        assert!(artifact(end).contains("&lt;script&gt;") && !artifact(end).contains("<script"), "{end}");
    }
    for end in ["report.html", "junit.xml", "summary.md", "terminal"] {
        assert!(!artifact(end).contains('\u{1b}'), "{end} holds an escape");
    }
}

const ENVIRONMENTS: &str = r#"
name: environments
params: {clientSecret: ""}
images: {shell: {binary: bash}}
clusters: {main: {}}
steps:
  - apply: {cluster: main, manifest: {apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {username: postgres, app.ini: "password = ZZfile"}}}
  - name: start
    apply:
      cluster: main
      manifest:
        apiVersion: v1
        kind: Pod
        metadata: {name: talker, labels: {app: talker}}
        spec:
          containers:
            - name: shell
              image: "${images.shell}"
              stdin: true
              args: [-c, 'echo "said $DB_PASSWORD $2 $URL Z"Zfile as postgres, token: Unauthorized; read -r', sh, --password, ZZargument]
              env: [{name: DB_PASSWORD, value: ZZpodenv}, {name: URL, value: "postgres://app:ZZinurl@db/app"}]
  - eventually: {cluster: main, log: {namespace: default, selector: app=talker, matches: said, since: start}}
  - run: {command: [sh, -xc, 'false "$API_TOKEN" "$CI_JOB_TOKEN" "$1"', sh, "${clientSecret}"], env: {API_TOKEN: ZZcommand}}
"#;

#[test]
fn environments_and_arguments_give_no_secret_away_and_causes_stay() {
    let workdir = Workdir::with(ENVIRONMENTS);
    let mut command = workdir.command(&["run", "s.yaml", "--set", "clientSecret=ZZparam"]);
    let terminal = exits(1, command.env("CI_JOB_TOKEN", "ZZinherited"));
    assert_has(&terminal, &["+ false [redacted] [redacted] [redacted]"]);
    std::fs::remove_file(workdir.path("hubspoke-out/ticket.tar.gz")).unwrap();
    let read = |file: &std::path::PathBuf| std::fs::read_to_string(file).unwrap();
    let all = files_under(&workdir.path("hubspoke-out")).iter().map(read).collect::<String>() + &terminal;
    for planted in ["ZZfile", "ZZargument", "ZZpodenv", "ZZinurl", "ZZcommand", "ZZinherited", "ZZparam"] {
        assert!(!all.contains(planted), "{planted} is shown");
    }
    assert_has(&all, &["postgres://app:[redacted]@db/app [redacted] as postgres, token: Unauthorized"]);
}

#[test]
fn a_destroyed_cluster_leaves_its_evidence() {
    let workdir = Workdir::with("{name: s, clusters: {main: {}}, steps: [destroy: main]}");
    workdir.exits(0, &["run", "s.yaml"]);
    assert_has(&workdir.report()["evidence"].to_string(), &["before-destroy-1/main/logs/kube-system_kube-apiserver"]);
    assert_eq!(holdings(&workdir.run_id()), [""; 0]);
}
