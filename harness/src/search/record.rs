//! Defines search.json, which records everything that a search has discovered and tried, so that it can be resumed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Coverage;
use super::oracles::Symptom;
use super::schedule::{ScheduledTrial, Shard, Trial};
use super::timeline::Timelines;
use super::trace::Process;

const FORMAT: u32 = 1;
/// Marks the entries of [`SearchRecord::ignored`] that the user has asked for.
pub const IGNORE_FLAG: &str = "--ignore ";
const MERGED: &str = "merged";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SearchRecord {
    format: u32,
    /// A hash of everything that could change the points or their results.
    inputs: String,
    pub scenario: String,
    pub variant: String,
    pub shard: Option<Shard>,
    /// With `--points`, a hash of the IDs of all shards' trials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub learned_trials: Option<String>,
    /// The total running time, including the time before the search was resumed.
    pub seconds: f64,
    /// The number of points, or `None` until the clean runs have finished.
    pub points: Option<usize>,
    /// The number of request series that were missing from at least one clean run.
    #[serde(rename = "unsteady")]
    pub unstable_series: usize,
    /// The trials of this shard, in the order in which they run.
    pub trials: Vec<TrialRecord>,
    pub findings: Vec<Finding>,
    /// Every run so far, in order.
    #[serde(default)]
    pub runs: Vec<RunSummary>,
    /// The number of sweeps that have begun.
    #[serde(default)]
    pub sweeps: usize,
    /// The number of cleared trials that `--recheck` has asked for.
    #[serde(default)]
    pub rechecks: usize,
    /// The subjects that are no longer compared, because they have differed without a fault, or twice without a
    /// cause. Each `--ignore` flag is listed too.
    #[serde(default)]
    pub ignored: BTreeSet<String>,
    /// The subjects that have differed once in a run with faults, and not when those faults were repeated.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unexplained: BTreeSet<String>,
    /// Whether a run without faults has had each of these differences, which is then no symptom at that comparison.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub without_a_fault: BTreeMap<String, bool>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    /// The run's directory under `runs/`, which is kept only if the run has something to show.
    pub name: String,
    pub purpose: RunPurpose,
    /// The number of faults that fired.
    pub faults: usize,
    pub is_rewound: bool,
    pub seconds: RunSeconds,
    /// What went wrong in a sweep, or in a trial that ran alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symptom: Option<String>,
    /// Why the run could not start by a rewind, for example.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunPurpose {
    Clean,
    Sweep,
    Alone,
    Repeat,
    Control,
    /// A run without faults that takes as long as one with a symptom took.
    Slow,
}

/// Where the time of a run went.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct RunSeconds {
    /// Booting, restoring or rewinding the clusters.
    pub start: f64,
    pub steps: f64,
    /// Waiting for faults to end and for the state to settle, and comparing it.
    pub compare: f64,
    /// Collecting evidence, writing the report and removing clusters.
    pub finish: f64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TrialRecord {
    #[serde(flatten)]
    pub trial: Trial,
    pub result: TrialResult,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// The name of the run that gave the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The result that the trial had before `--recheck` chose it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_recheck: Option<TrialResult>,
    #[serde(default)]
    pub process: Process,
    #[serde(default)]
    pub sweeps: SweepHistory,
}

/// The sweeps that had a trial, and gave it no result.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SweepHistory {
    pub all: usize,
    /// The fault did not fire, although its client had no other fault in that step.
    pub missed: usize,
    /// The fault fired, but the trace did not show whether the client recovered.
    pub unclear: usize,
    pub has_fired: bool,
    /// The index of the comparison at which a sweep with this fault had a symptom. Later runs go at least that far.
    pub runs_until: usize,
    /// The index of the comparison at which a sweep with this fault had a symptom, while that sweep is being bisected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bisected_at: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrialResult {
    Untried,
    /// The clean runs show that the fault cannot matter, so it is not injected. The note has the rule.
    Pruned,
    /// The fault fired in a sweep, and its client recovered.
    Recovered,
    /// A sweep did not clear the fault, and the trial has yet to run alone.
    Suspect,
    /// The run did not reach the point, so the fault never fired.
    Unreached,
    /// The fault fired, but its effect is unknown, for example because a watch had a gap.
    Inconclusive,
    /// The trial ran alone, and had no symptom.
    Harmless,
    /// The trial had a symptom, but a second run did not, or the control without the fault had it too.
    Unconfirmed,
    Finding,
    /// The trial had the same symptom as the finding whose ID is in its note.
    Duplicate,
}

#[derive(Deserialize, Serialize)]
pub struct Finding {
    pub trial: Trial,
    #[serde(flatten)]
    pub symptom: Symptom,
    /// The command line that reproduces the finding.
    pub command: String,
    /// The images that the trial ran, for a bug report.
    #[serde(default)]
    pub images: Vec<String>,
    #[serde(default)]
    pub timelines: Timelines,
}

/// The entry of [`SearchRecord::ignored`] for a subject that is left out only before the step with the index `step`.
pub fn subject_before(step: usize, subject: &str) -> String {
    format!("{subject}, after step {step}")
}

pub fn sweep_name(number: usize) -> String {
    format!("sweep-{number}")
}

impl TrialResult {
    /// Each result with its name in a report, the most important first.
    pub const LABELS: [(Self, &str); 10] = [
        (Self::Finding, "findings"),
        (Self::Duplicate, "duplicates"),
        (Self::Unconfirmed, "unconfirmed"),
        (Self::Inconclusive, "inconclusive"),
        (Self::Suspect, "suspects"),
        (Self::Harmless, "harmless alone"),
        (Self::Recovered, "recovered in a sweep"),
        (Self::Pruned, "pruned"),
        (Self::Unreached, "not reached"),
        (Self::Untried, "not tried"),
    ];

