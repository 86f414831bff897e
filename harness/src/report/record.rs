//! Defines the record of one run, as report.json stores it and the report.html template reads it.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::error::{Error, ErrorKind};
use crate::events::{Firing, ImageRecord, Measurement, ObjectChange, Status, StepId};
use crate::spec::Verdict;

/// The maximum number of workloads listed in an image's summary line. report.json lists all of them.
const WORKLOADS_SHOWN: usize = 8;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRecord {
    pub scenario: String,
    pub variant: String,
    pub stack: String,
    pub about: String,
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    pub params: Map<String, Value>,
    pub images: Vec<ImageRecord>,
    pub passed: bool,
    /// Whether the run skipped steps. `reused` or `restored` says why.
    pub partial: bool,
    pub verdict: Option<Verdict>,
    pub expected: Option<Verdict>,
    pub message: Option<String>,
    pub error_kind: Option<ErrorKind>,
    /// Reasons to doubt a pass.
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The pods that crashed or could not start, and the requests that were denied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<ProblemRecord>,
    /// Each with its time. Only report.html shows them, because events.jsonl has them for programs.
    #[serde(skip)]
    pub changes: Vec<(f64, ObjectChange)>,
    /// The duration from the start of the boot. It excludes the wait for images and for a slot.
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused: Option<Reused>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<Restored>,
    pub clusters: Vec<ClusterRecord>,
    /// The top-level steps.
    pub steps: Vec<StepRecord>,
    /// The steps nested in a `repeat`, a `parallel` or a call to a stack, in the order in which they started.
    pub inner_steps: Vec<StepRecord>,
    pub inner_steps_left_out: usize,
    pub conditions: Vec<ConditionRecord>,
    /// The first firings of each `inject` rule. events.jsonl has all of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub firings: Vec<FiringRecord>,
    pub log_lines: Vec<LogLine>,
    pub measurements: Vec<Measurement>,
    pub command: String,
    /// The name of the directory with the run's events and evidence, which is next to the report.
    pub directory: String,
    pub evidence: Vec<String>,
    #[serde(skip)]
    pub error: Option<Error>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRecord {
    pub name: String,
    pub ready_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Reused {
    pub run: String,
    pub from: StepId,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rewound: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProblemRecord {
    pub at: f64,
    pub cluster: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    pub checkpoint: String,
    pub saved_at: Timestamp,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepRecord {
    pub id: StepId,
    pub name: String,
    pub status: Status,
    pub seconds: f64,
    pub message: String,
    pub at: f64,
    pub clusters: Vec<String>,
    pub fault: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct ConditionRecord {
    pub at: f64,
    pub cluster: String,
    pub object: String,
    pub condition: String,
    pub status: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct FiringRecord {
    pub at: f64,
    pub rule: String,
    pub cluster: String,
    pub request: Firing,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LogLine {
    pub cluster: String,
    pub line: String,
}

impl RunRecord {
    pub fn title(&self) -> String {
        format!("{}/{}", self.scenario, self.variant)
    }

    /// Returns the verdict, or "passed" or "failed" for a run without a judge.
    pub fn outcome(&self) -> String {
        match self.verdict {
            Some(verdict) => verdict.to_string(),
            None if self.passed => "passed".into(),
            None => "failed".into(),
        }
    }

    /// Describes where the run's clusters came from, or returns `None` if it booted new ones.
    pub fn origin(&self) -> Option<String> {
        match (&self.reused, &self.restored) {
            (Some(Reused { run, from, rewound: true }), _) => Some(format!("kept run {run} rewound to step {from}")),
            (Some(Reused { run, from, .. }), _) => Some(format!("from step {from} on kept run {run}")),
            (_, Some(Restored { checkpoint, .. })) => Some(format!("restored from checkpoint {checkpoint}")),
            (None, None) => None,
        }
    }

    /// Returns a line for each overridden image that says where the image ran.
    pub fn overrides(&self) -> Vec<String> {
        self.images.iter().filter(|image| image.overridden).map(override_line).collect()
    }
}

fn override_line(image: &ImageRecord) -> String {
    let (name, source) = (&image.name, &image.source);
    let shown = image.ran_in.iter().take(WORKLOADS_SHOWN);
    let shown: Vec<String> = shown.map(|workload| format!("{} on {}", workload.name, workload.cluster)).collect();
    if shown.is_empty() {
        return format!("image {name}={source} never ran");
    }
    match image.ran_in.len() - shown.len() {
        0 => format!("image {name}={source} ran in {}", shown.join(", ")),
        more => format!("image {name}={source} ran in {} and {more} more", shown.join(", ")),
    }
}
