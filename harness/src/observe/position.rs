//! Tracks the resource version that a watcher has reached, and the objects that existed at that version.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::watcher::{Listing, Recovery, WatchEvent};
use crate::json::{key, text};

/// The point up to which no event was missed.
#[derive(Default)]
pub struct WatchPosition {
    pub connection: u64,
    pub version: String,
    /// By namespace and name.
    objects: HashMap<String, ObjectVersion>,
    /// Only a watcher that resumes may have to report a deletion that it did not see, and it needs the object for that.
    keeps_objects: bool,
}

struct ObjectVersion {
    version: String,
    object: Option<Arc<Value>>,
}

impl WatchPosition {
    pub fn at(listing: &Listing, connection: u64, recovery: Recovery) -> Self {
        let keeps_objects = recovery == Recovery::Resume;
        let mut position =
            Self { connection, version: listing.version.clone(), objects: HashMap::new(), keeps_objects };
        listing.objects.iter().for_each(|object| position.insert(object));
        position
    }

    pub fn insert(&mut self, object: &Arc<Value>) {
        let seen = ObjectVersion { version: version_of(object), object: self.keeps_objects.then(|| object.clone()) };
        self.objects.insert(key(object), seen);
    }

    pub fn remove(&mut self, object: &Value) {
        self.objects.remove(&key(object));
    }

    pub fn has_exactly(&self, objects: &[Arc<Value>]) -> bool {
        objects.len() == self.objects.len() && objects.iter().all(|object| self.has(object))
    }

    fn has(&self, object: &Value) -> bool {
        self.objects.get(&key(object)).is_some_and(|seen| seen.version == version_of(object))
    }

    /// The events that lead from this position to `objects`.
    pub fn events_up_to(&self, objects: &[Arc<Value>]) -> Vec<WatchEvent> {
        let present: HashSet<String> = objects.iter().map(|object| key(object)).collect();
        let deleted = self.objects.iter().filter(|(key, _)| !present.contains(*key));
        let deleted = deleted.filter_map(|(_, seen)| seen.object.clone()).map(WatchEvent::Deleted);
        deleted.chain(objects.iter().filter(|object| !self.has(object)).cloned().map(WatchEvent::Changed)).collect()
    }
}

pub fn version_of(object: &Value) -> String {
    text(&object["metadata"]["resourceVersion"]).into()
}

pub fn is_after(version: &str, other: &str) -> bool {
    is_at_least(version, other) && !is_at_least(other, version)
}

/// The resource versions of an aggregated API need not be numbers. Those are only compared for equality.
pub fn is_at_least(version: &str, other: &str) -> bool {
    match (version.parse::<u64>(), other.parse::<u64>()) {
        (Ok(version), Ok(other)) => version >= other,
        _ => version == other,
    }
}
