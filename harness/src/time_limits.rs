//! Scales the built-in timeouts by `HUBSPOKE_TIME_SCALE`, for slow machines.

use std::sync::LazyLock;
use std::time::Duration;

use crate::error::{Error, Result};

const VARIABLE: &str = "HUBSPOKE_TIME_SCALE";
const MAX_SCALE: f64 = 1000.0;

static SCALE: LazyLock<Result<f64>> =
    LazyLock::new(|| parse(&std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy()));

/// How long hubspoke waits for something before it gives up.
#[derive(Clone, Copy)]
pub struct Limit(Duration);

impl Limit {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn get(self) -> Duration {
        scaled(self.0)
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:?}", self.get())
    }
}

pub fn scaled(limit: Duration) -> Duration {
    limit.mul_f64(*SCALE.as_ref().unwrap_or(&1.0))
}

/// Fails if the variable is invalid. Planning calls this first, so that a typo in the value is never ignored.
pub fn check_setting() -> Result<()> {
    SCALE.clone().map(drop)
}

fn parse(text: &str) -> Result<f64> {
    match text.trim().parse() {
        Ok(scale) if (1.0..=MAX_SCALE).contains(&scale) => Ok(scale),
        _ if text.trim().is_empty() => Ok(1.0),
        _ => Err(Error::input(format!("{VARIABLE} is `{text}`; give a number from 1 to {MAX_SCALE}, such as 2.5"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_must_be_a_number_from_1_to_1000() {
        assert_eq!(["", " 3\r", "2.5"].map(parse), [Ok(1.0), Ok(3.0), Ok(2.5)]);
        for text in ["0", "0.5", "-2", "2x", "2,5", "NaN", "inf", "1e9"] {
            assert!(parse(text).is_err_and(|error| error.to_string().contains(VARIABLE)), "{text}");
        }
    }
}
