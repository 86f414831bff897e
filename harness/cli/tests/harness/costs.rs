//! What `measure` says of CPU, memory and latency on a cluster, and what `compare` and `trend` make of that.

use hubspoke::Clusters;
use hubspoke_test_support::binaries;
use serde_json::{Value, json};

use crate::support::*;

const COPIER: &str = "Deployment default/copier: copier";
const NOTES: usize = 200;

/// The copier copies each note. `measure` has further keys of that step, and `steps` run during the measurement.
fn copier_workdir(arguments: &[&str], measure: Value, steps: &[Value]) -> Workdir {
    let container = json!({"name": "copier", "image": "${images.copier}", "args": ([&["copier", "--marks-first=false"], arguments].concat())});
    let labels = json!({"app": "copier"});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "default", "name": "copier"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"serviceAccountName": "copier", "containers": [container]}},
        },
    });
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "copier"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "copier"}],
    });
    let copied =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"annotations": {"copier.example/copied": "yes"}}});
    let stage = json!({"name": "copied", "object": copied, "by": "object.metadata.name"});
    let mut keys = json!({"as": "copies", "cluster": "main", "stages": [stage]});
    keys.as_object_mut().unwrap().extend(measure.as_object().unwrap().clone());
    let apply = |manifest: Value| json!({"apply": {"cluster": "main", "manifest": manifest}});
    let first_steps = [
        apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "copier"}})),
        apply(binding),
        apply(deployment),
        json!({"eventually": {"cluster": "main", "object": "deployments", "namespace": "default", "condition": "Available"}}),
        json!({"measure": keys}),
        json!({"apply": {"cluster": "main", "file": "notes.yaml"}}),
        json!({"eventually": {"cluster": "main", "object": copied, "count": NOTES}}),
    ];
    let images = json!({"copier": {"binary": "hubspoke-controllers", "path": "/hubspoke-controllers"}});
    let scenario =
        json!({"name": "costs", "images": images, "clusters": {"main": {}}, "steps": ([&first_steps, steps].concat())});
    let workdir = Workdir::with(&scenario.to_string());
    let note = |number| {
        let metadata = json!({"name": format!("note-{number}"), "labels": {"copier.example/copy": "true"}});
        format!("---\n{}\n", json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
    };
    workdir.write("notes.yaml", (0..NOTES).map(note).collect::<String>());
    workdir
}

fn named<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry[key] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

#[test]
fn costs_and_profiles_are_reported_and_an_exceeded_budget_fails_the_run() {
    let api_server = json!({
        "namespace": "kube-system", "selector": "component=kube-apiserver", "port": 6443,
        "serviceAccount": "default/copier", "tls": {"insecureSkipVerify": true},
    });
    let no_pprof = json!({"namespace": "default", "selector": "app=copier", "port": 6060});
    let measure = json!({
        "profiles": {"subjects": NOTES, "cpuFor": "1s", "apiServer": true, "pods": [no_pprof]},
        "budgets": [
            {"container": "copier", "memoryPerSubject": "128Ki"},
            {"client": "copier", "verb": "create", "requestsPerSubject": 2},
            {"container": "glutton", "memoryPerSubject": "1Gi"},
            {"verb": "create", "p99": "1m"},
        ],
    });
    let mut glutton = shell_pod("glutton", "read -r -t 2; text=x; while :; do text=$text$text; done");
    glutton["spec"]["containers"][0]["resources"] = json!({"limits": {"memory": "32Mi"}});
    let steps = [
        json!({"apply": {"cluster": "main", "manifest": glutton}}),
        json!({"eventually": {"cluster": "main", "object": "pod/glutton", "where": "object.status.containerStatuses[0].restartCount > 0"}}),
        json!({"measure": {"as": "end", "cluster": "main", "profiles": {"cpuFor": "1s", "pods": [api_server]}}}),
    ];
    let workdir = copier_workdir(&["--is-wasteful"], measure, &steps);
    assert_has(
        &workdir.exits(1, &["run", "s.yaml", "--stack", &greeter_stack()]),
        &[&format!("budget EXCEEDED: the added memory of {COPIER}")],
    );

    let report = workdir.report();
    let [copies, end] = &report["measurements"].as_array().unwrap()[..] else { panic!("two measurements") };
    let statuses =
        Value::from_iter(copies["budgets"].as_array().unwrap().iter().map(|budget| budget["status"].clone()));
    assert_eq!((&report["errorKind"], statuses), (&json!("failed"), json!(["exceeded", "met", "unknown", "met"])));
    let containers = &copies["resources"]["containers"];
    assert!(named(containers, "name", COPIER)["peakMemoryBytes"].as_u64() > Some(50 << 20));
    assert!(named(containers, "name", "kube-apiserver")["totalCpuSeconds"].as_f64() > Some(0.0));
    let glutton = named(containers, "name", "Pod default/glutton: shell");
    assert!(glutton["restarts"].as_u64() > Some(0) && glutton["oomKills"].as_u64() > Some(0), "{glutton}");
    let etcd_bytes = copies["resources"]["etcdBytes"].as_array().unwrap();
    assert!(etcd_bytes.last().unwrap().as_u64() > etcd_bytes[0].as_u64(), "{etcd_bytes:?}");
    assert_eq!(named(&copies["latency"]["requests"], "verb", "create")["count"], 2 * NOTES);
    assert!(named(&copies["latency"]["priorityLevels"], "name", "workload-low")["requests"].as_u64() >= Some(1200));
    assert!(copies["machine"]["loopSeconds"].as_f64() > Some(0.0));

    for (measurement, stage) in [(copies, json!("copied")), (end, Value::Null)] {
        for kind in ["cpu", "heap"] {
            let profile = named(&measurement["profiles"], "kind", kind);
            let file =
                format!("hubspoke-out/{}/{}", report["directory"].as_str().unwrap(), profile["file"].as_str().unwrap());
            printed(tool("gzip").arg("--test").arg(workdir.path(&file)));
            assert_eq!(profile["stage"], stage);
        }
    }
    assert_has(&copies["missing"].to_string(), &["the profile stage-1-copier-", "nothing listens on port 6060"]);
    assert_has(&report["warnings"].to_string(), &["a profile is missing"]);
}

