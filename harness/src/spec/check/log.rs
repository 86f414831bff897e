//! The check `log`: the selected pods have logged lines that match a regular expression.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::{Check, CheckSyntaxError, ClusterQuery};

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

pub(super) fn deserialize_regex<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl CheckForm for LogQuery {
    const OPTIONS: &[&str] = &["cluster", "count"];
    const IS_OBJECT: bool = false;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        options.on_cluster(ClusterQuery::Log { query: self, count: options.count })
    }
}
