//! Compares the fields of one object across runs, and ignores the fields that differ between the clean runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::events::REDACTED;
use crate::json::as_text;

/// These fields record an object's history, and not its state.
const IGNORED_KEYS: [&str; 6] =
    ["managedFields", "resourceVersion", "uid", "message", "history", "deployment.kubernetes.io/revision"];
/// A checkpoint's objects may be a few days old.
const RECENT_SECONDS: u64 = 7 * 24 * 3600;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ComparableValue {
    Leaf(Value),
    /// The value differs between the clean runs.
    Varies,
    Branch(ComparableBranch),
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComparableBranch {
    shape: BranchShape,
    entries: BTreeMap<String, ComparableValue>,
    /// The keys differ between the clean runs, so an extra key is not a difference.
    #[serde(rename = "isOpen")]
    has_varying_keys: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum BranchShape {
    Map,
    /// A list whose elements are identified by this field, as conditions are by `type`.
    ListBy(String),
    /// A list whose scalars are identified by their value, and whose other elements by their index.
    List,
}

/// One field that differs from the clean runs.
pub struct DifferingField {
    /// Such as `.status.conditions[Ready].status`.
    pub path: String,
    pub clean: Option<Value>,
    pub seen: Option<Value>,
    /// A partial object with only this field. It has the clean value if there is one, or else the observed value.
    pub partial: Value,
}

impl ComparableValue {
    /// Returns `None` for timestamps, secrets and empty values. A check also treats an empty value as absent.
    pub fn of(value: &Value) -> Option<Self> {
        let (shape, children): (BranchShape, Vec<(String, &Value)>) = match value {
            Value::Object(fields) => {
                let kept = fields.iter().filter(|(key, field)| !records_history(key, field));
                (BranchShape::Map, kept.map(|(key, field)| (key.clone(), field)).collect())
            }
            Value::Array(items) => {
                let shape = BranchShape::of(items);
                let children =
                    items.iter().enumerate().map(|(index, item)| (shape.key_of(index, item), item)).collect();
                (shape, children)
            }
            scalar => return is_compared(scalar).then(|| Self::Leaf(scalar.clone())),
        };
        let entries: BTreeMap<String, Self> =
            children.into_iter().filter_map(|(key, child)| Some((key, Self::of(child)?))).collect();
        (!entries.is_empty()).then_some(Self::Branch(ComparableBranch { shape, entries, has_varying_keys: false }))
    }

    /// Keeps only what this tree has in common with `other`.
    pub fn merge(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Branch(own), Self::Branch(other)) if own.shape == other.shape => {
                own.has_varying_keys |= merge_entries(&mut own.entries, &other.entries) || other.has_varying_keys;
            }
            (own, other) if own == other => {}
            _ => *self = Self::Varies,
        }
    }

    /// Converts the tree back to JSON, without the fields that vary.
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
            BranchShape::Map => Some(known.into_iter().collect()),
            BranchShape::ListBy(_) | BranchShape::List => Some(known.into_iter().map(|(_, value)| value).collect()),
        }
    }

    pub fn differences(clean: Option<&Self>, seen: Option<&Self>) -> Vec<DifferingField> {
        match (clean, seen) {
            (Some(Self::Varies), _) | (_, Some(Self::Varies)) => Vec::new(),
            (Some(Self::Branch(clean)), Some(Self::Branch(seen))) if clean.shape == seen.shape => {
                clean.differences(seen)
            }
            (Some(Self::Branch(clean)), None) if clean.is_a_changing_condition() => Vec::new(),
            (Some(Self::Leaf(clean)), Some(Self::Leaf(seen))) if are_the_same_list(clean, seen) => Vec::new(),
            _ if clean == seen => Vec::new(),
            _ => {
                let (clean, seen) = (clean.and_then(Self::to_value), seen.and_then(Self::to_value));
                let partial = clean.clone().or(seen.clone());
                Vec::from_iter(partial.map(|partial| DifferingField { path: String::new(), clean, seen, partial }))
            }
        }
    }
}

