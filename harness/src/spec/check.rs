//! A CHECK as it is written.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Selection, Span};
use crate::expr::Expr;

/// Part of an object. `apiVersion`, `kind`, and any name, namespace or labels select; the rest must match.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Map<String, Value>")]
#[schemars(extend("required" = ["apiVersion", "kind"]))]
pub struct Partial(pub Value);

impl TryFrom<Map<String, Value>> for Partial {
    type Error = String;

    fn try_from(fields: Map<String, Value>) -> Result<Self, String> {
        let object = Value::Object(fields);
        if let Some(key) = ["apiVersion", "kind"].iter().find(|key| object[key].as_str().is_none_or(str::is_empty)) {
            return Err(format!("an object needs `{key}`"));
        }
        let object = Self(object);
        // Only its schema can tell whether a custom kind has such a field of its own.
        let is_certain = object.is_built_in() || object.0.get("metadata").is_none();
        let is_event = object.kind() == "Event";
        if let Some(cause) = object.misplaced_key(|key| is_certain && !(is_event && key == "count")) {
            return Err(cause);
        }
        let Self(object) = object;
        let metadata = &object["metadata"];
        if !metadata.is_null() && !metadata.is_object()
            || !metadata["labels"].is_null() && !metadata["labels"].is_object()
        {
            return Err("`metadata` and its `labels` must be maps".into());
        }
        if let Some(key) =
            metadata.as_object().into_iter().flat_map(Map::keys).find(|key| !METADATA.contains(&key.as_str()))
        {
            return Err(crate::error::unknown("metadata key", key, METADATA));
        }
        let identity = ["name", "namespace"].into_iter().filter_map(|key| Some((key, metadata.get(key)?)));
        let labels = metadata["labels"].as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
        // A null label is how a patch removes one.
        if let Some((key, value)) =
            identity.chain(labels.filter(|(_, value)| !value.is_null())).find(|(_, value)| !value.is_string())
        {
            return Err(format!("`{key}` must be text, and is {value}; put it in quotes"));
        }
        Ok(Self(object))
    }
}

const METADATA: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "generateName",
    "finalizers",
    "ownerReferences",
    "uid",
    "generation",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

impl Partial {
    pub fn api_version(&self) -> &str {
        self.0["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.0["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> Option<&str> {
        self.0["metadata"]["name"].as_str()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0["metadata"]["namespace"].as_str()
    }

    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    fn is_built_in(&self) -> bool {
        !self.group().contains('.') || self.group().ends_with(".k8s.io")
    }

    /// A key that belongs elsewhere. It would be a field that no object has, and `absent` would hold for ever.
    pub fn misplaced_key(&self, is_no_field: impl Fn(&str) -> bool) -> Option<String> {
        let is_misplaced = |key: &&str| self.0.get(key).is_some() && is_no_field(key);
        if let Some(key) = ["name", "namespace", "labels"].into_iter().find(is_misplaced) {
            return Some(format!("`{key}` belongs under `metadata`"));
        }
        let key = ["where", "count", "within", "for"].into_iter().find(is_misplaced)?;
        Some(format!("`{key}` belongs beside the object, not inside it"))
    }
}

impl std::fmt::Display for Partial {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", self.kind())?;
        match (self.namespace(), self.name()) {
            (Some(namespace), Some(name)) => write!(out, " {namespace}/{name}")?,
            (None, Some(name)) => write!(out, " {name}")?,
            (Some(namespace), None) => write!(out, " in {namespace}")?,
            (None, None) => {}
        }
        let labels = Selection::of(self).label_selector();
        if labels.is_empty() { Ok(()) } else { write!(out, " with {labels}") }
    }
}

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

fn regex<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenCheck")]
pub enum Check {
    On { cluster: String, form: Box<Form> },
    Seen { watch: String, count: Count },
    Any(Vec<Check>),
    All(Vec<Check>),
}

#[derive(Clone, Debug)]
pub enum Form {
    /// `absent` is this with a count of none.
    Objects {
        partial: Partial,
        filter: Option<Expr>,
        count: Count,
        recent: Option<Span>,
    },
    Every {
        partial: Partial,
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
    object: Option<Partial>,
    /// No object matches.
    absent: Option<Partial>,
    /// At least one object is selected, and all that are selected match.
    every: Option<Partial>,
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
}

impl JsonSchema for Check {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Check".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        WrittenCheck::json_schema(generator)
    }
}

impl TryFrom<WrittenCheck> for Check {
    type Error = String;

    fn try_from(written: WrittenCheck) -> Result<Self, String> {
        let WrittenCheck { cluster, object, absent, every, log, seen, any, all, count, filter, recent } = written;
        let misplaced = [
            (
                "count",
                count.is_some() && object.is_none() && log.is_none() && seen.is_none(),
                "`object`, `log` or `seen`",
            ),
            (
                "where",
                filter.is_some() && object.is_none() && absent.is_none() && every.is_none(),
                "`object`, `absent` or `every`",
            ),
            ("recent", recent.is_some() && object.is_none(), "`object`"),
            (
                "cluster",
                cluster.is_some() && (seen.is_some() || any.is_some() || all.is_some()),
                "`object`, `absent`, `every` or `log`",
            ),
        ];
        if let Some((key, _, forms)) = misplaced.iter().find(|(_, misplaced, _)| *misplaced) {
            return Err(format!("`{key}` goes only with {forms}"));
        }
        let count = match count {
            None => Count::SOME,
            Some(WrittenCount::Exactly(count)) => Count { min: count, max: Some(count) },
            Some(WrittenCount::Between { min, max }) => Count { min: min.unwrap_or(0), max },
        };
        if count.max.map_or(count.min == 0, |max| max < count.min) {
            return Err(
                "this `count` is always true or never true; give a `min` above 0, or a `max` not below it".into()
            );
        }
        let form = match (object, absent, every, log, seen, any, all) {
            (Some(partial), None, None, None, None, None, None) => Form::Objects { partial, filter, count, recent },
            (None, Some(partial), None, None, None, None, None) => Form::Objects { partial, filter, count: Count::NONE, recent },
            (None, None, Some(partial), None, None, None, None) => Form::Every { partial, filter },
            (None, None, None, Some(query), None, None, None) => Form::Log { query, count },
            (None, None, None, None, Some(watch), None, None) => return Ok(Self::Seen { watch, count }),
            (None, None, None, None, None, Some(checks), None) if !checks.is_empty() => return Ok(Self::Any(checks)),
            (None, None, None, None, None, None, Some(checks)) if !checks.is_empty() => return Ok(Self::All(checks)),
            _ => return Err("a check needs exactly one of `object`, `absent`, `every`, `log`, `seen`, or a non-empty `any` or `all`".into()),
        };
        Ok(Self::On { cluster: cluster.ok_or("missing key `cluster`")?, form: Box::new(form) })
    }
}

impl Check {
    /// The checks that are not `any` or `all`, in the order written.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Any(checks) | Self::All(checks) => checks.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    pub fn log_query(&self) -> Option<&LogQuery> {
        let Self::On { form, .. } = self else { return None };
        if let Form::Log { query, .. } = &**form { Some(query) } else { None }
    }
}

impl Form {
    pub fn partial(&self) -> Option<&Partial> {
        match self {
            Self::Objects { partial, .. } | Self::Every { partial, .. } => Some(partial),
            Self::Log { .. } => None,
        }
    }
}

impl std::fmt::Display for Check {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::On { cluster, form } => match &**form {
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
