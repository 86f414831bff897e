//! Finds the fields of a write that the server ignored because they were sent to the wrong endpoint.
//!
//! If a kind has a status subresource, the main endpoint ignores `status`, and the subresource ignores almost
//! everything else. The server responds with 200 in both cases.

use kube::api::PatchParams;
use serde_json::{Value, json};

use super::exported::is_exported;
use super::retries::AcceptedWrite;
use crate::cluster::Api;
use crate::json::text;

pub const APPLY_ADVICE: &str = "`apply` cannot set a status: remove it, or `patch` it with `subresource: status`";

/// The fields that a user may set in `metadata`, apart from the name and the namespace.
const METADATA_CONTENT: [&str; 4] = ["labels", "annotations", "finalizers", "ownerReferences"];

/// Where a write was sent.
#[derive(Clone, Copy)]
pub enum WriteEndpoint {
    Main,
    Status,
}

/// Whether an applied object is written in the step or in a file.
#[derive(Clone, Copy)]
pub enum ManifestOrigin {
    Inline,
    File,
}

/// What the step does if the server ignores the status of an applied object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DroppedStatus {
    /// The author clearly meant to set the status.
    Fail,
    /// The author may have meant to set the status.
    Warn,
    /// A tool generated the status, or the object has none.
    Ignore,
}

impl DroppedStatus {
    pub fn of(object: &Value, origin: ManifestOrigin) -> Self {
        let values = non_empty_scalars(&object["status"]);
        if values.is_empty() {
            return Self::Ignore;
        }
        match origin {
            ManifestOrigin::Inline => Self::Fail,
            ManifestOrigin::File if is_exported(object) => Self::Ignore,
            ManifestOrigin::File if has_only_status(object) => Self::Fail,
            // Generators print a zero for each counter that has no `omitempty`.
            ManifestOrigin::File if values.iter().all(|value| **value == 0) => Self::Ignore,
            ManifestOrigin::File => Self::Warn,
        }
    }
}

/// The scalars in `value`, except nulls and empty strings.
fn non_empty_scalars(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(fields) => fields.values().flat_map(non_empty_scalars).collect(),
        Value::Array(elements) => elements.iter().flat_map(non_empty_scalars).collect(),
        Value::Null => Vec::new(),
        Value::String(text) if text.is_empty() => Vec::new(),
        scalar => vec![scalar],
    }
}

pub fn has_only_status(object: &Value) -> bool {
    !non_empty_scalars(&object["status"]).is_empty() && misplaced_fields(object, WriteEndpoint::Status).is_empty()
}

/// A field at the top of an object, or in its `metadata`.
#[derive(Clone, Copy)]
enum ObjectField<'a> {
    Top(&'a str),
    Metadata(&'a str),
}

impl ObjectField<'_> {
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

/// The fields of `sent` that belong to the other endpoint, if the kind has a status subresource.
fn misplaced_fields(sent: &Value, endpoint: WriteEndpoint) -> Vec<ObjectField<'_>> {
    let keys = sent.as_object().into_iter().flat_map(|fields| fields.keys()).map(String::as_str);
    match endpoint {
        WriteEndpoint::Main => keys.filter(|key| *key == "status").map(ObjectField::Top).collect(),
        WriteEndpoint::Status => {
            let top = keys.filter(|key| !["apiVersion", "kind", "metadata", "status"].contains(key));
            let metadata = METADATA_CONTENT.into_iter().filter(|key| sent["metadata"].get(key).is_some());
            top.map(ObjectField::Top).chain(metadata.map(ObjectField::Metadata)).collect()
        }
    }
}

/// Whether merging `patch` would leave `stored` as it is.
fn is_already_set(patch: &Value, stored: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().all(|(key, value)| is_already_set(value, &stored[key])),
        other => other == stored,
    }
}

/// The names of the fields of `sent` that had no effect at `endpoint`, and would have had one at the other.
pub async fn find(api: &Api, written: &AcceptedWrite, sent: &Value, endpoint: WriteEndpoint) -> Vec<String> {
    let AcceptedWrite { resource, stored } = written;
    let (objects, name) = (api.objects_in_namespace_of(resource, stored), text(&stored["metadata"]["name"]));
    let dry_run = PatchParams::default().dry_run();
    let other_endpoint = match endpoint {
        WriteEndpoint::Main => Some("status"),
        WriteEndpoint::Status => None,
    };
    let mut ignored = Vec::new();
    for field in misplaced_fields(sent, endpoint) {
        if is_already_set(field.of(sent), field.of(stored)) {
            continue;
        }
        // The server fills in defaults and normalizes quantities, so only a dry run can tell whether the values differ.
        let is_ignored = match objects.merge(name, other_endpoint, &dry_run, &field.patch(field.of(sent))).await {
            Ok(result) => field.of(&result) != field.of(stored),
            // A 404 means that the kind has no status subresource.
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
    fn an_ignored_status_fails_only_if_the_author_meant_to_set_it(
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
        assert_eq!(is_already_set(&patch, &json!({"a": 1, "list": [1, 2]})), expected);
    }
}
