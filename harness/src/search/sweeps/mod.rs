//! Chooses the trials of each sweep, and gives each of its faults a result from the trace. It touches no cluster.

mod bisection;
mod judge;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use rand::seq::IteratorRandom;

pub use bisection::SweepSymptom;
pub use judge::{SweepTrace, why_suspect};

use super::baseline::Baseline;
use super::record::{TrialRecord, TrialResult};
use bisection::{Bisection, Progress};

/// A sweep runs through steps in which it has no fault, unless a rewind to the steps after them is faster than this.
const REWIND_SECONDS: f64 = 10.0;

/// The trials of one run, as indexes into the search's trials.
#[derive(Debug, PartialEq)]
pub enum NextRun {
    Alone(usize),
    Sweep(Vec<usize>),
}

pub struct SweepPlanner {
    /// The trials that this invocation may try, with the most promising first.
    pool: Vec<usize>,
    bisections: Vec<Bisection>,
    /// The trials of the runs that have not ended.
    under_way: BTreeSet<usize>,
    /// How many more of the cleared trials are to run alone.
    rechecks: usize,
}

impl NextRun {
    fn trials(&self) -> &[usize] {
        match self {
            Self::Alone(index) => std::slice::from_ref(index),
            Self::Sweep(indexes) => indexes,
        }
    }
}

impl SweepPlanner {
    /// Takes at most `limit` of the open trials. An inconclusive one gets another run alone, after all others.
    pub fn new(trials: &mut [TrialRecord], limit: Option<usize>, rechecks: usize) -> Self {
        trials.iter_mut().for_each(reopen_if_bisected);
        // Unreached trials come last, because a search with `--limit` would otherwise retry the same ones each time.
        if !trials.iter().any(|entry| entry.result == TrialResult::Untried) {
            trials.iter_mut().for_each(reopen_if_unreached);
        }
        let order = [TrialResult::Suspect, TrialResult::Untried, TrialResult::Inconclusive];
        let open = order.iter().flat_map(|result| (0..trials.len()).filter(|index| trials[*index].result == *result));
        let (bisections, under_way) = Default::default();
        Self { pool: open.take(limit.unwrap_or(usize::MAX)).collect(), bisections, under_way, rechecks }
    }

    /// The run is under way until it is passed to [`Self::end`].
    pub fn next(&mut self, trials: &[TrialRecord], baseline: &Baseline) -> Option<NextRun> {
        let chosen = self.choose(trials, baseline);
        self.under_way.extend(&chosen);
        match chosen[..] {
            [] => None,
            [only] => {
                // Only a bisection lets a trial run alone twice in one invocation.
                self.give_up(only);
                Some(NextRun::Alone(only))
            }
            _ => Some(NextRun::Sweep(chosen)),
        }
    }

    /// Returns the symptoms whose bisections have ended without a cause.
    pub fn end(&mut self, run: &NextRun, trials: &mut [TrialRecord]) -> Vec<SweepSymptom> {
        self.under_way.retain(|index| !run.trials().contains(index));
        let is_pending = |index: usize, entry: &TrialRecord| {
            self.under_way.contains(&index) || entry.result == TrialResult::Suspect && self.pool.contains(&index)
        };
        let mut unexplained = Vec::new();
        self.bisections.retain_mut(|bisection| match bisection.advance(trials, is_pending) {
            Progress::Searching => true,
            Progress::Narrowed => false,
            Progress::Unexplained => {
                unexplained.push(bisection.symptom.clone());
                false
            }
        });
        self.note_bisected_trials(trials);
        unexplained
    }

    fn note_bisected_trials(&mut self, trials: &mut [TrialRecord]) {
        trials.iter_mut().for_each(|entry| entry.sweeps.bisected_at = None);
        for bisection in &self.bisections {
            for index in bisection.reserved() {
                trials[index].sweeps.bisected_at = Some(bisection.symptom.comparison);
                // A trial that has run alone is opened again if its run did not get as far as the symptom.
                let is_open = matches!(trials[index].result, TrialResult::Untried | TrialResult::Suspect);
                if is_open && !self.pool.contains(&index) && !self.under_way.contains(&index) {
                    self.pool.push(index);
                }
            }
        }
    }