/// Keeps only the keys that both maps have, and merges their values. Returns whether the sets of keys differed.
pub fn merge_entries(own: &mut BTreeMap<String, ComparableValue>, other: &BTreeMap<String, ComparableValue>) -> bool {
    let differ = !own.keys().eq(other.keys());
    own.retain(|key, tree| other.get(key).map(|other| tree.merge(other)).is_some());
    differ
}

/// A controller that has recovered from a fault is right to count its attempts, and to copy a generation that has grown.
fn records_history(key: &str, field: &Value) -> bool {
    let lower_case = key.to_lowercase();
    let counts_retries =
        field.is_number() && ["retry", "retries", "attempt"].iter().any(|word| lower_case.contains(word));
    IGNORED_KEYS.contains(&key) || lower_case.ends_with("generation") || counts_retries
}

/// An annotation may hold a JSON list that a Go controller has built from a map, in a random order.
fn are_the_same_list(one: &Value, other: &Value) -> bool {
    let sorted = |value: &Value| {
        let list: Vec<Value> = serde_json::from_str(value.as_str()?).ok()?;
        Some(BTreeSet::from_iter(list.iter().map(Value::to_string)))
    };
    sorted(one).is_some_and(|list| Some(list) == sorted(other))
}

/// Clean runs that go on side by side may write the same Unix time, so it is not seen to vary. Helm's label `modifiedAt` is one.
fn is_a_recent_unix_time(scalar: &Value) -> bool {
    let Ok(number) = as_text(scalar).parse::<u64>() else { return false };
    let now = jiff::Timestamp::now().as_second().unsigned_abs();
    [1, 1000].iter().any(|per_second| now.abs_diff(number / per_second) < RECENT_SECONDS)
}

fn is_compared(scalar: &Value) -> bool {
    match scalar {
        _ if is_a_recent_unix_time(scalar) => false,
        Value::String(text) => !text.is_empty() && !text.contains(REDACTED) && text.parse::<jiff::Timestamp>().is_err(),
        other => !other.is_null() && *other != 0 && *other != false,
    }
}

impl ComparableBranch {
    /// The status differed between the clean runs, so its controller had not finished. In another run, that controller
    /// may not have set the condition at all.
    fn is_a_changing_condition(&self) -> bool {
        self.entries.contains_key("type") && self.entries.get("status") == Some(&ComparableValue::Varies)
    }

    fn differences(&self, seen: &Self) -> Vec<DifferingField> {
        let mut keys: BTreeSet<&String> = self.entries.keys().collect();
        if !self.has_varying_keys {
            keys.extend(seen.entries.keys());
        }
        let mut differences = Vec::new();
        for key in keys {
            let inner = ComparableValue::differences(self.entries.get(key), seen.entries.get(key));
            differences.extend(inner.into_iter().map(|difference| self.shape.wrap(key, difference)));
        }
        differences
    }
}

impl BranchShape {
    fn of(items: &[Value]) -> Self {
        let is_unique = |field: &&str| {
            let keys: BTreeSet<&str> = items.iter().filter_map(|item| item[*field].as_str()).collect();
            keys.len() == items.len()
        };
        ["name", "type"].into_iter().find(is_unique).map_or(Self::List, |field| Self::ListBy(field.into()))
    }

    fn key_of(&self, index: usize, item: &Value) -> String {
        match (self, item) {
            (Self::ListBy(field), _) => as_text(&item[field]),
            (_, Value::Object(_) | Value::Array(_)) => index.to_string(),
            (_, scalar) => as_text(scalar),
        }
    }

