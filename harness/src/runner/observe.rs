//! Watches that run beside every scenario, for the rules of checks and for the evidence.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::World;
use crate::env::api::Resource;
use crate::env::{Api, Cluster};
use crate::error::Result;
use crate::events::{Emitter, Event};
use crate::host::lock;
use crate::json::{items, key, text};
use crate::observe::Vantage;
use crate::spec::{Partial, Selection};
use crate::verdict::Change;

/// A selection larger than this is a fleet's, and `measure` is the way to see those.
const MAX_OBJECTS_FOLLOWED: usize = 20;
const MAX_VERSIONS: usize = 2000;

/// The latest versions of the objects that checks select, by cluster.
#[derive(Clone, Default)]
pub struct History(Arc<Mutex<HashMap<String, Past>>>);

#[derive(Default)]
struct Past {
    versions: VecDeque<Value>,
    /// By UID, the resource version last recorded: selections overlap.
    recorded: HashMap<String, u64>,
    /// By UID and type.
    conditions: HashMap<(String, String), String>,
}

impl History {
    pub fn of(&self, cluster: &str) -> Vec<Value> {
        lock(&self.0).get(cluster).map(|past| past.versions.iter().cloned().collect()).unwrap_or_default()
    }

    fn record(&self, cluster: &str, change: &str, mut object: Value, events: &Emitter) {
        let mut history = lock(&self.0);
        let past = history.entry(cluster.into()).or_default();
        let uid = text(&object["metadata"]["uid"]).to_owned();
        let version = text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(u64::MAX);
        if past.recorded.get(&uid).is_some_and(|recorded| *recorded >= version) {
            return;
        }
        past.recorded.insert(uid.clone(), version);
        for condition in items(&object["status"]["conditions"]) {
            let [condition, status, reason] =
                ["type", "status", "reason"].map(|field| text(&condition[field]).to_owned());
            if past.conditions.insert((uid.clone(), condition.clone()), status.clone()).as_ref() != Some(&status) {
                let object = format!("{} {}", text(&object["kind"]), key(&object));
                events.emit(Event::ConditionChanged { cluster: cluster.into(), object, condition, status, reason });
            }
        }
        events.redactor.learn(&object);
        object["metadata"].as_object_mut().map(|metadata| metadata.shift_remove("managedFields"));
        if past.versions.len() == MAX_VERSIONS {
            past.versions.pop_front();
        }
        past.versions.push_back(json!({"time": jiff::Timestamp::now(), "change": change, "object": object}));
    }
}

/// Calls `each` with every change to the objects of a kind. A cluster that forbids the watch is left alone.
fn each_change(
    vantage: &Arc<Vantage>,
    selection: Selection,
    each: impl Fn(&Change) + Send + 'static,
) -> impl Future<Output = Result<()>> + Send + 'static {
    let mut feed = vantage.plain_feed(selection);
    async move {
        loop {
            match feed.next().await {
                Change::Refused(_) | Change::Forbidden(_) => return Ok(()),
                change => each(&change),
            }
        }
    }
}

fn remember_kind(api: &Api, definition: &Value) {
    let spec = &definition["spec"];
    let established = |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
    if !items(&definition["status"]["conditions"]).iter().any(established) {
        return;
    }
    let (kind, plural) = (text(&spec["names"]["kind"]), text(&spec["names"]["plural"]));
    for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
        let served = GroupVersionKind::gvk(text(&spec["group"]), text(&version["name"]), kind);
        let names = ApiResource::from_gvk_with_plural(&served, plural);
        api.remember(Resource { names, namespaced: spec["scope"] == "Namespaced", watchable: true });
    }
}

impl World {
    pub(super) fn observe(&self, cluster: &Arc<Cluster>) {
        let vantage = self.observer.add(cluster);

        // A kind can come and go between two checks, and `absent` has to know that it was there.
        let api = cluster.api.clone();
        let definitions = Selection::all("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        self.spawn(each_change(&vantage, definitions, move |change| {
            change.objects().iter().for_each(|definition| remember_kind(&api, definition));
        }));

        let redactor = self.events.redactor.clone();
        self.spawn(each_change(&vantage, Selection::all("v1", "Secret"), move |change| {
            // Helm's record of a release is large and compressed; no log shows it.
            for secret in change.objects().iter().filter(|secret| secret["type"] != "helm.sh/release.v1") {
                redactor.learn(secret);
            }
        }));

        let (images, watched) = (self.images.clone(), vantage.clone());
        self.spawn(each_change(&vantage, Selection::all("v1", "Pod"), move |change| {
            lock(&watched.pods).take(change);
            change.objects().iter().for_each(|pod| images.note_pod(&watched.cluster.name, pod));
        }));

        // Set ahead, so that the first log check need not wait for it. That check tries again if this fails.
        self.spawn(async move {
            let _ = vantage.clock.set(&vantage.api).await;
            Ok(())
        });
    }

    pub fn follow_histories(&self, checked: &[(String, Partial)]) -> Result<()> {
        for (cluster, partial) in checked {
            if !lock(&self.progress).followed.insert(format!("{cluster} {partial}")) {
                continue;
            }
            let mut feed = self.observer.vantage(cluster)?.plain_feed(Selection::of(partial));
            let note = self.observer.census_taker(cluster);
            let (cluster, history, events) = (cluster.clone(), self.history.clone(), self.events.clone());
            self.spawn(async move {
                let mut names = HashSet::new();
                while names.len() <= MAX_OBJECTS_FOLLOWED {
                    let change = feed.next().await;
                    let word = match change {
                        Change::Listed(_) => "listed",
                        Change::Changed(_) => "changed",
                        Change::Deleted(_) => "deleted",
                        Change::Refused(_) | Change::Forbidden(_) => break,
                        _ => continue,
                    };
                    for object in change.objects().iter().take(MAX_OBJECTS_FOLLOWED + 1) {
                        names.insert(key(object));
                        note(object);
                        history.record(&cluster, word, Value::clone(object), &events);
                    }
                }
                Ok(())
            });
        }
        Ok(())
    }
}
