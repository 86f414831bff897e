//! What can happen in a run. Keys that a later release has added are optional, so that older logs can be read.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Measurement, StepId};
use crate::error::ErrorKind;
use crate::spec::Verdict;

/// Stands for the stack of a run that uses none.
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
    /// The reference, archive or binary that it came from.
    pub source: String,
    pub digest: String,
    /// Whether a container was seen to start from it.
    pub ran: bool,
    #[serde(default)]
    pub ran_in: Vec<Workload>,
    /// Whether it came from `--image`.
    #[serde(default)]
    pub overridden: bool,
}

/// What a container belonged to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Workload {
    pub cluster: String,
    /// Such as `Deployment shop/cart`.
    #[serde(rename = "workload")]
    pub name: String,
}

/// The request, or the event of a watch, that a rule has fired on. What it does not have is empty.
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
    /// The step that it is about, or that caused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<StepId>,
    /// Seconds from the run's first event.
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
    /// The titles of the scenario's own steps.
    pub steps: Vec<String>,
    /// What runs it again.
    pub command: String,
    pub time: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    RunStarted(Box<RunStart>),
    /// A step uses the stack, which nothing could tell at the start.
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
    /// The clusters are those of a kept run, and the steps before `from` are not played.
    Reused {
        run: String,
        from: StepId,
    },
    /// The clusters are booted from a checkpoint, and the steps before it are not played.
    Restored {
        checkpoint: String,
        saved_at: Timestamp,
    },
    /// Images and a slot are there; the run's own time starts.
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
        /// Before this event.
        seconds_ago: f64,
        request: Firing,
    },
    Measured(Box<Measurement>),
    Images {
        images: Vec<ImageRecord>,
    },
    /// Paths are relative to the run's directory.
    Evidence {
        files: Vec<String>,
    },
    /// Each cluster's name and kubeconfig.
    Kept {
        run: String,
        clusters: Vec<(String, String)>,
    },
    RunFinished {
        verdict: Option<Verdict>,
        error: Option<String>,
        error_kind: Option<ErrorKind>,
    },
    /// One of a later release.
    #[serde(other)]
    Unknown,
}

impl Event {
    /// The text in it that may hold a secret, or may have come from a cluster.
    pub(super) fn texts(&mut self) -> Vec<&mut String> {
        match self {
            Self::RunStarted(start) => {
                let RunStart { about, source, steps, .. } = &mut **start;
                steps.iter_mut().chain([about]).chain(source).collect()
            }
            Self::Progress { message } | Self::Warning { message } => vec![message],
            Self::StepStarted { name, .. } => vec![name],
            Self::StepFinished { name, message, .. } => vec![name, message],
            Self::ConditionChanged { object, condition, status, reason, .. } => vec![object, condition, status, reason],
            Self::Restored { checkpoint, .. } => vec![checkpoint],
            Self::LogMatched { line, .. } => vec![line],
            Self::RuleFired { request: Firing { user, agent, verb, resource, namespace, name }, .. } => {
                vec![user, agent, verb, resource, namespace, name]
            }
            Self::Measured(measurement) => measurement.texts(),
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

pub fn to_millis(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}
