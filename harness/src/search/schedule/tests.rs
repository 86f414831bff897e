use rstest::rstest;

use super::points::{Clients, discover};
use super::*;
use crate::search::trace::{StableNames, trace_of};
use crate::spec::{Rule, SEARCH_RULE};

const HOLD: Duration = Duration::from_secs(5);

fn scheduled_for(runs: &[&[&str]]) -> Vec<ScheduledTrial> {
    let runs = Vec::from_iter(runs.iter().map(|lines| trace_of(lines)));
    in_order(&discover(&runs, &StableNames::of(&runs), &Clients::default()).points, HOLD)
}

fn trials(lines: &[&str]) -> Vec<Trial> {
    scheduled_for(&[lines]).into_iter().map(|one| one.trial).collect()
}

const ALL_KINDS: [&str; 5] =
    ["1 a list pods x", "1 a get pods x", "1 a patch pods x ! rv", "1 a patch pods x ! cached", "1 a ADDED pods x"];

#[test]
fn errors_on_writes_and_held_watches_come_first() {
    let titles = Vec::from_iter(
        trials(&ALL_KINDS).iter().map(|trial| trial.to_string().split(" of ").next().unwrap().to_owned()),
    );
    assert_eq!(
        titles[..4],
        ["a 500 for patch #1", "a held watch at event #1", "a 500 for get #1", "a conflict for patch #1"]
    );
    assert_eq!(titles.len(), 13);
}

#[test]
fn a_busy_client_does_not_keep_the_others_waiting() {
    let lines = ["1 a create one x !", "1 a create two x !", "1 b create three x !", "2 a create four x !"];
    let order = Vec::from_iter(trials(&lines).into_iter().map(|trial| trial.point.series.resource));
    assert_eq!(order[..4], ["one", "three", "four", "two"]);
}

#[test]
fn a_later_step_does_not_wait_for_all_events_of_an_earlier_one() {
    let order = trials(&["1 a ADDED pods x", "1 a MODIFIED pods x", "1 a MODIFIED pods x", "2 a DELETED pods x"]);
    let moments = Vec::from_iter(order.iter().map(|trial| (trial.point.step, trial.point.nth)));
    assert_eq!(moments[..3], [(1, 1), (2, 1), (1, 2)]);
}

#[test]
fn each_trial_has_a_valid_rule_and_is_in_one_shard() {
    for trial in trials(&ALL_KINDS) {
        serde_json::from_value::<Rule>(trial.rule(SEARCH_RULE, HOLD)).unwrap().check().unwrap();
        assert_eq!(["1/3", "2/3", "3/3"].iter().filter(|shard| shard.parse::<Shard>().unwrap().has(&trial)).count(), 1);
    }
    assert!(["0/3", "4/3", "1/0", "3", "a/b"].iter().all(|shard| shard.parse::<Shard>().is_err()));
}

#[rstest]
#[case::consistent_lists(&["1 a create pods x !"], &[])]
#[case::last_write(&["1 a create pods x ! cached", "1 a create pods y ! cached"], &["y 1 #1"])]
#[case::recreated(&["1 a DELETED pods x", "1 a patch pods x ! cached", "3 a patch pods x ! cached"], &["x 1 #1", "x 3 #1", "x 1 #2"])]
fn a_restart_gets_a_stale_view_only_if_the_client_accepts_one(#[case] lines: &[&str], #[case] expected: &[&str]) {
    let stale = trials(lines).into_iter().filter(|trial| trial.fault == FaultKind::StaleRestart);
    let line = |Trial { point, .. }| format!("{} {} #{}", point.series.name.unwrap(), point.step, point.nth);
    assert_eq!(Vec::from_iter(stale.map(line)), expected);
}

use FaultKind::{Error, Expiry, Hold, Kill, SlowWatch};
use PruneRule::{InAnEarlierHold, InformerList, LastWrite, LikeItsNeighbours, NoWriteFollows, SameAsHold};

