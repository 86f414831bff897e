//! Records the requests that pass the proxy, from which a search learns where it can inject a fault.
//!
//! Recording starts when the harness first asks for the journal.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::request::{RequestInfo, Target};
use crate::protocol::ProxiedRequest;

#[derive(Default)]
pub struct Journal {
    /// `None` until recording starts.
    requests: Mutex<Option<Vec<ProxiedRequest>>>,
    newest_version: AtomicU64,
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

    pub fn record(&self, info: &RequestInfo, status: u16, has_changed: bool) {
        if let Some(requests) = &mut *self.requests() {
            let (user, program) = (info.user.name.clone(), info.program().into());
            let Target { verb, resource, namespace, name, .. } = info.target.clone();
            requests.push(ProxiedRequest { user, program, verb, resource, namespace, name, status, has_changed });
        }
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
