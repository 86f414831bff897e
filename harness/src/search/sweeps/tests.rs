use std::collections::BTreeMap;

use rstest::rstest;
use serde_json::json;

use super::*;
use crate::cluster::proxy::FiredFault;
use crate::search::baseline::Comparison;
use crate::search::oracles::CleanRequests;
use crate::search::record::TrialResult::{Finding, Harmless, Inconclusive, Recovered, Suspect, Unreached, Untried};
use crate::search::schedule::{FaultKind, ScheduledTrial, Trial, points::FaultPoint};
use crate::search::trace::{StableNames, trace_of};

const CLEAN: [&str; 4] =
    ["1 a create pods w ! 201", "1 a create pods x ! 201", "1 b create pods y ! 201", "2 a patch pods x !"];

/// A search with one trial for each line, and a comparison after each of three steps, of which the second is slow.
struct Fixture {
    trials: Vec<TrialRecord>,
    baseline: Baseline,
    planner: SweepPlanner,
    /// Whether a sweep has a symptom even after a match.
    fails_later: bool,
    /// How many bisections have ended without a cause.
    unexplained: usize,
}

impl Fixture {
    fn new(fault: FaultKind, lines: &[&str]) -> Self {
        let runs = [trace_of(lines)];
        let mut trials = Vec::from_iter(runs[0].iter().map(|entry| {
            let point = FaultPoint { series: StableNames::of(&runs).series_of(entry), step: entry.step + 1, nth: 1 };
            TrialRecord::new(ScheduledTrial {
                trial: Trial::new(fault, point),
                process: entry.process(),
                pruned_by: None,
            })
        }));
        let comparisons =
            [(1, 1.0), (2, 60.0), (3, 1.0)].map(|(step, seconds)| (step, Comparison { seconds, ..Default::default() }));
        let baseline = Baseline {
            comparisons: comparisons.into(),
            requests: CleanRequests::of(&runs, &[vec![]]),
            ..Default::default()
        };
        Self { planner: SweepPlanner::new(&mut trials, None, 0), trials, baseline, fails_later: false, unexplained: 0 }
    }

    fn next(&mut self) -> Option<NextRun> {
        self.planner.next(&self.trials, &self.baseline).inspect(|run| self.end(run))
    }

    fn end(&mut self, run: &NextRun) {
        self.unexplained += self.planner.end(run, &mut self.trials).len();
    }

    /// Plays runs until none is left, and returns their trials. A run has a symptom if it has all of `culprits`.
    fn play(&mut self, culprits: &[usize]) -> Vec<Vec<usize>> {
        let mut runs = Vec::new();
        while let Some(run) = self.planner.next(&self.trials, &self.baseline) {
            let fails = culprits.iter().all(|culprit| run.trials().contains(culprit));
            match &run {
                NextRun::Alone(index) => self.trials[*index].result = if fails { Finding } else { Harmless },
                NextRun::Sweep(chosen) => {
                    let fired = Vec::from_iter(chosen.iter().map(|index| (*index, 50.0 - *index as f64, true)));
                    self.judge(chosen, &fired, &[], (!fails).then_some(1));
                }
            }
            self.end(&run);
            runs.push(run.trials().to_vec());
        }
        runs
    }

    fn results(&self) -> Vec<TrialResult> {
        self.trials.iter().map(|entry| entry.result).collect()
    }

    /// Ends a sweep of all untried trials.
    fn sweep(&mut self, fired: &[(usize, f64, bool)], trace: &[&str], matched: Option<usize>) -> Vec<TrialResult> {
        let chosen = Vec::from_iter((0..self.trials.len()).filter(|index| self.trials[*index].result == Untried));
        self.judge(&chosen, fired, trace, matched);
        self.end(&NextRun::Sweep(chosen));
        self.results()
    }

