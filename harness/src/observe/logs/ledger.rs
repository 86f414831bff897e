//! What has been counted of some pods' logs, and every reason to think that there was more.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};

use tokio::sync::watch;

use crate::verdict::{Doubt, Tally};

pub struct Ledger {
    out: watch::Sender<Tally>,
    tally: Tally,
    /// The hashes of the lines that were counted, as a line may be read twice.
    counted: HashSet<u64>,
    /// Lines that can never be read.
    lost: Option<String>,
    /// Why the pods are not known at the moment.
    pub unreachable: Option<Doubt>,
    /// Why the last barrier was not reached.
    pub behind: Option<String>,
    pub has_selected: bool,
    /// Some container ran in the window, so its silence means something.
    pub has_run: bool,
    /// A barrier was reached just before a fault took the API server down.
    pub is_sealed: bool,
}

impl Ledger {
    pub fn new(out: watch::Sender<Tally>) -> Self {
        Self {
            out,
            tally: Tally::default(),
            counted: HashSet::new(),
            lost: None,
            unreachable: Some(Doubt::NotYet("no answer yet".into())),
            behind: None,
            has_selected: false,
            has_run: false,
            is_sealed: false,
        }
    }

    pub fn count(&mut self, identity: impl Hash, sample: impl FnOnce() -> String) {
        if self.counted.insert(self.counted.hasher().hash_one(identity)) {
            self.tally.add(sample);
        }
    }

    pub fn lose(&mut self, cause: String) {
        self.lost.get_or_insert(format!("the log has a gap: {cause}"));
    }

    pub fn fail(&mut self, cause: String) {
        self.tally.error.get_or_insert(cause);
    }

    pub fn publish(&mut self) {
        self.tally.doubt = self.doubt();
        if *self.out.borrow() != self.tally {
            self.out.send_replace(self.tally.clone());
        }
    }

    fn doubt(&self) -> Option<Doubt> {
        if let Some(cause) = &self.lost {
            return Some(Doubt::Gap(cause.clone()));
        }
        if self.unreachable.is_some() || self.behind.is_some() {
            return self.unreachable.clone().or(self.behind.clone().map(Doubt::Gap));
        }
        match (self.has_run, self.has_selected) {
            (true, _) => None,
            (false, true) => {
                Some(Doubt::NotYet("no selected pod is running, or has run since the window opened".into()))
            }
            (false, false) => Some(Doubt::NotYet("no pod is selected".into())),
        }
    }
}
