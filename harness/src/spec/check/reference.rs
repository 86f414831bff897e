//! The value of `object`, `absent` and `every`: a partial object, or the short form `KIND/NAME`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::CheckSyntaxError;
use super::form::CheckOptions;
use crate::json::items;
use crate::spec::{KindAliases, KindName, LabelSelector, PartialObject};

const STATUSES: [&str; 3] = ["True", "False", "Unknown"];

/// A partial object, or a kind and an optional name as kubectl takes them, such as `deployment/coredns`.
#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum ObjectReference {
    Short(String),
    Partial(PartialObject),
}

/// serde's own `untagged` would hide what is wrong with a partial object.
impl<'de> Deserialize<'de> for ObjectReference {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let reference = match Value::deserialize(deserializer)? {
            Value::String(short) => Ok(Self::Short(short)),
            Value::Object(fields) => fields.try_into().map(Self::Partial).map_err(CheckSyntaxError::Partial),
            other => Err(CheckSyntaxError::NotAReference(other.to_string())),
        };
        reference.map_err(serde::de::Error::custom)
    }
}

impl ObjectReference {
    /// The partial object, with the check's `namespace`, `selector` and `condition` in it.
    pub fn into_partial(self, options: &CheckOptions) -> Result<PartialObject, CheckSyntaxError> {
        let mut partial = match self {
            Self::Short(short) => expand(&short, options)?,
            Self::Partial(_) if options.namespace.is_some() || options.selector.is_some() => {
                return Err(CheckSyntaxError::NeedsShortForm);
            }
            Self::Partial(partial) => partial,
        };
        if let Some(condition) = &options.condition {
            if !matches!(partial.0["status"], Value::Null | Value::Object(_)) {
                return Err(CheckSyntaxError::Invalid("`condition` needs `status` to be a map"));
            }
            let conditions = [items(&partial.0["status"]["conditions"]), &[parse_condition(condition)?]].concat();
            partial.0["status"]["conditions"] = conditions.into();
        }
        Ok(partial)
    }
}

fn expand(short: &str, options: &CheckOptions) -> Result<PartialObject, CheckSyntaxError> {
    let (kind, name) = short.split_once('/').map_or((short, None), |(kind, name)| (kind, Some(name)));
    if kind.is_empty() || !kind.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)) {
        return Err(CheckSyntaxError::NotAReference(format!("`{short}`")));
    }
    // Only the cluster knows any other kind. An empty API version marks a name that it has to resolve.
    let unresolved = || KindName { api_version: String::new(), kind: kind.into() };
    let built_in = KindAliases::built_in().find(|aliases| aliases.is_named(kind));
    let KindName { api_version, kind } = built_in.map_or_else(unresolved, |aliases| aliases.name);
    let mut object = json!({"apiVersion": api_version, "kind": kind});
    if let Some(name) = name {
        object["metadata"]["name"] = name.into();
    }
    if let Some(namespace) = &options.namespace {
        object["metadata"]["namespace"] = namespace.as_str().into();
    }
    if let Some(selector) = &options.selector {
        let selector = LabelSelector::parse(selector)?;
        for (key, value) in selector.equalities().ok_or(CheckSyntaxError::NotEqualities)? {
            if !object["metadata"]["labels"][key].is_null() {
                return Err(CheckSyntaxError::NotEqualities);
            }
            object["metadata"]["labels"][key] = value.into();
        }
    }
    Ok(PartialObject(object))
}

fn parse_condition(written: &str) -> Result<Value, CheckSyntaxError> {
    let (name, status) = written.split_once('=').map_or((written, "True"), |(name, status)| (name, status.trim()));
    let name = name.trim();
    let is_valid = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    match STATUSES.into_iter().find(|known| known.eq_ignore_ascii_case(status)) {
        Some(status) if is_valid => Ok(json!({"type": name, "status": status})),
        _ => Err(CheckSyntaxError::Condition(written.into())),
    }
}
