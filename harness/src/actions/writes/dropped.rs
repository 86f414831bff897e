//! Finds the fields of a write that the server ignored because they went to the wrong endpoint.
//!
//! Where a kind has a status subresource, the object itself takes no status, and the subresource little else. The server
//! answers 200 either way.

use kube::api::PatchParams;
use serde_json::{Value, json};

use super::exported::is_exported;
use super::retries::Written;
use crate::cluster::Api;
use crate::json::text;

pub const APPLY_ADVICE: &str = "`apply` cannot set a status: remove it, or `patch` it with `subresource: status`";

/// What the user may set in `metadata`, beside the object's identity.
const METADATA_CONTENT: [&str; 4] = ["labels", "annotations", "finalizers", "ownerReferences"];

/// Where a write was sent.
#[derive(Clone, Copy)]
pub enum Endpoint {
    Main,
    Status,
}

/// Where an applied object was written down.
#[derive(Clone, Copy)]
pub enum ManifestOrigin {
    Inline,
    File,
}

/// What follows if the server ignores the status of an applied object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DroppedStatus {
    /// The owner meant to set it.
    Fail,
    /// The owner may have.
    Warn,
    /// A tool wrote it, or there is none.
    Ignore,
}

impl DroppedStatus {
    pub fn of(object: &Value, origin: ManifestOrigin) -> Self {
        let values = filled_values(&object["status"]);
        if values.is_empty() {
            return Self::Ignore;
        }
        match origin {
            ManifestOrigin::Inline => Self::Fail,
            ManifestOrigin::File if is_exported(object) => Self::Ignore,
            ManifestOrigin::File if has_only_status(object) => Self::Fail,
            // Generators print the counters that a type cannot omit.
            ManifestOrigin::File if values.iter().all(|value| **value == 0) => Self::Ignore,
            ManifestOrigin::File => Self::Warn,
        }
    }
}

/// The scalars in `value`, but for nulls and empty strings.
fn filled_values(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(fields) => fields.values().flat_map(filled_values).collect(),
        Value::Array(elements) => elements.iter().flat_map(filled_values).collect(),
        Value::Null => Vec::new(),
        Value::String(text) if text.is_empty() => Vec::new(),
        scalar => vec![scalar],
    }
}

pub fn has_only_status(object: &Value) -> bool {
    !filled_values(&object["status"]).is_empty() && misplaced(object, Endpoint::Status).is_empty()
}

/// A field at the top of an object, or in its `metadata`.
#[derive(Clone, Copy)]
enum Field<'a> {
    Top(&'a str),
    Metadata(&'a str),
}

impl Field<'_> {
    fn of(self, object: &Value) -> &Value {
        match self {
            Self::Top(key) => &object[key],
            Self::Metadata(key) => &object["metadata"][key],
        }
    }

    /// A patch of this field alone.
    fn patch(self, value: &Value) -> Value {
        match self {
            Self::Top(key) => json!({key: value}),
            Self::Metadata(key) => json!({"metadata": {key: value}}),
        }
    }

    fn name(self) -> String {
        match self {
            Self::Top(key) => key.into(),
            Self::Metadata(key) => format!("metadata.{key}"),
        }
    }
}

/// The fields of `sent` that belong to the other endpoint, if the kind has two.
fn misplaced(sent: &Value, endpoint: Endpoint) -> Vec<Field<'_>> {
    let keys = sent.as_object().into_iter().flat_map(|fields| fields.keys()).map(String::as_str);
    match endpoint {
        Endpoint::Main => keys.filter(|key| *key == "status").map(Field::Top).collect(),
        Endpoint::Status => {
            let top = keys.filter(|key| !["apiVersion", "kind", "metadata", "status"].contains(key));
            let metadata = METADATA_CONTENT.into_iter().filter(|key| sent["metadata"].get(key).is_some());
            top.map(Field::Top).chain(metadata.map(Field::Metadata)).collect()
        }
    }
}

/// Whether merging `patch` would leave `stored` as it is.
fn is_set(patch: &Value, stored: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().all(|(key, value)| is_set(value, &stored[key])),
        other => other == stored,
    }
}

/// The names of the fields of `sent` that had no effect at `endpoint`, and would have had one at the other.
pub async fn find(api: &Api, written: &Written, sent: &Value, endpoint: Endpoint) -> Vec<String> {
    let Written { resource, stored } = written;
    let (objects, name) = (api.objects_beside(resource, stored), text(&stored["metadata"]["name"]));
    let rehearsal = PatchParams::default().dry_run();
    let other_endpoint = match endpoint {
        Endpoint::Main => Some("status"),
        Endpoint::Status => None,
    };
    let mut ignored = Vec::new();
    for field in misplaced(sent, endpoint) {
        if is_set(field.of(sent), field.of(stored)) {
            continue;
        }
        // The server fills in defaults and rewrites quantities, so only it can tell whether the difference is real.
        let is_ignored = match objects.merge(name, other_endpoint, &rehearsal, &field.patch(field.of(sent))).await {
            Ok(rehearsed) => field.of(&rehearsed) != field.of(stored),
            // A 404 is a kind with no status subresource.
            Err(error) => !error.is(404),
        };
        if is_ignored {
            ignored.push(field.name());
        }
    }
    ignored
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::DroppedStatus::{Fail, Ignore, Warn};
    use super::*;

    #[rstest]
    #[case::no_status(json!({"spec": {"a": 1}}), Ignore, Ignore)]
    #[case::beside_a_spec(json!({"spec": {"a": 1}, "status": {"ready": false}}), Fail, Warn)]
    #[case::beside_labels(json!({"metadata": {"labels": {"a": "b"}}, "status": {"phase": "Up"}}), Fail, Warn)]
    #[case::alone(json!({"metadata": {"name": "a"}, "status": {"count": 0}}), Fail, Fail)]
    #[case::exported(json!({"metadata": {"uid": "1"}, "status": {"phase": "Up"}}), Fail, Ignore)]
    #[case::null_is_no_export(json!({"metadata": {"creationTimestamp": null}, "status": {"phase": "Up"}}), Fail, Fail)]
    #[case::kubectl_create(json!({"spec": {}, "status": {"currentHealthy": 0, "loadBalancer": {}}}), Fail, Ignore)]
    #[case::controller_gen(
        json!({"spec": {}, "status": {"acceptedNames": {"kind": ""}, "conditions": [], "storedVersions": null}}),
        Ignore,
        Ignore
    )]
    fn a_dropped_status_counts_as_far_as_it_was_meant(
        #[case] object: Value,
        #[case] inline: DroppedStatus,
        #[case] in_a_file: DroppedStatus,
    ) {
        assert_eq!(DroppedStatus::of(&object, ManifestOrigin::Inline), inline);
        assert_eq!(DroppedStatus::of(&object, ManifestOrigin::File), in_a_file);
    }

    #[rstest]
    #[case(json!({"a": 1}), true)]
    #[case(json!({"a": 2}), false)]
    #[case(json!({"gone": null}), true)]
    #[case(json!({"a": null}), false)]
    #[case(json!({"list": [1, 2]}), true)]
    #[case(json!({"list": [1]}), false)]
    fn a_patch_is_set_if_merging_it_changes_nothing(#[case] patch: Value, #[case] expected: bool) {
        assert_eq!(is_set(&patch, &json!({"a": 1, "list": [1, 2]})), expected);
    }
}
