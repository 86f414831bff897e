//! Gives each fault of a sweep its own result: recovered, suspect, or none yet.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::bisection::{Bisection, Candidates};
use super::{SweepPlanner, SweepSymptom};
use crate::cluster::proxy::FiredFault;
use crate::search::baseline::Baseline;
use crate::search::record::{TrialRecord, TrialResult};
use crate::search::schedule::{FaultKind, Trial};
use crate::search::trace::TraceEntry;

/// A trial runs alone once this many sweeps have left its recovery unclear.
const MAX_UNCLEAR: usize = 3;
/// A point is taken to be unreachable once this many sweeps have missed it.
const MAX_MISSED: usize = 2;

/// What a sweep has observed.
pub struct SweepTrace<'a> {
    pub trace: &'a [TraceEntry],
    /// By the name of the rule.
    pub fired: &'a BTreeMap<String, FiredFault>,
    /// The steps before which the state was like that of the clean runs, each with the time.
    pub matched: &'a [(usize, f64)],
    /// Set if a step has failed, or the state has differed.
    pub symptom: Option<SweepSymptom>,
}

enum Recovery {
    Seen(&'static str),
    Unclear(&'static str),
    Missing(&'static str),
}

impl SweepTrace<'_> {
    /// Updates the `chosen` trials of the sweep `run`.
    pub fn judge(
        &self,
        run: &str,
        chosen: &[usize],
        trials: &mut [TrialRecord],
        baseline: &Baseline,
        planner: &mut SweepPlanner,
    ) {
        let fired = Vec::from_iter(
            chosen.iter().filter_map(|index| Some((*index, self.fired.get(&trials[*index].trial.sweep_rule_name())?))),
        );
        self.count_misses(run, chosen, trials, baseline);
        for &(index, _) in &fired {
            trials[index].sweeps.has_fired = true;
        }
        match &self.symptom {
            None => {
                fired.iter().for_each(|(index, fault)| self.judge_recovery(run, &mut trials[*index], fault, baseline))
            }
            Some(symptom) if fired.is_empty() => self.give_up(run, &symptom.text, chosen, trials, baseline, planner),
            Some(symptom) => {
                let candidates = self.candidates(run, symptom, fired, trials, baseline);
                planner.bisect(chosen, Bisection::new(run, symptom.clone(), candidates));
            }
        }
    }

    /// Sorts the `fired` faults by how likely they have caused `symptom`. Those that a matching state has followed get
    /// their results, which the bisection takes back if it finds no other cause.
    fn candidates(
        &self,
        run: &str,
        symptom: &SweepSymptom,
        mut fired: Vec<(usize, &FiredFault)>,
        trials: &mut [TrialRecord],
        baseline: &Baseline,
    ) -> Candidates {
        let has_made_its_writes = |trial: &Trial| {
            baseline.requests.has_changes_of(&trial.point.series, trial.step_index()..symptom.comparison, self.trace)
        };
        // A fault that stops the work keeps the later points from being reached, so it is among the last that fired.
        fired.sort_by_cached_key(|(index, fault)| {
            (has_made_its_writes(&trials[*index].trial), Reverse(fault.time.to_bits()))
        });
        let last_match = self.matched.last().map_or(0.0, |(_, time)| *time);
        let mut candidates = Candidates::default();
        for (index, fault) in fired {
            let is_like_a_finding =
                trials.iter().any(|other| other.result.has_a_symptom() && other.trial.is_like(&trials[index].trial));
            let entry = &mut trials[index];
            if let Some(why) = why_suspect(&entry.trial, fault, self.fired, self.trace, baseline) {
                entry.conclude(TrialResult::Suspect, why, run);
            } else if fault.time < last_match {
                self.judge_recovery(run, entry, fault, baseline);
            }
            if fault.time < last_match {
                candidates.earlier.push(index);
                continue;
            }
            entry.sweeps.runs_until = entry.sweeps.runs_until.max(symptom.comparison);
            match entry.result {
                TrialResult::Suspect => candidates.suspects.push(index),
                _ if is_like_a_finding => candidates.likely.push(index),
                _ => candidates.others.push(index),
            }
        }
        candidates
    }

    fn judge_recovery(&self, run: &str, entry: &mut TrialRecord, fault: &FiredFault, baseline: &Baseline) {
        let compared = self.matched.iter().find(|(_, time)| *time > fault.time);
        let recovery = compared.map(|(step, _)| self.recovery_before(*step, &entry.trial, fault, baseline));
        match recovery.unwrap_or(Recovery::Unclear("the fault fired after the last comparison")) {
            Recovery::Seen(how) => entry.conclude(TrialResult::Recovered, how, run),
            Recovery::Missing(why) => entry.conclude(TrialResult::Suspect, why, run),
            Recovery::Unclear(why) => {
                entry.sweeps.unclear += 1;
                if entry.sweeps.unclear >= MAX_UNCLEAR {
                    entry.conclude(TrialResult::Suspect, why, run);
                }
            }
        }
    }

    /// The state was like that of the clean runs before `step`, but another fault or event may have repaired it.
    fn recovery_before(&self, step: usize, trial: &Trial, fault: &FiredFault, baseline: &Baseline) -> Recovery {
        if let Some(why) = why_no_reaction(trial.fault, fault) {
            return Recovery::Missing(why);
        }
        if baseline.may_hide_damage(trial, step, self.trace) {
            return Recovery::Unclear("the client did not make all writes of the clean runs");
        }
        if !trial.fault.fails_a_request() {
            return Recovery::Seen("the state became that of the clean runs");
        }
        if self.has_another_trigger(trial, fault) {
            return Recovery::Unclear("a watch event may have caused the retry");
        }
        Recovery::Seen("the client retried by itself")
    }

    /// A proxy holds only its own events until the retry, so one from another cluster can still reach the client.
    fn has_another_trigger(&self, trial: &Trial, fault: &FiredFault) -> bool {
        let cluster = &trial.point.series.cluster;
        let Some(own) = self.trace.iter().find(|entry| entry.cluster == *cluster && is_by_client(entry, fault)) else {
            return true;
        };
        let until_retry = fault.time..fault.reacted_at.unwrap_or(fault.time);
        let mut events = self.trace.iter().filter(|entry| entry.event.is_some() && until_retry.contains(&entry.time));
        events.any(|event| event.cluster != *cluster && event.may_share_a_process_with(own))
    }

    fn count_misses(&self, run: &str, chosen: &[usize], trials: &mut [TrialRecord], baseline: &Baseline) {
        let fired = Vec::from_iter(
            chosen
                .iter()
                .map(|index| trials[*index].trial.clone())
                .filter(|trial| self.fired.contains_key(&trial.sweep_rule_name())),
        );
        let passed = self.matched.last().map_or(0, |(step, _)| *step);
        for &index in chosen {
            let entry = &mut trials[index];
            entry.sweeps.all += 1;
            let own = &entry.trial;
            // An earlier fault that was open, or that has changed the client's requests, may have hidden the point.
            let may_have_hidden_it = |other: &Trial| {
                other.point.series.has_client_of(&own.point.series)
                    && other.step_index() < baseline.comparison_after(own.step_index())
            };
            if own.step_index() >= passed || fired.iter().any(may_have_hidden_it) {
                continue;
            }
            entry.sweeps.missed += 1;
            if own.fault == FaultKind::StaleRestart {
                entry.conclude(TrialResult::Suspect, "a sweep cannot keep its rule until a later step", run);
            } else if entry.sweeps.has_fired {
                entry.conclude(TrialResult::Suspect, "one sweep did not clear the fault, and the next missed it", run);
            } else if entry.sweeps.missed >= MAX_MISSED || fired.is_empty() {
                entry.conclude(TrialResult::Unreached, "", run);
            }
        }
    }

    /// The run had a symptom before any of its faults, so the same sweep could fail again and again.
    fn give_up(
        &self,
        run: &str,
        symptom: &str,
        chosen: &[usize],
        trials: &mut [TrialRecord],
        baseline: &Baseline,
        planner: &mut SweepPlanner,
    ) {
        let mut open =
            Vec::from_iter(chosen.iter().copied().filter(|index| trials[*index].result == TrialResult::Untried));
        let compared_at =
            |trials: &[TrialRecord], index: usize| baseline.comparison_after(trials[index].trial.step_index());
        let first = open.iter().map(|index| compared_at(trials, *index)).min();
        open.retain(|index| Some(compared_at(trials, *index)) == first);
        for &index in &open {
            trials[index].sweeps.unclear += 1;
            if trials[index].sweeps.unclear >= MAX_UNCLEAR {
                trials[index].conclude(TrialResult::Inconclusive, format!("without a fault, {symptom}"), run);
                planner.give_up(index);
            }
        }
    }
}

/// Why the trace alone makes a fault a suspect, if it does.
pub fn why_suspect(
    trial: &Trial,
    fault: &FiredFault,
    all_fired: &BTreeMap<String, FiredFault>,
    trace: &[TraceEntry],
    baseline: &Baseline,
) -> Option<String> {
    if let Some(why) = why_no_reaction(trial.fault, fault) {
        return Some(why.into());
    }
    let later_faults = all_fired.values().filter(|other| is_same_client(other, fault) && other.time > fault.time);
    let until = later_faults.map(|other| other.time).fold(f64::INFINITY, f64::min);
    let is_its_effect = |write: &&TraceEntry| is_by_client(write, fault) && (fault.time..until).contains(&write.time);
    let write = baseline.requests.unexpected_writes(trace).into_iter().find(is_its_effect)?;
    Some(format!("a {} of {} followed, which no clean run has", write.verb, write.resource))
}

fn why_no_reaction(kind: FaultKind, fault: &FiredFault) -> Option<&'static str> {
    match kind {
        _ if fault.reacted_at.is_some() || fault.closed_at.is_none() => None,
        FaultKind::Error | FaultKind::Conflict | FaultKind::LostAnswer => Some("the client did not retry by itself"),
        FaultKind::Kill => Some("the client did not come back"),
        FaultKind::StaleRestart => Some("the client did not get a stale list"),
        FaultKind::Hold | FaultKind::SlowWatch | FaultKind::Expiry => None,
    }
}

fn is_by_client(entry: &TraceEntry, fault: &FiredFault) -> bool {
    entry.user == fault.request.user && entry.program == fault.request.program()
}

fn is_same_client(one: &FiredFault, other: &FiredFault) -> bool {
    one.request.user == other.request.user && one.request.program() == other.request.program()
}
