//! Tests what ends a step early: a failed branch, a timeout, a dead node, or a signal.

use std::time::Duration;

use rstest::rstest;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_failed_branch_cancels_the_others_at_once() {
    let run = TestRun::of("parallel: [[<a, 3, failed>], [<slow, 60>, <later>]]").run().await;
    assert_eq!(run.log, ["3 a", "3 evidence", "3 removed"]);
    assert_eq!(run.statuses(), ["1.1.1 Failed", "1.2.1 Failed", "1 Failed"]);
    assert!(run.message().ends_with("branch 1: run a: a"), "{}", run.message());
}

#[tokio::test(start_paused = true)]
async fn a_fault_in_another_branch_finishes_and_the_step_after_it_never_starts() {
    let run = TestRun::of("parallel: [[<a, 3, failed>], [stop: hub, <later>]]").run().await;
    assert_eq!(run.log, ["3 a", "10 stop hub", "10 evidence", "10 removed"]);
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_waits_for_a_failed_branch_never_starts() {
    let mut run = TestRun::of("parallel: [[stop: hub], [attempt: [settle: {clusters: [hub]}]]]");
    run.options = Options::new().timeout(Duration::from_secs(600));
    let run = run.run().await;
    assert_eq!(run.error_kind(), Some(ErrorKind::Input), "{}", run.message());
    assert!(!run.log.iter().any(|line| line.contains("stop")), "{:?}", run.log);
}

#[tokio::test(start_paused = true)]
async fn a_failed_branch_is_no_symptom_if_a_fault_beside_it_had_no_effect() {
    let mut run = TestRun::of("attempt: [parallel: [[<a, 3, failed>], [stop: hub]]]");
    run.clusters.fails_to_inject = true;
    let run = run.run().await;
    assert_eq!((run.error_kind(), run.outcome.shows_a_symptom), (Some(ErrorKind::Inconclusive), false));
}

#[rstest]
#[case("attempt: [outage: hub, <a, 0, failed>, restore: hub]", true)]
#[case("attempt: [outage: hub, restore: hub, <a, 0, failed>]", false)]
#[case("attempt: [outage: hub, <a, 0, failed>], restore: hub", false)]
#[tokio::test(start_paused = true)]
async fn no_check_runs_under_a_fault_that_an_attempt_failed_to_lift(#[case] steps: &str, #[case] is_refused: bool) {
    let run = TestRun::of(&format!("{steps}, eventually: {{NODES}}")).run().await;
    assert_eq!(run.message().contains("ended before `restore hub`"), is_refused, "{}", run.message());
}

#[tokio::test(start_paused = true)]
async fn the_timeout_covers_all_steps_together() {
    let mut run = TestRun::of("<a, 20>, repeat: {times: 1, steps: [<b, 20>]}");
    run.options = Options::new().timeout(Duration::from_secs(30));
    let run = run.run().await;
    assert_eq!(run.log, ["20 a", "30 evidence", "30 removed"]);
    assert_eq!(run.error_kind(), Some(ErrorKind::Inconclusive));
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_is_noticed_although_no_step_lasts_a_health_check_period() {
    let mut run = TestRun::of("repeat: {times: 2, steps: [<a, 1>]}, <b, 1>, <c, 1>, <d, 1>, <e, 1>, <f, 1>, <last, 1>");
    run.clusters.node_dies_at = Some(3);
    let run = run.run().await;
    assert_eq!((run.error_kind(), run.log.last().unwrap().as_str()), (Some(ErrorKind::Environment), "4 removed"));
}

#[rstest]
#[case(StopReason::Interrupt, &["5 removed"])]
#[case(StopReason::Terminate, &["5 evidence", "5 removed"])]
#[tokio::test(start_paused = true)]
async fn a_signal_ends_the_run_and_only_sigterm_leaves_evidence(#[case] reason: StopReason, #[case] log: &[&str]) {
    let run = TestRun::of("attempt: [<a, 60>]");
    let stop = run.stop.clone();
    let signal = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        stop.request(reason);
    };
    let (run, ()) = tokio::join!(run.run(), signal);
    assert_eq!(run.log, log);
    assert_eq!((run.error_kind(), run.outcome.shows_a_symptom), (Some(ErrorKind::Interrupted), false));
}
