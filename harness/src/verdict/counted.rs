//! A check on things that only ever add up: lines of a log, or the times that a `watch` has fired.

use super::{Truth, UnknownReason};
use crate::error::Error;
use crate::spec::Count;

/// What has been counted so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MatchCount {
    pub count: usize,
    /// The first few, in words.
    pub samples: Vec<String>,
    /// Why there may have been more.
    pub doubt: Option<UnknownReason>,
    /// A mistake in the check, or a refusal. Nothing is counted after it.
    pub error: Option<Error>,
    /// Describes the first line of a log that nearly matched.
    pub near_miss: Option<String>,
}

impl MatchCount {
    pub const SAMPLES: usize = 3;

    pub fn add(&mut self, sample: impl FnOnce() -> String) {
        self.count += 1;
        if self.samples.len() < Self::SAMPLES {
            self.samples.push(sample());
        }
    }

    pub fn truth(&self, wanted: Count) -> Truth {
        // Enough of them settle it, whatever else may have been missed.
        let settled = match wanted.max {
            Some(max) => self.count > max,
            None => self.count >= wanted.min,
        };
        match &self.doubt {
            Some(doubt) if !settled => Truth::Unknown(doubt.clone()),
            _ => wanted.admits(self.count).into(),
        }
    }
}
