//! Selects Kubernetes objects by kind, namespace, name and labels.

use std::collections::BTreeMap;

use serde_json::Value;

use super::PartialObject;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection {
    /// Empty if `kind` is a short name or a plural, which only the cluster can resolve.
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// A value of `None` means that the label must be absent.
    pub labels: BTreeMap<String, Option<String>>,
}

impl Selection {
    pub fn all(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), ..Default::default() }
    }

    pub fn of(partial: &PartialObject) -> Self {
        let labels = partial.0["metadata"]["labels"].as_object().into_iter().flatten();
        Self {
            namespace: partial.namespace().map(Into::into),
            name: partial.name().map(Into::into),
            labels: labels.map(|(key, value)| (key.clone(), value.as_str().map(Into::into))).collect(),
            ..Self::all(partial.api_version(), partial.kind())
        }
    }

    pub fn is_whole_kind(&self) -> bool {
        self.namespace.is_none() && self.name.is_none() && self.labels.is_empty()
    }

    /// Drops the criteria that `other` does not share, so that the result includes the objects of both selections.
    pub fn widen(&mut self, other: &Self) {
        if self.namespace != other.namespace {
            self.namespace = None;
        }
        if self.name != other.name {
            self.name = None;
        }
        self.labels.retain(|key, value| other.labels.get(key) == Some(value));
    }

    pub fn selects(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        self.namespace.as_ref().is_none_or(|namespace| metadata["namespace"] == *namespace)
            && self.name.as_ref().is_none_or(|name| metadata["name"] == *name)
            && self.labels.iter().all(|(key, value)| metadata["labels"][key].as_str() == value.as_deref())
    }

    pub fn field_selector(&self) -> Option<String> {
        let name = self.name.as_ref()?.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        Some(format!("metadata.name={name}"))
    }

    pub fn label_selector(&self) -> String {
        let term = |(key, value): (&String, &Option<String>)| match value {
            Some(value) => format!("{key}={value}"),
            None => format!("!{key}"),
        };
        self.labels.iter().map(term).collect::<Vec<_>>().join(",")
    }
}
