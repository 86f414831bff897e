//! Keeps the recent versions of one cluster's objects, and finds the objects that are related to the wanted ones.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::Value;

use crate::cluster::api::FIELD_MANAGER;
use crate::json::{items, text};
use crate::verdict::Change;

const MAX_VERSIONS: usize = 20_000;
const MAX_BYTES: usize = 64 << 20;

/// How a watch has shown a version.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Sighting {
    Listed,
    Changed,
    Deleted,
}

impl Sighting {
    pub fn of(change: &Change) -> Option<Self> {
        match change {
            Change::Listed(_) => Some(Self::Listed),
            Change::Changed(_) => Some(Self::Changed),
            Change::Deleted(_) => Some(Self::Deleted),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Version {
    pub time: Timestamp,
    pub sighting: Sighting,
    pub uid: Arc<str>,
    /// Whether the object was created while it was being recorded, and this is its first version.
    pub is_creation: bool,
    /// JSON text takes a fraction of the memory of a parsed value.
    json: Arc<str>,
    /// Any pod's restart and any warning event may explain a failure, whatever they are related to.
    is_pod_or_event: bool,
}

impl Version {
    pub fn object(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

#[derive(Default)]
struct KnownObject {
    version: u64,
    /// A check selects it, or a step has written it.
    is_wanted: bool,
    /// Every owner that it has had.
    owners: HashSet<Arc<str>>,
}

pub struct VersionStore {
    began: Timestamp,
    versions: VecDeque<Version>,
    objects: HashMap<Arc<str>, KnownObject>,
    bytes: usize,
    dropped: usize,
    /// How many versions, including the dropped ones, have been reported.
    reported: usize,
}

/// What the timeline still has to show.
pub struct UnreportedVersions {
    /// Each version, with whether it is new. An earlier one is included only to compare with.
    pub versions: Vec<(Version, bool)>,
    pub related: HashSet<Arc<str>>,
    pub dropped: usize,
}

pub fn version_of(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(u64::MAX)
}

impl Default for VersionStore {
    fn default() -> Self {
        let (versions, objects) = Default::default();
        Self { began: Timestamp::now(), versions, objects, bytes: 0, dropped: 0, reported: 0 }
    }
}

impl VersionStore {
    pub fn add(&mut self, sighting: Sighting, object: &Value, is_wanted: bool, time: Timestamp) {
        let metadata = &object["metadata"];
        let uid: Arc<str> = text(&metadata["uid"]).into();
        let known = self.objects.entry(uid.clone()).or_default();
        let is_written_by_a_step = items(&metadata["managedFields"]).iter().any(|one| one["manager"] == FIELD_MANAGER);
        // The boot's own objects have that manager too, and are older. The time of a creation is in whole seconds.
        let is_young = |created: Timestamp| created.duration_since(self.began) > SignedDuration::from_secs(-1);
        let is_new = sighting != Sighting::Listed || text(&metadata["creationTimestamp"]).parse().is_ok_and(is_young);
        known.is_wanted |= is_wanted || is_written_by_a_step && is_new;
        // Several watches may show the same version.
        if known.version >= version_of(object) {
            return;
        }
        let is_creation = known.version == 0 && is_new && sighting != Sighting::Deleted;
        known.version = version_of(object);
        known.owners.extend(items(&metadata["ownerReferences"]).iter().map(|owner| text(&owner["uid"]).into()));

        let json: Arc<str> = object.to_string().into();
        self.bytes += json.len();
        let is_pod_or_event = object["apiVersion"] == "v1" && matches!(text(&object["kind"]), "Pod" | "Event");
        self.versions.push_back(Version { time, sighting, uid, is_creation, json, is_pod_or_event });
        while self.versions.len() > MAX_VERSIONS || self.bytes > MAX_BYTES {
            self.bytes -= self.versions.pop_front().map_or(0, |oldest| oldest.json.len());
            self.dropped += 1;
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Version> {
        self.versions.iter()
    }

    /// How many of the oldest versions were dropped to stay within the limits.
    pub fn dropped(&self) -> usize {
        self.dropped
    }

    /// The UIDs of the wanted objects, of their owners, and of the objects that they own, at any distance.
    pub fn related(&self) -> HashSet<Arc<str>> {
        let (mut owners, mut owned): (Links, Links) = Default::default();
        for (uid, object) in &self.objects {
            for owner in &object.owners {
                owners.entry(uid).or_default().push(owner);
                owned.entry(owner).or_default().push(uid);
            }
        }
        let wanted: Vec<_> = self.objects.iter().filter(|(_, object)| object.is_wanted).map(|(uid, _)| uid).collect();
        reachable(wanted.clone(), &owners).into_iter().chain(reachable(wanted, &owned)).collect()
    }

    pub fn take_unreported(&mut self) -> UnreportedVersions {
        let (related, reported) = (self.related(), self.reported);
        self.reported = self.dropped + self.versions.len();
        let numbered = (self.dropped..).zip(&self.versions);
        let relevant = numbered.filter(|(_, version)| version.is_pod_or_event || related.contains(&version.uid));
        let versions = relevant.map(|(number, version)| (version.clone(), number >= reported)).collect();
        UnreportedVersions { versions, related, dropped: self.dropped.saturating_sub(reported) }
    }
}

type Links<'a> = HashMap<&'a Arc<str>, Vec<&'a Arc<str>>>;

fn reachable<'a>(mut pending: Vec<&'a Arc<str>>, links: &Links<'a>) -> HashSet<Arc<str>> {
    let mut found = HashSet::new();
    while let Some(uid) = pending.pop() {
        if found.insert(uid.clone()) {
            pending.extend(links.get(uid).into_iter().flatten());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn large_objects_push_the_oldest_versions_out() {
        let mut store = VersionStore::default();
        for version in 1..=20 {
            let metadata = json!({"uid": "u", "resourceVersion": version.to_string()});
            let object = json!({"metadata": metadata, "data": "x".repeat(4 << 20)});
            store.add(Sighting::Changed, &object, true, Timestamp::now());
        }
        assert_eq!((store.all().count(), store.dropped()), (15, 5));
        assert_eq!(version_of(&store.all().last().unwrap().object()), 20);
    }

    #[test]
    fn owners_and_owned_objects_are_related_and_siblings_are_not() {
        let mut store = VersionStore::default();
        for (uid, owner) in [("app", ""), ("wanted", "app"), ("sibling", "app"), ("set", "wanted"), ("pod", "set")] {
            let owners = Vec::from_iter((!owner.is_empty()).then(|| json!({"uid": owner})));
            let object = json!({"metadata": {"uid": uid, "resourceVersion": "1", "ownerReferences": owners}});
            store.add(Sighting::Changed, &object, uid == "wanted", Timestamp::now());
        }
        assert_eq!(store.related(), ["app", "wanted", "set", "pod"].map(Into::into).into());
        assert_eq!(store.take_unreported().versions.iter().filter(|(_, is_new)| *is_new).count(), 4);
        assert!(store.take_unreported().versions.iter().all(|(_, is_new)| !is_new));
    }
}