/// `expected` is for the first trial with `fault` on the object `x`.
#[rstest]
#[case(&["1 a ADDED pods x", "1 b create jobs y !", "1 a create jobs y ! @60"], Hold, Some(NoWriteFollows))]
#[case(&["1 a ADDED pods x", "1 a create jobs y ! @4"], Hold, None)]
#[case::on_another_cluster(&["1 a/agent ADDED pods x", "1 b/agent create jobs y ! on:spoke"], Hold, None)]
#[case(&["1 a ADDED pods x", "1 a create jobs y !"], SlowWatch, Some(SameAsHold))]
#[case(&["1 a ADDED pods x", "1 a ADDED pods z", "1 a create jobs y !"], SlowWatch, None)]
#[case(&["1 a ADDED pods x", "1 a ADDED pods z", "1 a create jobs y !"], Expiry, Some(SameAsHold))]
#[case(&["1 a ADDED pods x", "1 a MODIFIED pods x", "1 a create jobs y !"], Expiry, None)]
#[case(&["1 a DELETED pods x", "1 a create jobs y !"], Expiry, None)]
#[case(&["1 a ADDED pods w", "1 a ADDED pods x", "1 a ADDED pods z", "1 a create jobs y !"], SlowWatch, Some(InAnEarlierHold))]
#[case(&["1 a ADDED pods w", "1 a ADDED pods x @7", "1 a ADDED pods z @8", "1 a create jobs y ! @9"], SlowWatch, None)]
#[case(&["1 a MODIFIED pods w", "1 a DELETED pods x", "1 a create jobs y !"], Expiry, Some(InAnEarlierHold))]
#[case(&["1 a ADDED pods w", "1 a DELETED pods x", "1 a create jobs y !"], Expiry, None)]
#[case(&["1 a create pods x !", "1 a create jobs y ! @9"], Kill, Some(LastWrite))]
#[case(&["1 a create pods x !", "1 a create jobs y !"], Kill, None)]
#[case(&["1 a list jobs y", "1 a watch jobs y", "1 a list pods x", "1 a watch pods x"], Error, Some(InformerList))]
#[case::first_of_its_client(&["1 a list pods x", "1 a watch pods x"], Error, None)]
#[case::no_informer(&["1 a list jobs y", "1 a watch jobs y", "1 a list pods x"], Error, None)]
#[case(&["1 a create pods w !", "1 a create pods x !", "1 a create pods y !"], Error, Some(LikeItsNeighbours))]
#[case::rbac(&["1 a create serviceaccounts w !", "1 a create roles x !", "1 a create rolebindings y !"], Error, Some(LikeItsNeighbours))]
#[case::last(&["1 a create pods v !", "1 a create pods w !", "1 a create pods x !"], Error, None)]
#[case::apart(&["1 a create pods w !", "1 a create jobs j !", "1 a create pods x !", "1 a create pods y !"], Error, None)]
#[case::other_step(&["1 a create pods w !", "2 a create pods x !", "2 a create pods y !"], Error, None)]
fn a_trial_is_pruned_only_by_its_rule(
    #[case] lines: &[&str],
    #[case] fault: FaultKind,
    #[case] expected: Option<PruneRule>,
) {
    let is_on_x =
        |one: &ScheduledTrial| one.trial.fault == fault && one.trial.point.series.name.as_deref() == Some("x");
    assert_eq!(scheduled_for(&[lines]).into_iter().find(is_on_x).unwrap().pruned_by, expected);
}

#[test]
fn one_clean_run_in_which_a_write_follows_keeps_the_trial() {
    let scheduled = scheduled_for(&[&["1 a ADDED pods x"], &["1 a ADDED pods x", "1 a create jobs y !"]]);
    assert_eq!((scheduled[0].trial.fault, scheduled[0].pruned_by), (Hold, None));
}