    /// Whether the trial has its result without having run alone.
    pub fn is_cleared(self) -> bool {
        matches!(self, Self::Pruned | Self::Recovered)
    }

    /// Whether the trial had a symptom when it ran alone.
    pub fn has_a_symptom(self) -> bool {
        matches!(self, Self::Finding | Self::Duplicate | Self::Unconfirmed)
    }

    /// Whether a resumed search still has to try the trial.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Untried | Self::Suspect | Self::Inconclusive | Self::Unreached)
    }
}

impl TrialRecord {
    pub fn new(ScheduledTrial { trial, process, pruned_by }: ScheduledTrial) -> Self {
        let result = if pruned_by.is_some() { TrialResult::Pruned } else { TrialResult::Untried };
        let note = pruned_by.map(|rule| rule.description().into()).unwrap_or_default();
        Self { trial, result, note, run: None, before_recheck: None, process, sweeps: SweepHistory::default() }
    }

    pub fn conclude(&mut self, result: TrialResult, note: impl Into<String>, run: &str) {
        (self.result, self.note, self.run) = (result, note.into(), Some(run.into()));
    }

    /// Opens a cleared trial again, so that a search that is interrupted during its run goes on with it.
    pub fn begin_recheck(&mut self) {
        self.before_recheck = Some(self.result);
        (self.result, self.note, self.run) = (TrialResult::Suspect, "chosen by --recheck".into(), None);
    }
}

impl RunSeconds {
    pub fn total(self) -> f64 {
        self.start + self.steps + self.compare + self.finish
    }
}

impl SearchRecord {
    pub fn new(inputs: String, scenario: String, variant: String, shard: Option<Shard>) -> Self {
        let (trials, findings, runs, ignored, unexplained, without_a_fault) = Default::default();
        Self {
            format: FORMAT,
            inputs,
            scenario,
            variant,
            shard,
            learned_trials: None,
            seconds: 0.0,
            points: None,
            unstable_series: 0,
            trials,
            findings,
            runs,
            sweeps: 0,
            rechecks: 0,
            ignored,
            unexplained,
            without_a_fault,
        }
    }

    /// An empty record for all shards of this search. Its inputs are unlike any search's, so that it is never resumed.
    pub fn for_merging(&self) -> Self {
        Self::new(MERGED.into(), self.scenario.clone(), self.variant.clone(), None)
    }

    pub fn is_merged(&self) -> bool {
        self.inputs == MERGED
    }

    pub fn has_inputs_of(&self, other: &Self) -> bool {
        self.format == other.format && self.inputs == other.inputs
    }

    pub fn name_a_sweep(&mut self) -> String {
        self.sweeps += 1;
        sweep_name(self.sweeps)
    }

    pub fn count(&self, result: TrialResult) -> usize {
        self.trials.iter().filter(|entry| entry.result == result).count()
    }

    pub fn rechecked(&self) -> impl Iterator<Item = &TrialRecord> {
        self.trials.iter().filter(|entry| entry.before_recheck.is_some())
    }

    /// How many of the cleared trials `--recheck` has yet to choose.
    pub fn rechecks_left(&self) -> usize {
        let cleared = self.trials.iter().filter(|entry| entry.result.is_cleared()).count();
        self.rechecks.saturating_sub(self.rechecked().count()).min(cleared)
    }

    pub fn seen_without_a_fault(&self) -> impl Iterator<Item = &String> {
        self.without_a_fault.iter().filter_map(|(difference, was_seen)| was_seen.then_some(difference))
    }

    /// Whether the search has no finding, although a run had a symptom or a difference is no longer compared that no
    /// `--ignore` names. Each may hide a bug.
    pub fn has_an_unexplained_symptom(&self) -> bool {
        let has_stopped_comparing = self.ignored.iter().any(|subject| !subject.starts_with(IGNORE_FLAG));
        let had_a_symptom =
            self.count(TrialResult::Unconfirmed) > 0 || self.runs.iter().any(|run| run.symptom.is_some());
        self.findings.is_empty() && (has_stopped_comparing || had_a_symptom)
    }

    pub fn coverage(&self) -> Coverage {
        // A shard may have no trial to run, but a whole search that has injected nothing has tested nothing.
        let has_none_fired = self.count(TrialResult::Pruned) == self.trials.len() && self.shard.is_none();
        if !self.findings.is_empty() {
            Coverage::HasFindings
        } else if has_none_fired
            || self.has_an_unexplained_symptom()
            || self.rechecks_left() > 0
            || self.trials.iter().any(|entry| entry.result.is_open())
        {
            Coverage::Incomplete
        } else {
            Coverage::Complete
        }
    }

    pub fn duplicates_of<'a>(&'a self, finding: &'a Finding) -> impl Iterator<Item = &'a TrialRecord> {
        self.trials.iter().filter(|entry| entry.result == TrialResult::Duplicate && entry.note == finding.trial.id)
    }

    pub fn findings_of_client(&self, trial: &Trial) -> impl Iterator<Item = &Finding> {
        let client = trial.point.series.client.clone();
        self.findings.iter().filter(move |known| known.trial.point.series.client == client)
    }

    /// The earlier finding in which the same client had the same symptom.
    pub fn original_of(&self, Finding { trial, symptom, .. }: &Finding) -> Option<&Finding> {
        self.findings_of_client(trial).find(|known| known.symptom.is_like(symptom))
    }
}