    /// Each of `fired` is a trial, the time of its fault, and whether its client reacted half a second later. The state
    /// matches at the time 100 before the step `matched`. With `None`, the run has a symptom.
    fn judge(&mut self, chosen: &[usize], fired: &[(usize, f64, bool)], trace: &[&str], matched: Option<usize>) {
        let fault = |&(index, time, has_reacted): &(usize, f64, bool)| {
            let (id, point) = (self.trials[index].trial.sweep_rule_name(), &self.trials[index].trial.point);
            let (user, reacted_at) = (&point.series.client, has_reacted.then_some(time + 0.5));
            let request = json!({"user": user, "agent": self.trials[index].process.program, "verb": "", "resource": "", "namespace": "", "name": ""});
            let fault = json!({"rule": id, "time": time, "peer": "10.0.0.1:1", "request": request, "reactedAt": reacted_at, "closedAt": time + 0.5});
            (id, serde_json::from_value::<FiredFault>(fault).unwrap())
        };
        let fired = BTreeMap::from_iter(fired.iter().map(fault));
        let symptom = SweepSymptom { text: "it differs".into(), comparison: 3, subjects: Default::default() };
        let observed = SweepTrace {
            trace: &trace_of(trace),
            fired: &fired,
            matched: &Vec::from_iter(matched.map(|step| (step, 100.0))),
            symptom: (matched.is_none() || self.fails_later).then_some(symptom),
        };
        observed.judge("sweep", chosen, &mut self.trials, &self.baseline, &mut self.planner);
    }
}

#[test]
fn a_matching_state_does_not_clear_a_request_that_was_not_retried() {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN);
    assert_eq!(search.next(), Some(NextRun::Sweep(vec![0, 1, 2, 3])));
    assert_eq!(
        search.sweep(&[(0, 1.0, true), (2, 1.0, false)], &CLEAN, Some(1)),
        [Recovered, Untried, Suspect, Untried]
    );
    assert_eq!([search.next(), search.next()], [Some(NextRun::Alone(2)), Some(NextRun::Sweep(vec![1, 3]))]);
}

#[rstest]
#[case("1 c/a MODIFIED jobs j on:spoke @1.2", [Untried, Untried, Suspect])]
#[case("1 c/a MODIFIED jobs j on:spoke @1.7", [Recovered; 3])]
#[case("1 c/other MODIFIED jobs j on:spoke @1.2", [Recovered; 3])]
fn a_retry_that_an_event_may_have_caused_does_not_count(#[case] event: &str, #[case] expected: [TrialResult; 3]) {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN);
    assert_eq!([(); 3].map(|()| search.sweep(&[(0, 1.0, true)], &[CLEAN[0], event], Some(1))[0]), expected);
}

#[rstest]
#[case(&CLEAN, Recovered)]
#[case(&CLEAN[1..], Untried)]
fn after_a_skipped_comparison_the_client_must_have_made_its_writes(
    #[case] trace: &[&str],
    #[case] expected: TrialResult,
) {
    assert_eq!(Fixture::new(FaultKind::Hold, &CLEAN).sweep(&[(0, 1.0, false)], trace, Some(2))[0], expected);
}

#[rstest]
#[case(&CLEAN, Recovered)]
#[case(&CLEAN[1..], Untried)]
fn after_an_uncompared_change_the_client_must_have_made_its_writes(
    #[case] trace: &[&str],
    #[case] expected: TrialResult,
) {
    let mut search = Fixture::new(FaultKind::Kill, &CLEAN);
    search.baseline.uncompared_changes.insert(0);
    assert_eq!(search.sweep(&[(0, 1.0, true)], trace, Some(1))[0], expected);
}

fn eight_holds() -> Fixture {
    let lines = Vec::from_iter((0..8).map(|number| format!("1 client-{number} ADDED pods x")));
    Fixture::new(FaultKind::Hold, &Vec::from_iter(lines.iter().map(String::as_str)))
}

