//! Tests a run that starts in the middle of its plan.

use super::*;

const STEPS: &str = "<setup>, repeat: {times: 1, steps: [save: {as: x, value: object.kind, NODES}]}, \
    run: {command: [forward], background: true, reads: []}, import: {hub: hub, cluster: spoke}, <'got-${x}'>";

async fn second_run(skipped: usize, doubt: Option<&str>) -> Finished {
    let mut first = TestRun::of(STEPS);
    first.start.records_history = true;
    let stored = first.clusters.stored_history.clone();
    assert!(!first.run().await.outcome.partial);

    let mut second = TestRun::of(STEPS);
    second.clusters.joins_at = u64::MAX;
    let history = lock(&stored).clone();
    second.start = StartPoint { skipped, history, records_history: false, doubt: doubt.map(Into::into) };
    second.run().await
}

#[tokio::test(start_paused = true)]
async fn skipped_steps_only_restore_their_values_and_restart_their_background_work() {
    let run = second_run(4, None).await;
    assert_eq!(run.log, ["0 forward", "0 got-2.1.1", "0 removed"]);
    assert_eq!(run.statuses(), ["1 Skipped", "2 Skipped", "3 Skipped", "4 Skipped", "5 Passed"]);
    assert!(run.outcome.passed() && run.outcome.partial);
}

#[tokio::test(start_paused = true)]
async fn a_skipped_branch_does_not_see_a_value_that_another_branch_saved() {
    let save = "save: {as: x, value: object.kind, NODES}";
    let background = "run: {command: ['got-${x}'], background: true, reads: []}";
    let steps = format!("{save}, parallel: [[{save}], [{background}]], <last>");
    let mut first = TestRun::of(&steps);
    first.start.records_history = true;
    let stored = first.clusters.stored_history.clone();
    first.run().await;

    let mut second = TestRun::of(&steps);
    second.start = StartPoint { skipped: 2, history: lock(&stored).clone(), ..StartPoint::default() };
    assert_eq!(second.run().await.log, ["0 got-1", "0 last", "0 removed"]);
}

#[tokio::test(start_paused = true)]
async fn a_pass_that_may_rest_on_an_earlier_run_is_inconclusive() {
    assert_eq!(second_run(4, Some("leftovers")).await.error_kind(), Some(ErrorKind::Inconclusive));
}

#[tokio::test(start_paused = true)]
async fn only_steps_that_passed_and_changed_something_can_be_skipped_later() {
    let mut run = TestRun::of("<a>, eventually: {NODES}, <b, 0, failed>");
    run.start.records_history = true;
    let stored = run.clusters.stored_history.clone();
    run.run().await;
    let mut history = lock(&stored).clone();
    assert_eq!(Vec::from_iter(history.steps.iter().map(|step| &step.title)), ["run a"]);
    history.truncate(1);
    assert_eq!(Vec::from_iter(history.leftovers.iter().map(|step| &step.title)), ["run b"]);
}

#[tokio::test(start_paused = true)]
async fn a_skipped_checkpoint_is_not_saved_again_and_a_skipped_attempt_gives_no_verdict() {
    let mut run = TestRun::of("checkpoint: early, attempt: [<a, 0, failed>], attempt: [<b>]");
    run.start.skipped = 2;
    let run = run.run().await;
    assert_eq!((&run.log[..], run.outcome.passed()), (&["0 b".into(), "0 removed".into()][..], true));
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_judges_disagreed_has_not_passed() {
    let mut run = TestRun::of("repeat: {times: 1, steps: [attempt: [<a, 0, failed>], attempt: [<b>]]}");
    run.start.records_history = true;
    let stored = run.clusters.stored_history.clone();
    run.run().await;
    assert!(lock(&stored).checks.failed_among(1, Some(crate::spec::Verdict::Healthy)).is_some());
}

#[test]
fn a_check_is_the_same_after_a_move_and_not_with_another_param() {
    let hash = |before: &str, name: &str| {
        let check = "eventually: {cluster: hub, object: {apiVersion: v1, kind: Node, metadata: {name: '${name}'}}}";
        let files = Files::scenario(&format!("params: {{name: {name}}}\nsteps: [{before}{check}]"));
        files.plan(&Options::new()).unwrap().steps.last().unwrap().inputs.text_hash()
    };
    assert_eq!(hash("", "a"), hash("outage: spoke, ", "a"));
    assert_ne!(hash("", "a"), hash("", "b"));
}
