//! Decides the checks on a count that only grows: matching log lines, or the times that a `watch` has fired.

use super::{Truth, UnknownReason};
use crate::error::Error;
use crate::spec::Count;

/// The matches counted so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MatchCount {
    pub count: usize,
    /// Descriptions of the first few matches.
    pub samples: Vec<String>,
    /// Why the real count may be higher.
    pub unknown_reason: Option<UnknownReason>,
    /// A mistake in the check, or a request that the server refused. Counting stops after it.
    pub error: Option<Error>,
    /// Describes the first log line that nearly matched.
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
        // A count that is high enough decides the check, however many matches were missed.
        let settled = match wanted.max {
            Some(max) => self.count > max,
            None => self.count >= wanted.min,
        };
        match &self.unknown_reason {
            Some(reason) if !settled => Truth::Unknown(reason.clone()),
            _ => wanted.admits(self.count).into(),
        }
    }
}
