//! Defines a trial, which is one kind of fault at one point, and the proxy rule that injects it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::points::FaultPoint;
use crate::host::sha256;
use crate::json::joined;
use crate::spec::{SEARCH_RULE, Span};

/// Long enough for a controller to reconcile once.
const EVENT_INTERVAL: Span = Span(Duration::from_millis(500));

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    Error,
    Hold,
    Conflict,
    LostAnswer,
    Kill,
    SlowWatch,
    Expiry,
    StaleRestart,
}

impl FaultKind {
    /// Whether the client sees an error, which it is expected to retry.
    pub fn fails_a_request(self) -> bool {
        matches!(self, Self::Error | Self::Conflict | Self::LostAnswer)
    }

    pub fn kills(self) -> bool {
        matches!(self, Self::Kill | Self::StaleRestart)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Error => "a 500",
            Self::Hold => "a held watch",
            Self::Conflict => "a conflict",
            Self::LostAnswer => "a lost response",
            Self::Kill => "a kill",
            Self::SlowWatch => "a watch released one event at a time",
            Self::Expiry => "an expired watch",
            Self::StaleRestart => "a restart into a stale view",
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Trial {
    /// The ID is the same on every machine that discovers this point.
    pub id: String,
    #[serde(rename = "harm")]
    pub fault: FaultKind,
    pub point: FaultPoint,
}

impl Trial {
    pub fn new(fault: FaultKind, point: FaultPoint) -> Self {
        let (hash, resource) = (sha256(json!([fault, point]).to_string()), point.series.resource.replace('/', "-"));
        let id = format!("{}-{resource:.60}-{hash:.6}", json!(fault).as_str().unwrap_or_default());
        Self { id, fault, point }
    }

    /// The index in the user's scenario of the step before which the rule is injected.
    pub fn step_index(&self) -> usize {
        self.point.step - 1
    }

    /// Whether both disturb the same client's use of one resource in one step.
    pub fn is_like(&self, other: &Self) -> bool {
        let (own, other) = (&self.point, &other.point);
        own.step == other.step
            && own.series.has_client_of(&other.series)
            && own.series.resource == other.series.resource
    }

    /// The name of this trial's rule in a sweep.
    pub fn sweep_rule_name(&self) -> String {
        format!("{SEARCH_RULE}/{}", self.id)
    }

    /// The body of an `inject` step for this trial, with the rule's name `id`.
    pub fn rule(&self, id: &str, hold: Duration) -> Value {
        let FaultPoint { series, nth, .. } = &self.point;
        let (hold, interval) = (Span(hold), EVENT_INTERVAL);
        let effect = match self.fault {
            FaultKind::Error => json!({"effect": {"status": 500}}),
            FaultKind::Hold => json!({"effect": "hold-watch", "for": hold}),
            FaultKind::Conflict => json!({"effect": "conflict"}),
            FaultKind::LostAnswer => json!({"effect": "lose-answer"}),
            FaultKind::Kill => json!({"effect": "kill-client", "freeLeases": true}),
            FaultKind::SlowWatch => json!({"effect": "hold-watch", "for": hold, "interval": interval}),
            FaultKind::Expiry => json!({"effect": "hold-watch", "for": hold, "expire": true}),
            FaultKind::StaleRestart => {
                json!({"effect": "stale-restart", "for": hold, "interval": interval, "freeLeases": true})
            }
        };
        joined([json!({"as": id, "cluster": series.cluster}), series.selectors(), json!({"nth": nth}), effect])
    }
}

impl std::fmt::Display for Trial {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let FaultPoint { series, step, nth } = &self.point;
        let when = match self.fault {
            FaultKind::Error | FaultKind::Conflict => format!("for {}", series.verb),
            FaultKind::LostAnswer => format!("to {}", series.verb),
            FaultKind::Kill | FaultKind::StaleRestart => format!("after {}", series.verb),
            FaultKind::Hold | FaultKind::Expiry => "at event".into(),
            FaultKind::SlowWatch => "from event".into(),
        };
        let (what, object, client) = (self.fault.label(), series.object_label(), series.client_label());
        write!(out, "{what} {when} #{nth} of {object} on {}, by {client}, from step {step}", series.cluster)
    }
}
