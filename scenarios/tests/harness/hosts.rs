//! Machines that are set up otherwise than the one that runs the tests.

use std::process::Command;

use hubspoke_scenarios::binaries;

use crate::support::*;

const EMPTY: &str = "{name: s, clusters: {main: {}}, steps: []}";

#[test]
fn the_engine_is_that_of_the_docker_context() {
    let desk = Desk::new();
    let (config, socket) = (desk.path("docker"), format!("unix://{}/absent.sock", std::env::temp_dir().display()));
    let docker = |arguments: &[&str]| {
        printed(Command::new("docker").args(arguments).env("DOCKER_CONFIG", &config).env_remove("DOCKER_HOST"))
    };
    docker(&["context", "create", "other", &format!("--docker=host={socket}")]);
    docker(&["context", "use", "other"]);
    let doctor = || {
        let mut command = desk.command(&["doctor"]);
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
    let desk = Desk::with(EMPTY);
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
    isolated.arg(binaries().join("hubspoke")).args(["run", "s.yaml"]).current_dir(desk.path(""));
    assert_has(&exits(3, &mut isolated), &["the engine has another loopback", "--network host"]);
    assert_eq!(holdings(&desk.run_id()), [""; 0]);
}
