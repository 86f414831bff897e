//! What all clusters hold at the end of a run, and how that differs from the clean runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::secrets::has_hashed_data;
use super::tree::{Deviation, Tree, merge_entries};
use crate::json::{items, key};

/// The objects of one kind on one cluster.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stock {
    pub cluster: String,
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    /// By namespace and name.
    objects: BTreeMap<String, Tree>,
    /// Clean runs differ in the names, so only `counts` covers all objects.
    has_random_names: bool,
    /// Of all objects, and of those with each label, condition and phase. Each key is a PARTIAL's fields, in JSON.
    counts: BTreeMap<String, usize>,
    /// How often an object has come into being, where that is more than once.
    pub lives: BTreeMap<String, usize>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct World(BTreeMap<String, Stock>);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Difference {
    pub subject: String,
    pub clean: String,
    pub seen: String,
    /// The checks that tell the two apart.
    pub healthy: Value,
    pub symptom: Value,
    /// The `watch` that they read, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<Value>,
}

impl Difference {
    pub fn is_of_a_condition(&self) -> bool {
        self.subject.contains("conditions")
    }
}

impl World {
    pub fn add(&mut self, stock: Stock) {
        self.0.insert(format!("{} {} {}", stock.cluster, stock.api_version, stock.kind), stock);
    }

    pub fn stocks_mut(&mut self) -> impl Iterator<Item = &mut Stock> {
        self.0.values_mut()
    }

    /// Keeps what `other` has too.
    pub fn merge(&mut self, other: &Self) {
        for (name, stock) in &other.0 {
            self.0.entry(name.clone()).or_insert_with(|| stock.emptied());
        }
        for (name, stock) in &mut self.0 {
            stock.merge(other.0.get(name).unwrap_or(&Stock::default()));
        }
    }

    /// Conditions first: that is where symptoms mostly are.
    pub fn differences(&self, seen: &Self) -> Vec<Difference> {
        let mut differences = Vec::new();
        for (name, clean) in &self.0 {
            differences.extend(clean.differences(seen.0.get(name).unwrap_or(&Stock::default())));
        }
        for (_, new) in seen.0.iter().filter(|(name, _)| !self.0.contains_key(*name)) {
            differences.extend(new.emptied().differences(new));
        }
        differences.sort_by_key(|difference| !difference.is_of_a_condition());
        differences
    }

    /// A condition that has another status in `other`. Masking that would hide what a search looks for.
    pub fn disagreement(&self, other: &Self) -> Option<Difference> {
        let is_a_status = |subject: &str| subject.contains(".conditions[") && subject.ends_with("].status");
        self.differences(other).into_iter().find(|difference| is_a_status(&difference.subject))
    }
}

impl Stock {
    pub fn new(cluster: &str, names: &kube::core::ApiResource) -> Self {
        let (api_version, kind, plural) = (names.api_version.clone(), names.kind.clone(), names.plural.clone());
        Self { cluster: cluster.into(), api_version, kind, plural, ..Self::default() }
    }

    fn emptied(&self) -> Self {
        let Self { cluster, api_version, kind, plural, .. } = self.clone();
        Self { cluster, api_version, kind, plural, ..Self::default() }
    }

    pub fn add(&mut self, object: &Value) {
        let Some(tree) = Tree::of(object) else { return };
        let kept = tree.to_value().unwrap_or_default();
        let mut facts = vec![json!({})];
        for (label, value) in kept["metadata"]["labels"].as_object().into_iter().flatten() {
            facts.push(json!({"metadata": {"labels": {label: value}}}));
        }
        facts.extend(items(&kept["status"]["conditions"]).iter().map(|one| json!({"status": {"conditions": [one]}})));
        facts.extend(kept["status"].get("phase").map(|phase| json!({"status": {"phase": phase}})));
        for fact in facts {
            *self.counts.entry(fact.to_string()).or_default() += 1;
        }
        self.objects.insert(key(object), tree);
    }

    fn merge(&mut self, other: &Self) {
        self.has_random_names |= merge_entries(&mut self.objects, &other.objects) || other.has_random_names;
        self.counts.retain(|fact, count| other.counts.get(fact) == Some(count));
        for (id, &lives) in &other.lives {
            let most = self.lives.entry(id.clone()).or_default();
            *most = lives.max(*most);
        }
    }

