//! A judge whose parts have names.

use std::time::Duration;

use serde_json::{Value, json};

use super::Check;
use super::verbs::span;

/// What [`Clusters::decide`](crate::Clusters::decide) goes by. It needs at least one check on each side.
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
    /// The symptom has to last to the end of this time.
    pub fn within(limit: Duration) -> Self {
        Self { times: json!({"within": span(limit)}), symptom: Vec::new(), healthy: Vec::new() }
    }

    /// `for`: how long a side has to hold. By default, 5 s.
    pub fn hold(mut self, time: Duration) -> Self {
        self.times["for"] = span(time).into();
        self
    }

    /// `healthy` is not given before this has passed.
    pub fn after(mut self, time: Duration) -> Self {
        self.times["after"] = span(time).into();
        self
    }

    /// Adds to what is true while the bug shows.
    pub fn symptom(mut self, check: Check) -> Self {
        self.symptom.push(check.0);
        self
    }

    /// Adds to what is true of a healthy system.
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