    /// Turns a difference inside the entry `key` into a difference of the map or list that contains the entry.
    fn wrap(&self, key: &str, inner: DifferingField) -> DifferingField {
        let DifferingField { path, mut partial, .. } = inner;
        let (path, partial) = match self {
            Self::Map => (format!(".{key}{path}"), json!({key: partial})),
            Self::List => (format!("[{key}]{path}"), json!([partial])),
            Self::ListBy(field) => {
                partial[field] = key.into();
                (format!("[{key}]{path}"), json!([partial]))
            }
        };
        DifferingField { path, partial, ..inner }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn differences(clean: &[Value], seen: Value) -> Value {
        let mut merged = ComparableValue::of(&clean[0]).unwrap();
        clean.iter().for_each(|other| merged.merge(&ComparableValue::of(other).unwrap()));
        let found = ComparableValue::differences(Some(&merged), ComparableValue::of(&seen).as_ref());
        found.into_iter().map(|difference| (difference.path, difference.partial)).collect()
    }

    #[rstest]
    #[case::order(json!({"a": [{"type": "x"}, {"type": "y"}], "b": [1, 2]}), json!({"a": [{"type": "y"}, {"type": "x"}], "b": [2, 1]}))]
    #[case::empty(json!({"a": 1, "b": 0, "c": [], "d": {"e": ""}}), json!({"a": 1, "f": false, "g": null}))]
    #[case::history(json!({"a": 1, "uid": "x", "at": "2026-01-01T00:00:00Z"}), json!({"a": 1, "message": "y"}))]
    #[case::retries(json!({"a": 1}), json!({"a": 1, "retryCount": 1, "autoHealAttemptsCount": 2}))]
    #[case::generation(json!({"a": 1, "x.io/generation": "1"}), json!({"a": 1, "x.io/generation": "3", "observedGeneration": 3}))]
    #[case::order_in_a_string(json!({"a": "[1, 2]"}), json!({"a": "[2,1]"}))]
    #[case::unix_time(json!({"a": 1}), json!({"a": 1, "at": jiff::Timestamp::now().as_second().to_string()}))]
    #[case::unix_millis(json!({"a": 1}), json!({"a": 1, "at": jiff::Timestamp::now().as_millisecond()}))]
    #[case::secret(json!({"a": 1}), json!({"a": 1, "b": format!("is {REDACTED}")}))]
    fn these_values_do_not_differ(#[case] clean: Value, #[case] seen: Value) {
        assert_eq!(differences(&[clean], seen), json!({}));
    }

    #[test]
    fn a_varying_field_does_not_hide_other_differences() {
        let run =
            |n: u8, same: &str| json!({"ip": n, "labels": {format!("hash-{n}"): "x", "same": same}, "more": {"a": 1}});
        let clean = [run(1, "x"), run(2, "x")];
        assert_eq!(differences(&clean, run(3, "x")), json!({}));
        let mut seen = run(3, "y");
        seen["more"]["b"] = json!([2]);
        assert_eq!(
            differences(&clean, seen),
            json!({".labels.same": {"labels": {"same": "x"}}, ".more.b": {"more": {"b": [2]}}})
        );
    }

    #[test]
    fn a_condition_is_identified_by_its_type() {
        let condition = |kind: &str, status: &str| json!({"type": kind, "status": status});
        let clean = json!({"conditions": [condition("A", "True"), condition("B", "True")]});
        assert_eq!(
            differences(&[clean], json!({"conditions": [condition("B", "False")]})),
            json!({
                ".conditions[A]": {"conditions": [condition("A", "True")]},
                ".conditions[B].status": {"conditions": [condition("B", "True")]},
            })
        );
    }

    #[test]
    fn a_condition_may_be_missing_only_if_the_clean_runs_differ_in_its_status() {
        let tree = |conditions: Value| ComparableValue::of(&json!({"conditions": conditions})).unwrap();
        let applied = json!({"type": "Applied", "status": "True"});
        let with_ready = |status: &str| tree(json!([applied, {"type": "Ready", "status": status}]));
        for (other_status, differences) in [("True", 1), ("False", 0)] {
            let mut clean = with_ready("True");
            clean.merge(&with_ready(other_status));
            assert_eq!(ComparableValue::differences(Some(&clean), Some(&tree(json!([applied])))).len(), differences);
        }
    }
}
