//! Checks: the statements about clusters that steps such as `eventually` and `judge` evaluate.
//!
//! Each form in which a check can be written has one file, and one line in the list in `form.rs`. A form translates
//! itself into a [`Check`], which says what to observe. No other module knows the forms.

mod absent;
mod count;
mod every;
mod form;
mod group;
mod log;
mod object;
mod seen;

use schemars::JsonSchema;
use serde::Deserialize;

pub use count::Count;
pub use form::is_object_form;
pub use log::{ClusterLog, LogQuery};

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
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenCheck")]
pub enum Check {
    /// A check on one cluster. `as_written` means that the check is intended, even if it looks like a typo.
    On {
        cluster: String,
        form: Box<ClusterQuery>,
        as_written: bool,
    },
    Seen {
        watch: String,
        count: Count,
    },
    Any(Vec<Check>),
    All(Vec<Check>),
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
        match self {
            Self::On { as_written, .. } => *as_written = true,
            Self::Seen { .. } => {}
            Self::Any(checks) | Self::All(checks) => checks.iter_mut().for_each(Self::mark_as_written),
        }
    }

    /// Whether `asWritten` is set on this check, or on every check inside it.
    pub fn is_as_written(&self) -> bool {
        self.leaves().iter().all(|leaf| !matches!(leaf, Self::On { as_written: false, .. }))
    }

    /// The checks that are not `any` or `all`, in the order written.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Any(checks) | Self::All(checks) => checks.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    /// The clusters that the check looks at.
    pub fn clusters(&self) -> Vec<&str> {
        match self {
            Self::On { cluster, .. } => vec![cluster],
            Self::Seen { .. } => Vec::new(),
            Self::Any(checks) | Self::All(checks) => checks.iter().flat_map(Self::clusters).collect(),
        }
    }

    pub fn log_query(&self) -> Option<&LogQuery> {
        let Self::On { form, .. } = self else { return None };
        if let ClusterQuery::Log { query, .. } = &**form { Some(query) } else { None }
    }
}

impl ClusterQuery {
    pub fn partial(&self) -> Option<&PartialObject> {
        match self {
            Self::Objects { partial, .. } | Self::Every { partial, .. } => Some(partial),
            Self::Log { .. } => None,
        }
    }

    /// Whether it selects Pods, or may read the status of a workload, which depends on its pods.
    pub fn depends_on_pods(&self) -> bool {
        let (Self::Objects { partial, filter, .. } | Self::Every { partial, filter }) = self else { return true };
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
            },
            Self::Seen { watch, .. } => write!(out, "seen {watch}"),
            Self::Any(checks) => write!(out, "any of {} checks", checks.len()),
            Self::All(checks) => write!(out, "all of {} checks", checks.len()),
        }
    }
}
