//! Holds the count of matching log lines for one query, and every reason why the count may be too low.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};

use tokio::sync::watch;

use super::containers::ContainerStarts;
use crate::error::Error;
use crate::verdict::{MatchCount, UnknownReason};

pub struct LogState {
    out: watch::Sender<MatchCount>,
    match_count: MatchCount,
    /// The hashes of the lines counted so far, because a line may be read twice.
    counted: HashSet<u64>,
    /// Why some lines can never be read.
    lost: Option<String>,
    /// Why the pods are not known at the moment.
    pub unreachable: Option<UnknownReason>,
    /// Why the last barrier was not reached.
    pub behind: Option<String>,
    pub has_selected: bool,
    /// Some container ran during the window, so the absence of a line is evidence.
    pub has_run: bool,
    pub containers: ContainerStarts,
    /// At the last barrier, some container had never run.
    pub had_unstarted_container: bool,
    /// A barrier was reached just before a fault stopped the API server.
    pub was_read_before_shutdown: bool,
}

impl LogState {
    pub fn new(out: watch::Sender<MatchCount>) -> Self {
        Self {
            out,
            match_count: MatchCount::default(),
            counted: HashSet::new(),
            lost: None,
            unreachable: Some(UnknownReason::NotYet("no answer yet".into())),
            behind: None,
            has_selected: false,
            has_run: false,
            containers: ContainerStarts::default(),
            had_unstarted_container: false,
            was_read_before_shutdown: false,
        }
    }

    pub fn count(&mut self, identity: impl Hash, sample: impl FnOnce() -> String) {
        let hash = self.counted.hasher().hash_one(identity);
        let is_new = self.counted.insert(hash);
        if is_new {
            self.match_count.add(sample);
        }
    }

    pub fn record_gap(&mut self, cause: String) {
        self.lost.get_or_insert(format!("the log has a gap: {cause}"));
    }

    pub fn fail(&mut self, cause: String) {
        self.match_count.error.get_or_insert(Error::inconclusive(cause));
    }

    /// Once a line has matched, the regex is known to be right.
    pub fn wants_near_miss(&self) -> bool {
        self.match_count.count == 0 && self.match_count.near_miss.is_none()
    }

    pub fn note_near_miss(&mut self, description: String) {
        self.match_count.near_miss.get_or_insert(description);
    }

    /// Called when the pods are known again. The logs may now have lines that were not read before a shutdown.
    pub fn note_pods_known(&mut self) {
        self.unreachable = None;
        self.was_read_before_shutdown = false;
    }

    pub fn publish(&mut self) {
        self.match_count.unknown_reason = self.unknown_reason();
        if *self.out.borrow() != self.match_count {
            self.out.send_replace(self.match_count.clone());
        }
    }

    fn unknown_reason(&self) -> Option<UnknownReason> {
        if let Some(cause) = &self.lost {
            return Some(UnknownReason::Gap(cause.clone()));
        }
        if let Some(reason) = &self.unreachable {
            return Some(reason.clone());
        }
        if let Some(cause) = &self.behind {
            return Some(UnknownReason::Gap(cause.clone()));
        }
        if !self.has_run {
            let cause = if self.has_selected {
                "no selected pod is running, or has run since the window opened"
            } else {
                "no pod is selected"
            };
            return Some(UnknownReason::NotYet(cause.into()));
        }
        self.containers.never_ran().filter(|_| self.had_unstarted_container).map(UnknownReason::NotYet)
    }
}
