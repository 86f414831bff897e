//! Lists the fields that differ between two versions of a Kubernetes object.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::items;

/// The fields that identify an object, or that change with every write.
const BOOKKEEPING: [&str; 10] = [
    "apiVersion",
    "kind",
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "metadata.creationTimestamp",
    "metadata.generation",
    "metadata.resourceVersion",
    "metadata.managedFields",
    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
];

/// A scalar, or an empty list or map, that was added, changed or removed.
pub struct ChangedField {
    /// Such as `status.conditions[Ready].reason`. An element of a list goes by its `type` or `name`, or by its index.
    pub path: String,
    /// The keys that lead to the field, or to the outermost list around it.
    pub keys: Vec<String>,
    /// The field's JSON pointer in the earlier version, if it is there.
    pub before: Option<String>,
    pub after: Option<String>,
}

impl ChangedField {
    /// Whether it is a time such as a condition's `lastTransitionTime`.
    pub fn is_time(&self) -> bool {
        self.path.ends_with("Time")
    }
}

/// A value in one version, with its JSON pointer.
type Place<'a> = Option<(&'a Value, String)>;

/// `before` is `None` for a new object.
pub fn changed_fields(before: Option<&Value>, after: &Value) -> Vec<ChangedField> {
    let mut found = Vec::new();
    let root = ChangedField { path: String::new(), keys: Vec::new(), before: None, after: None };
    compare(before.map(|value| (value, String::new())), Some((after, String::new())), &root, &mut found);
    found
}

fn compare(before: Place, after: Place, parent: &ChangedField, found: &mut Vec<ChangedField>) {
    let is_same = before.as_ref().map(|(value, _)| value) == after.as_ref().map(|(value, _)| value);
    if is_same || BOOKKEEPING.contains(&parent.path.as_str()) {
        return;
    }
    let (old, new) = (children(&before), children(&after));
    let leaf =
        |place: Place, children: &IndexMap<_, _>| place.filter(|_| children.is_empty()).map(|(_, pointer)| pointer);
    if let (before, after) = (leaf(before, &old), leaf(after, &new))
        && (before.is_some() || after.is_some())
    {
        found.push(ChangedField { path: parent.path.clone(), keys: parent.keys.clone(), before, after });
    }
    for step in new.keys().chain(old.keys()).collect::<IndexSet<&String>>() {
        let path = format!("{}{step}", parent.path).trim_start_matches('.').to_owned();
        let key = step.strip_prefix('.').filter(|_| !parent.path.contains('['));
        let keys = parent.keys.iter().cloned().chain(key.map(Into::into)).collect();
        let field = ChangedField { path, keys, before: None, after: None };
        compare(old.get(step).cloned(), new.get(step).cloned(), &field, found);
    }
}

/// The values inside a map or a list, each under its part of a path: `.key` or `[element]`.
fn children<'a>(place: &Place<'a>) -> IndexMap<String, (&'a Value, String)> {
    let Some((value, pointer)) = place else { return IndexMap::new() };
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, field)| !field.is_null())
        .map(|(key, field)| (format!(".{key}"), (field, super::child_pointer(pointer, key))));
    let elements = element_names(items(value)).into_iter().zip(items(value)).enumerate();
    fields
        .chain(elements.map(|(index, (name, item))| (format!("[{name}]"), (item, format!("{pointer}/{index}")))))
        .collect()
}

fn element_names(list: &[Value]) -> IndexSet<String> {
    let by = |key: &str| {
        let names: IndexSet<String> = list.iter().filter_map(|item| item[key].as_str().map(Into::into)).collect();
        (names.len() == list.len()).then_some(names)
    };
    by("name").or_else(|| by("type")).unwrap_or_else(|| (0..list.len()).map(|index| index.to_string()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn conditions_are_compared_by_their_type() {
        let object = |version: &str, labels: Value, conditions: Value| json!({"metadata": {"resourceVersion": version, "labels": labels}, "status": {"conditions": conditions}});
        let before = object("1", json!({"a/b": "1"}), json!([{"type": "A", "status": "True"}, {"type": "B"}]));
        let after = object("2", Value::Null, json!([{"type": "B"}, {"type": "A", "status": "False"}]));
        let found = changed_fields(Some(&before), &after);
        let found = found.iter().map(|field| json!([field.path, field.keys, field.before, field.after]));
        assert_eq!(
            Value::from_iter(found),
            json!([
                ["metadata.labels.a/b", ["metadata", "labels", "a/b"], "/metadata/labels/a~1b", null],
                [
                    "status.conditions[A].status",
                    ["status", "conditions"],
                    "/status/conditions/0/status",
                    "/status/conditions/1/status"
                ],
            ])
        );
    }
}