#[test]
fn a_bisection_finds_any_fault_and_clears_all_others() {
    for culprit in 0..8 {
        let mut search = eight_holds();
        let runs = search.play(&[culprit]);
        assert!(runs.len() <= 6, "{runs:?}");
        for (index, result) in search.results().into_iter().enumerate() {
            assert!(if index == culprit { result == Finding } else { [Recovered, Harmless].contains(&result) });
        }
        assert_eq!(search.unexplained, 0);
    }
}

#[test]
fn a_symptom_that_takes_two_faults_is_unexplained() {
    let mut search = eight_holds();
    assert_eq!(search.play(&[0, 7])[1..], [vec![0, 1, 2, 3], vec![4, 5], vec![6], vec![7]]);
    assert_eq!(search.unexplained, 1);
}

#[test]
fn a_fault_like_that_of_a_finding_is_tested_first() {
    let lines = ["1 a ADDED pods w", "1 b ADDED pods x", "1 c ADDED pods y", "1 c ADDED pods z"];
    let mut search = Fixture::new(FaultKind::Hold, &lines);
    search.trials[3].result = Finding;
    assert_eq!(search.play(&[2]), [vec![0, 1, 2], vec![2], vec![0, 1]]);
}

#[test]
fn another_job_does_not_take_the_faults_of_a_bisection() {
    let mut search = eight_holds();
    search.sweep(&[0, 1, 2, 3].map(|index| (index, 9.0 - index as f64, true)), &[], None);
    let runs = [(); 3].map(|()| search.planner.next(&search.trials, &search.baseline));
    assert_eq!(runs, [Some(NextRun::Sweep(vec![0, 1])), Some(NextRun::Sweep(vec![4, 5, 6, 7])), None]);
}

#[rstest]
#[case::the_later_fault_is_the_cause(Finding, Recovered)]
#[case::the_later_fault_is_harmless(Harmless, Suspect)]
fn a_fault_before_a_matching_state_stays_cleared_only_if_the_symptom_has_another_cause(
    #[case] later: TrialResult,
    #[case] earlier: TrialResult,
) {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN);
    search.fails_later = true;
    search.sweep(&[(0, 1.0, true), (3, 101.0, true)], &CLEAN, Some(1));
    search.trials[3].result = later;
    search.end(&NextRun::Alone(3));
    assert_eq!(search.trials[0].result, earlier);
    assert_eq!(search.trials[0].sweeps.runs_until, if earlier == Suspect { 3 } else { 0 });
}

#[test]
fn an_extra_create_points_at_the_fault_before_it() {
    let mut search = Fixture::new(FaultKind::Hold, &CLEAN);
    let trace = [CLEAN[1], "1 a create pods x ! 201 @2.5"];
    assert_eq!(
        search.sweep(&[(0, 1.0, false), (1, 2.0, false), (2, 2.0, false)], &trace, None),
        [Untried, Suspect, Untried, Untried]
    );
}

#[test]
fn a_point_is_unreached_only_if_no_fault_of_its_client_can_have_hidden_it() {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN);
    assert_eq!(search.sweep(&[(0, 1.0, true)], &CLEAN, Some(2)), [Recovered, Untried, Untried, Untried]);
    assert_eq!(search.sweep(&[(1, 1.0, true)], &CLEAN, Some(2)), [Recovered, Recovered, Unreached, Untried]);
}

#[test]
fn a_scenario_that_fails_without_a_fault_ends_the_sweeps() {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN[..3]);
    assert_eq!([(); 3].map(|()| search.sweep(&[], &[], None)[0]), [Untried, Untried, Inconclusive]);
    assert_eq!(search.next(), None);
}

#[rstest]
#[case::slow_steps_between(&["1 a get pods x", "1 b get pods x", "3 a get pods x"], &[0, 1])]
#[case::one_process_on_two_clusters(&["1 a/p get pods x", "1 b/p get pods x on:spoke", "1 c get pods x on:spoke"], &[0, 2])]
fn some_trials_wait_for_another_sweep(#[case] lines: &[&str], #[case] expected: &[usize]) {
    assert_eq!(Fixture::new(FaultKind::Error, lines).next(), Some(NextRun::Sweep(expected.into())));
}

