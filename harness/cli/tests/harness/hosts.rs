//! Machines that are set up otherwise than the one that runs the tests.

use std::process::Command;

use hubspoke_test_support::binaries;
use serde_json::json;

use crate::support::*;

const EMPTY: &str = "{name: s, clusters: {main: {}}, steps: []}";

#[test]
fn the_engine_is_that_of_the_docker_context() {
    let workdir = Workdir::new();
    let (config, socket) = (workdir.path("docker"), format!("unix://{}/absent.sock", std::env::temp_dir().display()));
    let docker = |arguments: &[&str]| {
        printed(Command::new("docker").args(arguments).env("DOCKER_CONFIG", &config).env_remove("DOCKER_HOST"))
    };
    docker(&["context", "create", "other", &format!("--docker=host={socket}")]);
    docker(&["context", "use", "other"]);
    let doctor = || {
        let mut command = workdir.command(&["doctor"]);
        command.env("DOCKER_CONFIG", &config).env_remove("DOCKER_HOST").env_remove("DOCKER_CONTEXT");
        command
    };
    assert_has(&exits(3, &mut doctor()), &[&format!("cannot reach Docker at {socket}")]);
    assert_has(&exits(3, doctor().env("DOCKER_CONTEXT", "missing")), &["DOCKER_CONTEXT", "missing"]);
    assert_has(&exits(3, doctor().env("DOCKER_HOST", "ssh://127.0.0.1")), &["is on another machine"]);
}

/// It has the engine's socket, and a loopback of its own.
#[test]
fn a_dev_container_is_told_the_cause() {
    let workdir = Workdir::with(EMPTY);
    let mut isolated = Command::new("unshare");
    isolated.args([
        "--user",
        "--map-current-user",
        "--keep-caps",
        "--net",
        "sh",
        "-c",
        r#"ip link set lo up; exec "$@""#,
        "sh",
    ]);
    isolated.arg(binaries().join("hubspoke")).args(["run", "s.yaml"]).current_dir(workdir.path(""));
    assert_has(&exits(3, &mut isolated), &["the engine has another loopback", "--network host"]);
    assert_eq!(holdings(&workdir.run_id()), [""; 0]);
}

/// On cgroup v2, such a command would stay in the root cgroup and stop the kubelet. `ci/vm/run` has that kernel.
#[test]
fn no_command_runs_in_a_node_before_its_systemd() {
    let source = docker(&["create", &node_image()]);
    let _source = Undo::docker(&["rm", "--volumes", &source]);
    // The one process that may start meanwhile is `sleep`.
    let script = "last=/proc/sys/kernel/ns_last_pid; read -r before <$last; sleep 3; read -r after <$last; \
        ((after == before + 1)) || exit 77; \
        exec /usr/local/bin/entrypoint /lib/systemd/systemd";
    let image = docker(&["commit", &format!("--change=ENTRYPOINT {}", json!(["bash", "-c", script])), &source]);
    let _image = Undo::docker(&["rmi", &image]);
    let workdir = Workdir::with("{name: s, clusters: {main: {}}, steps: [stop: main, start: main]}");
    workdir.exits(0, &["run", "s.yaml", "--node-image", &image]);
}
