//! Remembers the objects that a run has seen, to tell whether a check that finds nothing looks in the wrong place.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::likely_mistakes::{Hint, LikelyMistake, MistakeReason};
use super::well_known;
use crate::error::UnknownName;
use crate::expr::{FieldAccess, FieldDeclaration};
use crate::json::{items, text};
use crate::spec::Selection;
use crate::typo::is_typo;

#[derive(Default)]
pub struct SeenObjects {
    kinds: HashMap<KindInCluster, SeenKind>,
}

#[derive(PartialEq, Eq, Hash)]
struct KindInCluster {
    cluster: String,
    kind: String,
}

#[derive(Default)]
struct SeenKind {
    /// Every combination of name, namespace and labels seen so far, keyed by its JSON text.
    identities: HashMap<String, Value>,
    fields: SeenFields,
    condition_types: BTreeSet<String>,
}

/// The fields seen so far. The elements of a list are merged into one.
#[derive(Default)]
struct SeenFields(HashMap<String, SeenFields>);

impl SeenObjects {
    pub fn note(&mut self, cluster: &str, object: &Value) {
        let kind = KindInCluster { cluster: cluster.into(), kind: text(&object["kind"]).into() };
        let seen = self.kinds.entry(kind).or_default();
        let [name, namespace, labels] = ["name", "namespace", "labels"].map(|key| &object["metadata"][key]);
        let identity = json!({"metadata": {"name": name, "namespace": namespace, "labels": labels}});
        seen.identities.insert(identity.to_string(), identity);
        seen.fields.add(object);
        let types = items(&object["status"]["conditions"]).iter().filter_map(|condition| condition["type"].as_str());
        seen.condition_types.extend(types.map(Into::into));
    }

    fn seen_kind(&self, cluster: &str, selection: &Selection) -> Option<&SeenKind> {
        self.kinds.get(&KindInCluster { cluster: cluster.into(), kind: selection.kind.clone() })
    }

    /// Whether the run has seen an object that `selection` selects.
    pub fn has_selected(&self, cluster: &str, selection: &Selection) -> bool {
        self.seen_kind(cluster, selection)
            .is_some_and(|seen| seen.identities.values().any(|one| selection.selects(one)))
    }

    /// Describes the mistake, or returns `None` if the run has ruled it out.
    pub(super) fn hint(&self, LikelyMistake { cluster, selection, reason, .. }: &LikelyMistake) -> Option<Hint> {
        let empty = SeenKind::default();
        let seen = self.seen_kind(cluster, selection).unwrap_or(&empty);
        match reason {
            MistakeReason::CloseObject(_) if self.has_selected(cluster, selection) => None,
            MistakeReason::CloseObject(close) => {
                Some(Hint::typo(format!("it never selected any object, but {}", close.description)))
            }
            MistakeReason::FieldNeverSeen { access, decides_result } => seen
                .fields
                .hint(access, &selection.kind)
                .filter(|hint| hint.is_typo || *decides_result && self.has_selected(cluster, selection)),
            MistakeReason::ConditionType { name, expects_not_true } => {
                seen.condition_hint(selection, name, *expects_not_true)
            }
            MistakeReason::ConditionNeverSeen(name) => {
                let is_known = seen.condition_types.contains(name) || well_known::condition_types(selection).is_some();
                let unknown = UnknownName::new("type", name, &seen.condition_types);
                (!is_known).then(|| Hint::missing(format!("no {} ever had that condition: {unknown}", selection.kind)))
            }
            MistakeReason::NearMiss(hint) => Some(hint.clone()),
        }
    }
}

/// Describes a field among `reaches` that `object` has in another spelling.
pub fn misspelt_field(accesses: &[FieldAccess], object: &Value) -> Option<String> {
    let mut fields = SeenFields::default();
    fields.add(object);
    accesses
        .iter()
        .filter_map(|access| fields.hint(access, text(&object["kind"])))
        .find(|hint| hint.is_typo)
        .map(|hint| hint.text)
}

impl SeenKind {
    fn condition_hint(&self, selection: &Selection, name: &str, expects_not_true: bool) -> Option<Hint> {
        if self.condition_types.contains(name) {
            return None;
        }
        let never_had = format!("no {} ever had a condition `{name}`", selection.kind);
        if let Some(known) = well_known::condition_types(selection) {
            // A type with a domain belongs to an extension, such as a readiness gate.
            let is_known = known.contains(&name) || name.contains('/');
            let choices = || known.iter().map(|known| format!("`{known}`")).collect::<Vec<_>>().join(", ");
            return (!is_known).then(|| match known {
                [] => Hint::typo(format!("{never_had}; Kubernetes gives this kind no conditions")),
                _ => Hint::typo(format!("{never_had}; its types are {}", choices())),
            });
        }
        // Many APIs put the kind before the type, as in ManagedClusterConditionAvailable.
        let is_close = |seen: &&String| {
            let prefix = seen.strip_suffix(name).filter(|prefix| prefix.starts_with(&selection.kind));
            is_typo(name, seen) || prefix.is_some() || name.strip_prefix("Not") == Some(seen)
        };
        if let Some(close) = self.condition_types.iter().find(is_close) {
            return Some(Hint::typo(format!("{never_had}; did you mean `{close}`?")));
        }
        // A controller may add `Degraded` only once it is true, but it would already have set a condition that it
        // reports as false.
        let is_unlikely = expects_not_true && !self.condition_types.is_empty();
        is_unlikely
            .then(|| Hint::missing(format!("{never_had}: {}", UnknownName::new("type", name, &self.condition_types))))
    }
}

impl SeenFields {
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

    fn hint(&self, access: &FieldAccess, kind: &str) -> Option<Hint> {
        let (name, parents) = access.path.split_last()?;
        let siblings = parents.iter().try_fold(self, |fields, parent| fields.0.get(parent));
        if access.known == FieldDeclaration::Declared || siblings.is_some_and(|siblings| siblings.0.contains_key(name))
        {
            return None;
        }
        let never_had = format!("no {kind} ever had `{}`", access.path.join("."));
        let is_close = |key: &&String| is_typo(name, key) || key.rsplit_once('/').is_some_and(|(_, end)| end == name);
        match siblings.and_then(|siblings| siblings.0.keys().filter(is_close).min()) {
            Some(close) => Some(Hint::typo(format!("{never_had}; did you mean `{close}`?"))),
            None if access.known == FieldDeclaration::Undeclared => {
                Some(Hint::missing(format!("{never_had}, and its schema does not name it")))
            }
            None => None,
        }
    }
}
