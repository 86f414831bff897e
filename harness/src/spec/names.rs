//! Names that no object can have. A check on one would find nothing, for ever.

use std::sync::LazyLock;

use regex::Regex;

use super::{PartialObject, Selection};

const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

static DNS_LABEL: LazyLock<Regex> = LazyLock::new(|| pattern("[a-z0-9]([-a-z0-9]*[a-z0-9])?"));
static LABEL_PART: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"));

fn pattern(whole: &str) -> Regex {
    Regex::new(&format!("^{whole}$")).expect("it is valid")
}

/// Checks the name, the namespace and the labels that `partial` selects by.
pub fn selection(partial: &PartialObject) -> Result<(), String> {
    let selection = Selection::of(partial);
    if let Some(name) = &selection.name {
        any_name(name)?;
        // RBAC and some other groups take nearly any name, and a custom kind is only known to be one at run time.
        match (partial.group(), partial.kind()) {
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
        label_key(key)?;
        label_value(value.as_deref().unwrap_or_default())?;
    }
    Ok(())
}

fn any_name(name: &str) -> Result<(), String> {
    if name.trim().is_empty() {
        return Err("the name is empty; set the param that gives it, or leave `name` out to select all".into());
    }
    if name.contains(['/', '%', '*']) {
        return Err(format!("no object can be named `{name}`; give one name, with any namespace under `namespace`"));
    }
    Ok(())
}

pub fn subdomain(name: &str) -> Result<(), String> {
    if name.len() <= LONGEST_NAME && name.split('.').all(|part| DNS_LABEL.is_match(part)) {
        return Ok(());
    }
    Err(format!("no object of this kind can be named `{name}`: a name has lower-case letters, digits, `-` and `.`"))
}

pub fn namespace(name: &str) -> Result<(), String> {
    if name.is_empty() {
        return Err("the namespace is empty; set the param that gives it".into());
    }
    if name.len() <= LONGEST_LABEL && DNS_LABEL.is_match(name) {
        return Ok(());
    }
    Err(format!("no namespace can be named `{name}`: its name has up to 63 lower-case letters, digits and `-`"))
}

pub fn label_key(key: &str) -> Result<(), String> {
    let (has_valid_prefix, name) = match key.split_once('/') {
        Some((prefix, name)) => (subdomain(prefix).is_ok(), name),
        None => (true, key),
    };
    if has_valid_prefix && name.len() <= LONGEST_LABEL && LABEL_PART.is_match(name) {
        return Ok(());
    }
    Err(format!("no label can have the key `{key}`; write it like `app` or `example.com/app`"))
}

pub fn label_value(value: &str) -> Result<(), String> {
    if value.is_empty() || (value.len() <= LONGEST_LABEL && LABEL_PART.is_match(value)) {
        return Ok(());
    }
    Err(format!("no label can have the value `{value}`: a value has up to 63 letters, digits, `-`, `_` and `.`"))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn check(api_version: &str, metadata: Value) -> Result<(), String> {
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
    fn an_impossible_name_is_refused(#[case] metadata: Value, #[case] cause: &str) {
        let message = check("v1", metadata).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }

    #[test]
    fn unusual_names_that_exist_are_taken() {
        check("rbac.authorization.k8s.io/v1", json!({"name": "system:Node Reader"})).unwrap();
        check("v1", json!({"name": "kube-root-ca.crt", "labels": {"example.com/A_b": "", "gone": null}})).unwrap();
    }
}
