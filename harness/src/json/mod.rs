//! Reads Kubernetes objects as plain JSON, where a missing field is not an error.

mod diff;

use serde_json::Value;

pub use diff::{ChangedField, changed_fields};

/// The elements of an array. Any other value has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The content of a string. Any other value gives the empty string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// Whether the object's condition of this type is `True`.
pub fn has_condition(object: &Value, name: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|one| one["type"] == name && one["status"] == "True")
}

/// Whether a Pod or a Node has the condition `Ready`.
pub fn is_ready(object: &Value) -> bool {
    has_condition(object, "Ready")
}

pub fn has_finished(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

/// The pod's controller, or else the pod. A ReplicaSet's name is its Deployment's, followed by the template's hash.
pub fn workload_of(pod: &Value) -> String {
    let metadata = &pod["metadata"];
    let (kind, name) = match items(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true) {
        Some(owner) => (text(&owner["kind"]), text(&owner["name"])),
        None => ("Pod", text(&metadata["name"])),
    };
    let namespace = text(&metadata["namespace"]);
    match name.strip_suffix(&format!("-{}", text(&metadata["labels"]["pod-template-hash"]))) {
        Some(deployment) if kind == "ReplicaSet" => format!("Deployment {namespace}/{deployment}"),
        _ => format!("{kind} {namespace}/{name}"),
    }
}

/// `namespace/name`, or only the name for a cluster-scoped object.
pub fn key(object: &Value) -> String {
    let metadata = &object["metadata"];
    match metadata["namespace"].as_str() {
        Some(namespace) => format!("{namespace}/{}", text(&metadata["name"])),
        None => text(&metadata["name"]).to_owned(),
    }
}

/// A string without its quotes, and anything else as JSON.
pub fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// One object with the fields of all `objects`, in their order.
pub fn joined(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = |object: Value| if let Value::Object(fields) = object { fields } else { Default::default() };
    objects.into_iter().flat_map(fields).collect()
}

/// Takes the objects out of a list response.
pub fn take_items(list: &mut Value) -> Vec<Value> {
    match list.get_mut("items") {
        Some(Value::Array(items)) => std::mem::take(items),
        _ => Vec::new(),
    }
}

/// Removes `managedFields`, which is often longer than the rest of the object and explains nothing.
pub fn remove_managed_fields(object: &mut Value) {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.shift_remove("managedFields");
    }
}

/// The JSON pointer to `key` inside the value at `pointer`.
pub fn child_pointer(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}
