//! `--image` in its three forms, and the cache behind it.

use std::process::Command;

use hubspoke_scenarios::binaries;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const NAMES: [&str; 3] = ["binary", "archive", "reference"];

fn scenario(last_pod_starts: bool) -> String {
    let steps = NAMES.iter().flat_map(|name| {
        let starts = last_pod_starts || *name != NAMES[2];
        let mut pod = shell_pod(name, "echo it runs; read -r");
        pod["spec"]["containers"][0]["image"] = format!("${{images.{name}}}").into();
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
    let desk = Desk::with(&scenario(true));
    assert_has(&desk.exits(3, &["run", "s.yaml"]), &["--image binary=REF|TAR|BINARY", "--image archive="]);

    let pack = r#"tar --dereference -cf "$1" /bin/bash $(ldd /bin/bash | grep -o '/[^ ]*')"#;
    printed(Command::new("sh").args(["-c", pack, "sh"]).arg(desk.path("root.tar")));
    let tag = format!("hubspoke-test:{}", std::process::id());
    let id = docker(&["import", r#"--change=ENTRYPOINT ["/bin/bash"]"#, desk.path("root.tar").to_str().unwrap(), &tag]);
    let _image = Undo::docker(&["rmi", &tag]);
    docker(&["save", "--output", desk.path("saved.tar").to_str().unwrap(), &tag]);
    let arguments =
        ["run", "s.yaml", "--image=binary=/bin/bash", "--image=archive=saved.tar", &format!("--image=reference={tag}")];
    desk.exits(0, &arguments);
    let images = desk.report()["images"].as_array().unwrap().clone();
    let record = |name: &str| images.iter().find(|image| image["name"] == name).unwrap();
    assert!(NAMES.iter().all(|name| record(name)["ran"] == true), "{images:?}");
    assert_eq!([&record("archive")["digest"], &record("reference")["digest"]], [&id, &id]);
    assert_ne!(record("binary")["digest"], id);

    desk.write("s.yaml", scenario(false));
    assert_has(&desk.exits(1, &arguments), &["--image reference=", "was never used"]);
}

#[test]
fn a_killed_image_build_leaves_no_broken_cache() {
    node_image();
    let desk = Desk::new();
    let mut large = std::fs::read(binaries().join("hubspoke-controllers")).unwrap();
    large.resize(300 << 20, 0);
    desk.write("large", large);
    let prepare = || {
        let mut command = desk.command(&["prepare", "fleet-join", "--image=controllers=./large"]);
        command.env("HUBSPOKE_CACHE", desk.path("cache"));
        command
    };
    let cached =
        || files_under(&desk.path("cache/images")).into_iter().filter(|file| file.is_file()).collect::<Vec<_>>();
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
