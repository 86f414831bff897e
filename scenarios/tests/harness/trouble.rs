//! Trouble with the machine is exit status 3 and its cause, never a verdict.

use rstest::rstest;

use crate::support::*;

#[rstest]
#[case::a_dead_node(&["kill"], &[], "exited with status 137")]
#[case::a_full_disk(&["exec"], &["sh", "-c", "mount -t tmpfs -o size=1m full /var/lib/etcd; head -c 2M /dev/zero >/var/lib/etcd/fill; true"], "is full")]
fn trouble_in_a_run_is_no_verdict(#[case] verb: &[&str], #[case] arguments: &[&str], #[case] cause: &str) {
    let desk = Desk::with(WAITING);
    let mut running = desk.start(&["run", "s.yaml"]);
    let run = running.reach("stepStarted");
    docker(&[verb, &[&node(&run, "main")], arguments].concat());
    assert_has(&running.exits(3), &[cause]);
    assert_eq!(desk.report()["verdict"], "inconclusive");
    assert_eq!(holdings(&run), [""; 0]);
}

#[test]
fn a_boot_failure_shows_the_kubelet_s_lines() {
    let desk = Desk::with(WAITING);
    desk.write(
        "etc/systemd/system/kubelet.service.d/99-broken.conf",
        "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --no-such-flag\n",
    );
    let container = docker(&["create", &node_image()]);
    let _container = Undo::docker(&["rm", "--volumes", &container]);
    docker(&["cp", desk.path("etc").to_str().unwrap(), &format!("{container}:/")]);
    let image = docker(&["commit", &container]);
    let _image = Undo::docker(&["rmi", &image]);
    assert_has(
        &desk.exits(3, &["run", "s.yaml", "--node-image", &image]),
        &["did not boot", "--- kubelet", "no-such-flag"],
    );
    assert_eq!(holdings(&desk.run_id()), [""; 0]);
}

#[rstest]
fn no_docker_has_a_remedy(#[values(&["run", "hub-reimport"][..], &["doctor"])] arguments: &[&str]) {
    let desk = Desk::new();
    let socket = format!("unix://{}", desk.path("absent.sock").display());
    assert_has(
        &exits(3, desk.command(arguments).env("DOCKER_HOST", socket)),
        &["cannot reach Docker", "Start the Docker engine"],
    );
}

#[test]
fn doctor_names_a_missing_tool() {
    let desk = Desk::new();
    assert_has(&desk.exits(0, &["doctor"]), &["engine", "cgroups", "inotify", "descriptors", "disk", "memory"]);
    assert_has(&exits(3, desk.command(&["doctor"]).env("PATH", desk.path(""))), &["FAIL docker: not on PATH; install"]);
}

#[test]
fn a_fleet_that_the_machine_cannot_hold_is_refused_before_any_boot() {
    let desk = Desk::new();
    let refusal = desk.exits(3, &["run", "fleet-join", "--set", "clusters=2000000000"]);
    assert_has(&refusal, &["memory:", "descriptors:", "ulimit"]);
    assert!(desk.events().iter().all(|event| event["event"] != "booting"));
}
