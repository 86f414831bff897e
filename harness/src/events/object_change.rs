//! Defines an entry of the report's timeline that is about one object. This is a stored format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectChange {
    pub cluster: String,
    pub kind: String,
    /// `namespace/name`, or only the name.
    pub object: String,
    /// `created`, `changed`, `deleted` or `restarted`, or the type of a Kubernetes event: `Normal` or `Warning`.
    pub change: String,
    /// Who wrote the change or the event. Empty if that is not known.
    pub client: String,
    pub fields: Vec<FieldChange>,
    pub message: String,
    /// How long before this event the change was seen.
    pub seconds_ago: f64,
}

/// The values are JSON. A missing one means that the field was added or removed.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct FieldChange {
    pub path: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl ObjectChange {
    pub(super) fn untrusted_strings(&mut self) -> Vec<&mut String> {
        let Self { kind, object, change, client, fields, message, .. } = self;
        let mut strings = vec![kind, object, change, client, message];
        for FieldChange { path, before, after } in fields {
            strings.extend(before.iter_mut().chain(after).chain([path]));
        }
        strings
    }
}
