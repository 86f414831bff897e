//! Defines [`Check`], the builder for the checks that a scenario file writes in YAML.

use std::time::Duration;

use serde_json::{Value, json};

/// A statement about the clusters. It means the same as the corresponding check in a scenario file.
///
/// ```
/// use hubspoke::Check;
/// use serde_json::json;
///
/// let pods = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop"}});
/// let settled = Check::all([
///     Check::object("spoke", pods).filter("object.status.phase == 'Running'").at_least(2),
///     Check::log("spoke", "shop", "app=cart", "panic").count(0),
/// ]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Check(pub(super) Value);

impl Check {
    /// True if at least one object matches `partial`.
    pub fn object(cluster: &str, partial: Value) -> Self {
        Self(json!({"cluster": cluster, "object": partial}))
    }

    /// True if no object matches `partial`.
    pub fn absent(cluster: &str, partial: Value) -> Self {
        Self(json!({"cluster": cluster, "absent": partial}))
    }

    /// True if `partial` selects at least one object, and every selected object matches it.
    pub fn every(cluster: &str, partial: Value) -> Self {
        Self(json!({"cluster": cluster, "every": partial}))
    }

    /// True if a selected pod has logged a line that matches `regex` since the step began.
    pub fn log(cluster: &str, namespace: &str, selector: &str, regex: &str) -> Self {
        Self(json!({"cluster": cluster, "log": {"namespace": namespace, "selector": selector, "matches": regex}}))
    }

    /// True if the [`watch`](crate::Clusters::watch) with this name has fired.
    pub fn seen(watch: &str) -> Self {
        Self(json!({"seen": watch}))
    }

    /// True if at least one of the checks is true.
    pub fn any(checks: impl IntoIterator<Item = Self>) -> Self {
        Self(json!({"any": list(checks)}))
    }

    /// True if all the checks are true at the same time.
    pub fn all(checks: impl IntoIterator<Item = Self>) -> Self {
        Self(json!({"all": list(checks)}))
    }

    /// Requires exactly `count` matching objects, log lines or firings of a watch.
    pub fn count(self, count: usize) -> Self {
        self.with("count", count)
    }

    /// Requires at least `min` matches.
    pub fn at_least(self, min: usize) -> Self {
        self.bound("min", min)
    }

    /// Allows at most `max` matches.
    pub fn at_most(self, max: usize) -> Self {
        self.bound("max", max)
    }

    /// Sets `where`: a CEL expression over `object` that a matching object must also satisfy.
    pub fn filter(self, expression: &str) -> Self {
        self.with("where", expression)
    }

    /// Counts only the objects that started to match within the last `time`, while the step was watching.
    pub fn recent(self, time: Duration) -> Self {
        self.with("recent", super::verbs::duration_text(time))
    }

    /// Counts log lines from the start of the step that was given this name with [`named`](crate::Clusters::named).
    pub fn since(mut self, step: &str) -> Self {
        self.0["log"]["since"] = step.into();
        self
    }

    /// Sets `asWritten`: the check is intended, although it looks like a mistake. An example is a check that an object
    /// is absent, when an object of that name exists in another namespace.
    pub fn as_written(self) -> Self {
        self.with("asWritten", true)
    }

    fn bound(self, key: &str, limit: usize) -> Self {
        let mut bounds = self.0["count"].as_object().cloned().unwrap_or_default();
        bounds.insert(key.into(), limit.into());
        self.with("count", bounds)
    }

    pub(super) fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0[key] = value.into();
        self
    }
}

fn list(checks: impl IntoIterator<Item = Check>) -> Value {
    checks.into_iter().map(|check| check.0).collect()
}
