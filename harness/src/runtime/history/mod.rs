//! Records the versions of a cluster's objects, for the evidence and the report's timeline.
//!
//! It cannot know in advance which objects will turn out to own, or be owned by, those that the checks select. So it
//! records all common kinds, and `store` picks the related objects when the run ends.

mod changes;
mod store;
mod writers;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::background::Background;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::events::{Emitter, Event};
use crate::host::lock;
use crate::json::{has_condition, items, key, remove_managed_fields, text, uid};
use crate::observe::{ClusterObserver, RunObserver, Watcher};
use crate::spec::{KindAliases, PartialObject, Selection};
use crate::verdict::Change;
use store::{Sighting, VersionStore};

/// A larger selection probably belongs to a fleet, for which `measure` is the better tool.
const MAX_SELECTED_OBJECTS: usize = 20;
const MAX_OBJECTS_OF_A_KIND: usize = 1000;
const MAX_VERSIONS_IN_EVIDENCE: usize = 2000;
/// These change all the time or are large, and seldom explain anything. A check that selects one still records it.
const SKIPPED_KINDS: [&str; 5] = ["CustomResourceDefinition", "Endpoints", "EndpointSlice", "Lease", "Node"];

/// Clones share their state.
#[derive(Clone)]
pub struct ObjectHistory {
    by_cluster: Arc<Mutex<HashMap<String, ClusterHistory>>>,
    events: Emitter,
    /// Cancelled in a run that takes timings, which the watches of whole kinds would disturb.
    only_selected: CancellationToken,
}

#[derive(Default)]
struct ClusterHistory {
    /// The selections and the kinds that are already being watched.
    followed: HashSet<String>,
    versions: VersionStore,
    /// The status of each condition of the selected objects, by UID and type.
    conditions: HashMap<(String, String), String>,
    /// The resource version of those statuses, by UID.
    selected_versions: HashMap<String, u64>,
}

impl ObjectHistory {
    pub fn new(events: Emitter) -> Self {
        Self { by_cluster: Arc::default(), events, only_selected: CancellationToken::new() }
    }

    /// From now on, records only the objects that checks select.
    pub fn limit_to_selected(&self) {
        self.only_selected.cancel();
    }

    pub fn is_limited(&self) -> bool {
        self.only_selected.is_cancelled()
    }

    /// The latest versions of the selected and related objects, and how many older ones are left out.
    pub fn of(&self, cluster: &str) -> (Vec<Value>, usize) {
        let history = lock(&self.by_cluster);
        let Some(store) = history.get(cluster).map(|recorded| &recorded.versions) else { return (Vec::new(), 0) };
        let related = store.related();
        let versions: Vec<_> = store.all().filter(|version| related.contains(&version.uid)).collect();
        let skipped = versions.len().saturating_sub(MAX_VERSIONS_IN_EVIDENCE);
        let lines = versions[skipped..].iter().map(|version| {
            let mut object = version.object();
            remove_managed_fields(&mut object);
            json!({"time": version.time, "change": version.sighting, "object": object})
        });
        (lines.collect(), skipped + store.dropped())
    }

    /// Emits the changes that have not been emitted yet. It reads the cluster's audit log, to name their writers.
    pub async fn report_changes(&self, cluster: &Cluster) {
        let taken = lock(&self.by_cluster).get_mut(&cluster.name).map(|recorded| recorded.versions.take_unreported());
        let Some(unreported) = taken.filter(|unreported| !unreported.versions.is_empty()) else { return };
        let writes = if self.is_limited() { None } else { writers::AuditedWrites::read(cluster).await };
        changes::emit(&cluster.name, unreported, &writes.unwrap_or_default(), &self.events).await;
    }

    pub fn follow_selection(
        &self,
        cluster: &str,
        partial: &PartialObject,
        observer: &RunObserver,
        background: &Background,
    ) -> Result<()> {
        if self.is_new(cluster, partial.to_string()) {
            let selection = Selection::of(partial);
            let has_labels = !selection.labels.is_empty();
            let watcher = observer.cluster_observer(cluster)?.watcher_without_schema(selection);
            let (history, cluster, record_seen) =
                (self.clone(), cluster.to_owned(), observer.seen_object_recorder(cluster));
            background.spawn(for_each_sighting(watcher, MAX_SELECTED_OBJECTS, move |sighting, object| {
                record_seen(object);
                // An object that only loses the label leaves the watch in the same way as a deleted one.
                if !(has_labels && sighting == Sighting::Deleted) {
                    history.record_selected(&cluster, sighting, object);
                }
            }));
        }
        Ok(())
    }

