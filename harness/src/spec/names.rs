//! Rejects names, namespaces and labels that no object can have. A check that selects by one would never find anything.

use std::sync::LazyLock;

use regex::Regex;

use super::{PartialObject, Selection};

const MAX_NAME_LENGTH: usize = 253;
const MAX_LABEL_LENGTH: usize = 63;

static DNS_LABEL: LazyLock<Regex> = LazyLock::new(|| anchored("[a-z0-9]([-a-z0-9]*[a-z0-9])?"));
static LABEL_PART: LazyLock<Regex> = LazyLock::new(|| anchored("[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"));

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidName {
    #[error("the name is empty; set the param that provides it, or omit `name` to select all objects")]
    EmptyName,
    #[error("no object can be named `{0}`; give exactly one name, and put the namespace under `namespace`")]
    NotASingleName(String),
    #[error("no object of this kind can be named `{0}`: use lower-case letters, digits, `-` and `.`")]
    NotASubdomain(String),
    #[error("the namespace is empty; set the param that provides it")]
    EmptyNamespace,
    #[error("no namespace can be named `{0}`: use up to 63 lower-case letters, digits and `-`")]
    Namespace(String),
    #[error("no label can have the key `{0}`; write it like `app` or `example.com/app`")]
    LabelKey(String),
    #[error("no label can have the value `{0}`: use up to 63 letters, digits, `-`, `_` and `.`")]
    LabelValue(String),
}

fn anchored(pattern: &str) -> Regex {
    Regex::new(&format!("^{pattern}$")).expect("the pattern is valid")
}

/// Checks the name, the namespace and the labels that `partial` selects by.
pub fn selection(partial: &PartialObject) -> Result<(), InvalidName> {
    let selection = Selection::of(partial);
    if let Some(name) = &selection.name {
        check_single_name(name)?;
        // RBAC and some other API groups accept almost any name. Whether a kind is a custom resource is only known at
        // run time.
        match (partial.group(), partial.kind()) {
            _ if partial.api_version().is_empty() => {}
            ("", "Event") => {}
            ("", "Namespace") => namespace(name)?,
            ("" | "apps" | "batch", _) => subdomain(name)?,
            _ => {}
        }
    }
    if let Some(name) = &selection.namespace {
        namespace(name)?;
    }
    for (key, value) in &selection.labels {
        check_label_key(key)?;
        check_label_value(value.as_deref().unwrap_or_default())?;
    }
    Ok(())
}

fn check_single_name(name: &str) -> Result<(), InvalidName> {
    if name.trim().is_empty() {
        return Err(InvalidName::EmptyName);
    }
    if name.contains(['/', '%', '*']) {
        return Err(InvalidName::NotASingleName(name.into()));
    }
    Ok(())
}

pub fn subdomain(name: &str) -> Result<(), InvalidName> {
    if name.len() <= MAX_NAME_LENGTH && name.split('.').all(|part| DNS_LABEL.is_match(part)) {
        return Ok(());
    }
    Err(InvalidName::NotASubdomain(name.into()))
}

pub fn namespace(name: &str) -> Result<(), InvalidName> {
    if name.is_empty() {
        return Err(InvalidName::EmptyNamespace);
    }
    if name.len() <= MAX_LABEL_LENGTH && DNS_LABEL.is_match(name) {
        return Ok(());
    }
    Err(InvalidName::Namespace(name.into()))
}

pub fn check_label_key(key: &str) -> Result<(), InvalidName> {
    let (has_valid_prefix, name) = match key.split_once('/') {
        Some((prefix, name)) => (subdomain(prefix).is_ok(), name),
        None => (true, key),
    };
    if has_valid_prefix && name.len() <= MAX_LABEL_LENGTH && LABEL_PART.is_match(name) {
        return Ok(());
    }
    Err(InvalidName::LabelKey(key.into()))
}

pub fn check_label_value(value: &str) -> Result<(), InvalidName> {
    if value.is_empty() || (value.len() <= MAX_LABEL_LENGTH && LABEL_PART.is_match(value)) {
        return Ok(());
    }
    Err(InvalidName::LabelValue(value.into()))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn check(api_version: &str, metadata: Value) -> Result<(), InvalidName> {
        selection(&PartialObject(json!({"apiVersion": api_version, "kind": "Thing", "metadata": metadata})))
    }

    #[rstest]
    #[case(json!({"name": ""}), "empty")]
    #[case(json!({"name": "default/web"}), "`namespace`")]
    #[case(json!({"name": "web-*"}), "one name")]
    #[case(json!({"name": "Web"}), "lower-case")]
    #[case(json!({"name": "web "}), "lower-case")]
    #[case(json!({"name": "web-"}), "lower-case")]
    #[case(json!({"namespace": ""}), "empty")]
    #[case(json!({"namespace": "kube_system"}), "no namespace")]
    #[case(json!({"labels": {"app=web": ""}}), "the key")]
    #[case(json!({"labels": {"app": "web,db"}}), "the value")]
    fn an_impossible_name_is_rejected(#[case] metadata: Value, #[case] cause: &str) {
        let message = check("v1", metadata).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }

    #[test]
    fn unusual_but_valid_names_are_accepted() {
        check("rbac.authorization.k8s.io/v1", json!({"name": "system:Node Reader"})).unwrap();
        check("v1", json!({"name": "kube-root-ca.crt", "labels": {"example.com/A_b": "", "gone": null}})).unwrap();
    }
}
