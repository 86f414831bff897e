//! Writes objects for `apply`, `patch` and the verbs that build on them. It reports every retry, and every field that
//! the server ignored.

mod dropped;
mod errors;
mod exported;
mod patch;
mod refusal;
mod retries;

use std::sync::Arc;

use kube::api::PatchParams;
use serde_json::{Value, json};

use crate::cluster::Api;
use crate::cluster::api::{ApiError, ApiResult, FIELD_MANAGER, Resource};
use crate::error::{Error, Result};
use crate::events::Emitter;
use crate::host::lock;
use crate::json::{key, text};
use crate::observe::ClusterObserver;
use crate::shape::has_yaml_boolean;
use crate::spec::PartialObject;
pub use dropped::ManifestOrigin;
use dropped::{DroppedStatus, WriteEndpoint};
pub use errors::{is_malformed, unless_typo, write_error};
pub use patch::ObjectPatch;
pub use refusal::Refusal;
pub(super) use retries::RETRY_TIMEOUT;
use retries::Retries;

pub const MAX_CONFIG_MAP_BYTES: usize = 1 << 20;

/// Returns the step's message, which describes any retries.
pub async fn apply(
    observer: &Arc<ClusterObserver>,
    events: &Emitter,
    objects: &[PartialObject],
    origin: ManifestOrigin,
) -> Result<String> {
    let mut notes = Vec::new();
    for object in objects {
        notes.extend(apply_one(observer, events, object, origin).await?);
    }
    Ok(notes.join("\n"))
}

async fn apply_one(
    observer: &Arc<ClusterObserver>,
    events: &Emitter,
    object: &PartialObject,
    origin: ManifestOrigin,
) -> Result<Option<String>> {
    let api = &observer.api;
    let context = format!("cannot apply {object}");
    let send = |resource: Resource| async move {
        let body = body_to_apply(observer, &resource, object).await?;
        create_or_update(observer, &resource, &body).await
    };
    let mut retries = Retries::default();
    let written = match retries.send(api, object, send).await {
        Ok(written) => written,
        // Most kinds reject an object that has only a status because it lacks a spec, which hides the real mistake.
        Err(error) if error.is(422) && dropped::has_only_status(&object.0) => {
            return Err(Error::input(format!("{context}: {error}\n{}", dropped::APPLY_ADVICE)));
        }
        Err(error) => return Err(explain_failure(&retries, &error, observer, object).await.within(context)),
    };
    let note = retries.report(api, object, events);

    let consequence = DroppedStatus::of(&object.0, origin);
    if consequence == DroppedStatus::Ignore {
        return Ok(note);
    }
    if dropped::find(api, &written, &object.0, WriteEndpoint::Main).await.is_empty() {
        return Ok(note);
    }
    let problem = format!("the server ignored `status`; {}", dropped::APPLY_ADVICE);
    if consequence == DroppedStatus::Fail {
        return Err(Error::input(problem).within(context));
    }
    events.warn(format!("{object} on {}: {problem}", api.cluster));
    Ok(note)
}

async fn explain_failure(
    retries: &Retries,
    error: &ApiError,
    observer: &Arc<ClusterObserver>,
    object: &PartialObject,
) -> Error {
    let explained = retries.explain(error);
    if !error.is(404) {
        return explained;
    }
    // A 404 for a missing object names the object. This message means that the URL path does not exist.
    if message_contains(error, "could not find the requested resource") {
        return Error::input(format!("{explained}; check the spelling of `subresource`"));
    }
    let mut addressed = object.clone();
    if matches!(observer.api.resource(object.api_version(), object.kind()).await, Ok(Some(resource)) if resource.namespaced)
    {
        let namespace = object.namespace().map_or_else(|| observer.api.default_namespace(), Into::into);
        addressed.0["metadata"] = json!({"name": object.name(), "namespace": namespace});
    }
    unless_typo(explained, observer, &addressed).await
}

/// Applies `objects`, and fails unless the server rejects each of them as `refusal` says.
pub async fn apply_refused(observer: &ClusterObserver, objects: &[PartialObject], refusal: &Refusal) -> Result<String> {
    let mut notes = Vec::new();
    for object in objects {
        let context = |error| write_error(&error).within(format!("cannot apply {object}"));
        let resource = retries::served(&observer.api, object).await.map_err(context)?;
        let body = body_to_apply(observer, &resource, object).await.map_err(context)?;
        notes.push(refusal.expect(object, create_or_update(observer, &resource, &body).await)?);
    }
    Ok(notes.join("\n"))
}

