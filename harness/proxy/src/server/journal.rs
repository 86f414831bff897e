//! Records the requests that pass the proxy, from which a search learns where it can inject a fault.
//!
//! Recording starts when the harness first asks for the journal.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

use super::encoding::Metadata;
use super::request::{Client, RequestInfo, Target};
use crate::protocol::ProxiedRequest;

#[derive(Default)]
pub struct Journal {
    /// `None` until recording starts.
    requests: Mutex<Option<Vec<ProxiedRequest>>>,
    newest_version: AtomicU64,
    /// Kept even while nothing is recorded, because a client lists only when it starts.
    accept_stale_lists: Mutex<HashSet<Client>>,
}

/// What became of a request, or what a watch event reports.
#[derive(Default)]
pub struct Outcome {
    pub status: u16,
    pub event: Option<String>,
    pub object: Metadata,
    pub has_changed: bool,
    pub is_faulted: bool,
}

pub fn seconds_since_1970(instant: Instant) -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64() - instant.elapsed().as_secs_f64()
}

impl Journal {
    fn requests(&self) -> MutexGuard<'_, Option<Vec<ProxiedRequest>>> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_recording(&self) -> bool {
        self.requests().is_some()
    }

    /// The requests since the previous call. The first call starts the recording, and returns `None`.
    pub fn take(&self) -> Option<Vec<ProxiedRequest>> {
        self.requests().replace(Vec::new())
    }

    fn accept_stale_lists(&self) -> MutexGuard<'_, HashSet<Client>> {
        self.accept_stale_lists.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_arrival(&self, info: &RequestInfo) {
        if info.target.accepts_a_stale_list() {
            self.accept_stale_lists().insert(info.client());
        }
    }

    pub fn record(&self, info: &RequestInfo, time: Instant, outcome: Outcome) {
        let Some(requests) = &mut *self.requests() else { return };
        let Target { verb, resource, namespace, name, has_precondition, .. } = info.target.clone();
        let Outcome { status, event, object, has_changed, is_faulted } = outcome;
        requests.push(ProxiedRequest {
            time: seconds_since_1970(time),
            address: Some(info.peer.ip()),
            user: info.user.name.clone(),
            program: info.program().into(),
            verb,
            resource,
            namespace,
            name,
            status,
            event,
            resource_version: object.resource_version,
            uid: object.uid,
            has_changed,
            has_precondition,
            accepts_stale_lists: self.accept_stale_lists().contains(&info.client()),
            is_faulted,
        });
    }

    /// The highest resource version in any response to a write. A later write gets a higher version, unless it changes
    /// nothing.
    pub fn newest_version(&self) -> u64 {
        self.newest_version.load(Ordering::Relaxed)
    }

    pub fn record_version(&self, version: u64) {
        self.newest_version.fetch_max(version, Ordering::Relaxed);
    }
}
