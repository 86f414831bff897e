//! Nothing is left behind, however a run ends.

use std::process::Command;
use std::time::Duration;

use rstest::rstest;
use rustix::process::Signal;

use crate::support::*;

#[rstest]
#[case::as_it_begins("booting", 0)]
#[case::as_the_node_is_made("booting", 2)]
#[case::in_a_step("stepStarted", 3)]
fn sigkill_leaves_nothing_but_its_record(#[case] event: &str, #[case] holds: usize) {
    let workdir = Workdir::with(WAITING);
    let mut running = workdir.start(&["run", "s.yaml"]);
    let run = running.reach(event);
    wait_until("Docker to have the run", LONG, || holds == 0 || holdings(&run).len() >= holds);
    let dir = run_dir(&run);
    assert!(dir.exists());
    running.signal(Signal::KILL);
    wait_until("the reaper", Duration::from_secs(30), || holdings(&run).is_empty());
    // The reaper removes this last, after Docker has listed nothing for a while.
    wait_until("the reaper to end", LONG, || !dir.exists());
    assert_eq!(holdings(&run), [""; 0]);
}

fn run_dir(run: &str) -> std::path::PathBuf {
    let var = |name| std::env::var_os(name).map(std::path::PathBuf::from);
    let cache = var("XDG_CACHE_HOME").unwrap_or_else(|| var("HOME").unwrap().join(".cache"));
    var("HUBSPOKE_CACHE").unwrap_or(cache.join("hubspoke")).join("runs").join(run)
}

#[rstest]
#[case::ctrl_c(Signal::INT, "booting", false)]
#[case::sigterm(Signal::TERM, "stepStarted", true)]
fn a_signal_ends_the_run_in_good_order(#[case] signal: Signal, #[case] event: &str, #[case] has_evidence: bool) {
    let workdir = Workdir::with(WAITING);
    let mut running = workdir.start(&["run", "s.yaml"]);
    let run = running.reach(event);
    wait_until("the node", LONG, || holdings(&run).len() == 3);
    running.signal(signal);
    running.exits(130);
    assert_eq!(holdings(&run), [""; 0]);
    assert_eq!(workdir.report()["verdict"], "inconclusive");
    assert_eq!(workdir.report()["evidence"].to_string().contains("kube-apiserver"), has_evidence);
}

#[test]
fn clean_removes_only_what_is_dead() {
    let workdir = Workdir::with(WAITING);
    let mut running = workdir.start(&["run", "s.yaml"]);
    let live = running.reach("stepStarted");
    let owner = docker(&["inspect", r#"--format={{index .Config.Labels "hubspoke.owner"}}"#, &node(&live, "main")]);
    let (dead, foreign) = (format!("dead-{live}"), format!("foreign-{live}"));
    let create = |labels: &[String]| {
        let id = printed(
            Command::new("docker")
                .arg("create")
                .args(labels.iter().map(|label| format!("--label={label}")))
                .arg(node_image()),
        );
        (Undo::docker(&["rm", "--volumes", &id]), id)
    };
    let (_undo, unlabelled) = create(&[]);
    let _foreign = create(&[format!("hubspoke.run={foreign}"), "hubspoke.owner=another-user".into()]);
    // As a reboot leaves a run: without its owner and without its reaper.
    let _dead = create(&[format!("hubspoke.run={dead}"), format!("hubspoke.owner={owner}")]);

    assert_has(&workdir.exits(0, &["clean"]), &[&format!("left run {live}: it is live")]);
    assert_eq!([&dead, &foreign, &live].map(|run| holdings(run).len()), [0, 1, 3]);
    docker(&["inspect", &unlabelled]);
    running.signal(Signal::INT);
    running.exits(130);
}
