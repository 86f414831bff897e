//! The fields of an object in a form that compares across runs, and that knows where clean runs differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::events::REDACTED;
use crate::json::as_text;

/// They tell how an object came to be, and not what it is.
const IGNORED_KEYS: [&str; 7] = [
    "managedFields",
    "resourceVersion",
    "uid",
    "generation",
    "observedGeneration",
    "message",
    "deployment.kubernetes.io/revision",
];

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Tree {
    Leaf(Value),
    /// Clean runs differ here.
    Varies,
    Branch(Branch),
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Branch {
    shape: Shape,
    entries: BTreeMap<String, Tree>,
    /// Clean runs differ in its keys, so a new one says nothing.
    is_open: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum Shape {
    Map,
    /// Its elements go by this field of theirs, as conditions do by `type`.
    ListBy(String),
    /// Texts and numbers go by themselves, and other elements by their place.
    List,
}

/// One place in which a tree is not as in the clean runs.
pub struct Deviation {
    /// Such as `.status.conditions[Ready].status`.
    pub path: String,
    pub clean: Option<Value>,
    pub seen: Option<Value>,
    /// Part of the whole tree, down to the clean value, or to the one seen if there is none.
    pub partial: Value,
}

impl Tree {
    /// `None` for what is empty, which a check takes for absent too, and for times and secrets.
    pub fn of(value: &Value) -> Option<Self> {
        let (shape, children): (Shape, Vec<(String, &Value)>) = match value {
            Value::Object(fields) => {
                let kept = fields.iter().filter(|(key, _)| !IGNORED_KEYS.contains(&key.as_str()));
                (Shape::Map, kept.map(|(key, field)| (key.clone(), field)).collect())
            }
            Value::Array(items) => {
                let shape = Shape::of(items);
                let children =
                    items.iter().enumerate().map(|(index, item)| (shape.key_of(index, item), item)).collect();
                (shape, children)
            }
            scalar => return says_something(scalar).then(|| Self::Leaf(scalar.clone())),
        };
        let entries: BTreeMap<String, Self> =
            children.into_iter().filter_map(|(key, child)| Some((key, Self::of(child)?))).collect();
        (!entries.is_empty()).then_some(Self::Branch(Branch { shape, entries, is_open: false }))
    }

    /// Keeps what `other` has too.
    pub fn merge(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Branch(own), Self::Branch(other)) if own.shape == other.shape => {
                own.is_open |= merge_entries(&mut own.entries, &other.entries) || other.is_open;
            }
            (own, other) if own == other => {}
            _ => *self = Self::Varies,
        }
    }

    /// Without what varies.
    pub fn to_value(&self) -> Option<Value> {
        let branch = match self {
            Self::Leaf(value) => return Some(value.clone()),
            Self::Varies => return None,
            Self::Branch(branch) => branch,
        };
        let known = branch.entries.iter().filter_map(|(key, tree)| Some((key.clone(), tree.to_value()?)));
        let known: Vec<(String, Value)> = known.collect();
        match branch.shape {
            _ if known.is_empty() => None,
            Shape::Map => Some(known.into_iter().collect()),
            Shape::ListBy(_) | Shape::List => Some(known.into_iter().map(|(_, value)| value).collect()),
        }
    }

    pub fn deviations(clean: Option<&Self>, seen: Option<&Self>) -> Vec<Deviation> {
        match (clean, seen) {
            (Some(Self::Varies), _) | (_, Some(Self::Varies)) => Vec::new(),
            (Some(Self::Branch(clean)), Some(Self::Branch(seen))) if clean.shape == seen.shape => {
                clean.deviations(seen)
            }
            _ if clean == seen => Vec::new(),
            _ => {
                let (clean, seen) = (clean.and_then(Self::to_value), seen.and_then(Self::to_value));
                let partial = clean.clone().or(seen.clone());
                Vec::from_iter(partial.map(|partial| Deviation { path: String::new(), clean, seen, partial }))
            }
        }
    }
}

/// Keeps the keys that both have. Returns whether either had others.
pub fn merge_entries(own: &mut BTreeMap<String, Tree>, other: &BTreeMap<String, Tree>) -> bool {
    let differ = !own.keys().eq(other.keys());
    own.retain(|key, tree| other.get(key).map(|other| tree.merge(other)).is_some());
    differ
}

