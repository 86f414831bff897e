//! A check, spelled as a scenario file would have it.

use std::time::Duration;

use serde_json::{Value, json};

/// A statement about the clusters, with the meaning that it has in a scenario file.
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
    /// Some object matches.
    pub fn object(cluster: &str, partial: Value) -> Self {
        Self(json!({"cluster": cluster, "object": partial}))
    }

    /// No object matches.
    pub fn absent(cluster: &str, partial: Value) -> Self {
        Self(json!({"cluster": cluster, "absent": partial}))
    }

    /// At least one object is selected, and all that are selected match.
    pub fn every(cluster: &str, partial: Value) -> Self {
        Self(json!({"cluster": cluster, "every": partial}))
    }

    /// A selected pod logs a line that matches `regex`, after the step began.
    pub fn log(cluster: &str, namespace: &str, selector: &str, regex: &str) -> Self {
        Self(json!({"cluster": cluster, "log": {"namespace": namespace, "selector": selector, "matches": regex}}))
    }

    /// The [`watch`](crate::Clusters::watch) of this name has fired.
    pub fn seen(watch: &str) -> Self {
        Self(json!({"seen": watch}))
    }

    /// At least one of them.
    pub fn any(checks: impl IntoIterator<Item = Self>) -> Self {
        Self(json!({"any": list(checks)}))
    }

    /// All of them at once.
    pub fn all(checks: impl IntoIterator<Item = Self>) -> Self {
        Self(json!({"all": list(checks)}))
    }

    /// Exactly so many objects, lines or sightings.
    pub fn count(self, count: usize) -> Self {
        self.with("count", count)
    }

    /// At least so many.
    pub fn at_least(self, min: usize) -> Self {
        self.bound("min", min)
    }

    /// At most so many.
    pub fn at_most(self, max: usize) -> Self {
        self.bound("max", max)
    }

    /// `where`: CEL over `object`.
    pub fn filter(self, expression: &str) -> Self {
        self.with("where", expression)
    }

    /// For an object: only those count that began to match within this long, while the step watched.
    pub fn recent(self, time: Duration) -> Self {
        self.with("recent", super::verbs::span(time))
    }

    /// For a log: lines count from the start of the step that was [`named`](crate::Clusters::named) so.
    pub fn since(mut self, step: &str) -> Self {
        self.0["log"]["since"] = step.into();
        self
    }

    /// `asWritten`: the check is meant as it is, although it looks like a mistake. For example, it wants an object to be
    /// absent whose name exists in another namespace.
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
