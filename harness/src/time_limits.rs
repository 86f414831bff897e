//! The built-in time limits, which `HUBSPOKE_TIME_SCALE` stretches for a slow machine.

use std::sync::LazyLock;
use std::time::Duration;

use crate::error::{Error, Result};

const SETTING: &str = "HUBSPOKE_TIME_SCALE";
const LARGEST: f64 = 1000.0;

static SCALE: LazyLock<Result<f64>> =
    LazyLock::new(|| parse(&std::env::var_os(SETTING).unwrap_or_default().to_string_lossy()));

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

/// Every plan begins with this, so that a slip in the setting is never passed over.
pub fn check_setting() -> Result<()> {
    SCALE.clone().map(drop)
}

fn parse(text: &str) -> Result<f64> {
    match text.trim().parse() {
        Ok(scale) if (1.0..=LARGEST).contains(&scale) => Ok(scale),
        _ if text.trim().is_empty() => Ok(1.0),
        _ => Err(Error::input(format!("{SETTING} is `{text}`; give a number from 1 to {LARGEST}, such as 2.5"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_that_stretches_is_taken() {
        assert_eq!(["", " 3\r", "2.5"].map(parse), [Ok(1.0), Ok(3.0), Ok(2.5)]);
        for text in ["0", "0.5", "-2", "2x", "2,5", "NaN", "inf", "1e9"] {
            assert!(parse(text).is_err_and(|error| error.to_string().contains(SETTING)), "{text}");
        }
    }
}
