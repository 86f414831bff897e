//! Parses checks: the statements about clusters that steps such as `eventually` and `judge` evaluate.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{PartialObject, Span};
use crate::expr::Expr;

#[derive(Debug, thiserror::Error)]
pub enum CheckSyntaxError {
    #[error("a check needs exactly one of `object`, `absent`, `every`, `log`, `seen`, or a non-empty `any` or `all`")]
    NotExactlyOneForm,
    #[error("missing key `cluster`")]
    MissingCluster,
    #[error("`count` can be used only with `object`, `log` or `seen`")]
    UnexpectedCount,
    #[error("`where` can be used only with `object`, `absent` or `every`")]
    UnexpectedWhere,
    #[error("`recent` can be used only with `object`")]
    UnexpectedRecent,
    #[error("`cluster` can be used only with `object`, `absent`, `every` or `log`")]
    UnexpectedCluster,
    #[error("this `count` is always true or never true; give a `min` above 0, or a `max` that is at least `min`")]
    TrivialCount,
}

/// How many matches a check accepts. Both bounds are inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub min: usize,
    pub max: Option<usize>,
}

impl Count {
    pub const SOME: Self = Self { min: 1, max: None };
    pub const NONE: Self = Self { min: 0, max: Some(0) };

    pub fn admits(self, count: usize) -> bool {
        count >= self.min && self.max.is_none_or(|max| count <= max)
    }
}

impl std::fmt::Display for Count {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (self.min, self.max) {
            (_, Some(0)) => write!(out, "none"),
            (min, None) => write!(out, "at least {min}"),
            (min, Some(max)) if min == max => write!(out, "exactly {min}"),
            (0, Some(max)) => write!(out, "at most {max}"),
            (min, Some(max)) => write!(out, "{min} to {max}"),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a whole number, or {min: N, max: N}")]
enum WrittenCount {
    Exactly(usize),
    Between { min: Option<usize>, max: Option<usize> },
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    pub namespace: String,
    /// A label selector for the pods.
    pub selector: String,
    /// A regular expression that a log line must match.
    #[serde(deserialize_with = "deserialize_regex")]
    #[schemars(with = "String")]
    pub matches: Regex,
    /// The name of a step. Only lines logged since that step started are counted. Defaults to the current step.
    pub since: Option<String>,
}

/// The part of a `log` check that says which logs to read.
#[derive(Clone, Debug, Deserialize)]
pub struct ClusterLog {
    pub cluster: String,
    #[serde(rename = "log")]
    pub query: LogQuery,
}

fn deserialize_regex<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenCheck")]
pub enum Check {
    /// A check on one cluster. `as_written` means that the check is intended, even if it looks like a typo.
    On {
        cluster: String,
        form: Box<Form>,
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
pub enum Form {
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

/// A statement about the clusters. It has exactly one of `object`, `absent`, `every`, `log`, `seen`, `any`, `all`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenCheck {
    cluster: Option<String>,
    /// At least one object matches.
    object: Option<PartialObject>,
    /// No object matches.
    absent: Option<PartialObject>,
    /// At least one object is selected, and every selected object matches.
    every: Option<PartialObject>,
    /// A log line of a selected pod matches.
    log: Option<LogQuery>,
    /// The `watch` step with this name has fired.
    seen: Option<String>,
    any: Option<Vec<Check>>,
    all: Option<Vec<Check>>,
    count: Option<WrittenCount>,
    /// A CEL expression that must be true for the object, which it refers to as `object`.
    #[serde(rename = "where")]
    filter: Option<Expr>,
    /// Counts only the objects that started to match at most this long ago.
    recent: Option<Span>,
    /// Confirms that the check is intended as written, even though it looks like a mistake.
    #[serde(default, rename = "asWritten")]
    as_written: bool,
}

impl JsonSchema for Check {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Check".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        WrittenCheck::json_schema(generator)
    }
}

impl WrittenCheck {
    /// Rejects a key that does not apply to this form of check.
    fn reject_unused_keys(&self) -> Result<(), CheckSyntaxError> {
        let is_countable = self.object.is_some() || self.log.is_some() || self.seen.is_some();
        let selects_objects = self.object.is_some() || self.absent.is_some() || self.every.is_some();
        let spans_clusters = self.seen.is_some() || self.any.is_some() || self.all.is_some();
        if self.count.is_some() && !is_countable {
            Err(CheckSyntaxError::UnexpectedCount)
        } else if self.filter.is_some() && !selects_objects {
            Err(CheckSyntaxError::UnexpectedWhere)
        } else if self.recent.is_some() && self.object.is_none() {
            Err(CheckSyntaxError::UnexpectedRecent)
        } else if self.cluster.is_some() && spans_clusters {
            Err(CheckSyntaxError::UnexpectedCluster)
        } else {
            Ok(())
        }
    }

