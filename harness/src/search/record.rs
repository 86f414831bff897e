//! Defines search.json, which records everything that a search has discovered and tried, so that it can be resumed.

use serde::{Deserialize, Serialize};

use super::Coverage;
use super::oracles::Symptom;
use super::schedule::{Shard, Trial};

const FORMAT: u32 = 1;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SearchRecord {
    format: u32,
    /// A hash of everything that could change the points or their results.
    inputs: String,
    pub scenario: String,
    pub variant: String,
    pub shard: Option<Shard>,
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
}

#[derive(Deserialize, Serialize)]
pub struct TrialRecord {
    #[serde(flatten)]
    pub trial: Trial,
    pub result: TrialResult,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrialResult {
    Untried,
    /// The run did not reach the point, so the fault never fired.
    Unreached,
    /// The fault fired, but its effect is unknown, for example because a watch had a gap.
    Inconclusive,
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
}

impl SearchRecord {
    pub fn new(inputs: String, scenario: String, variant: String, shard: Option<Shard>) -> Self {
        let (trials, findings) = (Vec::new(), Vec::new());
        Self {
            format: FORMAT,
            inputs,
            scenario,
            variant,
            shard,
            seconds: 0.0,
            points: None,
            unstable_series: 0,
            trials,
            findings,
        }
    }

    /// Whether this record has the format and the inputs of `new`.
    pub fn can_be_resumed_as(&self, new: &Self) -> bool {
        self.format == new.format && self.inputs == new.inputs
    }

    pub fn count(&self, result: TrialResult) -> usize {
        self.trials.iter().filter(|entry| entry.result == result).count()
    }

    pub fn coverage(&self) -> Coverage {
        let has_none_fired = !self.trials.is_empty() && self.count(TrialResult::Unreached) == self.trials.len();
        if !self.findings.is_empty() {
            Coverage::HasFindings
        } else if has_none_fired || self.count(TrialResult::Untried) + self.count(TrialResult::Inconclusive) > 0 {
            Coverage::Incomplete
        } else {
            Coverage::Complete
        }
    }

    /// The earlier finding in which the same client had the same symptom.
    pub fn original_of(&self, trial: &Trial, symptom: &Symptom) -> Option<&Finding> {
        let client = &trial.point.series.client;
        let is_same = |known: &&Finding| known.trial.point.series.client == *client && known.symptom.is_like(symptom);
        self.findings.iter().find(is_same)
    }
}
