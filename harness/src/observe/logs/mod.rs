//! Counts the matching lines of selected pods, through replaced pods, restarts, rotation and a rebuild.
//!
//! `follower` keeps track of the pods, `reader` reads one life of one container, and both write to the `ledger`.

mod containers;
mod follower;
mod ledger;
mod life;
mod reader;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

pub use follower::follow;

use super::counter::Counter;
use crate::host::lock;
use crate::spec::LogQuery;

/// From when lines count.
#[derive(Clone, Copy)]
pub enum Start {
    Now(Instant),
    /// Nobody has followed the logs since, so some may be gone.
    Past(Instant),
}

impl Start {
    pub fn instant(self) -> Instant {
        let (Self::Now(instant) | Self::Past(instant)) = self;
        instant
    }
}

/// The logs that are followed for one list of steps, until it is dropped.
#[derive(Default)]
pub struct Followers(Mutex<HashMap<String, (Instant, Arc<Counter>)>>);

impl Followers {
    /// A step in a `repeat` starts again in each round, and its followers with it.
    pub(super) fn get_or_start(
        &self,
        cluster: &str,
        query: &LogQuery,
        since: Instant,
        start: impl FnOnce() -> Arc<Counter>,
    ) -> Arc<Counter> {
        let mut followers = lock(&self.0);
        let subject = subject(cluster, query);
        if let Some((_, counter)) = followers.get(&subject).filter(|(began, _)| *began == since) {
            return counter.clone();
        }
        let counter = start();
        followers.insert(subject, (since, counter.clone()));
        counter
    }
}

/// The same for queries that count the same lines.
pub fn subject(cluster: &str, query: &LogQuery) -> String {
    format!("log {cluster} {} {:?} {:?} {:?}", query.namespace, query.selector, query.matches.as_str(), query.since)
}
