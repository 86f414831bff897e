//! Small values that many verbs take.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::json::as_text;
use crate::time_limits::Limit;

const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

/// A duration such as `500ms`, `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= LONGEST => Ok(Self(duration)),
            Ok(_) => Err(format!("`{text}` is longer than the limit of a week")),
            Err(_) => Err(format!("`{text}` is not a duration; write it like 500ms, 90s or 1h30m")),
        }
    }
}

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        as_text(&value).parse()
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// For serde's `default`, as is [`yes`].
pub fn seconds<const N: u64>() -> Span {
    Span(Duration::from_secs(N))
}

/// The same for a time limit, which is longer on a slow machine.
pub fn limit<const N: u64>() -> Span {
    Span(Limit::seconds(N).get())
}

pub fn yes() -> bool {
    true
}

/// Text. A number or a boolean is taken as written.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = ["string", "number", "boolean"]))]
pub struct Word(pub String);

impl TryFrom<Value> for Word {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::Null | Value::Array(_) | Value::Object(_) => Err(format!("expected text, found {value}")),
            scalar => Ok(Self(as_text(&scalar))),
        }
    }
}
