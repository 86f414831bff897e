//! Counts the matching log lines of selected pods, across replaced pods, restarts, rotation and a recreated cluster.
//!
//! `follower` tracks the pods, `reader` reads one instance of one container, and both update the shared `state`.

mod containers;
mod follower;
mod instance;
mod reader;
mod state;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

pub use follower::follow;

use super::counter::Counter;
use crate::host::lock;
use crate::spec::LogQuery;

/// The instant from which lines are counted.
#[derive(Clone, Copy)]
pub enum LogStart {
    Now(Instant),
    /// Nothing has followed the logs since then, so some lines may be gone.
    Past(Instant),
}

impl LogStart {
    pub fn instant(self) -> Instant {
        let (Self::Now(instant) | Self::Past(instant)) = self;
        instant
    }
}

/// The logs that are followed for one list of steps. Dropping this stops following them.
#[derive(Default)]
pub struct LogFollowers(Mutex<HashMap<String, (Instant, Arc<Counter>)>>);

impl LogFollowers {
    /// A step in a `repeat` starts again in each round, so a follower with another `since` is replaced.
    pub(super) fn get_or_start(
        &self,
        cluster: &str,
        query: &LogQuery,
        since: Instant,
        start: impl FnOnce() -> Arc<Counter>,
    ) -> Arc<Counter> {
        let mut followers = lock(&self.0);
        let source_key = source_key(cluster, query);
        if let Some((_, counter)) = followers.get(&source_key).filter(|(began, _)| *began == since) {
            return counter.clone();
        }
        let counter = start();
        followers.insert(source_key, (since, counter.clone()));
        counter
    }
}

/// A key that is equal for queries that count the same lines.
pub fn source_key(cluster: &str, query: &LogQuery) -> String {
    format!("log {cluster} {} {:?} {:?} {:?}", query.namespace, query.selector, query.matches.as_str(), query.since)
}
