//! How `apply`, `upload` and `patch` write an object, so that no write is lost or retried in silence.

mod dropped;
mod errors;
mod exported;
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
use crate::shape::has_boolean_word;
use crate::spec::PartialObject;
pub use dropped::ManifestOrigin;
use dropped::{DroppedStatus, Endpoint};
pub use errors::{is_malformed, unless_typo, write_error};
pub use refusal::Refusal;
use retries::Retries;
pub(super) use retries::SETTLE;

/// Returns what there is to say about retries.
pub async fn apply(
    cluster_observer: &Arc<ClusterObserver>,
    events: &Emitter,
    objects: &[PartialObject],
    origin: ManifestOrigin,
) -> Result<String> {
    let mut notes = Vec::new();
    for object in objects {
        notes.extend(apply_one(cluster_observer, events, object, origin).await?);
    }
    Ok(notes.join("\n"))
}

async fn apply_one(
    cluster_observer: &Arc<ClusterObserver>,
    events: &Emitter,
    object: &PartialObject,
    origin: ManifestOrigin,
) -> Result<Option<String>> {
    let api = &cluster_observer.api;
    let cannot = format!("cannot apply {object}");
    let send = |resource: Resource| async move {
        let body = body_to_apply(cluster_observer, &resource, object).await?;
        create_or_update(cluster_observer, &resource, &body).await
    };
    let mut retries = Retries::default();
    let written = match retries.send(api, object, send).await {
        Ok(written) => written,
        // Most kinds refuse such an object for lack of a spec, which says nothing of the real mistake.
        Err(error) if error.is(422) && dropped::has_only_status(&object.0) => {
            return Err(Error::input(format!("{cannot}: {error}\n{}", dropped::APPLY_ADVICE)));
        }
        Err(error) => return Err(failure(&retries, &error, cluster_observer, object).await.within(cannot)),
    };
    let note = retries.report(api, object, events);

    let consequence = DroppedStatus::of(&object.0, origin);
    if consequence == DroppedStatus::Ignore {
        return Ok(note);
    }
    if dropped::find(api, &written, &object.0, Endpoint::Main).await.is_empty() {
        return Ok(note);
    }
    let problem = format!("the server ignored `status`; {}", dropped::APPLY_ADVICE);
    if consequence == DroppedStatus::Fail {
        return Err(Error::input(problem).within(cannot));
    }
    events.warn(format!("{object} on {}: {problem}", api.cluster));
    Ok(note)
}

async fn failure(
    retries: &Retries,
    error: &ApiError,
    cluster_observer: &Arc<ClusterObserver>,
    object: &PartialObject,
) -> Error {
    let explained = retries.explain(error);
    if !error.is(404) {
        return explained;
    }
    // A 404 for an object names it. This one is for a path.
    if says(error, "could not find the requested resource") {
        return Error::input(format!("{explained}; check the spelling of `subresource`"));
    }
    let mut addressed = object.clone();
    if matches!(cluster_observer.api.resource(object.api_version(), object.kind()).await, Ok(Some(resource)) if resource.namespaced)
    {
        let namespace = object.namespace().map_or_else(|| cluster_observer.api.default_namespace(), Into::into);
        addressed.0["metadata"] = json!({"name": object.name(), "namespace": namespace});
    }
    unless_typo(explained, cluster_observer, &addressed).await
}

/// Each of the `objects` has to be refused.
pub async fn apply_refused(
    cluster_observer: &ClusterObserver,
    objects: &[PartialObject],
    refusal: &Refusal,
) -> Result<String> {
    let mut notes = Vec::new();
    for object in objects {
        let cannot = |error| write_error(&error).within(format!("cannot apply {object}"));
        let resource = retries::served(&cluster_observer.api, object).await.map_err(cannot)?;
        let body = body_to_apply(cluster_observer, &resource, object).await.map_err(cannot)?;
        notes.push(refusal.expect(object, create_or_update(cluster_observer, &resource, &body).await)?);
    }
    Ok(notes.join("\n"))
}

async fn body_to_apply(
    cluster_observer: &ClusterObserver,
    resource: &Resource,
    object: &PartialObject,
) -> ApiResult<Value> {
    with_booleans(cluster_observer, resource, in_scope(resource, exported::without_server_metadata(&object.0))).await
}

async fn create_or_update(cluster_observer: &ClusterObserver, resource: &Resource, body: &Value) -> ApiResult<Value> {
    let identity = format!("{} {} {}", resource.names.group, resource.names.kind, key(body));
    let earlier = lock(&cluster_observer.applied).get(&identity).cloned().unwrap_or_default();
    let stored = write(&cluster_observer.api.without_retries(), resource, body, &earlier).await?;
    lock(&cluster_observer.applied).insert(identity, body.clone());
    Ok(stored)
}