async fn body_to_apply(observer: &ClusterObserver, resource: &Resource, object: &PartialObject) -> ApiResult<Value> {
    with_booleans(observer, resource, without_stray_namespace(resource, exported::without_server_metadata(&object.0)))
        .await
}

async fn create_or_update(observer: &ClusterObserver, resource: &Resource, body: &Value) -> ApiResult<Value> {
    let identity = format!("{} {} {}", resource.names.group, resource.names.kind, key(body));
    let earlier = lock(&observer.applied).get(&identity).cloned().unwrap_or_default();
    let stored = write(&observer.api.without_retries(), resource, body, &earlier).await?;
    lock(&observer.applied).insert(identity, body.clone());
    Ok(stored)
}

/// A merge patch that also removes the fields that only `earlier` has.
fn with_removals(body: &Value, earlier: &Value) -> Value {
    let mut patch = body.clone();
    if let (Value::Object(fields), Value::Object(earlier)) = (&mut patch, earlier) {
        for (name, old) in earlier {
            // Labels and annotations are removed key by key, because other clients may have added their own.
            let emptied = if old.is_object() && ["labels", "annotations"].contains(&name.as_str()) {
                json!({})
            } else {
                Value::Null
            };
            fields.insert(name.clone(), with_removals(body.get(name).unwrap_or(&emptied), old));
        }
    }
    patch
}

async fn write(api: &Api, resource: &Resource, body: &Value, earlier: &Value) -> ApiResult<Value> {
    let objects = api.objects_in_namespace_of(resource, body);
    if let Some(name) = body["metadata"]["name"].as_str() {
        match objects.apply(name, body).await {
            // `kubectl apply` accepts some objects that server-side apply rejects, such as one with a duplicate
            // environment variable. Fall back on a merge patch, as kubectl would send.
            Err(error) if is_typed_patch_error(&error) && !message_contains(&error, "field not declared") => {}
            response => return response,
        }
        let params = PatchParams::apply(FIELD_MANAGER).validation_strict();
        match objects.merge(name, None, &params, &with_removals(body, earlier)).await {
            Err(error) if error.is(404) => {}
            response => return response,
        }
    }
    objects.create_strictly(body).await
}

/// Whether server-side apply could not fit the object to its schema. That error is a 500, so only its message
/// distinguishes it from a transient failure.
fn is_typed_patch_error(error: &ApiError) -> bool {
    message_contains(error, "failed to create typed patch object")
        || message_contains(error, "failed to create typed live object")
}

fn message_contains(error: &ApiError, words: &str) -> bool {
    matches!(error, ApiError::Refused { message, .. } if message.contains(words))
}

/// kubectl reads `yes` and `off` as booleans. Here they stay strings, unless the schema says that the field is a
/// boolean.
async fn with_booleans(observer: &ClusterObserver, resource: &Resource, mut body: Value) -> ApiResult<Value> {
    if has_yaml_boolean(&body) {
        let schema = observer.schema(text(&body["apiVersion"]), text(&body["kind"]), resource).await?;
        schema.root.convert_yaml_booleans(&mut body);
    }
    Ok(body)
}

/// Charts put a namespace on every object. kubectl ignores it for a cluster-scoped kind, and so does this.
fn without_stray_namespace(resource: &Resource, mut body: Value) -> Value {
    if !resource.namespaced
        && let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut)
    {
        metadata.remove("namespace");
    }
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_patch_removes_what_the_object_no_longer_has() {
        let earlier =
            json!({"metadata": {"name": "a", "labels": {"old": "x"}}, "spec": {"paused": true, "ports": [1, 2]}});
        let body = json!({"metadata": {"name": "a"}, "spec": {"ports": [1, 1]}});
        let patch =
            json!({"metadata": {"name": "a", "labels": {"old": null}}, "spec": {"paused": null, "ports": [1, 1]}});
        assert_eq!(with_removals(&body, &earlier), patch);
    }
}
