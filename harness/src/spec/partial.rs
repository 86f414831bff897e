//! A PARTIAL as it is written.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Selection;
use crate::error::unknown;

/// Part of an object. `apiVersion`, `kind`, and any name, namespace or labels select; the rest must match.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Map<String, Value>")]
#[schemars(extend("required" = ["apiVersion", "kind"]))]
pub struct PartialObject(pub Value);

impl TryFrom<Map<String, Value>> for PartialObject {
    type Error = String;

    fn try_from(fields: Map<String, Value>) -> Result<Self, String> {
        let partial = Self(Value::Object(fields));
        for key in ["apiVersion", "kind"] {
            if partial.0[key].as_str().is_none_or(str::is_empty) {
                return Err(format!("an object needs `{key}`"));
            }
        }
        // Only its schema can tell whether a custom kind has such a field of its own.
        let is_certain = partial.is_built_in() || partial.0.get("metadata").is_none();
        let is_event = partial.kind() == "Event";
        if let Some(cause) = partial.misplaced_key(|key| is_certain && !(is_event && key == "count")) {
            return Err(cause);
        }
        check_metadata(&partial.0["metadata"])?;
        Ok(partial)
    }
}

fn check_metadata(metadata: &Value) -> Result<(), String> {
    let is_map = |value: &Value| value.is_null() || value.is_object();
    if !is_map(metadata) || !is_map(&metadata["labels"]) {
        return Err("`metadata` and its `labels` must be maps".into());
    }
    for (key, value) in metadata.as_object().into_iter().flatten() {
        if !METADATA_KEYS.contains(&key.as_str()) {
            return Err(unknown("metadata key", key, METADATA_KEYS));
        }
        if key == "name" || key == "namespace" {
            check_text(key, value)?;
        }
    }
    for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
        // A null label is how a patch removes one.
        if !value.is_null() {
            check_text(key, value)?;
        }
    }
    Ok(())
}

fn check_text(key: &str, value: &Value) -> Result<(), String> {
    if value.is_string() { Ok(()) } else { Err(format!("`{key}` must be text, and is {value}; put it in quotes")) }
}

/// The common ones. For any other kind, only the cluster can tell.
const NAMESPACED_KINDS: [&str; 25] = [
    "ConfigMap",
    "ControllerRevision",
    "CronJob",
    "DaemonSet",
    "Deployment",
    "EndpointSlice",
    "Endpoints",
    "Event",
    "HorizontalPodAutoscaler",
    "Ingress",
    "Job",
    "Lease",
    "LimitRange",
    "NetworkPolicy",
    "PersistentVolumeClaim",
    "Pod",
    "PodDisruptionBudget",
    "ReplicaSet",
    "ResourceQuota",
    "Role",
    "RoleBinding",
    "Secret",
    "Service",
    "ServiceAccount",
    "StatefulSet",
];

pub const METADATA_KEYS: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "generateName",
    "finalizers",
    "ownerReferences",
    "uid",
    "generation",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

impl PartialObject {
    pub fn api_version(&self) -> &str {
        self.0["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.0["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> Option<&str> {
        self.0["metadata"]["name"].as_str()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0["metadata"]["namespace"].as_str()
    }

    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// As far as that is known without a cluster.
    pub fn is_namespaced(&self) -> bool {
        self.is_built_in() && NAMESPACED_KINDS.contains(&self.kind())
    }

    pub fn is_built_in(&self) -> bool {
        !self.group().contains('.') || self.group().ends_with(".k8s.io")
    }

    /// A key that belongs elsewhere. It would be a field that no object has, and `absent` would hold for ever.
    pub fn misplaced_key(&self, is_no_field: impl Fn(&str) -> bool) -> Option<String> {
        let is_misplaced = |key: &&str| self.0.get(key).is_some() && is_no_field(key);
        if let Some(key) = ["name", "namespace", "labels"].into_iter().find(is_misplaced) {
            return Some(format!("`{key}` belongs under `metadata`"));
        }
        let key = ["where", "count", "within", "for"].into_iter().find(is_misplaced)?;
        Some(format!("`{key}` belongs beside the object, not inside it"))
    }
}

impl std::fmt::Display for PartialObject {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", self.kind())?;
        match (self.namespace(), self.name()) {
            (Some(namespace), Some(name)) => write!(out, " {namespace}/{name}")?,
            (None, Some(name)) => write!(out, " {name}")?,
            (Some(namespace), None) => write!(out, " in {namespace}")?,
            (None, None) => {}
        }
        let labels = Selection::of(self).label_selector();
        if labels.is_empty() { Ok(()) } else { write!(out, " with {labels}") }
    }
}