#[test]
fn a_short_measurement_has_the_control_plane_and_its_last_subject() {
    let workdir = Workdir::with(
        r#"name: s
clusters: {main: {}}
steps:
  - measure:
      as: short
      cluster: main
      stages: [{name: created, object: {apiVersion: v1, kind: ConfigMap, metadata: {labels: {measured: "yes"}}}, by: object.metadata.name}]
  - apply: {cluster: main, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: last, labels: {measured: "yes"}}}}
"#,
    );
    assert_has(&workdir.exits(0, &["run", "s.yaml"]), &["measured short: 1 subjects"]);
    let report = workdir.report();
    for name in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let container = named(&report["measurements"][0]["resources"]["containers"], "name", name);
        assert!(container["controlPlane"] == true && container["peakMemoryBytes"].as_u64() > Some(0), "{container}");
    }
}

#[test]
fn an_api_only_cluster_has_costs_and_a_budget_outlives_its_cluster() {
    let workdir = Workdir::with(
        "name: s
clusters: {main: {apiOnly: true}}
steps:
  - measure: {as: idle, cluster: main, budgets: [{verb: get, p99: 1s}]}
  - destroy: main
",
    );
    assert_has(&workdir.exits(1, &["run", "s.yaml"]), &["a budget cannot be checked", "no client sent get requests"]);
    let report = workdir.report();
    let etcd = named(&report["measurements"][0]["resources"]["containers"], "name", "etcd");
    assert!(etcd["peakMemoryBytes"].as_u64() > Some(1 << 20) && etcd["restarts"].is_null(), "{etcd}");
    assert_eq!([&report["errorKind"], &report["steps"][1]["status"]], ["inconclusive", "passed"]);
}

#[tokio::test]
#[should_panic = "the budgets of a `measure` were not checked"]
async fn a_rust_test_cannot_skip_its_budgets() {
    let mut main = Clusters::boot_with(json!({"main": {"apiOnly": true}}), &options()).await.unwrap();
    main.step(json!({"measure": {"as": "m", "cluster": "main", "budgets": [{"p99": "1s"}]}})).await.unwrap();
}

#[test]
fn a_planted_leak_and_doubled_requests_are_named_and_unchanged_nights_are_not() {
    let nights = Workdir::new();
    let run_night = |name: &str, arguments: &[&str], flags: &[&str]| {
        let (workdir, out) = (copier_workdir(arguments, json!({}), &[]), nights.path(name));
        workdir.exits(0, &[&["run", "s.yaml", "--out", out.to_str().unwrap()], flags].concat());
        format!("{name}/report.json")
    };
    let mut reports = Vec::from_iter((1..=5).map(|night| run_night(&format!("night-{night}"), &[], &[])));
    let command = |name: &str, status, reports: &[String]| {
        nights.exits(status, &Vec::from_iter([name].into_iter().chain(reports.iter().map(String::as_str))))
    };
    assert_has(&command("compare", 0, &reports), &["no regression"]);
    assert_has(&command("trend", 0, &reports), &["no figure has changed"]);

    nights.write("new-build", patched(binaries().join("hubspoke-controllers")));
    let image = format!("--image=copier={}", nights.path("new-build").display());
    reports.push(run_night("night-6", &["--is-wasteful"], &[&image]));
    let memory = format!("peak memory of copies/{COPIER}");
    assert_has(&command("compare", 1, &reports), &[&memory, "copies/copier sent"]);
    let report: Value = serde_json::from_str(&nights.read("night-6/report.json")).unwrap();
    let digest = named(&report["runs"][0]["images"], "name", "copier")["digest"].as_str().unwrap();
    let said = command("trend", 0, &reports);
    for figure in [memory.as_str(), "requests of copies/copier"] {
        let line = said.lines().find(|line| line.contains(figure)).unwrap_or_else(|| panic!("{said}"));
        assert_has(line, &["night-6", digest]);
    }
}
