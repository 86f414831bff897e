//! Recognizes objects that were exported with `kubectl get -o yaml`, and removes their server-set metadata.

use serde_json::Value;

/// These fields describe the object on its original cluster. Another cluster would treat them as preconditions.
const SERVER_METADATA: [&str; 6] =
    ["uid", "resourceVersion", "managedFields", "creationTimestamp", "generation", "selfLink"];

/// Generators write `creationTimestamp: null`, which does not count.
pub fn is_exported(object: &Value) -> bool {
    SERVER_METADATA.iter().any(|key| !object["metadata"][key].is_null())
}

pub fn without_server_metadata(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
    }
    object
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_server_set_metadata_is_removed() {
        let exported = json!({
            "metadata": {
                "name": "a", "labels": {"uid": "kept"}, "uid": "1", "resourceVersion": "2", "generation": 3,
                "managedFields": [{}], "creationTimestamp": "2024-01-01T00:00:00Z", "selfLink": "/a",
            },
            "spec": {"uid": "kept"},
        });
        let expected = json!({"metadata": {"name": "a", "labels": {"uid": "kept"}}, "spec": {"uid": "kept"}});
        assert_eq!(without_server_metadata(&exported), expected);
    }
}
