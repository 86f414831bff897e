//! Finds the object that an empty selection was probably meant to select. It reads only metadata.

use serde_json::Value;

use crate::json::{key, text};
use crate::spec::Selection;
use crate::typo::is_typo;

/// Kubernetes creates these objects in every namespace, so finding one in another namespace means nothing.
const IN_EVERY_NAMESPACE: [(&str, &str); 2] = [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")];
/// By convention, these labels hold the name of the application.
const NAME_LABELS: [&str; 4] = ["app", "name", "k8s-app", "app.kubernetes.io/name"];

/// People confuse these label keys. Any other label, such as `canary`, may share a value with another on purpose.
const IDENTITY_LABELS: [&str; 9] =
    ["app", "name", "k8s-app", "component", "instance", "tier", "role", "run", "service"];

#[derive(Clone, Debug)]
pub struct CloseObject {
    pub description: String,
    /// The object is in an unrelated namespace, as the source of a copied object would be.
    pub is_in_other_namespace: bool,
}

/// Describes `object` if it misses `selection` narrowly, and in only one of its name, namespace and labels.
pub fn close_object(selection: &Selection, object: &Value) -> Option<CloseObject> {
    let metadata = &object["metadata"];
    let other_name = selection.name.as_deref().filter(|name| metadata["name"] != *name);
    let other_namespace = selection.namespace.as_deref().filter(|namespace| metadata["namespace"] != *namespace);
    let mut other_labels =
        selection.labels.iter().filter(|(key, value)| metadata["labels"][*key].as_str() != value.as_deref());
    let difference = match (other_name, other_namespace, other_labels.next(), other_labels.next()) {
        (Some(name), None, None, _) => name_difference(name, metadata)?,
        (None, Some(_), None, _) if is_specific(selection) => {
            format!("is in another namespace; did you mean `{}`?", text(&metadata["namespace"]))
        }
        (None, None, Some((key, Some(value))), None) => label_difference(key, value, metadata)?,
        _ => return None,
    };
    let description = format!("{} {} {difference}", selection.kind, key(object));
    Some(CloseObject {
        description,
        is_in_other_namespace: other_namespace.is_some_and(|wanted| !is_typo(wanted, text(&metadata["namespace"]))),
    })
}

/// Describes the namespace that `wanted` is a typo of. Returns `None` if `wanted` exists too.
pub fn close_namespace(wanted: &str, namespaces: &[&str]) -> Option<CloseObject> {
    let close = namespaces.iter().find(|name| is_typo(wanted, name)).filter(|_| !namespaces.contains(&wanted))?;
    Some(CloseObject {
        description: format!("there is no namespace `{wanted}`; did you mean `{close}`?"),
        is_in_other_namespace: false,
    })
}

/// Whether the selection names particular objects, rather than all objects of a kind in a namespace.
fn is_specific(selection: &Selection) -> bool {
    match selection.name.as_deref() {
        Some(name) => !IN_EVERY_NAMESPACE.contains(&(selection.kind.as_str(), name)),
        None => selection.labels.values().any(Option::is_some),
    }
}

fn name_difference(wanted: &str, metadata: &Value) -> Option<String> {
    let name = text(&metadata["name"]);
    if is_typo(wanted, name) {
        return Some(format!("exists; did you mean `{name}`?"));
    }
    let is_generated_from_it = text(&metadata["generateName"]).starts_with(&format!("{wanted}-"));
    is_generated_from_it.then(|| "has a generated name; select it by its labels".into())
}

fn label_difference(wanted_key: &str, wanted: &str, metadata: &Value) -> Option<String> {
    let has = |key: &str, value: &str| format!("has the label `{key}={value}`; did you mean that one?");
    if let Some(value) = metadata["labels"][wanted_key].as_str() {
        return is_typo(wanted, value).then(|| has(wanted_key, value));
    }
    if metadata["annotations"][wanted_key] == wanted {
        return Some(format!("has `{wanted_key}` as an annotation; write it under `annotations`"));
    }
    let without_domain = |key: &str| key.rsplit('/').next().unwrap_or_default().to_owned();
    let is_identity = IDENTITY_LABELS.contains(&without_domain(wanted_key).as_str());
    let mut with_that_value =
        metadata["labels"].as_object().into_iter().flatten().filter(|(_, value)| *value == wanted);
    if let Some((key, _)) = with_that_value
        .find(|(key, _)| is_identity || is_typo(wanted_key, key) || without_domain(key) == without_domain(wanted_key))
    {
        return Some(has(key, wanted));
    }
    let is_its_name = NAME_LABELS.contains(&wanted_key) && metadata["name"] == wanted;
    is_its_name.then(|| format!("has no label `{wanted_key}`; select it by its name"))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::spec::PartialObject;

    #[rstest]
    #[case(json!({"name": "web-5d9f-x", "namespace": "default"}), Some("another namespace"))]
    #[case(json!({"labels": {"app": "web"}, "namespace": "default"}), Some("another namespace"))]
    #[case(json!({"name": "wbe-5d9f-x"}), Some("did you mean `web-5d9f-x`"))]
    #[case(json!({"name": "web"}), Some("generated name"))]
    #[case(json!({"labels": {"app": "Web"}}), Some("app=web"))]
    #[case(json!({"labels": {"name": "web"}}), Some("app=web"))]
    #[case(json!({"labels": {"raedy": "true"}}), Some("ready=true"))]
    #[case(json!({"labels": {"owner": "me"}}), Some("annotation"))]
    #[case(json!({"namespace": "default"}), None)]
    #[case(json!({"name": "db", "namespace": "shop"}), None)]
    #[case(json!({"labels": {"app": "db"}}), None)]
    #[case(json!({"labels": {"broken": "true"}}), None)]
    #[case(json!({"labels": {"app": null}}), None)]
    #[case(json!({"labels": {"canary": "web"}}), None)]
    #[case(json!({"labels": {"app": "web"}}), None)]
    fn an_object_is_close_if_one_part_just_misses(#[case] metadata: Value, #[case] expected: Option<&str>) {
        let pod = json!({"metadata": {
            "name": "web-5d9f-x", "generateName": "web-5d9f-", "namespace": "shop",
            "labels": {"app": "web", "ready": "true"}, "annotations": {"owner": "me"},
        }});
        let selection = Selection::of(&PartialObject(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})));
        match (close_object(&selection, &pod).map(|close| close.description), expected) {
            (Some(found), Some(part)) => assert!(found.contains(part), "{found}"),
            (found, _) => assert_eq!(found.as_deref(), expected),
        }
    }
}