    pub fn has_runs_under_way(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// Suspects come first, because they are the most likely findings.
    fn choose(&mut self, trials: &[TrialRecord], baseline: &Baseline) -> Vec<usize> {
        let [suspects, mut untried, inconclusive] =
            [TrialResult::Suspect, TrialResult::Untried, TrialResult::Inconclusive].map(|result| {
                let free = self.pool.iter().copied().filter(|index| !self.under_way.contains(index));
                Vec::from_iter(free.filter(|index| trials[*index].result == result))
            });
        if let Some(suspect) = suspects.first() {
            return vec![*suspect];
        }
        if let Some(bisection) = self.bisections.iter_mut().find(|bisection| bisection.is_due) {
            bisection.is_due = false;
            return bisection.tested.clone();
        }
        let reserved = BTreeSet::from_iter(self.bisections.iter().flat_map(Bisection::reserved));
        untried.retain(|index| !reserved.contains(index));
        // The kinds of fault take turns, so that a search with a short budget has tried them all.
        if let Some(&first) = untried.iter().min_by_key(|index| trials[**index].sweeps.all) {
            return sweep_around(first, &untried, trials, baseline);
        }
        Vec::from_iter(inconclusive.first().copied().or_else(|| self.choose_a_recheck(trials)))
    }

    /// The sample is drawn only once no sweep is left, so that every cleared trial has the same chance.
    fn choose_a_recheck(&mut self, trials: &[TrialRecord]) -> Option<usize> {
        if self.rechecks == 0
            || !self.bisections.is_empty()
            || self.pool.iter().any(|index| trials[*index].result == TrialResult::Untried)
        {
            return None;
        }
        self.rechecks -= 1;
        let is_cleared = |index: &usize| trials[*index].result.is_cleared();
        (0..trials.len()).filter(|index| is_cleared(index) && !self.under_way.contains(index)).choose(&mut rand::rng())
    }

    /// `bisection` is for a sweep of the `chosen` trials. It replaces the one whose symptom that sweep has repeated.
    fn bisect(&mut self, chosen: &[usize], bisection: Bisection) {
        self.bisections.retain(|earlier| earlier.tested != chosen || earlier.symptom.text != bisection.symptom.text);
        self.bisections.push(bisection);
    }

    /// Leaves the trial to a later invocation.
    pub fn give_up(&mut self, index: usize) {
        self.pool.retain(|other| *other != index);
    }
}

/// A bisection is not saved, so a search that is resumed tries its faults again, as far as their sweep's symptom.
fn reopen_if_bisected(entry: &mut TrialRecord) {
    let Some(comparison) = entry.sweeps.bisected_at.take() else { return };
    if entry.sweeps.runs_until < comparison && !entry.result.has_a_symptom() {
        entry.sweeps.runs_until = comparison;
        if !matches!(entry.result, TrialResult::Suspect | TrialResult::Inconclusive) {
            (entry.result, entry.note, entry.run) = (TrialResult::Untried, String::new(), None);
        }
    }
}

/// The controllers may race differently in another run. A recheck has to run alone again.
fn reopen_if_unreached(entry: &mut TrialRecord) {
    if entry.result == TrialResult::Unreached {
        entry.result = if entry.before_recheck.is_some() { TrialResult::Suspect } else { TrialResult::Untried };
        (entry.note, entry.run, entry.sweeps.missed) = (String::new(), None, 0);
    }
}

/// The `untried` trials that can share a run with `first`.
fn sweep_around(first: usize, untried: &[usize], trials: &[TrialRecord], baseline: &Baseline) -> Vec<usize> {
    let compared_at = |index: usize| baseline.comparison_after(trials[index].trial.step_index());
    let mut chosen =
        Vec::from_iter(untried.iter().copied().filter(|index| trials[*index].trial.fault == trials[first].trial.fault));

    let busy: BTreeSet<usize> = chosen.iter().map(|index| compared_at(*index)).collect();
    let long_gaps =
        baseline.comparisons.iter().filter(|(step, one)| !busy.contains(step) && one.seconds > REWIND_SECONDS);
    let long_gaps = Vec::from_iter(long_gaps.map(|(step, _)| *step));
    let gaps_before = |index: usize| long_gaps.partition_point(|gap| *gap < compared_at(index));
    chosen.retain(|index| gaps_before(*index) == gaps_before(first));

    // Each proxy keeps a client to one open fault, so a process that calls two clusters gets faults from only one
    // until the next comparison.
    let mut cluster_of = HashMap::new();
    let mut is_on_the_chosen_cluster = |index: usize| {
        let TrialRecord { trial, process, .. } = &trials[index];
        *cluster_of.entry((process, compared_at(index))).or_insert(&trial.point.series.cluster)
            == &trial.point.series.cluster
    };
    is_on_the_chosen_cluster(first);
    chosen.retain(|index| is_on_the_chosen_cluster(*index));
    chosen
}
