//! Tests the order in which steps run, and the values that pass between them.

use super::*;

#[tokio::test(start_paused = true)]
async fn steps_and_rounds_run_in_order_up_to_the_first_failure() {
    let run = TestRun::of("<a, 5>, repeat: {times: 2, as: i, steps: [<'r${i}', 1>]}, <b, 0, failed>, <c>").run().await;
    assert_eq!(run.log, ["5 a", "6 r0", "7 r1", "7 b", "7 evidence", "7 removed"]);
    assert_eq!(run.statuses(), ["1 Passed", "2.1.1 Passed", "2.2.1 Passed", "2 Passed", "3 Failed"]);
}

#[tokio::test(start_paused = true)]
async fn branches_overlap_and_the_next_step_waits_for_all() {
    let run = TestRun::of("parallel: [[<a, 5>, <b, 5>], [<c, 7>]], <d>").run().await;
    assert_eq!(run.log, ["5 a", "7 c", "10 b", "10 d", "10 removed"]);
}

#[tokio::test(start_paused = true)]
async fn no_branch_acts_before_the_watches_of_every_branch_have_started() {
    let run = TestRun::of("parallel: [[<a>], [watch: {as: w, NODES}]], eventually: {seen: w}").run().await;
    assert_eq!(run.log[..2], ["1 watch w", "1 a"]);
}

#[tokio::test(start_paused = true)]
async fn a_value_saved_in_a_branch_reaches_the_later_steps_and_decides_a_when() {
    let saving = "parallel: [[<a>], [save: {as: x, value: object.kind, NODES}]]";
    let steps =
        format!("{saving}, <'got-${{x}}'>, {{when: params.x == '1.2.1', <on>}}, {{when: params.x == '', <off>}}");
    let run = TestRun::of(&steps.replace("<on>", "<enabled>").replace("<off>", "<disabled>")).run().await;
    assert_eq!(run.log[2..], ["0 got-1.2.1", "0 enabled", "0 removed"]);
    assert_eq!(run.statuses().last().unwrap(), "4 Skipped");
}

async fn import(try_for: &str, joins_at: u64) -> Finished {
    let mut run = TestRun::of(&format!("import: {{hub: hub, cluster: spoke{try_for}}}, <next>"));
    run.clusters.joins_at = joins_at;
    run.run().await
}

#[tokio::test(start_paused = true)]
async fn an_import_runs_both_sides_and_waits_for_the_join() {
    assert_eq!(import("", 30).await.log, ["0 accept", "0 agent", "30 next", "30 removed"]);
    let late = import("", u64::MAX).await;
    assert!(
        late.error_kind() == Some(ErrorKind::Failed) && late.message().contains("not joined"),
        "{}",
        late.message()
    );
}

#[tokio::test(start_paused = true)]
async fn with_try_for_an_import_repeats_its_steps_and_continues_without_the_join() {
    assert_eq!(
        import(", tryFor: 12s", 10).await.log,
        ["0 accept", "0 agent", "8 accept", "8 agent", "10 next", "10 removed"]
    );
    assert_eq!(import(", tryFor: 12s", 99).await.log[4..], ["12 next", "12 removed"]);
}