fn says_something(scalar: &Value) -> bool {
    match scalar {
        Value::String(text) => !text.is_empty() && !text.contains(REDACTED) && text.parse::<jiff::Timestamp>().is_err(),
        other => !other.is_null() && *other != 0 && *other != false,
    }
}

impl Branch {
    fn deviations(&self, seen: &Self) -> Vec<Deviation> {
        let mut keys: BTreeSet<&String> = self.entries.keys().collect();
        if !self.is_open {
            keys.extend(seen.entries.keys());
        }
        let mut deviations = Vec::new();
        for key in keys {
            let inner = Tree::deviations(self.entries.get(key), seen.entries.get(key));
            deviations.extend(inner.into_iter().map(|deviation| self.shape.around(key, deviation)));
        }
        deviations
    }
}

impl Shape {
    fn of(items: &[Value]) -> Self {
        let tells_apart = |field: &&str| {
            let keys: BTreeSet<&str> = items.iter().filter_map(|item| item[*field].as_str()).collect();
            keys.len() == items.len()
        };
        ["name", "type"].into_iter().find(tells_apart).map_or(Self::List, |field| Self::ListBy(field.into()))
    }

    fn key_of(&self, index: usize, item: &Value) -> String {
        match (self, item) {
            (Self::ListBy(field), _) => as_text(&item[field]),
            (_, Value::Object(_) | Value::Array(_)) => index.to_string(),
            (_, scalar) => as_text(scalar),
        }
    }

    /// Takes a deviation of the entry `key` one level up.
    fn around(&self, key: &str, inner: Deviation) -> Deviation {
        let Deviation { path, mut partial, .. } = inner;
        let (path, partial) = match self {
            Self::Map => (format!(".{key}{path}"), json!({key: partial})),
            Self::List => (format!("[{key}]{path}"), json!([partial])),
            Self::ListBy(field) => {
                partial[field] = key.into();
                (format!("[{key}]{path}"), json!([partial]))
            }
        };
        Deviation { path, partial, ..inner }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn deviations(clean: &[Value], seen: Value) -> Value {
        let mut merged = Tree::of(&clean[0]).unwrap();
        clean.iter().for_each(|other| merged.merge(&Tree::of(other).unwrap()));
        let found = Tree::deviations(Some(&merged), Tree::of(&seen).as_ref());
        found.into_iter().map(|deviation| (deviation.path, deviation.partial)).collect()
    }

    #[rstest]
    #[case::order(json!({"a": [{"type": "x"}, {"type": "y"}], "b": [1, 2]}), json!({"a": [{"type": "y"}, {"type": "x"}], "b": [2, 1]}))]
    #[case::empty(json!({"a": 1, "b": 0, "c": [], "d": {"e": ""}}), json!({"a": 1, "f": false, "g": null}))]
    #[case::history(json!({"a": 1, "uid": "x", "at": "2026-01-01T00:00:00Z"}), json!({"a": 1, "message": "y"}))]
    #[case::secret(json!({"a": 1}), json!({"a": 1, "b": format!("is {REDACTED}")}))]
    fn these_are_the_same(#[case] clean: Value, #[case] seen: Value) {
        assert_eq!(deviations(&[clean], seen), json!({}));
    }

    #[test]
    fn what_varies_hides_only_itself() {
        let run =
            |n: u8, same: &str| json!({"ip": n, "labels": {format!("hash-{n}"): "x", "same": same}, "more": {"a": 1}});
        let clean = [run(1, "x"), run(2, "x")];
        assert_eq!(deviations(&clean, run(3, "x")), json!({}));
        let mut seen = run(3, "y");
        seen["more"]["b"] = json!([2]);
        assert_eq!(
            deviations(&clean, seen),
            json!({".labels.same": {"labels": {"same": "x"}}, ".more.b": {"more": {"b": [2]}}})
        );
    }

    #[test]
    fn a_condition_goes_by_its_type() {
        let condition = |kind: &str, status: &str| json!({"type": kind, "status": status});
        let clean = json!({"conditions": [condition("A", "True"), condition("B", "True")]});
        assert_eq!(
            deviations(&[clean], json!({"conditions": [condition("B", "False")]})),
            json!({
                ".conditions[A]": {"conditions": [condition("A", "True")]},
                ".conditions[B].status": {"conditions": [condition("B", "True")]},
            })
        );
    }
}