#[test]
fn two_jobs_never_share_a_trial_and_rechecks_wait_for_the_sweeps() {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN);
    search.trials[3].result = TrialResult::Pruned;
    let mut planner = SweepPlanner::new(&mut search.trials, None, 9);
    let sweep = planner.next(&search.trials, &search.baseline).unwrap();
    assert_eq!((planner.next(&search.trials, &search.baseline), planner.has_runs_under_way()), (None, true));
    search.trials[..3].iter_mut().for_each(|entry| entry.result = TrialResult::Harmless);
    planner.end(&sweep, &mut search.trials);
    assert_eq!([(); 2].map(|()| planner.next(&search.trials, &search.baseline)), [Some(NextRun::Alone(3)), None]);
}

#[test]
fn a_fault_whose_damage_shows_in_a_later_step_is_not_cleared() {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN);
    search.fails_later = true;
    assert_eq!(search.sweep(&[(0, 1.0, true)], &CLEAN, Some(1))[0], Suspect);
    assert_eq!(search.trials[0].sweeps.runs_until, 3);
}

#[test]
fn a_fault_that_has_fired_once_is_never_unreached() {
    let mut search = Fixture::new(FaultKind::Hold, &CLEAN);
    assert_eq!(search.sweep(&[(0, 1.0, false)], &CLEAN[1..], Some(2))[0], Untried);
    assert_eq!(search.sweep(&[], &CLEAN, Some(2))[..2], [Suspect, Unreached]);
}

#[rstest]
#[case::during_the_bisection(None, Untried, 3)]
#[case::after_it_has_found_the_cause(Some(Finding), Recovered, 0)]
fn a_resumed_search_tries_the_faults_of_an_unfinished_bisection_again(
    #[case] later: Option<TrialResult>,
    #[case] earlier: TrialResult,
    #[case] runs_until: usize,
) {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN);
    search.fails_later = true;
    assert_eq!(search.sweep(&[(0, 1.0, true), (3, 101.0, true)], &CLEAN, Some(1))[0], Recovered);
    if let Some(later) = later {
        search.trials[3].result = later;
        search.end(&NextRun::Alone(3));
    }
    let mut saved: Vec<TrialRecord> = serde_json::from_value(json!(search.trials)).unwrap();
    SweepPlanner::new(&mut saved, None, 0);
    assert_eq!((saved[0].result, saved[0].sweeps.runs_until), (earlier, runs_until));
}

#[test]
fn a_suspect_that_was_harmless_in_its_own_step_runs_again_as_far_as_the_symptom() {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN[..1]);
    search.fails_later = true;
    search.sweep(&[(0, 1.0, false)], &CLEAN, Some(1));
    let mut ends = Vec::new();
    while let Some(run) = search.planner.next(&search.trials, &search.baseline) {
        let end = search.trials[0].sweeps.runs_until;
        search.trials[0].result = if end == 3 { Finding } else { Harmless };
        search.end(&run);
        ends.push(end);
    }
    assert_eq!((ends, search.unexplained), (vec![0, 3], 0));
}

#[rstest]
#[case::once_all_others_are_tried(Recovered, [Untried, Suspect])]
#[case::not_before(Untried, [Unreached, Unreached])]
fn a_resumed_search_tries_its_unreached_trials_again(#[case] other: TrialResult, #[case] expected: [TrialResult; 2]) {
    let mut search = Fixture::new(FaultKind::Error, &CLEAN[..3]);
    search.trials[1].begin_recheck();
    for (entry, result) in search.trials.iter_mut().zip([Unreached, Unreached, other]) {
        entry.result = result;
    }
    SweepPlanner::new(&mut search.trials, None, 0);
    assert_eq!(search.results()[..2], expected);
}
