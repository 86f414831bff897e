//! Defines [`Judge`], the builder for a `judge` step.

use std::time::Duration;

use serde_json::{Value, json};

use super::Check;
use super::verbs::duration_text;

/// The checks and time limits for [`Clusters::decide`](crate::Clusters::decide). It needs at least one symptom check
/// and one healthy check.
///
/// ```
/// use hubspoke::{Check, Judge};
/// use serde_json::json;
/// use std::time::Duration;
///
/// let cart = |ready: u32| json!({"apiVersion": "apps/v1", "kind": "Deployment", "status": {"readyReplicas": ready}});
/// let judge = Judge::within(Duration::from_secs(60))
///     .symptom(Check::object("spoke", cart(0)))
///     .symptom(Check::log("spoke", "shop", "app=cart", "forbidden"))
///     .healthy(Check::object("spoke", cart(1)));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Judge {
    times: Value,
    symptom: Vec<Value>,
    healthy: Vec<Value>,
}

impl Judge {
    /// Creates a judge that waits at most `limit`. The symptom must still be present when that time ends.
    pub fn within(limit: Duration) -> Self {
        Self { times: json!({"within": duration_text(limit)}), symptom: Vec::new(), healthy: Vec::new() }
    }

    /// Sets `for`: how long the symptom or the healthy checks must stay true. The default is 5 s.
    pub fn hold(mut self, time: Duration) -> Self {
        self.times["for"] = duration_text(time).into();
        self
    }

    /// Sets `after`: the verdict cannot be healthy, or be given early, before this time has passed.
    pub fn after(mut self, time: Duration) -> Self {
        self.times["after"] = duration_text(time).into();
        self
    }

    /// Sets `early`: the verdict is `reproduced` as soon as the symptom has held, without waiting for the limit.
    pub fn early(mut self) -> Self {
        self.times["early"] = true.into();
        self
    }

    /// Adds a check that is true while the bug is present.
    pub fn symptom(mut self, check: Check) -> Self {
        self.symptom.push(check.0);
        self
    }

    /// Adds a check that is true when the system is healthy.
    pub fn healthy(mut self, check: Check) -> Self {
        self.healthy.push(check.0);
        self
    }

    pub(super) fn into_body(self) -> Value {
        let mut body = self.times;
        body["symptom"] = self.symptom.into();
        body["healthy"] = self.healthy.into();
        body
    }
}
