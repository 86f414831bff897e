//! What a run has ever come across. A check that finds nothing may be right, or may be looking in the wrong place.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::error::nearest;
use crate::expr::{Known, Reach};
use crate::json::text;
use crate::spec::Selection;

/// Any shorter key is near any other.
const SHORTEST_KEY_TO_CORRECT: usize = 4;

#[derive(Default)]
pub struct Census {
    kinds: HashMap<KindInCluster, Population>,
}

#[derive(PartialEq, Eq, Hash)]
struct KindInCluster {
    cluster: String,
    kind: String,
}

#[derive(Default)]
struct Population {
    /// Each name, namespace and set of labels that there has been, by its own text.
    identities: HashMap<String, Value>,
    fields: Fields,
}

/// The fields that there have been, with the elements of a list merged.
#[derive(Default)]
struct Fields(HashMap<String, Fields>);

/// A reason to doubt a pass, which the rest of the run may still clear.
#[derive(Clone, Debug)]
pub struct Suspicion {
    /// The check, in words.
    pub check: String,
    pub cluster: String,
    pub selection: Selection,
    pub reason: Reason,
}

#[derive(Clone, Debug)]
pub enum Reason {
    NothingSelected,
    NeverHad(Reach),
    Slip(String),
}

impl Census {
    pub fn note(&mut self, cluster: &str, object: &Value) {
        let kind = KindInCluster { cluster: cluster.into(), kind: text(&object["kind"]).into() };
        let population = self.kinds.entry(kind).or_default();
        let [name, namespace, labels] = ["name", "namespace", "labels"].map(|key| &object["metadata"][key]);
        let identity = json!({"metadata": {"name": name, "namespace": namespace, "labels": labels}});
        population.identities.insert(identity.to_string(), identity);
        population.fields.add(object);
    }

    /// What to tell the user, unless the run has cleared the suspicion.
    pub fn warning(&self, suspicion: &Suspicion) -> Option<String> {
        let Suspicion { check, cluster, selection, reason } = suspicion;
        let nobody = Population::default();
        let kind = KindInCluster { cluster: cluster.clone(), kind: selection.kind.clone() };
        let population = self.kinds.get(&kind).unwrap_or(&nobody);
        let cause = match reason {
            Reason::NothingSelected if selection.is_whole_kind() => return None,
            Reason::NothingSelected if population.identities.values().any(|one| selection.selects(one)) => return None,
            Reason::NothingSelected => "it never selected any object; check its name, namespace and labels".into(),
            Reason::NeverHad(reach) => population.fields.complaint(reach, &selection.kind)?,
            Reason::Slip(cause) => cause.clone(),
        };
        Some(format!("{check}: {cause}"))
    }
}

impl Fields {
    fn add(&mut self, value: &Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    self.add(item);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields.iter().filter(|(name, _)| *name != "managedFields") {
                    self.0.entry(name.clone()).or_default().add(field);
                }
            }
            _ => {}
        }
    }

    fn complaint(&self, reach: &Reach, kind: &str) -> Option<String> {
        let (name, parents) = reach.path.split_last()?;
        let siblings = parents.iter().try_fold(self, |fields, parent| fields.0.get(parent));
        if reach.known == Known::Declared || siblings.is_some_and(|siblings| siblings.0.contains_key(name)) {
            return None;
        }
        let never_had = format!("no {kind} ever had `{}`", reach.path.join("."));
        match siblings.and_then(|siblings| nearest(name, siblings.0.keys())) {
            Some(near) if name.len() >= SHORTEST_KEY_TO_CORRECT => Some(format!("{never_had}; did you mean `{near}`?")),
            _ if reach.known == Known::Undeclared => Some(format!("{never_had}, and its schema does not name it")),
            _ => None,
        }
    }
}