    fn count(&self) -> Result<Count, CheckSyntaxError> {
        let count = match self.count {
            None => Count::SOME,
            Some(WrittenCount::Exactly(count)) => Count { min: count, max: Some(count) },
            Some(WrittenCount::Between { min, max }) => Count { min: min.unwrap_or(0), max },
        };
        let is_meaningful = match count.max {
            Some(max) => max >= count.min,
            None => count.min > 0,
        };
        if !is_meaningful {
            return Err(CheckSyntaxError::TrivialCount);
        }
        Ok(count)
    }
}

impl TryFrom<WrittenCheck> for Check {
    type Error = CheckSyntaxError;

    fn try_from(written: WrittenCheck) -> Result<Self, Self::Error> {
        written.reject_unused_keys()?;
        let count = written.count()?;
        let WrittenCheck { cluster, object, absent, every, log, seen, any, all, filter, recent, as_written, count: _ } =
            written;
        let on_cluster = |form: Form| match &cluster {
            Some(cluster) => Ok(Self::On { cluster: cluster.clone(), form: Box::new(form), as_written }),
            None => Err(CheckSyntaxError::MissingCluster),
        };
        let nested = |mut checks: Vec<Self>| {
            if as_written {
                checks.iter_mut().for_each(Self::mark_as_written);
            }
            if checks.is_empty() { Err(CheckSyntaxError::NotExactlyOneForm) } else { Ok(checks) }
        };
        let forms = [
            object.map(|partial| on_cluster(Form::Objects { partial, filter: filter.clone(), count, recent })),
            absent.map(|partial| {
                on_cluster(Form::Objects { partial, filter: filter.clone(), count: Count::NONE, recent })
            }),
            every.map(|partial| on_cluster(Form::Every { partial, filter: filter.clone() })),
            log.map(|query| on_cluster(Form::Log { query, count })),
            seen.map(|watch| Ok(Self::Seen { watch, count })),
            any.map(|checks| nested(checks).map(Self::Any)),
            all.map(|checks| nested(checks).map(Self::All)),
        ];
        let mut given = forms.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(only), None) => only,
            _ => Err(CheckSyntaxError::NotExactlyOneForm),
        }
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
        if let Form::Log { query, .. } = &**form { Some(query) } else { None }
    }
}

impl Form {
    pub fn partial(&self) -> Option<&PartialObject> {
        match self {
            Self::Objects { partial, .. } | Self::Every { partial, .. } => Some(partial),
            Self::Log { .. } => None,
        }
    }
}

impl std::fmt::Display for Check {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::On { cluster, form, .. } => match &**form {
                Form::Objects { partial, count: Count::NONE, .. } => write!(out, "no {partial} on {cluster}"),
                Form::Objects { partial, .. } => write!(out, "{partial} on {cluster}"),
                Form::Every { partial, .. } => write!(out, "every {partial} on {cluster}"),
                Form::Log { query, .. } => write!(out, "log of {} on {cluster}", query.selector),
            },
            Self::Seen { watch, .. } => write!(out, "seen {watch}"),
            Self::Any(checks) => write!(out, "any of {} checks", checks.len()),
            Self::All(checks) => write!(out, "all of {} checks", checks.len()),
        }
    }
}
