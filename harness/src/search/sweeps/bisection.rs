//! Narrows a sweep's symptom down to one fault, with one run for each halving.

use std::collections::{BTreeSet, VecDeque};

use crate::search::record::{TrialRecord, TrialResult};

/// What went wrong in a sweep.
#[derive(Clone, Debug, PartialEq)]
pub struct SweepSymptom {
    pub text: String,
    /// The index of the comparison at or before which it showed.
    pub comparison: usize,
    /// The subjects of the lasting differences, or the time of the steps if one of them was given up.
    pub subjects: BTreeSet<String>,
}

/// Tests groups of a sweep's faults one after another, until one has a symptom. The others then need no run of their own.
pub struct Bisection {
    pub symptom: SweepSymptom,
    /// The name of the sweep.
    run: String,
    /// The group whose runs are due or under way.
    pub tested: Vec<usize>,
    /// Whether `tested` still needs its sweep.
    pub is_due: bool,
    groups: VecDeque<Vec<usize>>,
}

/// The faults of a sweep with a symptom, as indexes of trials.
#[derive(Default)]
pub struct Candidates {
    /// They run alone in any case.
    pub suspects: Vec<usize>,
    /// Faults that are like those of a finding.
    pub likely: Vec<usize>,
    /// With the most likely first.
    pub others: Vec<usize>,
    /// Faults that a matching state has followed. Their damage may have shown only in a later step.
    pub earlier: Vec<usize>,
}

pub enum Progress {
    Searching,
    /// A group has had a symptom.
    Narrowed,
    /// No group has had one, so the symptom takes several faults or a race.
    Unexplained,
}

impl Bisection {
    pub fn new(run: &str, symptom: SweepSymptom, Candidates { suspects, likely, others, earlier }: Candidates) -> Self {
        let mut groups = VecDeque::from_iter([halves_of(&likely), halves_of(&others)].concat());
        // A run with all of the sweep's faults would narrow nothing.
        if groups.is_empty() && suspects.is_empty() {
            groups.extend(halves_of(&earlier));
        } else if !earlier.is_empty() {
            groups.push_back(earlier);
        }
        Self { symptom, run: run.into(), tested: suspects, is_due: false, groups }
    }

    /// The trials that no other sweep may take, because it would have the symptom too.
    pub fn reserved(&self) -> impl Iterator<Item = usize> {
        self.tested.iter().chain(self.groups.iter().flatten()).copied()
    }

    /// Goes on to the next group once no trial of the tested one `is_pending`.
    pub fn advance(
        &mut self,
        trials: &mut [TrialRecord],
        is_pending: impl Fn(usize, &TrialRecord) -> bool,
    ) -> Progress {
        if self.tested.iter().any(|index| trials[*index].result.has_a_symptom()) {
            return Progress::Narrowed;
        }
        // An earlier fault may be a suspect, whose run must end before the fault is tried again.
        let mut own = self.tested.iter().chain(self.groups.front().into_iter().flatten());
        if self.is_due || own.any(|index| is_pending(*index, &trials[*index])) {
            return Progress::Searching;
        }
        let Some(mut group) = self.groups.pop_front() else { return Progress::Unexplained };
        group.retain(|index| !trials[*index].result.has_a_symptom());
        for &index in &group {
            let (result, note) = if group.len() == 1 {
                (TrialResult::Suspect, self.symptom.text.as_str())
            } else {
                (TrialResult::Untried, "")
            };
            let entry = &mut trials[index];
            entry.conclude(result, note, &self.run);
            entry.sweeps.runs_until = entry.sweeps.runs_until.max(self.symptom.comparison);
        }
        (self.is_due, self.tested) = (group.len() > 1, group);
        if self.tested.is_empty() { self.advance(trials, is_pending) } else { Progress::Searching }
    }
}

/// The first half, then the first half of the rest, and so on.
fn halves_of(mut rest: &[usize]) -> Vec<Vec<usize>> {
    let mut halves = Vec::new();
    while !rest.is_empty() {
        let (half, after) = rest.split_at((rest.len() / 2).max(1));
        halves.push(half.to_vec());
        rest = after;
    }
    halves
}
