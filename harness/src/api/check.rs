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
    /// True if at least one object matches `partial`. That may also be a short form, such as `json!("deploy/web")`.
    pub fn object(cluster: &str, partial: Value) -> Self {
        Self(json!({"cluster": cluster, "object": partial}))
    }

    /// True if at least one object has this kind and name, written as for kubectl: `deployment/coredns`, or `pods`.
    pub fn resource(cluster: &str, kind_and_name: &str) -> Self {
        Self::object(cluster, kind_and_name.into())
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

    /// True if `command` exits with 0 in a selected pod, or else gives a `result` that passes the [filter](Self::filter).
    pub fn exec(cluster: &str, namespace: &str, selector: &str, command: &[&str]) -> Self {
        Self(json!({"cluster": cluster, "exec": {"namespace": namespace, "selector": selector, "command": command}}))
    }

    /// True if a pod answers with a 2xx, or else with a `response` that passes the [filter](Self::filter). `request` has
    /// the keys of `http` in a scenario file.
    pub fn http(cluster: &str, request: Value) -> Self {
        Self(json!({"cluster": cluster, "http": request}))
    }

    /// True if a pod exposes a Prometheus `metric` that passes the [filter](Self::filter). `metric` has the keys of
    /// `metric` in a scenario file.
    pub fn metric(cluster: &str, metric: Value) -> Self {
        Self(json!({"cluster": cluster, "metric": metric}))
    }

    /// True if a selected pod has a `usage` of memory and CPU that passes the [filter](Self::filter).
    pub fn usage(cluster: &str, namespace: &str, selector: &str) -> Self {
        Self(json!({"cluster": cluster, "usage": {"namespace": namespace, "selector": selector}}))
    }

    /// True if a client has sent a matching request since the step began, or else if its `requests` pass the
    /// [filter](Self::filter). `requests` has the keys of `requests` in a scenario file.
    pub fn requests(cluster: &str, requests: Value) -> Self {
        Self(json!({"cluster": cluster, "requests": requests}))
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

    /// With a [short form](Self::resource): selects only the objects in this namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        self.with("namespace", namespace)
    }

    /// With a [short form](Self::resource): selects only the objects with these labels, as in `app=web`.
    pub fn selector(self, selector: &str) -> Self {
        self.with("selector", selector)
    }

    /// Requires a condition, as in `Available` or `Available=False`.
    pub fn condition(self, condition: &str) -> Self {
        self.with("condition", condition)
    }

    /// Chooses the container for [`exec`](Self::exec) or [`usage`](Self::usage).
    pub fn container(self, name: &str) -> Self {
        self.with_inner("container", name)
    }

    /// Sets the time between two polls. The default is 1 s.
    pub fn period(self, time: Duration) -> Self {
        self.with_inner("period", &super::verbs::duration_text(time))
    }

    /// Requires exactly `count` matching objects, pods, requests, log lines or firings of a watch.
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

    /// Sets `where`: a CEL expression that a match must also satisfy.
    pub fn filter(self, expression: &str) -> Self {
        self.with("where", expression)
    }

    /// Counts only the objects that started to match within the last `time`, while the step was watching.
    pub fn recent(self, time: Duration) -> Self {
        self.with("recent", super::verbs::duration_text(time))
    }

    /// Counts log lines, requests or growth from the start of the step that was given this name with
    /// [`named`](crate::Clusters::named). For growth, that step itself has to have this check, to read the first value.
    pub fn since(self, step: &str) -> Self {
        self.with_inner("since", step)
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

    /// Sets a key inside the check's form. For any other form, the misplaced key makes the step an input error.
    fn with_inner(mut self, key: &str, value: &str) -> Self {
        let forms = ["log", "exec", "http", "metric", "usage", "requests"];
        let Some(form) = forms.into_iter().find(|form| self.0[form].is_object()) else { return self.with(key, value) };
        self.0[form][key] = value.into();
        self
    }

    pub(super) fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0[key] = value.into();
        self
    }
}

/// `!check` is true if `check` is false, and unknown if `check` is unknown.
impl std::ops::Not for Check {
    type Output = Self;

    fn not(self) -> Self {
        Self(json!({"not": self.0}))
    }
}

fn list(checks: impl IntoIterator<Item = Check>) -> Value {
    checks.into_iter().map(|check| check.0).collect()
}
