//! Parses partial objects, with which checks and steps select Kubernetes objects and match their fields.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{KindName, Selection};
use crate::error::UnknownName;

#[derive(Debug, thiserror::Error)]
pub enum PartialObjectError {
    #[error("an object needs `{0}`")]
    MissingKey(&'static str),
    #[error(transparent)]
    MisplacedKey(#[from] MisplacedKey),
    #[error("`metadata` and its `labels` must be maps")]
    MetadataNotAMap,
    #[error(transparent)]
    UnknownMetadataKey(UnknownName),
    #[error("`{key}` must be text, but is {value}; put it in quotes")]
    NotAString { key: String, value: Value },
}

/// A key at the top level of a partial object that belongs somewhere else.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MisplacedKey {
    #[error("`{0}` belongs under `metadata`")]
    OfMetadata(&'static str),
    #[error("`{0}` belongs beside the object, not inside it")]
    OfCheck(&'static str),
}

/// A partial Kubernetes object. `apiVersion`, `kind` and any name, namespace or labels select the objects. All other
/// fields must match.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Map<String, Value>")]
#[schemars(extend("required" = ["apiVersion", "kind"]))]
pub struct PartialObject(pub Value);

impl TryFrom<Map<String, Value>> for PartialObject {
    type Error = PartialObjectError;

    fn try_from(fields: Map<String, Value>) -> Result<Self, Self::Error> {
        let partial = Self(Value::Object(fields));
        for key in ["apiVersion", "kind"] {
            if partial.0[key].as_str().is_none_or(str::is_empty) {
                return Err(PartialObjectError::MissingKey(key));
            }
        }
        // A custom resource may have a top-level field such as `name`, and only its schema can tell.
        let is_certain = partial.is_built_in() || partial.0.get("metadata").is_none();
        let is_event = partial.kind() == "Event";
        if let Some(misplaced) = partial.misplaced_key(|key| is_certain && !(is_event && key == "count")) {
            return Err(misplaced.into());
        }
        check_metadata(&partial.0["metadata"])?;
        Ok(partial)
    }
}

fn check_metadata(metadata: &Value) -> Result<(), PartialObjectError> {
    let is_map = |value: &Value| value.is_null() || value.is_object();
    if !is_map(metadata) || !is_map(&metadata["labels"]) {
        return Err(PartialObjectError::MetadataNotAMap);
    }
    for (key, value) in metadata.as_object().into_iter().flatten() {
        if !METADATA_KEYS.contains(&key.as_str()) {
            return Err(PartialObjectError::UnknownMetadataKey(UnknownName::new("metadata key", key, METADATA_KEYS)));
        }
        if key == "name" || key == "namespace" {
            check_text(key, value)?;
        }
    }
    for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
        // A patch removes a label by setting it to null.
        if !value.is_null() {
            check_text(key, value)?;
        }
    }
    Ok(())
}

fn check_text(key: &str, value: &Value) -> Result<(), PartialObjectError> {
    if value.is_string() {
        Ok(())
    } else {
        Err(PartialObjectError::NotAString { key: key.into(), value: value.clone() })
    }
}

/// The common namespaced kinds. The scope of any other kind is only known from API discovery.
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

    /// The same partial object, for the kind that a cluster has resolved its short form to.
    pub fn with_kind(&self, KindName { api_version, kind }: &KindName) -> Self {
        let mut resolved = self.clone();
        (resolved.0["apiVersion"], resolved.0["kind"]) = (api_version.as_str().into(), kind.as_str().into());
        resolved
    }

    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether the kind is known to be namespaced without asking a cluster.
    pub fn is_namespaced(&self) -> bool {
        self.is_built_in() && NAMESPACED_KINDS.contains(&self.kind())
    }

    pub fn is_built_in(&self) -> bool {
        !self.group().contains('.') || self.group().ends_with(".k8s.io")
    }

    /// Finds a top-level key that belongs elsewhere. No object has such a field, so `absent` would always pass.
    pub fn misplaced_key(&self, is_not_a_field: impl Fn(&str) -> bool) -> Option<MisplacedKey> {
        let is_misplaced = |key: &&str| self.0.get(key).is_some() && is_not_a_field(key);
        if let Some(key) = ["name", "namespace", "labels"].into_iter().find(is_misplaced) {
            return Some(MisplacedKey::OfMetadata(key));
        }
        let key = ["where", "count", "within", "for"].into_iter().find(is_misplaced)?;
        Some(MisplacedKey::OfCheck(key))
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
