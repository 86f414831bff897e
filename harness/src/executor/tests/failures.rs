//! Tests that each type of failure keeps its meaning on its way to the outcome.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rstest::rstest;

use super::*;
use crate::spec::Verdict;

#[rstest]
#[case("<a>", Verdict::Healthy, None)]
#[case("<a, 0, failed>", Verdict::Reproduced, Some(ErrorKind::Failed))]
#[case("<a, 0, inconclusive>", Verdict::Inconclusive, Some(ErrorKind::Inconclusive))]
#[case("<a, 0, input>", Verdict::Inconclusive, Some(ErrorKind::Input))]
#[case("<a, 0, environment>", Verdict::Inconclusive, Some(ErrorKind::Environment))]
#[case::nothing_tested(
    "stop: hub, repeat: {times: 1, steps: [{when: 'false', <a>}]}",
    Verdict::Inconclusive,
    Some(ErrorKind::Input)
)]
#[tokio::test(start_paused = true)]
async fn an_attempt_judges_by_the_type_of_failure(
    #[case] steps: &str,
    #[case] verdict: Verdict,
    #[case] kind: Option<ErrorKind>,
) {
    let run = TestRun::of(&format!("attempt: [{steps}]")).run().await;
    assert_eq!((run.outcome.verdict, run.error_kind()), (Some(verdict), kind));
}

#[rstest]
#[tokio::test(start_paused = true)]
async fn a_dead_node_overrules_every_result(
    #[values("<a, 1>", "<a, 1, failed>", "attempt: [<a, 1, failed>]")] steps: &str,
) {
    let mut run = TestRun::of(steps);
    run.clusters.node_dies_at = Some(1);
    let run = run.run().await;
    assert_eq!((run.error_kind(), run.outcome.shows_a_symptom), (Some(ErrorKind::Environment), false));
}

#[tokio::test(start_paused = true)]
async fn judges_that_disagree_are_inconclusive() {
    let run = TestRun::of("attempt: [<a>], attempt: [<b, 0, failed>]").run().await;
    assert_eq!((run.outcome.verdict, run.error_kind()), (Some(Verdict::Inconclusive), Some(ErrorKind::Inconclusive)));
}

/// A list of steps, nested in any way. A step with a false claim has the label `symptom`.
fn steps() -> impl Strategy<Value = String> {
    let endings = prop::sample::select(
        &["ok, #", "ok, #", "ok, #", "symptom, #, failed", "a, #, inconclusive", "b, #, input", "c, #, environment"][..],
    );
    let command =
        (endings, 0..5u8).prop_map(|(words, seconds)| format!("<{}>", words.replace('#', &seconds.to_string())));
    command.prop_recursive(3, 12, 2, |steps| {
        prop_oneof![
            (steps.clone(), steps.clone()).prop_map(|(first, second)| format!("{first}, {second}")),
            (steps.clone(), steps.clone()).prop_map(|(one, other)| format!("parallel: [[{one}], [{other}]]")),
            steps.prop_map(|steps| format!("repeat: {{times: 2, steps: [{steps}]}}")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(25), ..ProptestConfig::default() })]

    #[test]
    fn only_a_false_claim_gives_reproduced(steps in steps(), node_dies_at in prop::option::weighted(0.2, 0..10u64)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let run = runtime.block_on(async {
            let mut run = TestRun::of(&format!("attempt: [{steps}]"));
            run.clusters.node_dies_at = node_dies_at;
            run.run().await
        });
        let first_failure = run.log.iter().find(|line| !["ok", "evidence", "removed"].iter().any(|word| line.ends_with(word)));
        let end: u64 = run.log.last().unwrap().split(' ').next().unwrap().parse().unwrap();
        let expected = match first_failure {
            _ if node_dies_at.is_some_and(|time| time <= end) => Verdict::Inconclusive,
            None => Verdict::Healthy,
            Some(line) if line.ends_with("symptom") => Verdict::Reproduced,
            Some(_) => Verdict::Inconclusive,
        };
        prop_assert_eq!(run.outcome.verdict, Some(expected), "{:?}", run.log);
    }
}
