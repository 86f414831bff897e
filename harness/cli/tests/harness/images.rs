//! `--image` in its three forms, and the cache behind it.

use std::process::Command;

use hubspoke::Clusters;
use hubspoke_test_support::binaries;
use rstest::rstest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const NAMES: [&str; 3] = ["binary", "archive", "reference"];

fn scenario(last_pod_starts: bool) -> String {
    let steps = NAMES.iter().flat_map(|name| {
        let starts = last_pod_starts || *name != NAMES[2];
        let mut pod = shell_pod(name, "echo it runs; read -r");
        pod["spec"]["containers"][0]["image"] = format!("${{images.{name}}}").into();
        pod["spec"]["containers"][0]["imagePullPolicy"] = "Always".into();
        pod["spec"]["schedulerName"] = json!(if starts { "default-scheduler" } else { "nobody" });
        let running =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "status": {"phase": "Running"}});
        let steps = [
            json!({"apply": {"cluster": "main", "manifest": pod}}),
            json!({"eventually": {"cluster": "main", "object": running}}),
        ];
        steps.into_iter().take(if starts { 2 } else { 1 })
    });
    let images: Value = NAMES.iter().map(|name| (*name, json!({}))).collect();
    json!({"name": "s", "clusters": {"main": {}}, "images": images, "steps": steps.collect::<Value>()}).to_string()
}

#[test]
fn an_override_runs_and_is_recorded_or_fails_the_run() {
    let workdir = Workdir::with(&scenario(true));
    assert_has(&workdir.exits(3, &["run", "s.yaml"]), &["--image binary=REF|TAR|BINARY", "--image archive="]);

    let tag = format!("hubspoke-test:{}", std::process::id());
    let id = import_shell(&workdir, &tag);
    let _image = Undo::docker(&["rmi", &tag]);
    docker(&["save", "--output", workdir.path("saved.tar").to_str().unwrap(), &tag]);
    let arguments =
        ["run", "s.yaml", "--image=binary=/bin/bash", "--image=archive=saved.tar", &format!("--image=reference={tag}")];
    let ran_in = "image binary=/bin/bash ran in Pod default/binary on main";
    assert_has(&workdir.exits(0, &arguments), &[ran_in, "(stack none, "]);
    for file in ["junit.xml", "report.html", "summary.md"] {
        let report = std::fs::read_to_string(workdir.path("hubspoke-out").join(file)).unwrap();
        assert_has(&report.replace("&#x2f;", "/"), &[ran_in]);
    }
    let images = workdir.report()["images"].as_array().unwrap().clone();
    let record = |name: &str| images.iter().find(|image| image["name"] == name).unwrap();
    assert!(NAMES.iter().all(|name| record(name)["ran"] == true), "{images:?}");
    assert_eq!(record("reference")["digest"], id);
    let manifest = printed(Command::new("tar").arg("-xOf").arg(workdir.path("saved.tar")).arg("manifest.json"));
    assert_has(&manifest, &[record("archive")["digest"].as_str().unwrap().strip_prefix("sha256:").unwrap()]);
    assert_eq!(record("archive")["ranIn"], json!([{"cluster": "main", "workload": "Pod default/archive"}]));
    assert_ne!(record("binary")["digest"], id);

    workdir.write("s.yaml", scenario(false));
    assert_has(&workdir.exits(1, &arguments), &["--image reference=", "was never used"]);

    let mut excusing: Value = serde_json::from_str(&scenario(false)).unwrap();
    excusing["mayNotRun"] = json!(["reference"]);
    workdir.write("s.yaml", excusing.to_string());
    workdir.exits(0, &arguments);
    assert_has(&workdir.report()["warnings"].to_string(), &["--image reference=", "was never used"]);
}

#[tokio::test]
async fn a_rust_test_names_the_stack_that_it_used_and_fails_on_an_unused_override() {
    let workdir = Workdir::new();
    let options = options().out(workdir.path("hubspoke-out")).stack(greeter_stack()).stack("main=bundled");
    let mut clusters = Clusters::boot(&["main"], &options.image("shell", "/bin/bash")).await.unwrap();
    clusters.install("main", "hub", json!({})).await.unwrap();
    fails(clusters.finish().await, &["--image shell=/bin/bash was never used"]);
    assert_eq!(workdir.report()["stack"], "greeter,main=bundled");
}

/// Docker is out of reach, so the run ends before any boot.
#[rstest]
#[case("stop: main", "none")]
#[case("{when: 'false', install: {cluster: main, component: hub}}", "none")]
#[case("install: {cluster: main, component: hub}", "bundled")]
#[case("load: {cluster: main, images: ['${images.controllers}']}", "bundled")]
fn a_report_names_only_a_stack_that_a_step_uses(#[case] step: &str, #[case] stack: &str) {
    let workdir = Workdir::with(&format!("{{name: s, clusters: {{main: {{}}}}, steps: [{step}]}}"));
    let socket = format!("unix://{}", workdir.path("absent.sock").display());
    exits(3, workdir.command(&["run", "s.yaml"]).env("DOCKER_HOST", socket));
    assert_eq!(workdir.report()["stack"], stack);
}

#[test]
fn a_killed_image_build_leaves_no_broken_cache() {
    node_image();
    let workdir = Workdir::new();
    let mut large = std::fs::read(binaries().join("hubspoke-controllers")).unwrap();
    large.resize(300 << 20, 0);
    workdir.write("large", large);
    let prepare = || {
        let mut command = workdir.command(&["prepare", "fleet-join", "--image=controllers=./large"]);
        command.env("HUBSPOKE_CACHE", workdir.path("cache"));
        command
    };
    let cached =
        || files_under(&workdir.path("cache/images")).into_iter().filter(|file| file.is_file()).collect::<Vec<_>>();
    let mut killed = prepare().spawn().unwrap();
    wait_until("the archive to be begun", LONG, || !cached().is_empty());
    rustix::process::kill_process(rustix::process::Pid::from_child(&killed), Signal::KILL).unwrap();
    killed.wait().unwrap();

    exits(0, &mut prepare());
    let archives: Vec<_> =
        cached().into_iter().filter(|file| file.extension().is_some_and(|end| end == "tar")).collect();
    assert_eq!(archives.len(), 1);
    assert_has(&printed(Command::new("tar").arg("-tf").arg(&archives[0])), &["layer.tar", "manifest.json"]);
}
