//! What has been counted of some pods' logs, and every reason to think that there was more.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};

use tokio::sync::watch;

use super::containers::Containers;
use crate::error::Error;
use crate::verdict::{MatchCount, UnknownReason};

pub struct Ledger {
    out: watch::Sender<MatchCount>,
    tally: MatchCount,
    /// The hashes of the lines that were counted, as a line may be read twice.
    counted: HashSet<u64>,
    /// Lines that can never be read.
    lost: Option<String>,
    /// Why the pods are not known at the moment.
    pub unreachable: Option<UnknownReason>,
    /// Why the last barrier was not reached.
    pub behind: Option<String>,
    pub has_selected: bool,
    /// Some container ran in the window, so its silence means something.
    pub has_run: bool,
    pub containers: Containers,
    /// At the last barrier, some container had never run.
    pub had_idle_container: bool,
    /// A barrier was reached just before a fault took the API server down.
    pub is_sealed: bool,
}

impl Ledger {
    pub fn new(out: watch::Sender<MatchCount>) -> Self {
        Self {
            out,
            tally: MatchCount::default(),
            counted: HashSet::new(),
            lost: None,
            unreachable: Some(UnknownReason::NotYet("no answer yet".into())),
            behind: None,
            has_selected: false,
            has_run: false,
            containers: Containers::default(),
            had_idle_container: false,
            is_sealed: false,
        }
    }

    pub fn count(&mut self, identity: impl Hash, sample: impl FnOnce() -> String) {
        let hash = self.counted.hasher().hash_one(identity);
        let is_new = self.counted.insert(hash);
        if is_new {
            self.tally.add(sample);
        }
    }

    pub fn lose(&mut self, cause: String) {
        self.lost.get_or_insert(format!("the log has a gap: {cause}"));
    }

    pub fn fail(&mut self, cause: String) {
        self.tally.error.get_or_insert(Error::inconclusive(cause));
    }

    /// Once a line has matched, the regex is known to be right.
    pub fn wants_near_miss(&self) -> bool {
        self.tally.count == 0 && self.tally.near_miss.is_none()
    }

    pub fn note_near_miss(&mut self, description: String) {
        self.tally.near_miss.get_or_insert(description);
    }

    /// The pods are known again, so what was read before a shutdown is no longer all there is.
    pub fn regain_pods(&mut self) {
        self.unreachable = None;
        self.is_sealed = false;
    }

    pub fn publish(&mut self) {
        self.tally.doubt = self.doubt();
        if *self.out.borrow() != self.tally {
            self.out.send_replace(self.tally.clone());
        }
    }

    fn doubt(&self) -> Option<UnknownReason> {
        if let Some(cause) = &self.lost {
            return Some(UnknownReason::Gap(cause.clone()));
        }
        if let Some(doubt) = &self.unreachable {
            return Some(doubt.clone());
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
        self.containers.never_ran().filter(|_| self.had_idle_container).map(UnknownReason::NotYet)
    }
}
