//! Checks: the statements about clusters that steps such as `eventually` and `judge` evaluate.
//!
//! Each form in which a check can be written has one file, and one line in the list in `form.rs`. A form translates
//! itself into a [`Check`], which says what to observe. No other module knows the forms.

mod absent;
mod count;
mod every;
mod exec;
mod form;
mod group;
mod http;
mod log;
mod metric;
mod object;
mod polled;
mod reference;
mod requests;
mod seen;
#[cfg(test)]
mod tests;
mod usage;

use schemars::JsonSchema;
use serde::Deserialize;

pub use count::Count;
pub use exec::ExecProbe;
pub use form::is_object_form;
pub use http::{HttpProbe, Port, TlsSettings};
pub use log::LogQuery;
pub use metric::MetricProbe;
pub use polled::{PolledQuery, Probe};
pub use requests::RequestsProbe;
pub use usage::UsageProbe;

use super::labels::LabelSelectorError;
use super::names::InvalidName;
use super::partial::PartialObjectError;
use super::{PartialObject, Span};
use crate::expr::Expr;
use form::WrittenCheck;

#[derive(Debug, thiserror::Error)]
pub enum CheckSyntaxError {
    #[error("a check needs exactly one of {forms}")]
    NotExactlyOneForm { forms: String },
    #[error("`any` and `all` need a non-empty list of checks")]
    EmptyGroup,
    #[error("missing key `cluster`")]
    MissingCluster,
    #[error("`{key}` can be used only with {forms}")]
    UnexpectedKey { key: &'static str, forms: String },
    #[error("this `count` is always true or never true; give a `min` above 0, or a `max` that is at least `min`")]
    TrivialCount,
    #[error(transparent)]
    Partial(PartialObjectError),
    #[error("{0} names no object; write it like `deployment/coredns`, or give a map with `apiVersion` and `kind`")]
    NotAReference(String),
    #[error(
        "`namespace` and `selector` go with the short form `KIND/NAME`; a partial object has them under `metadata`"
    )]
    NeedsShortForm,
    #[error("the `selector` of an object takes one `key=value` for each label; use `where` for anything else")]
    NotEqualities,
    #[error("`{0}` is not a condition; write it like `Available`, `Available=False` or `Available=Unknown`")]
    Condition(String),
    #[error(transparent)]
    Selector(#[from] LabelSelectorError),
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error("this is not a valid HTTP request: {0}")]
    HttpRequest(#[from] ::http::Error),
    /// A key's value is wrong, or contradicts another key.
    #[error("{0}")]
    Invalid(&'static str),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenCheck")]
pub enum Check {
    /// A check on one cluster. `as_written` means that the check is intended, even if it looks like a typo.
    On {
        cluster: String,
        form: Box<ClusterQuery>,
        as_written: bool,
        /// Whether it names a condition with the key `condition`, and not only inside a partial object.
        has_condition_key: bool,
    },
    Seen {
        watch: String,
        count: Count,
    },
    Any(Vec<Check>),
    All(Vec<Check>),
    Not(Box<Check>),
}

/// What a check on one cluster looks at.
#[derive(Clone, Debug)]
pub enum ClusterQuery {
    /// An `object` check, or an `absent` check if the count is [`Count::NONE`].
    Objects {
        partial: PartialObject,
        filter: Option<Expr>,
        count: Count,
        recent: Option<Span>,
    },
    Every {
        partial: PartialObject,
        filter: Option<Expr>,
    },
    Log {
        query: LogQuery,
        count: Count,
    },
    Polled(Box<PolledQuery>),
}

impl JsonSchema for Check {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Check".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        WrittenCheck::json_schema(generator)
    }
}

impl Check {
    fn mark_as_written(&mut self) {
        for leaf in self.leaves_mut() {
            if let Self::On { as_written, .. } = leaf {
                *as_written = true;
            }
        }
    }

    /// Whether `asWritten` is set on this check, or on every check inside it.
    pub fn is_as_written(&self) -> bool {
        self.leaves().iter().all(|leaf| !matches!(leaf, Self::On { as_written: false, .. }))
    }

    /// The checks that are not `any`, `all` or `not`, in the order written.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Any(checks) | Self::All(checks) => checks.iter().flat_map(Self::leaves).collect(),
            Self::Not(check) => check.leaves(),
            Self::On { .. } | Self::Seen { .. } => vec![self],
        }
    }

    pub fn leaves_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Any(checks) | Self::All(checks) => checks.iter_mut().flat_map(Self::leaves_mut).collect(),
            Self::Not(check) => check.leaves_mut(),
            Self::On { .. } | Self::Seen { .. } => vec![self],
        }
    }

    /// The clusters that the check looks at.
    pub fn clusters(&self) -> Vec<&str> {
        self.leaves().into_iter().filter_map(|leaf| Some(leaf.query()?.0)).collect()
    }

    /// The cluster and the query of a check on one cluster.
    pub fn query(&self) -> Option<(&str, &ClusterQuery)> {
        if let Self::On { cluster, form, .. } = self { Some((cluster, form)) } else { None }
    }

    pub fn log_query(&self) -> Option<&LogQuery> {
        if let (_, ClusterQuery::Log { query, .. }) = self.query()? { Some(query) } else { None }
    }

    pub fn probe(&self) -> Option<&Probe> {
        if let (_, ClusterQuery::Polled(query)) = self.query()? { Some(&query.probe) } else { None }
    }
}

