//! Defines the events of a run, as events.jsonl stores them.
//!
//! This is a stored format. A key that an earlier release did not write must be optional, so that its logs can still be
//! read.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Measurement, ObjectChange, StepId};
use crate::error::ErrorKind;
use crate::spec::Verdict;

/// The stack name that is recorded for a run that uses no stack.
pub const NO_STACK: &str = "none";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageRecord {
    pub name: String,
    /// The image reference, archive or binary that the image came from.
    pub source: String,
    pub digest: String,
    /// Whether a container was seen to start from the image.
    pub ran: bool,
    #[serde(default)]
    pub ran_in: Vec<Workload>,
    /// Whether the image came from `--image`.
    #[serde(default)]
    pub overridden: bool,
}

/// The workload that a container belonged to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Workload {
    pub cluster: String,
    /// Such as `Deployment shop/cart`.
    #[serde(rename = "workload")]
    pub name: String,
}

/// The API request or watch event on which an `inject` rule fired. Fields that do not apply are empty.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Firing {
    pub user: String,
    pub agent: String,
    pub verb: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

impl std::fmt::Display for Firing {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { user, verb, resource, namespace, name, .. } = self;
        let separator = if namespace.is_empty() || name.is_empty() { "" } else { "/" };
        let words = [verb, resource, &format!("{namespace}{separator}{name}"), "by", user];
        out.write_str(&words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<&str>>().join(" "))
    }
}

/// A line of events.jsonl.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct TimedEvent {
    #[serde(flatten)]
    pub event: Event,
    /// The step that the event describes, or that caused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<StepId>,
    /// Seconds since the run's first event.
    pub at: f64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunStart {
    pub scenario: String,
    pub about: String,
    pub source: Option<String>,
    pub variant: String,
    pub stack: String,
    pub params: Map<String, Value>,
    pub expected: Option<Verdict>,
    pub has_judge: bool,
    /// The titles of the top-level steps.
    pub steps: Vec<String>,
    /// The command that repeats this run.
    pub command: String,
    pub time: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    RunStarted(Box<RunStart>),
    /// A step has used the stack. A Rust test does not know this when its run starts.
    StackUsed {
        stack: String,
    },
    Progress {
        message: String,
    },
    /// A reason to doubt a pass.
    Warning {
        message: String,
    },
    /// Something that the user should know, and that is no reason to doubt a pass.
    Note {
        message: String,
    },
    /// What the checks of a waiting step see now.
    Waiting {
        state: String,
    },
    /// A pod crashes or cannot start, or a client's request was denied.
    Problem {
        cluster: String,
        message: String,
    },
    ObjectChanged(Box<ObjectChange>),
    /// The run reuses the clusters of a kept run, and skips the steps before `from`.
    Reused {
        run: String,
        from: StepId,
        /// Whether the clusters were first put back to the state that they had before that step.
        #[serde(default)]
        rewound: bool,
    },
    /// The run restores its clusters from a checkpoint, and skips the steps before it.
    Restored {
        checkpoint: String,
        saved_at: Timestamp,
    },
    /// The run has its images and a slot, and starts to boot. Its duration is measured from here.
    Booting {
        run: String,
        clusters: Vec<String>,
    },
    ClusterReady {
        cluster: String,
        seconds: f64,
    },
    StepStarted {
        name: String,
        clusters: Vec<String>,
        fault: bool,
    },
    StepFinished {
        name: String,
        status: Status,
        seconds: f64,
        message: String,
    },
    ConditionChanged {
        cluster: String,
        object: String,
        condition: String,
        status: String,
        reason: String,
    },
    LogMatched {
        cluster: String,
        line: String,
    },
    RuleFired {
        rule: String,
        cluster: String,
        /// How long before this event the rule fired.
        seconds_ago: f64,
        request: Firing,
    },
    Measured(Box<Measurement>),
    Images {
        images: Vec<ImageRecord>,
    },
    /// Evidence was collected. The paths are relative to the run's directory.
    Evidence {
        files: Vec<String>,
    },
    /// The clusters were left running. `clusters` holds each one's name and kubeconfig path.
    Kept {
        run: String,
        clusters: Vec<(String, String)>,
        /// False if one of them is an existing cluster.
        #[serde(default)]
        rewindable: bool,
    },
    RunFinished {
        verdict: Option<Verdict>,
        error: Option<String>,
        error_kind: Option<ErrorKind>,
    },
    /// An event that a later release wrote and this one does not know.
    #[serde(other)]
    Unknown,
}

impl Event {
    /// Returns the strings that may hold a secret or may have come from a cluster, so that they can be sanitized.
    pub(super) fn untrusted_strings(&mut self) -> Vec<&mut String> {
        match self {
            Self::RunStarted(start) => {
                let RunStart { about, source, steps, .. } = &mut **start;
                steps.iter_mut().chain([about]).chain(source).collect()
            }
            Self::Progress { message }
            | Self::Warning { message }
            | Self::Note { message }
            | Self::Problem { message, .. } => vec![message],
            Self::Waiting { state } => vec![state],
            Self::ObjectChanged(change) => change.untrusted_strings(),
            Self::StepStarted { name, .. } => vec![name],
            Self::StepFinished { name, message, .. } => vec![name, message],
            Self::ConditionChanged { object, condition, status, reason, .. } => vec![object, condition, status, reason],
            Self::Restored { checkpoint, .. } => vec![checkpoint],
            Self::LogMatched { line, .. } => vec![line],
            Self::RuleFired { request: Firing { user, agent, verb, resource, namespace, name }, .. } => {
                vec![user, agent, verb, resource, namespace, name]
            }
            Self::Measured(measurement) => measurement.untrusted_strings(),
            Self::Images { images } => {
                images.iter_mut().flat_map(|image| &mut image.ran_in).map(|workload| &mut workload.name).collect()
            }
            Self::RunFinished { error, .. } => error.iter_mut().collect(),
            Self::StackUsed { .. }
            | Self::Reused { .. }
            | Self::Booting { .. }
            | Self::ClusterReady { .. }
            | Self::Evidence { .. }
            | Self::Kept { .. }
            | Self::Unknown => Vec::new(),
        }
    }
}

/// Rounds a number of seconds to whole milliseconds.
pub fn to_millis(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}