    fn differences(&self, seen: &Self) -> Vec<Difference> {
        let mut differences = Vec::new();
        for (id, clean) in &self.objects {
            let Some(seen) = seen.objects.get(id) else {
                let gone = self.difference(id, "exists", "does not exist");
                differences.push(self.wanting(self.partial(id, json!({})), true, gone));
                continue;
            };
            differences.extend(Tree::deviations(Some(clean), Some(seen)).into_iter().map(|one| self.of_field(id, one)));
        }
        if self.has_random_names {
            differences.extend(self.counts.iter().filter_map(|(fact, &clean)| self.of_count(fact, clean, seen)));
        } else if !self.may_have_spares() {
            let new = seen.objects.iter().filter(|(id, _)| !self.objects.contains_key(*id));
            differences.extend(new.map(|(id, tree)| self.of_new_object(id, tree)));
        }
        differences.extend(seen.lives.iter().filter_map(|(id, &lives)| self.of_lives(id, lives)));
        differences
    }

    /// A client that has lost track of its request makes another, and Kubernetes collects the first.
    fn may_have_spares(&self) -> bool {
        self.kind == "CertificateSigningRequest"
    }

    fn of_field(&self, id: &str, Deviation { path, clean, seen, mut partial }: Deviation) -> Difference {
        let shown = |value: &Option<Value>| value.as_ref().map_or("not there".into(), Value::to_string);
        let difference = self.difference(&format!("{id} {path}"), &shown(&clean), &shown(&seen));
        let hashes =
            partial.as_object_mut().filter(|_| self.kind == "Secret").and_then(|fields| fields.shift_remove("data"));
        let mut difference = self.wanting(self.partial(id, partial), clean.is_some(), difference);
        if let Some(hashes) = hashes {
            for check in [&mut difference.healthy, &mut difference.symptom] {
                check["where"] = has_hashed_data(id, &hashes).into();
            }
        }
        difference
    }

    fn of_new_object(&self, id: &str, tree: &Tree) -> Difference {
        let mut partial = self.partial(id, json!({}));
        let mut name = id.to_owned();
        if let Some(prefix) = tree.to_value().unwrap_or_default()["metadata"]["generateName"].as_str() {
            partial = self.partial("", json!({"metadata": {"generateName": prefix}}));
            name = format!("{prefix}*");
        }
        self.wanting(partial, false, self.difference(&name, "does not exist", "exists"))
    }

    fn of_count(&self, fact: &str, clean: usize, seen: &Self) -> Option<Difference> {
        let seen = seen.counts.get(fact).copied().unwrap_or_default();
        if seen == clean || seen > clean && self.may_have_spares() {
            return None;
        }
        let partial = self.partial("", serde_json::from_str(fact).ok()?);
        let check = |count: Value| json!({"cluster": self.cluster, "object": partial, "count": count});
        let (healthy, symptom) = split_count(clean, seen);
        let what = if fact == "{}" { "count".into() } else { format!("count with {fact}") };
        let difference = self.difference(&what, &clean.to_string(), &seen.to_string());
        Some(Difference { healthy: check(healthy), symptom: check(symptom), ..difference })
    }

    fn of_lives(&self, id: &str, seen: usize) -> Option<Difference> {
        let clean = self.lives.get(id).copied().unwrap_or(1);
        if seen <= clean {
            return None;
        }
        let name = format!("lives of {} {id} on {}", self.kind, self.cluster);
        let (healthy, symptom) = split_count(clean, seen);
        Some(Difference {
            healthy: json!({"seen": name, "count": healthy}),
            symptom: json!({"seen": name, "count": symptom}),
            watch: Some(json!({"as": name, "cluster": self.cluster, "object": self.partial(id, json!({}))})),
            ..self.difference(&format!("{id} times made"), &clean.to_string(), &seen.to_string())
        })
    }

    /// Without its checks.
    fn difference(&self, what: &str, clean: &str, seen: &str) -> Difference {
        Difference {
            subject: format!("{}: {} {what}", self.cluster, self.kind),
            clean: clean.into(),
            seen: seen.into(),
            healthy: Value::Null,
            symptom: Value::Null,
            watch: None,
        }
    }

