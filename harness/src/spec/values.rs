//! Defines the small value types and the defaults that many verbs share.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::json::as_text;
use crate::time_limits::Limit;

const MAX_DURATION: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum DurationError {
    #[error("`{0}` is longer than the limit of a week")]
    TooLong(String),
    #[error("`{text}` is not a duration; write it like 500ms, 90s or 1h30m")]
    Malformed { text: String, source: humantime::DurationError },
}

#[derive(Debug, thiserror::Error)]
#[error("expected text, found {0}")]
pub struct NotAScalar(Value);

/// A duration such as `500ms`, `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl std::str::FromStr for Span {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= MAX_DURATION => Ok(Self(duration)),
            Ok(_) => Err(DurationError::TooLong(text.into())),
            Err(source) => Err(DurationError::Malformed { text: text.into(), source }),
        }
    }
}

impl TryFrom<Value> for Span {
    type Error = DurationError;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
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

/// A fixed duration, for `#[serde(default)]`.
pub fn seconds<const N: u64>() -> Span {
    Span(Duration::from_secs(N))
}

/// A time limit, for `#[serde(default)]`. Unlike [`seconds`], it is scaled up on a slow machine.
pub fn limit<const N: u64>() -> Span {
    Span(Limit::seconds(N).get())
}

/// `true`, for `#[serde(default)]`.
pub fn yes() -> bool {
    true
}

/// A string. A number or a boolean is accepted too, and is used exactly as written.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = ["string", "number", "boolean"]))]
pub struct ScalarText(pub String);

impl TryFrom<Value> for ScalarText {
    type Error = NotAScalar;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Null | Value::Array(_) | Value::Object(_) => Err(NotAScalar(value)),
            scalar => Ok(Self(as_text(&scalar))),
        }
    }
}
