//! Records recent versions of the objects that checks select, for the evidence and the timeline.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::background::Background;
use crate::error::Result;
use crate::events::{Emitter, Event};
use crate::host::lock;
use crate::json::{items, key, remove_managed_fields, text};
use crate::observe::{RunObserver, Watcher};
use crate::spec::{PartialObject, Selection};
use crate::verdict::Change;

/// A larger selection probably belongs to a fleet, for which `measure` is the better tool.
const MAX_OBJECTS_FOLLOWED: usize = 20;
/// Both limits apply to each cluster.
const MAX_VERSIONS: usize = 2000;
const MAX_BYTES: usize = 16 << 20;

/// Clones share their state.
#[derive(Clone)]
pub struct ObjectHistory {
    by_cluster: Arc<Mutex<HashMap<String, ClusterHistory>>>,
    events: Emitter,
}

#[derive(Default)]
struct ClusterHistory {
    /// The selections that are already being watched.
    followed: HashSet<String>,
    versions: RecentVersions,
    /// By UID.
    objects: HashMap<String, LastVersion>,
}

/// Versions are stored as JSON text, which takes a fraction of the memory of a parsed value.
#[derive(Default)]
struct RecentVersions {
    latest: VecDeque<String>,
    bytes: usize,
    dropped: usize,
}

impl RecentVersions {
    fn push(&mut self, version: String) {
        self.bytes += version.len();
        self.latest.push_back(version);
        while self.latest.len() > MAX_VERSIONS || self.bytes > MAX_BYTES {
            self.bytes -= self.latest.pop_front().map_or(0, |oldest| oldest.len());
            self.dropped += 1;
        }
    }
}

#[derive(Default)]
struct LastVersion {
    version: u64,
    /// The status of each condition, by the condition's type.
    conditions: HashMap<String, String>,
}

impl ObjectHistory {
    pub fn new(events: Emitter) -> Self {
        Self { by_cluster: Arc::default(), events }
    }

    pub fn of(&self, cluster: &str) -> Vec<Value> {
        let history = lock(&self.by_cluster);
        let versions = history.get(cluster).into_iter().flat_map(|recorded| &recorded.versions.latest);
        versions.filter_map(|version| serde_json::from_str(version).ok()).collect()
    }

    /// How many of the cluster's oldest versions were dropped to stay within the limits.
    pub fn dropped(&self, cluster: &str) -> usize {
        lock(&self.by_cluster).get(cluster).map_or(0, |recorded| recorded.versions.dropped)
    }

    pub fn follow(
        &self,
        cluster: &str,
        partial: &PartialObject,
        observer: &RunObserver,
        background: &Background,
    ) -> Result<()> {
        let is_new = lock(&self.by_cluster).entry(cluster.into()).or_default().followed.insert(partial.to_string());
        if is_new {
            let watcher = observer.cluster_observer(cluster)?.watcher_without_schema(Selection::of(partial));
            background.spawn(self.clone().record_changes(
                cluster.into(),
                watcher,
                observer.seen_object_recorder(cluster),
            ));
        }
        Ok(())
    }

    async fn record_changes(self, cluster: String, mut watcher: Watcher, record_seen: impl Fn(&Value)) -> Result<()> {
        let mut names = HashSet::new();
        while names.len() <= MAX_OBJECTS_FOLLOWED {
            let change = watcher.next().await;
            let change_name = match change {
                Change::Listed(_) => "listed",
                Change::Changed(_) => "changed",
                Change::Deleted(_) => "deleted",
                Change::Refused(_) | Change::Forbidden(_) => break,
                _ => continue,
            };
            for object in change.objects().iter().take(MAX_OBJECTS_FOLLOWED + 1) {
                names.insert(key(object));
                record_seen(object);
                self.record(&cluster, change_name, Value::clone(object));
            }
        }
        Ok(())
    }

    fn record(&self, cluster: &str, change: &str, mut object: Value) {
        let mut history = lock(&self.by_cluster);
        let recorded = history.entry(cluster.into()).or_default();
        let last = recorded.objects.entry(text(&object["metadata"]["uid"]).into()).or_default();
        let version = text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(u64::MAX);
        // Selections can overlap, so the same version may arrive twice.
        if last.version >= version {
            return;
        }
        last.version = version;
        for entry in items(&object["status"]["conditions"]) {
            let [condition, status, reason] = ["type", "status", "reason"].map(|field| text(&entry[field]).to_owned());
            let before = last.conditions.insert(condition.clone(), status.clone());
            if before.as_ref() != Some(&status) {
                let object = format!("{} {}", text(&object["kind"]), key(&object));
                self.events.emit(Event::ConditionChanged {
                    cluster: cluster.into(),
                    object,
                    condition,
                    status,
                    reason,
                });
            }
        }
        self.events.redactor.learn(&object);
        remove_managed_fields(&mut object);
        recorded.versions.push(json!({"time": jiff::Timestamp::now(), "change": change, "object": object}).to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Redactor;

    #[test]
    fn large_objects_push_the_oldest_versions_out() {
        let history = ObjectHistory::new(Emitter::new(Redactor::default(), |_| {}));
        for version in 1..=20 {
            let metadata = json!({"uid": "u", "resourceVersion": version.to_string()});
            history.record("hub", "changed", json!({"metadata": metadata, "data": "x".repeat(1 << 20)}));
        }
        let kept = history.of("hub");
        assert_eq!((kept.len(), history.dropped("hub")), (15, 5));
        assert_eq!(kept[14]["object"]["metadata"]["resourceVersion"], "20");
    }
}