    /// `is_clean` says which side has an object that matches `partial`. The other has none.
    fn wanting(&self, partial: Value, is_clean: bool, difference: Difference) -> Difference {
        let [there, absent] = ["object", "absent"].map(|form| json!({"cluster": self.cluster, form: partial}));
        let (healthy, symptom) = if is_clean { (there, absent) } else { (absent, there) };
        Difference { healthy, symptom, ..difference }
    }

    /// Of the object `id`, or of any if that is empty.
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

/// A `count` for the clean side, and one for all that lies beyond it on the side of `seen`.
fn split_count(clean: usize, seen: usize) -> (Value, Value) {
    if seen > clean {
        (json!({"min": 0, "max": clean}), json!({"min": clean + 1}))
    } else {
        (json!({"min": clean}), json!({"min": 0, "max": clean - 1}))
    }
}

#[cfg(test)]
mod tests {
    use kube::core::{ApiResource, GroupVersionKind};

    use super::*;

    /// Each object is a name and the status of its condition.
    fn world(kind: &str, objects: &[(&str, &str)]) -> World {
        let mut stock = Stock::new("hub", &ApiResource::from_gvk(&GroupVersionKind::gvk("g", "v1", kind)));
        for (name, status) in objects {
            let conditions = json!([{"type": "Ready", "status": status}]);
            stock.add(&json!({"metadata": {"namespace": "n", "name": name}, "status": {"conditions": conditions}}));
        }
        let mut world = World::default();
        world.add(stock);
        world
    }

    fn lines(clean: &World, seen: &World) -> Vec<String> {
        let line = |one: Difference| format!("{}: {}, {}", one.subject, one.clean, one.seen);
        clean.differences(seen).into_iter().map(line).collect()
    }

    #[test]
    fn named_objects_are_compared_one_by_one() {
        let (clean, seen) = (world("K", &[("a", "True"), ("b", "True")]), world("K", &[("b", "False"), ("c", "True")]));
        assert!(lines(&clean, &clean).is_empty());
        assert_eq!(
            lines(&clean, &seen),
            [
                r#"hub: K n/b .status.conditions[Ready].status: "True", "False""#,
                "hub: K n/a: exists, does not exist",
                "hub: K n/c: does not exist, exists",
            ]
        );
        let gone = json!({"apiVersion": "g/v1", "kind": "K", "metadata": {"namespace": "n", "name": "a"}});
        assert_eq!(clean.differences(&seen)[1].symptom, json!({"cluster": "hub", "absent": gone}));
        assert!(clean.disagreement(&seen).is_some() && clean.disagreement(&world("K", &[])).is_none());
        assert_eq!(lines(&clean, &World::default()).len(), 2, "a kind that is not served has no objects");
        assert_eq!(lines(&World::default(), &clean).len(), 2);
    }

    #[test]
    fn objects_with_random_names_are_counted() {
        for (kind, of_a_spare) in [("K", 1), ("CertificateSigningRequest", 0)] {
            let mut clean = world(kind, &[("x1", "True")]);
            clean.merge(&world(kind, &[("x2", "True")]));
            assert!(lines(&clean, &world(kind, &[("x3", "True")])).is_empty());
            assert_eq!(lines(&clean, &world(kind, &[("x3", "True"), ("x4", "False")])).len(), of_a_spare);
            let unready = clean.differences(&world(kind, &[("x3", "False")]));
            assert_eq!(
                unready.iter().map(|one| &one.symptom["count"]).collect::<Vec<_>>(),
                [&json!({"min": 0, "max": 0})]
            );
        }
    }

    #[test]
    fn an_object_may_be_made_as_often_as_in_any_clean_run() {
        let made = |times: usize| {
            let mut world = world("K", &[("a", "True")]);
            world.stocks_mut().for_each(|stock| stock.lives.extend([("n/a".into(), times)]));
            world
        };
        let mut clean = world("K", &[("a", "True")]);
        assert_eq!(lines(&clean, &made(2)), ["hub: K n/a times made: 1, 2"]);
        clean.merge(&made(2));
        assert_eq!([lines(&clean, &made(2)).len(), lines(&clean, &made(3)).len()], [0, 1]);
    }
}
