//! Trouble with the machine is exit status 3 and its cause, never a verdict.

use hubspoke::{Check, Clusters, Error};
use rstest::rstest;
use serde_json::json;

use crate::support::*;

#[rstest]
#[case::a_dead_node(&["kill"], &[], "exited with status 137")]
#[case::a_full_disk(&["exec"], &["sh", "-c", "mount -t tmpfs -o size=1m full /var/lib/etcd; head -c 2M /dev/zero >/var/lib/etcd/fill; true"], "is full")]
#[case::a_dead_kubelet(&["exec"], &["systemctl", "stop", "kubelet"], "kubelet on node")]
fn trouble_in_a_run_is_no_verdict(#[case] verb: &[&str], #[case] arguments: &[&str], #[case] cause: &str) {
    let workdir = Workdir::with(WAITING);
    let mut running = workdir.start(&["run", "s.yaml"]);
    let run = running.reach("stepStarted");
    docker(&[verb, &[&node(&run, "main")], arguments].concat());
    assert_has(&running.exits(3), &[cause]);
    assert_eq!(workdir.report()["verdict"], "inconclusive");
    assert_eq!(holdings(&run), [""; 0]);
}

#[rstest]
#[tokio::test]
async fn a_part_that_fails_by_itself_is_named_and_a_killed_one_is_excused(#[future(awt)] mut one_cluster: Clusters) {
    let node = node(&one_cluster.labels()["hubspoke.run"], "main");
    let inside = |script: &str| docker(&["exec", &node, "sh", "-ec", script]);
    let scheduler = || {
        let metadata = json!({"namespace": "kube-system", "labels": {"component": "kube-scheduler"}});
        Check::object("main", json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}))
    };
    one_cluster.eventually(LONG, scheduler().filter("object.status.phase == 'Running'")).await.unwrap();
    one_cluster.kill("main", "kube-system", "component=kube-scheduler").await.unwrap();
    one_cluster
        .eventually(LONG, scheduler().filter("object.status.containerStatuses[0].restartCount > 0"))
        .await
        .unwrap();
    // A step that fails is followed by a thorough check, whose error overrules the step's.
    assert!(matches!(one_cluster.run("main", &["false"]).await, Err(Error::Failed(_))));

    let manager =
        "$(ctr -n k8s.io containers ls -q 'labels.\"io.kubernetes.container.name\"==kube-controller-manager')";
    let [pause, resume] = ["pause", "resume"].map(|verb| format!("ctr -n k8s.io tasks {verb} {manager}"));
    for (harm, mend, part) in [
        ("kill -STOP $(pidof etcd)", "kill -CONT $(pidof etcd)", "etcd on node"),
        (&pause, &resume, "kube-controller-manager on node"),
    ] {
        inside(harm);
        fails(one_cluster.run("main", &["false"]).await, &[part, "is frozen"]);
        inside(mend);
    }
    inside("systemctl restart containerd");
    let finished = one_cluster.finish().await;
    assert!(matches!(finished, Err(Error::Environment(_))), "{finished:?}");
    fails(finished, &["containerd on node", "was restarted"]);
}

#[test]
fn a_boot_failure_shows_the_kubelet_s_lines() {
    let workdir = Workdir::with(WAITING);
    workdir.write(
        "etc/systemd/system/kubelet.service.d/99-broken.conf",
        "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --no-such-flag\n",
    );
    let container = docker(&["create", &node_image()]);
    let _container = Undo::docker(&["rm", "--volumes", &container]);
    docker(&["cp", workdir.path("etc").to_str().unwrap(), &format!("{container}:/")]);
    let image = docker(&["commit", &container]);
    let _image = Undo::docker(&["rmi", &image]);
    assert_has(
        &workdir.exits(3, &["run", "s.yaml", "--node-image", &image]),
        &["did not boot", "--- kubelet", "no-such-flag"],
    );
    assert_eq!(holdings(&workdir.run_id()), [""; 0]);
}

#[rstest]
fn no_docker_has_a_remedy(#[values(&["run", "hub-reimport"][..], &["doctor"])] arguments: &[&str]) {
    let workdir = Workdir::new();
    let socket = format!("unix://{}", workdir.path("absent.sock").display());
    assert_has(
        &exits(3, workdir.command(arguments).env("DOCKER_HOST", socket)),
        &["cannot reach Docker", "Start the Docker engine"],
    );
}

#[test]
fn doctor_names_a_missing_tool() {
    let workdir = Workdir::new();
    assert_has(&workdir.exits(0, &["doctor"]), &["engine", "cgroups", "inotify", "descriptors", "disk", "memory"]);
    assert_has(
        &exits(3, workdir.command(&["doctor"]).env("PATH", workdir.path(""))),
        &["FAIL docker: not on PATH; install"],
    );
}

#[test]
fn a_fleet_that_the_machine_cannot_hold_is_refused_before_any_boot() {
    let workdir = Workdir::new();
    let refusal = workdir.exits(3, &["run", "fleet-join", "--set", "clusters=2000000000"]);
    assert_has(&refusal, &["memory:", "descriptors:", "ulimit"]);
    assert!(workdir.events().iter().all(|event| event["event"] != "booting"));
}
