//! Watches that run beside every scenario, for the rules of checks and for the evidence.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use serde_json::{Value, json};

use super::{Emitter, Event, World};
use crate::check::{Change, feed};
use crate::cluster::api::{items, key, text};
use crate::cluster::{Api, Cluster};
use crate::error::Result;
use crate::host::lock;
use crate::scenario::Partial;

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

/// Calls `each` with every version of every object of a kind. A cluster that forbids the watch is left alone.
fn each_object(
    api: &Api,
    api_version: &str,
    kind: &str,
    each: impl Fn(&Value) + Send + 'static,
) -> impl Future<Output = Result<()>> + Send + 'static {
    let mut changes = feed(api, &Partial(json!({"apiVersion": api_version, "kind": kind})));
    async move {
        loop {
            match changes.next().await {
                Some(Change::Listed(objects)) => objects.iter().for_each(&each),
                Some(Change::Changed(object) | Change::Deleted(object)) => each(&object),
                Some(Change::Refused(_)) | None => return Ok(()),
                Some(_) => {}
            }
        }
    }
}

impl World {
    pub(super) fn observe(&self, cluster: &Cluster) {
        // A kind can come and go between two checks, and `absent` has to know that it was there.
        let api = cluster.api.clone();
        self.spawn(each_object(
            &cluster.api,
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            move |definition| {
                let spec = &definition["spec"];
                let established =
                    |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
                if items(&definition["status"]["conditions"]).iter().any(established) {
                    for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
                        let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                        api.remember(
                            &api_version,
                            text(&spec["names"]["kind"]),
                            text(&spec["names"]["plural"]),
                            spec["scope"] == "Namespaced",
                        );
                    }
                }
            },
        ));

        let redactor = self.events.redactor.clone();
        self.spawn(each_object(&cluster.api, "v1", "Secret", move |secret| {
            // Helm's record of a release is large and compressed; no log shows it.
            if secret["type"] != "helm.sh/release.v1" {
                redactor.learn(secret);
            }
        }));

        let (images, name) = (self.images.clone(), cluster.name.clone());
        self.spawn(each_object(&cluster.api, "v1", "Pod", move |pod| images.note_pod(&name, pod)));
    }

    pub fn follow_histories(&self, checked: &[(String, Partial)]) -> Result<()> {
        for (cluster, partial) in checked {
            if !lock(&self.progress).followed.insert(format!("{cluster} {partial}")) {
                continue;
            }
            let mut changes = feed(&self.cluster(cluster)?.api, partial);
            let (cluster, history, events) = (cluster.clone(), self.history.clone(), self.events.clone());
            self.spawn(async move {
                let mut names = std::collections::HashSet::new();
                while names.len() <= MAX_OBJECTS_FOLLOWED {
                    let (change, objects) = match changes.next().await {
                        Some(Change::Listed(objects)) => ("listed", objects),
                        Some(Change::Changed(object)) => ("changed", vec![object]),
                        Some(Change::Deleted(object)) => ("deleted", vec![object]),
                        Some(Change::Refused(_)) | None => break,
                        Some(_) => continue,
                    };
                    for object in objects.into_iter().take(MAX_OBJECTS_FOLLOWED + 1) {
                        names.insert(key(&object));
                        history.record(&cluster, change, object, &events);
                    }
                }
                Ok(())
            });
        }
        Ok(())
    }
}