    /// Starts to record the common built-in kinds and every custom kind. The cluster must belong to the run.
    pub fn follow_all_kinds(&self, observer: &Arc<ClusterObserver>, background: &Background) {
        let (history, observer) = (self.clone(), observer.clone());
        background.spawn(async move {
            history.only_selected.run_until_cancelled(history.record_all_kinds(&observer)).await;
            Ok(())
        });
    }

    async fn record_all_kinds(&self, observer: &Arc<ClusterObserver>) {
        let mut tasks = tokio::task::JoinSet::new();
        let mut follow = |api_version: &str, kind: &str| {
            let (history, cluster) = (self.clone(), observer.cluster.name.clone());
            if self.is_new(&cluster, format!("all {api_version} {kind}")) {
                let watcher = observer.watcher_without_schema(Selection::all(api_version, kind));
                let record = move |sighting, object: &Value| history.record(&cluster, sighting, object, false);
                tasks.spawn(for_each_sighting(watcher, MAX_OBJECTS_OF_A_KIND, record));
            }
        };
        for KindAliases { name, .. } in KindAliases::built_in().filter(|one| !SKIPPED_KINDS.contains(&&*one.name.kind))
        {
            follow(&name.api_version, &name.kind);
        }
        let mut definitions =
            observer.watcher_without_schema(Selection::all("apiextensions.k8s.io/v1", "CustomResourceDefinition"));
        loop {
            let change = definitions.next().await;
            if matches!(change, Change::Refused(_) | Change::Forbidden(_)) {
                return;
            }
            for (api_version, kind) in change.objects().iter().filter_map(|definition| stored_kind(definition)) {
                follow(&api_version, kind);
            }
        }
    }

    fn is_new(&self, cluster: &str, followed: String) -> bool {
        lock(&self.by_cluster).entry(cluster.into()).or_default().followed.insert(followed)
    }

    /// Records a version of an object. With `is_wanted`, the object and those related to it are always reported.
    fn record(&self, cluster: &str, sighting: Sighting, object: &Value, is_wanted: bool) {
        // Helm's release Secrets are large and compressed.
        if object["type"] != "helm.sh/release.v1" {
            let mut history = lock(&self.by_cluster);
            history.entry(cluster.into()).or_default().versions.add(sighting, object, is_wanted, Timestamp::now());
        }
    }

    /// Records the pods of an existing cluster that the run may read.
    pub fn record_pod_in_scope(&self, cluster: &str, change: &Change, pod: &Value) {
        if let Some(sighting) = Sighting::of(change) {
            self.record(cluster, sighting, pod, true);
        }
    }

    fn record_selected(&self, cluster: &str, sighting: Sighting, object: &Value) {
        self.events.redactor.learn(object);
        self.record(cluster, sighting, object, true);
        let mut history = lock(&self.by_cluster);
        let ClusterHistory { conditions, selected_versions, .. } = history.entry(cluster.into()).or_default();
        // Selections can overlap, so an older version may arrive after a newer one.
        let latest = selected_versions.entry(uid(object).into()).or_default();
        *latest = store::version_of(object).max(*latest);
        if store::version_of(object) < *latest {
            return;
        }
        for entry in items(&object["status"]["conditions"]) {
            let [condition, status, reason] = ["type", "status", "reason"].map(|field| text(&entry[field]).to_owned());
            let before = conditions.insert((uid(object).into(), condition.clone()), status.clone());
            if before.as_ref() != Some(&status) {
                let (cluster, object) = (cluster.into(), format!("{} {}", text(&object["kind"]), key(object)));
                self.events.emit(Event::ConditionChanged { cluster, object, condition, status, reason });
            }
        }
    }
}

/// The API version and the kind of an established CRD. Its stored version needs no conversion webhook.
fn stored_kind(definition: &Value) -> Option<(String, &str)> {
    let spec = &definition["spec"];
    let stored =
        items(&spec["versions"]).iter().find(|version| version["storage"] == true && version["served"] == true)?;
    let api_version = format!("{}/{}", text(&spec["group"]), text(&stored["name"]));
    has_condition(definition, "Established").then(|| (api_version, text(&spec["names"]["kind"])))
}

/// Ends once the watcher has shown more than `limit` different objects.
async fn for_each_sighting(mut watcher: Watcher, limit: usize, each: impl Fn(Sighting, &Value)) -> Result<()> {
    let mut names = HashSet::new();
    while names.len() <= limit {
        let change = watcher.next().await;
        if matches!(change, Change::Refused(_) | Change::Forbidden(_)) {
            break;
        }
        for (object, sighting) in change.objects().iter().take(limit + 1).zip(Sighting::of(&change).into_iter().cycle())
        {
            names.insert(key(object));
            each(sighting, object);
        }
    }
    Ok(())
}
