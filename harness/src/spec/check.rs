//! A CHECK as it is written.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{PartialObject, Span};
use crate::expr::Expr;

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
    /// A regular expression.
    #[serde(deserialize_with = "regex")]
    #[schemars(with = "String")]
    pub matches: Regex,
    /// The name of the step from whose start lines count. By default, this one.
    pub since: Option<String>,
}

/// The part of a `log` check that says what to read.
#[derive(Clone, Debug, Deserialize)]
pub struct ClusterLog {
    pub cluster: String,
    #[serde(rename = "log")]
    pub query: LogQuery,
}

fn regex<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenCheck")]
pub enum Check {
    /// `as_written` says that the owner means it, however close it comes to something else.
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

#[derive(Clone, Debug)]
pub enum Form {
    /// `absent` is this with a count of none.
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
    /// Some object matches.
    object: Option<PartialObject>,
    /// No object matches.
    absent: Option<PartialObject>,
    /// At least one object is selected, and all that are selected match.
    every: Option<PartialObject>,
    /// A line of a selected pod matches.
    log: Option<LogQuery>,
    /// The `watch` of this name has fired.
    seen: Option<String>,
    any: Option<Vec<Check>>,
    all: Option<Vec<Check>>,
    count: Option<WrittenCount>,
    /// CEL over `object`.
    #[serde(rename = "where")]
    filter: Option<Expr>,
    /// Only objects that began to match within this long count.
    recent: Option<Span>,
    /// Says that the check is meant as it is written, although it looks like a mistake.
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
    /// Refuses a key that the check's form has no use for.
    fn check_companions(&self) -> Result<(), String> {
        let is_countable = self.object.is_some() || self.log.is_some() || self.seen.is_some();
        let selects_objects = self.object.is_some() || self.absent.is_some() || self.every.is_some();
        let spans_clusters = self.seen.is_some() || self.any.is_some() || self.all.is_some();
        let rule = if self.count.is_some() && !is_countable {
            "`count` goes only with `object`, `log` or `seen`"
        } else if self.filter.is_some() && !selects_objects {
            "`where` goes only with `object`, `absent` or `every`"
        } else if self.recent.is_some() && self.object.is_none() {
            "`recent` goes only with `object`"
        } else if self.cluster.is_some() && spans_clusters {
            "`cluster` goes only with `object`, `absent`, `every` or `log`"
        } else {
            return Ok(());
        };
        Err(rule.into())
    }

    fn count(&self) -> Result<Count, String> {
        let count = match self.count {
            None => Count::SOME,
            Some(WrittenCount::Exactly(count)) => Count { min: count, max: Some(count) },
            Some(WrittenCount::Between { min, max }) => Count { min: min.unwrap_or(0), max },
        };
        let decides_something = match count.max {
            Some(max) => max >= count.min,
            None => count.min > 0,
        };
        if !decides_something {
            return Err(
                "this `count` is always true or never true; give a `min` above 0, or a `max` not below it".into()
            );
        }
        Ok(count)
    }
}

impl TryFrom<WrittenCheck> for Check {
    type Error = String;

    fn try_from(written: WrittenCheck) -> Result<Self, String> {
        const ONE_FORM: &str =
            "a check needs exactly one of `object`, `absent`, `every`, `log`, `seen`, or a non-empty `any` or `all`";
        written.check_companions()?;
        let count = written.count()?;
        let WrittenCheck { cluster, object, absent, every, log, seen, any, all, filter, recent, as_written, count: _ } =
            written;
        let on_cluster = |form: Form| match &cluster {
            Some(cluster) => Ok(Self::On { cluster: cluster.clone(), form: Box::new(form), as_written }),
            None => Err("missing key `cluster`"),
        };
        let of_several = |mut checks: Vec<Self>| {
            if as_written {
                checks.iter_mut().for_each(Self::take_as_written);
            }
            if checks.is_empty() { Err(ONE_FORM) } else { Ok(checks) }
        };
        let forms = [
            object.map(|partial| on_cluster(Form::Objects { partial, filter: filter.clone(), count, recent })),
            absent.map(|partial| {
                on_cluster(Form::Objects { partial, filter: filter.clone(), count: Count::NONE, recent })
            }),
            every.map(|partial| on_cluster(Form::Every { partial, filter: filter.clone() })),
            log.map(|query| on_cluster(Form::Log { query, count })),
            seen.map(|watch| Ok(Self::Seen { watch, count })),
            any.map(|checks| of_several(checks).map(Self::Any)),
            all.map(|checks| of_several(checks).map(Self::All)),
        ];
        let mut given = forms.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(only), None) => Ok(only?),
            _ => Err(ONE_FORM.into()),
        }
    }
}

impl Check {
    fn take_as_written(&mut self) {
        match self {
            Self::On { as_written, .. } => *as_written = true,
            Self::Seen { .. } => {}
            Self::Any(checks) | Self::All(checks) => checks.iter_mut().for_each(Self::take_as_written),
        }
    }

    /// Whether it has `asWritten`, itself or on each check inside it.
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

    /// The clusters that its leaves look at.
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
