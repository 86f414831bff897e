//! Records the objects in all clusters, and lists how they differ from the clean runs. Each difference comes with the
//! checks that detect it in a finding. [`ObservedState`] is stored as clean.json.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fields::{ComparableValue, DifferingField, merge_entries};
use super::secret_hashes::has_hashed_data;
use crate::json::{items, key};
use crate::search::trace::TraceEntry;

const MISSING: &str = "does not exist";
const NO_FIELD: &str = "not there";

/// The objects of one kind on one cluster.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectsOfKind {
    pub cluster: String,
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    /// The key is `namespace/name`.
    objects: BTreeMap<String, ComparableValue>,
    /// The names differ between the clean runs, so only `counts` covers all objects.
    has_random_names: bool,
    /// The number of all objects, and of the objects with each label, condition and phase. Each key is the JSON of the
    /// fields that the counted objects share.
    counts: BTreeMap<String, usize>,
    /// How many times each object was created, for the objects that were recreated.
    #[serde(rename = "lives")]
    creations: BTreeMap<String, usize>,
    /// The objects that have been deleted, and do not exist now.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    deleted: BTreeSet<String>,
}

/// The objects of every kind on every cluster.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct ObservedState(BTreeMap<String, ObjectsOfKind>);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct StateDifference {
    pub subject: String,
    pub clean: String,
    pub seen: String,
    /// A check that is true in the clean runs.
    pub healthy: Value,
    /// A check that is true when this difference is present.
    pub symptom: Value,
    /// The body of the `watch` step that those checks read, if they need one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<Value>,
}

impl StateDifference {
    pub fn headline(&self) -> String {
        format!("{} differs", self.subject)
    }

    pub fn with_value(&self) -> String {
        format!("{} is {}", self.subject, self.seen)
    }

    /// Whether only fields differ, and one of them has a new value. That is what a controller's timer usually causes.
    pub fn may_come_from_a_timer(all: &[Self]) -> bool {
        all.iter().all(|one| one.subject.contains(" .")) && all.iter().any(|one| one.seen != NO_FIELD)
    }

    pub fn is_in_a_condition(&self) -> bool {
        self.subject.contains("conditions")
    }
}

impl ObservedState {
    pub fn add(&mut self, objects: ObjectsOfKind) {
        self.0.insert(format!("{} {} {}", objects.cluster, objects.api_version, objects.kind), objects);
    }

    /// Notes which objects were recreated or deleted during `trace`.
    pub fn add_history(&mut self, trace: &[TraceEntry]) {
        let named = Vec::from_iter(
            trace.iter().filter(|entry| !entry.name.is_empty() && (entry.has_changed || entry.is_deletion())),
        );
        for objects in self.0.values_mut() {
            for entry in
                named.iter().filter(|entry| entry.cluster == objects.cluster && entry.resource == objects.plural)
            {
                let (id, is_creation) = (entry.object(), entry.status == 201);
                if entry.is_deletion() && !objects.objects.contains_key(&id) {
                    objects.deleted.insert(id.clone());
                }
                // An object whose first entry is not a create existed before the trace began.
                *objects.creations.entry(id).or_insert(usize::from(!is_creation)) += usize::from(is_creation);
            }
            objects.creations.retain(|_, count| *count > 1);
        }
    }

    /// Adds the creations before a run's rewind, which `start` has, so that the counts cover the same steps as a clean run's.
    pub fn add_creations_of(&mut self, start: &Self) {
        for (objects, then) in self.0.iter_mut().filter_map(|(name, objects)| Some((objects, start.0.get(name)?))) {
            for (id, count) in &mut objects.creations {
                // An object that existed at the start is counted once already.
                *count += then.creations.get(id).copied().unwrap_or(1) - usize::from(!then.deleted.contains(id));
            }
        }
    }

    /// Keeps only what this state has in common with `other`.
    pub fn merge(&mut self, other: &Self) {
        for (name, objects) in &other.0 {
            self.0.entry(name.clone()).or_insert_with(|| objects.empty_copy());
        }
        for (name, objects) in &mut self.0 {
            objects.merge(other.0.get(name).unwrap_or(&ObjectsOfKind::default()));
        }
    }

    /// Lists how `seen` differs from this state. Status conditions come first, because most symptoms show there.
    pub fn differences(&self, seen: &Self) -> Vec<StateDifference> {
        let mut differences = Vec::new();
        for (name, clean) in &self.0 {
            differences.extend(clean.differences(seen.0.get(name).unwrap_or(&ObjectsOfKind::default())));
        }
        for (_, new) in seen.0.iter().filter(|(name, _)| !self.0.contains_key(*name)) {
            differences.extend(new.empty_copy().differences(new));
        }
        differences.sort_by_key(|difference| !difference.is_in_a_condition());
        differences
    }

