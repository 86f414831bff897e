//! Decides whether a trial has a symptom, by comparing its objects, requests and containers with those of the clean
//! runs. Every function here is pure.

mod containers;
mod fields;
mod requests;
mod secret_hashes;
mod state;
#[cfg(test)]
mod state_tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use containers::{ContainerName, Containers, PANIC};
pub use requests::CleanRequests;
pub use state::{ObjectsOfKind, ObservedState, StateDifference};

use crate::events::Redactor;
use crate::json::items;
use secret_hashes::hashed_data;

/// A clean run has settled once nothing has changed for this long. So a fault may fire this long after the last step.
pub const QUIET_PERIOD: Duration = Duration::from_secs(10);
/// The name of the step that injects a fault. A finding's checks count requests and log lines from there.
pub const FAULT_STEP: &str = "the fault that the search injects";

/// What went wrong in a trial: a failed step, differences from the clean runs, or both.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Symptom {
    pub failed_step: Option<FailedStep>,
    /// The number of the step before which the differences lasted. `None` at the end of the run, or if a step failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_step: Option<usize>,
    /// Whether the fault fired only after the steps before those differences had ended.
    #[serde(default)]
    pub has_fired_late: bool,
    /// The differences that lasted, or those at the time when the step failed.
    pub differences: Vec<StateDifference>,
    /// The clusters could not be read, so there may be unknown differences.
    #[serde(default)]
    pub is_uncompared: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct FailedStep {
    pub number: usize,
    pub title: String,
    pub message: String,
}

impl Symptom {
    pub fn headline(&self) -> String {
        match (&self.failed_step, self.differences.first()) {
            (Some(FailedStep { number, title, .. }), _) => format!("step {number}, `{title}`, fails"),
            (None, first) => first.map(StateDifference::headline).unwrap_or_default(),
        }
    }

    /// Whether both symptoms probably come from the same bug. Many bugs can fail the same step, so the status
    /// conditions have to match too.
    pub fn is_like(&self, other: &Self) -> bool {
        if self.is_uncompared || other.is_uncompared {
            return false;
        }
        self.headline() == other.headline() && (self.failed_step.is_none() || self.conditions() == other.conditions())
    }

    fn conditions(&self) -> Vec<(&str, &str)> {
        let in_conditions = self.differences.iter().filter(|difference| difference.is_in_a_condition());
        in_conditions.map(|difference| (difference.subject.as_str(), difference.seen.as_str())).collect()
    }
}

/// Reduces an object to the fields that a search compares. The result has no secrets, so it may be written to a file.
pub fn comparable(mut object: Value, kind: &str, redactor: &Redactor) -> Value {
    // The redactor needs the kind, which the items of a list response may lack.
    object["kind"] = kind.into();
    let hashes = (kind == "Secret").then(|| hashed_data(&object));

    redactor.value(&mut object);
    let is_complete = |condition: &Value| condition["type"] == "Complete" && condition["status"] == "True";
    match (kind, hashes) {
        ("CustomResourceDefinition", _) => object["spec"] = Value::Null,
        // A Job is meant to retry failed pods, so its retries are not a symptom.
        ("Job", _) if items(&object["status"]["conditions"]).iter().any(is_complete) => {
            object["status"]["failed"] = Value::Null
        }
        (_, Some(hashes)) => object["data"] = hashes,
        _ => {}
    }
    object
}
