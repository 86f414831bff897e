//! The `count` of a check: how many objects, log lines or firings make it true.

use schemars::JsonSchema;
use serde::Deserialize;

use super::CheckSyntaxError;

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
pub(super) enum WrittenCount {
    Exactly(usize),
    Between { min: Option<usize>, max: Option<usize> },
}

impl TryFrom<WrittenCount> for Count {
    type Error = CheckSyntaxError;

    fn try_from(written: WrittenCount) -> Result<Self, Self::Error> {
        let count = match written {
            WrittenCount::Exactly(count) => Self { min: count, max: Some(count) },
            WrittenCount::Between { min, max } => Self { min: min.unwrap_or(0), max },
        };
        let is_meaningful = match count.max {
            Some(max) => max >= count.min,
            None => count.min > 0,
        };
        if is_meaningful { Ok(count) } else { Err(CheckSyntaxError::TrivialCount) }
    }
}