/// A merge patch that also removes the fields that only `earlier` has.
fn with_removals(body: &Value, earlier: &Value) -> Value {
    let mut patch = body.clone();
    if let (Value::Object(fields), Value::Object(earlier)) = (&mut patch, earlier) {
        for (name, old) in earlier {
            // Others may have their own keys in a map that the body no longer has, such as the labels.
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
    let objects = api.objects_beside(resource, body);
    if let Some(name) = body["metadata"]["name"].as_str() {
        match objects.apply(name, body).await {
            // `kubectl apply` takes some of these, such as a variable that is given twice. So write as it does.
            Err(error) if is_untypable(&error) && !says(&error, "field not declared") => {}
            answer => return answer,
        }
        let params = PatchParams::apply(FIELD_MANAGER).validation_strict();
        match objects.merge(name, None, &params, &with_removals(body, earlier)).await {
            Err(error) if error.is(404) => {}
            answer => return answer,
        }
    }
    objects.create_strictly(body).await
}

/// Whether server-side apply could not fit the object to its schema. That is a 500, so only the words tell it from a
/// failure that may pass.
fn is_untypable(error: &ApiError) -> bool {
    says(error, "failed to create typed patch object") || says(error, "failed to create typed live object")
}

fn says(error: &ApiError, words: &str) -> bool {
    matches!(error, ApiError::Refused { message, .. } if message.contains(words))
}

/// Returns what there is to say about retries.
pub async fn patch(
    cluster_observer: &Arc<ClusterObserver>,
    events: &Emitter,
    object: &PartialObject,
    subresource: Option<&str>,
) -> Result<String> {
    let api = &cluster_observer.api;
    let cannot = format!("cannot patch {object}");
    let send = |resource: Resource| async move {
        let body = with_booleans(cluster_observer, &resource, in_scope(&resource, object.0.clone())).await?;
        merge(api, &resource, &body, subresource).await
    };
    let mut retries = Retries::default();
    let written = match retries.send(api, object, send).await {
        Ok(written) => written,
        Err(error) => return Err(failure(&retries, &error, cluster_observer, object).await.within(cannot)),
    };
    let note = retries.report(api, object, events).unwrap_or_default();

    let (endpoint, advice) = match subresource {
        None => (Endpoint::Main, "add `subresource: status`, and send any other field in a step of its own"),
        Some("status") => (Endpoint::Status, "remove `subresource: status`, and send any status in a step of its own"),
        // What another subresource takes is its own affair.
        Some(_) => return Ok(note),
    };
    let ignored = dropped::find(api, &written, &object.0, endpoint).await;
    if ignored.is_empty() {
        return Ok(note);
    }
    Err(Error::input(format!("{cannot}: the server ignored `{}`; {advice}", ignored.join("`, `"))))
}

pub async fn patch_refused(
    cluster_observer: &ClusterObserver,
    object: &PartialObject,
    subresource: Option<&str>,
    refusal: &Refusal,
) -> Result<String> {
    let cannot = |error| write_error(&error).within(format!("cannot patch {object}"));
    let resource = retries::served(&cluster_observer.api, object).await.map_err(cannot)?;
    let body =
        with_booleans(cluster_observer, &resource, in_scope(&resource, object.0.clone())).await.map_err(cannot)?;
    refusal.expect(object, merge(&cluster_observer.api, &resource, &body, subresource).await)
}

async fn merge(api: &Api, resource: &Resource, body: &Value, subresource: Option<&str>) -> ApiResult<Value> {
    // A misspelt field would otherwise be dropped, and the step would do nothing in silence.
    let strict = PatchParams::default().validation_strict();
    let objects = api.without_retries().objects_beside(resource, body);
    objects.merge(text(&body["metadata"]["name"]), subresource, &strict, body).await
}

/// kubectl reads `yes` and `off` as booleans. Here they are text, unless the field holds a boolean.
async fn with_booleans(cluster_observer: &ClusterObserver, resource: &Resource, mut body: Value) -> ApiResult<Value> {
    if has_boolean_word(&body) {
        let schema = cluster_observer.schema(text(&body["apiVersion"]), text(&body["kind"]), resource).await?;
        schema.root.read_booleans(&mut body);
    }
    Ok(body)
}

/// Charts put a namespace on every object, and kubectl ignores it where the kind has none.
fn in_scope(resource: &Resource, mut body: Value) -> Value {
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
