//! Chooses the trials of each sweep, and gives each of its faults a result from the trace. Every function here is pure.

mod judge;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

pub use judge::{SweepEnd, SweepTrace};

use super::baseline::Baseline;
use super::record::{TrialRecord, TrialResult};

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
    /// Halves of the faults of a sweep that failed without a suspect. The last one runs next.
    halves: Vec<Vec<usize>>,
}

impl SweepPlanner {
    /// Takes at most `limit` of the open trials. An inconclusive one gets another run alone, after all others.
    pub fn new(trials: &[TrialRecord], limit: Option<usize>) -> Self {
        let order = [TrialResult::Suspect, TrialResult::Untried, TrialResult::Inconclusive];
        let open = order.iter().flat_map(|result| (0..trials.len()).filter(|index| trials[*index].result == *result));
        Self { pool: open.take(limit.unwrap_or(usize::MAX)).collect(), halves: Vec::new() }
    }

    /// Suspects come first, because they are the most likely findings.
    pub fn next(&mut self, trials: &[TrialRecord], baseline: &Baseline) -> Option<NextRun> {
        let with_result = |result: TrialResult| {
            Vec::from_iter(self.pool.iter().copied().filter(|index| trials[*index].result == result))
        };
        let untried = with_result(TrialResult::Untried);
        let mut chosen = with_result(TrialResult::Suspect);
        chosen.truncate(1);
        while chosen.is_empty()
            && let Some(half) = self.halves.pop()
        {
            chosen = half.into_iter().filter(|index| untried.contains(index)).collect();
        }
        // The kinds of fault take turns, so that a search with a short budget has tried them all.
        if chosen.is_empty()
            && let Some(&first) = untried.iter().min_by_key(|index| trials[**index].sweeps.all)
        {
            chosen = sweep_around(first, &untried, trials, baseline);
        }
        match chosen[..] {
            [] => self.take(*with_result(TrialResult::Inconclusive).first()?),
            [only] => self.take(only),
            _ => Some(NextRun::Sweep(chosen)),
        }
    }

    /// A trial runs alone at most once in an invocation, whatever its result.
    fn take(&mut self, index: usize) -> Option<NextRun> {
        self.pool.retain(|other| *other != index);
        Some(NextRun::Alone(index))
    }

    /// The next sweeps each get half of `faults`, which have together caused a symptom.
    pub fn bisect(&mut self, faults: &[usize]) {
        let (first, second) = faults.split_at(faults.len() / 2);
        self.halves.extend([second.to_vec(), first.to_vec()]);
    }

    /// Leaves `indexes` to a later invocation.
    pub fn give_up(&mut self, indexes: &[usize]) {
        self.pool.retain(|index| !indexes.contains(index));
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

    // Each proxy keeps a client to one open fault, so a process that calls two clusters gets faults from only one.
    let mut cluster_of = HashMap::new();
    let mut is_on_the_chosen_cluster = |index: usize| {
        let TrialRecord { trial, process, .. } = &trials[index];
        *cluster_of.entry(process).or_insert(&trial.point.series.cluster) == &trial.point.series.cluster
    };
    is_on_the_chosen_cluster(first);
    chosen.retain(|index| is_on_the_chosen_cluster(*index));
    chosen
}