    /// Like [`Self::differences`], but accepts whatever is already as it is in the `next` state of the clean runs, which
    /// follows by a controller's timer alone. A fault makes a run late, so that timer may have fired already.
    pub fn differences_unless_early(&self, next: &Self, seen: &Self) -> Vec<StateDifference> {
        let (mut differences, from_next) = (self.differences(seen), next.differences(seen));
        differences
            .retain(|own| own.seen == MISSING || from_next.iter().any(|other| own.subject.starts_with(&other.subject)));
        differences
    }

    /// Whether all `differences` from this state are in fields that a controller's timer changes before the `next` one.
    /// A fault may leave such a field at a third value until then.
    pub fn are_pending_until(&self, next: &Self, differences: &[StateDifference]) -> bool {
        let changes = self.differences(next);
        let changes_later = |subject: &str| changes.iter().any(|change| subject.starts_with(&change.subject));
        differences.iter().all(|one| one.seen != MISSING && changes_later(&one.subject))
    }

    /// Finds a condition whose status differs in `other`. Ignoring such a condition would hide the very symptoms that
    /// a search looks for.
    pub fn disagreement(&self, other: &Self) -> Option<StateDifference> {
        let is_a_status = |subject: &str| subject.contains(".conditions[") && subject.ends_with("].status");
        self.differences(other).into_iter().find(|difference| is_a_status(&difference.subject))
    }
}

impl ObjectsOfKind {
    pub fn new(cluster: &str, names: &kube::core::ApiResource) -> Self {
        let (api_version, kind, plural) = (names.api_version.clone(), names.kind.clone(), names.plural.clone());
        Self { cluster: cluster.into(), api_version, kind, plural, ..Self::default() }
    }

    fn empty_copy(&self) -> Self {
        let Self { cluster, api_version, kind, plural, .. } = self.clone();
        Self { cluster, api_version, kind, plural, ..Self::default() }
    }

    pub fn add(&mut self, object: &Value) {
        let Some(tree) = ComparableValue::of(object) else { return };
        let kept = tree.to_value().unwrap_or_default();
        let mut groups = vec![json!({})];
        for (label, value) in kept["metadata"]["labels"].as_object().into_iter().flatten() {
            groups.push(json!({"metadata": {"labels": {label: value}}}));
        }
        groups.extend(items(&kept["status"]["conditions"]).iter().map(|one| json!({"status": {"conditions": [one]}})));
        groups.extend(kept["status"].get("phase").map(|phase| json!({"status": {"phase": phase}})));
        for group in groups {
            *self.counts.entry(group.to_string()).or_default() += 1;
        }
        self.objects.insert(key(object), tree);
    }

    fn merge(&mut self, other: &Self) {
        self.has_random_names |= merge_entries(&mut self.objects, &other.objects) || other.has_random_names;
        self.deleted.retain(|id| other.deleted.contains(id));
        self.counts.retain(|group, count| other.counts.get(group) == Some(count));
        for (id, &creations) in &other.creations {
            let most = self.creations.entry(id.clone()).or_default();
            *most = creations.max(*most);
        }
    }

    fn differences(&self, seen: &Self) -> Vec<StateDifference> {
        let mut differences = Vec::new();
        for (id, clean) in &self.objects {
            let Some(seen) = seen.objects.get(id) else {
                let gone = self.difference(id, "exists", MISSING);
                differences.push(self.with_existence_checks(self.partial(id, json!({})), true, gone));
                continue;
            };
            differences.extend(
                ComparableValue::differences(Some(clean), Some(seen))
                    .into_iter()
                    .map(|one| self.field_difference(id, one)),
            );
        }
        for id in self.deleted.iter().filter(|id| seen.objects.contains_key(*id)) {
            let left_over = self.difference(id, "is deleted", "is left over");
            differences.push(self.with_existence_checks(self.partial(id, json!({})), false, left_over));
        }
        if self.has_random_names {
            differences
                .extend(self.counts.iter().filter_map(|(group, &clean)| self.count_difference(group, clean, seen)));
        } else if !self.may_have_leftovers() {
            let new =
                seen.objects.iter().filter(|(id, _)| !self.objects.contains_key(*id) && !self.deleted.contains(*id));
            differences.extend(new.map(|(id, tree)| self.new_object_difference(id, tree)));
        }
        differences
            .extend(seen.creations.iter().filter_map(|(id, &creations)| self.creations_difference(id, creations)));
        differences
    }

    /// A client that has lost track of its CSR creates another one, and Kubernetes garbage-collects the first.
    fn may_have_leftovers(&self) -> bool {
        self.kind == "CertificateSigningRequest"
    }