impl ClusterQuery {
    pub fn partial(&self) -> Option<&PartialObject> {
        match self {
            Self::Objects { partial, .. } | Self::Every { partial, .. } => Some(partial),
            Self::Log { .. } | Self::Polled(_) => None,
        }
    }

    pub fn filter_mut(&mut self) -> Option<&mut Expr> {
        match self {
            Self::Objects { filter, .. } | Self::Every { filter, .. } => filter.as_mut(),
            Self::Polled(query) => query.filter.as_mut(),
            Self::Log { .. } => None,
        }
    }

    /// The name of the step from whose start it counts.
    pub fn since(&self) -> Option<&String> {
        match self {
            Self::Log { query, .. } => query.since.as_ref(),
            Self::Polled(query) => query.probe.since(),
            Self::Objects { .. } | Self::Every { .. } => None,
        }
    }

    /// The namespace of the pods whose processes it reads, with their selector unless a Service selects them.
    pub fn pods(&self) -> Option<(&str, Option<&str>)> {
        match self {
            Self::Log { query, .. } => Some((&query.namespace, Some(&query.selector))),
            Self::Polled(query) => query.probe.pods(),
            Self::Objects { .. } | Self::Every { .. } => None,
        }
    }

    /// Whether it selects Pods, or may read the status of a workload, which depends on its pods.
    pub fn depends_on_pods(&self) -> bool {
        let (Self::Objects { partial, filter, .. } | Self::Every { partial, filter }) = self else { return false };
        let is_workload = matches!(
            (partial.0["apiVersion"].as_str(), partial.kind()),
            (Some("apps/v1"), "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet") | (Some("batch/v1"), "Job")
        );
        partial.kind() == "Pod" || is_workload && (filter.is_some() || !partial.0["status"].is_null())
    }
}

impl std::fmt::Display for Check {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::On { cluster, form, .. } => match &**form {
                ClusterQuery::Objects { partial, count: Count::NONE, .. } => write!(out, "no {partial} on {cluster}"),
                ClusterQuery::Objects { partial, .. } => write!(out, "{partial} on {cluster}"),
                ClusterQuery::Every { partial, .. } => write!(out, "every {partial} on {cluster}"),
                ClusterQuery::Log { query, .. } => write!(out, "log of {} on {cluster}", query.selector),
                ClusterQuery::Polled(query) => write!(out, "{} on {cluster}", query.probe),
            },
            Self::Seen { watch, .. } => write!(out, "seen {watch}"),
            Self::Any(checks) => write!(out, "any of {} checks", checks.len()),
            Self::All(checks) => write!(out, "all of {} checks", checks.len()),
            Self::Not(check) => write!(out, "not {check}"),
        }
    }
}
