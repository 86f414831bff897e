//! Sends a merge patch, a strategic merge patch or a JSON patch for one object.

use std::sync::Arc;

use kube::api::PatchParams;
use serde_json::{Value, json};

use super::dropped::{self, WriteEndpoint};
use super::retries::{self, AcceptedWrite, Retries};
use super::{Refusal, explain_failure, with_booleans, without_stray_namespace, write_error};
use crate::cluster::Api;
use crate::cluster::api::{ApiResult, PatchType, Resource};
use crate::error::{Context, Error, Result};
use crate::events::Emitter;
use crate::json::text;
use crate::observe::ClusterObserver;
use crate::spec::PartialObject;

pub struct ObjectPatch<'a> {
    /// It names the object. Except in a JSON patch, it is also the patch.
    pub object: &'a PartialObject,
    pub subresource: Option<&'a str>,
    pub patch_type: PatchType,
    /// The operations of a JSON patch.
    pub operations: &'a [Value],
}

impl ObjectPatch<'_> {
    /// Returns the step's message, which describes any retries.
    pub async fn send(&self, observer: &Arc<ClusterObserver>, events: &Emitter) -> Result<String> {
        let (api, object) = (&observer.api, self.object);
        let context = format!("cannot patch {object}");
        let send = |resource: Resource| async move { self.send_once(observer, &resource).await };
        let before = self.check_against_object(api).await.map_err(|error| error.within(&context))?;
        let mut retries = Retries::default();
        let written = match retries.send(api, object, send).await {
            Ok(written) => written,
            Err(error) if error.is(415) => {
                return Err(Error::input(format!("{context}: a custom resource takes no strategic merge patch")));
            }
            Err(error) => return Err(explain_failure(&retries, &error, observer, object).await.within(context)),
        };
        let note = retries.report(api, object, events).unwrap_or_default();

        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        if before.is_some_and(|before| version(&before) == version(&written.stored)) && deletes_an_element(&object.0) {
            return Err(Error::inconclusive(format!("{context}: its `$patch: delete` matches nothing")));
        }

        let (endpoint, advice) = match self.subresource {
            None => (WriteEndpoint::Main, "add `subresource: status`, and send any other field in a step of its own"),
            Some("status") => {
                (WriteEndpoint::Status, "remove `subresource: status`, and send any status in a step of its own")
            }
            // It is not known which fields any other subresource accepts.
            Some(_) => return Ok(note),
        };
        let ignored = match self.patch_type {
            PatchType::Json => self.ignored_operations(api, &written).await,
            PatchType::Merge | PatchType::Strategic => dropped::find(api, &written, &object.0, endpoint).await,
        };
        if ignored.is_empty() {
            return Ok(note);
        }
        Err(Error::input(format!("{context}: the server ignored `{}`; {advice}", ignored.join("`, `"))))
    }

    /// Fails unless the server rejects the patch as `refusal` says.
    pub async fn send_refused(&self, observer: &ClusterObserver, refusal: &Refusal) -> Result<String> {
        let context = |error| write_error(&error).within(format!("cannot patch {}", self.object));
        let resource = retries::served(&observer.api, self.object).await.map_err(context)?;
        let body = self.body(observer, &resource).await.map_err(context)?;
        self.check_against_object(&observer.api).await?;
        refusal.expect(self.object, self.request(&observer.api, &resource, &body).await)
    }

    /// Tries a JSON patch on the object. The server's error does not say which operation failed, so a misspelt path
    /// would look like a refusal. The server also lets `replace` add a key. Returns the object, if it was read.
    async fn check_against_object(&self, api: &Api) -> Result<Option<Value>> {
        if self.patch_type == PatchType::Merge || self.subresource.is_some_and(|name| name != "status") {
            return Ok(None);
        }
        // The patch itself reports a kind or an object that cannot be read.
        let Ok(Some(resource)) = api.resource(self.object.api_version(), self.object.kind()).await else {
            return Ok(None);
        };
        let objects = api.objects_in_namespace_of(&resource, &self.object.0);
        let Ok(stored) = objects.get(self.object.name().unwrap_or_default()).await else { return Ok(None) };
        let operations: json_patch::Patch = serde_json::from_value(self.operations.into()).input("`operations`")?;
        match json_patch::patch(&mut stored.clone(), &operations) {
            Ok(()) => Ok(Some(stored)),
            Err(error) => Err(Error::inconclusive(format!("the patch does not fit the object: {error}"))),
        }
    }

    async fn send_once(&self, observer: &ClusterObserver, resource: &Resource) -> ApiResult<Value> {
        self.request(&observer.api, resource, &self.body(observer, resource).await?).await
    }

    async fn body(&self, observer: &ClusterObserver, resource: &Resource) -> ApiResult<Value> {
        if self.patch_type == PatchType::Json {
            return Ok(self.operations.into());
        }
        with_booleans(observer, resource, without_stray_namespace(resource, self.object.0.clone())).await
    }

    async fn request(&self, api: &Api, resource: &Resource, body: &Value) -> ApiResult<Value> {
        // Without strict validation, a misspelt field would be dropped, and the step would silently do nothing.
        let strict = PatchParams::default().validation_strict();
        let objects = api.without_retries().objects_in_namespace_of(resource, &self.object.0);
        objects.patch(self.object.name().unwrap_or_default(), self.subresource, &strict, self.patch_type, body).await
    }

    /// The paths that belong to the other endpoint, if the kind has a status subresource.
    async fn ignored_operations(&self, api: &Api, AcceptedWrite { resource, stored }: &AcceptedWrite) -> Vec<String> {
        let is_status = |path: &str| path == "/status" || path.starts_with("/status/");
        let writes = self.operations.iter().filter(|operation| operation["op"] != "test");
        let paths = writes.map(|operation| text(&operation["path"]).to_owned());
        let misplaced = Vec::from_iter(paths.filter(|path| is_status(path) != self.subresource.is_some()));
        if misplaced.is_empty() {
            return misplaced;
        }
        let (objects, name) = (api.objects_in_namespace_of(resource, stored), text(&stored["metadata"]["name"]));
        match objects.merge(name, Some("status"), &PatchParams::default().dry_run(), &json!({})).await {
            Err(error) if error.is(404) => Vec::new(),
            _ => misplaced,
        }
    }
}

fn deletes_an_element(patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => patch["$patch"] == "delete" || fields.values().any(deletes_an_element),
        Value::Array(elements) => elements.iter().any(deletes_an_element),
        _ => false,
    }
}