    fn field_difference(
        &self,
        id: &str,
        DifferingField { path, clean, seen, mut partial }: DifferingField,
    ) -> StateDifference {
        let shown = |value: &Option<Value>| value.as_ref().map_or(NO_FIELD.into(), Value::to_string);
        let difference = self.difference(&format!("{id} {path}"), &shown(&clean), &shown(&seen));
        let hashes =
            partial.as_object_mut().filter(|_| self.kind == "Secret").and_then(|fields| fields.shift_remove("data"));
        let mut difference = self.with_existence_checks(self.partial(id, partial), clean.is_some(), difference);
        if let Some(hashes) = hashes {
            for check in [&mut difference.healthy, &mut difference.symptom] {
                check["where"] = has_hashed_data(id, &hashes).into();
            }
        }
        difference
    }

    fn new_object_difference(&self, id: &str, tree: &ComparableValue) -> StateDifference {
        let mut partial = self.partial(id, json!({}));
        let mut name = id.to_owned();
        if let Some(prefix) = tree.to_value().unwrap_or_default()["metadata"]["generateName"].as_str() {
            partial = self.partial("", json!({"metadata": {"generateName": prefix}}));
            name = format!("{prefix}*");
        }
        self.with_existence_checks(partial, false, self.difference(&name, MISSING, "exists"))
    }

    fn count_difference(&self, group: &str, clean: usize, seen: &Self) -> Option<StateDifference> {
        let seen = seen.counts.get(group).copied().unwrap_or_default();
        if seen == clean || seen > clean && self.may_have_leftovers() {
            return None;
        }
        let partial = self.partial("", serde_json::from_str(group).ok()?);
        let check = |count: Value| json!({"cluster": self.cluster, "object": partial, "count": count});
        let (healthy, symptom) = split_count(clean, seen);
        let what = if group == "{}" { "count".into() } else { format!("count with {group}") };
        let difference = self.difference(&what, &clean.to_string(), &seen.to_string());
        Some(StateDifference { healthy: check(healthy), symptom: check(symptom), ..difference })
    }

    fn creations_difference(&self, id: &str, seen: usize) -> Option<StateDifference> {
        let clean = self.creations.get(id).copied().unwrap_or(1);
        if seen <= clean {
            return None;
        }
        let name = format!("lives of {} {id} on {}", self.kind, self.cluster);
        let (healthy, symptom) = split_count(clean, seen);
        Some(StateDifference {
            healthy: json!({"seen": name, "count": healthy}),
            symptom: json!({"seen": name, "count": symptom}),
            watch: Some(json!({"as": name, "cluster": self.cluster, "object": self.partial(id, json!({}))})),
            ..self.difference(&format!("{id} times made"), &clean.to_string(), &seen.to_string())
        })
    }

    /// A difference whose checks are yet to be filled in.
    fn difference(&self, what: &str, clean: &str, seen: &str) -> StateDifference {
        StateDifference {
            subject: format!("{}: {} {what}", self.cluster, self.kind),
            clean: clean.into(),
            seen: seen.into(),
            healthy: Value::Null,
            symptom: Value::Null,
            watch: None,
        }
    }

    /// Adds checks for an object that matches `partial`. It exists either only in the clean runs, or only in the trial.
    fn with_existence_checks(
        &self,
        partial: Value,
        exists_when_clean: bool,
        difference: StateDifference,
    ) -> StateDifference {
        let [present, absent] = ["object", "absent"].map(|form| json!({"cluster": self.cluster, form: partial}));
        let (healthy, symptom) = if exists_when_clean { (present, absent) } else { (absent, present) };
        StateDifference { healthy, symptom, ..difference }
    }

    /// A partial object with `fields` that selects the object `id`, or any object of this kind if `id` is empty.
    fn partial(&self, id: &str, fields: Value) -> Value {
        let mut partial = json!({"apiVersion": self.api_version, "kind": self.kind});
        for (name, field) in fields.as_object().into_iter().flatten() {
            partial[name] = field.clone();
        }
        let (namespace, name) = id.split_once('/').unwrap_or(("", id));
        for (field, value) in [("namespace", namespace), ("name", name)] {
            if !value.is_empty() {
                partial["metadata"][field] = value.into();
            }
        }
        partial
    }
}

/// Returns the `count` of the healthy check and that of the symptom check. The symptom's range starts next to `clean`,
/// on the side of `seen`.
fn split_count(clean: usize, seen: usize) -> (Value, Value) {
    if seen > clean {
        (json!({"min": 0, "max": clean}), json!({"min": clean + 1}))
    } else {
        (json!({"min": clean}), json!({"min": 0, "max": clean - 1}))
    }
}
