//! Lists and watches a selection in a real cluster, and classifies the API server's errors.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ListParams, VersionMatch, WatchParams};
use serde_json::Value;

use super::ClusterObserver;
use super::schemas::definition;
use super::watcher::{Collection, Listing, WatchError, WatchEvent, WatchEvents};
use crate::cluster::api::{ApiError, ApiResult, KindLookup, ObjectClient, Resource, Unreachable, escape};
use crate::error::nearest;
use crate::json::{items, take_items, text};
use crate::shape::Schema;
use crate::spec::{KindName, Selection};
use crate::typo::is_typo;
use crate::verdict::ServedKind;

#[derive(Clone)]
pub struct ApiCollection {
    pub observer: Arc<ClusterObserver>,
    pub selection: Selection,
    /// Used instead of the selection's labels, because a log check's selector can express more than a map of labels.
    pub labels: String,
    /// Fetching a schema is a large request, and only checks need one.
    pub with_schema: bool,
    pub metadata_only: bool,
}

impl Collection for ApiCollection {
    async fn list(&self) -> Result<Listing, WatchError> {
        let listing = self.resolved().await?.list_with(&self.list_params()).await;
        if let Err(WatchError::Lost(_) | WatchError::Removed) = listing {
            self.observer.api.forget_kind_named(&self.selection.kind);
        }
        listing
    }

    async fn list_at(&self, version: u64) -> Result<Listing, WatchError> {
        let params = self.list_params().at(&version.to_string()).matching(VersionMatch::Exact);
        self.resolved().await?.list_with(&params).await
    }

    async fn kind(&self) -> Result<ServedKind, WatchError> {
        let collection = self.resolved().await?;
        let resource = collection.resource().await?;
        let Selection { api_version, kind, .. } = collection.selection;
        let schema = if self.with_schema {
            self.observer.schema(&api_version, &kind, &resource).await.map_err(|error| self.watch_error(error))?
        } else {
            Schema::unknown()
        };
        let resolved = self.selection.api_version.is_empty().then_some(KindName { api_version, kind });
        Ok(ServedKind { schema, namespaced: resource.namespaced, resolved })
    }

    async fn watch(&self, version: &str, length: Duration) -> Result<WatchEvents, WatchError> {
        let collection = self.resolved().await?;
        let resource = collection.resource().await?;
        let params = WatchParams {
            label_selector: Some(self.labels.clone()),
            field_selector: self.selection.field_selector(),
            timeout: u32::try_from(length.as_secs()).ok(),
            bookmarks: true,
            send_initial_events: false,
        };
        let lines = collection.classified(&resource, self.objects(&resource).watch(&params, version).await).await?;
        Ok(lines.map(move |line| collection.event(line)).boxed())
    }

    fn connection(&self) -> u64 {
        self.observer.api.connection()
    }
}

impl ApiCollection {
    /// The same collection, with an API version and a kind in place of a short name or a plural.
    async fn resolved(&self) -> Result<Self, WatchError> {
        if !self.selection.api_version.is_empty() {
            return Ok(self.clone());
        }
        let (api, written) = (&self.observer.api, &self.selection.kind);
        let never_served = format!("cluster {} has never served a kind named `{written}`", api.cluster);
        match api.kind_named(written).await.map_err(|error| self.watch_error(error))? {
            KindLookup::Found(KindName { api_version, kind }) => {
                Ok(Self { selection: Selection { api_version, kind, ..self.selection.clone() }, ..self.clone() })
            }
            KindLookup::Ambiguous(names) => {
                Err(WatchError::Refused(format!("several kinds are named `{written}`; write {}", names.join(" or "))))
            }
            KindLookup::NotServed(Some(near)) if is_typo(written, &near) => {
                Err(WatchError::Refused(format!("{never_served}; did you mean `{near}`?")))
            }
            KindLookup::NotServed(Some(near)) => {
                Err(WatchError::NeverServed(format!("{never_served}; did you mean `{near}`?")))
            }
            KindLookup::NotServed(None) => Err(WatchError::NeverServed(never_served)),
        }
    }

    fn objects(&self, resource: &Resource) -> ObjectClient {
        let objects = self.observer.api.objects(resource, self.selection.namespace.as_deref());
        if self.metadata_only { objects.metadata_only() } else { objects }
    }

    async fn list_with(&self, params: &ListParams) -> Result<Listing, WatchError> {
        let resource = self.resource().await?;
        let mut list = self.classified(&resource, self.objects(&resource).list(params).await).await?;
        let objects = take_items(&mut list).into_iter().map(|object| self.with_type_meta(object)).collect();
        Ok(Listing { version: text(&list["metadata"]["resourceVersion"]).into(), objects })
    }

    fn list_params(&self) -> ListParams {
        ListParams {
            label_selector: Some(self.labels.clone()),
            field_selector: self.selection.field_selector(),
            ..Default::default()
        }
    }

    /// Adds `apiVersion` and `kind`, which the items of a list lack.
    fn with_type_meta(&self, mut object: Value) -> Arc<Value> {
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.selection.api_version.as_str().into());
            fields.insert("kind".into(), self.selection.kind.as_str().into());
        }
        Arc::new(object)
    }

    fn event(&self, line: ApiResult<String>) -> Result<WatchEvent, WatchError> {
        let line = line.map_err(|error| self.watch_error(error))?;
        let mut event: Value =
            serde_json::from_str(&line).map_err(|error| self.watch_error(Unreachable::InvalidJson(error).into()))?;
        let object = event.get_mut("object").map(Value::take).unwrap_or_default();
        match text(&event["type"]) {
            "ERROR" if object["code"] == 429 => Ok(WatchEvent::Throttled),
            "ERROR" => Err(self.watch_error(ApiError::Refused { code: 410, message: text(&object["message"]).into() })),
            "BOOKMARK" => Ok(WatchEvent::Bookmark(text(&object["metadata"]["resourceVersion"]).into())),
            "DELETED" => Ok(WatchEvent::Deleted(self.with_type_meta(object))),
            _ => Ok(WatchEvent::Changed(self.with_type_meta(object))),
        }
    }

    async fn resource(&self) -> Result<Resource, WatchError> {
        let Selection { api_version, kind, .. } = &self.selection;
        match self.observer.api.resource(api_version, kind).await.map_err(|error| self.watch_error(error))? {
            Some(resource) if resource.watchable => Ok(resource),
            Some(_) => {
                Err(WatchError::Refused(format!("a {kind} cannot be listed and watched, so no check can see one")))
            }
            None => Err(self.never_served().await.unwrap_or_else(|error| self.watch_error(error))),
        }
    }

    async fn never_served(&self) -> ApiResult<WatchError> {
        let Selection { api_version, kind, .. } = &self.selection;
        let cause = format!("cluster {} has never served {kind} in {api_version}", self.observer.api.cluster);
        let served = self.observer.api.discover(api_version).await?;
        let is_core = !api_version.contains('/');
        // No CRD can add a kind to a group without a dot.
        let is_built_in = !api_version.contains('.');
        Ok(match nearest(kind, served.iter().map(|resource| &resource.names.kind)) {
            // The kind has appeared since the first lookup.
            Some(near) if near == kind => WatchError::NeverServed(cause),
            Some(near) if is_built_in || is_typo(kind, near) => {
                WatchError::Refused(format!("{cause}; did you mean `{near}`?"))
            }
            Some(near) => WatchError::NeverServed(format!("{cause}; did you mean `{near}`?")),
            None if is_core => WatchError::Refused(format!("{cause}; does its `apiVersion` lack a group?")),
            None => match self.other_version().await? {
                Some(other) => WatchError::NeverServed(format!("{cause}; it serves it in {other}")),
                None => WatchError::NeverServed(cause),
            },
        })
    }

    async fn classified<T>(&self, resource: &Resource, response: ApiResult<T>) -> Result<T, WatchError> {
        match response {
            Ok(response) => Ok(response),
            Err(error) if error.is(404) => {
                Err(self.no_longer_served(resource).await.unwrap_or_else(|error| self.watch_error(error)))
            }
            Err(error) => Err(self.watch_error(error)),
        }
    }

    /// Classifies a 404 for a kind that used to be served. Its objects may still exist under another version.
    async fn no_longer_served(&self, resource: &Resource) -> ApiResult<WatchError> {
        let Selection { api_version, kind, .. } = &self.selection;
        let cause = format!("cluster {} no longer serves {kind} in {api_version}", self.observer.api.cluster);
        if let Some(other) = self.other_version().await? {
            return Ok(WatchError::Lost(format!("{cause}, but its objects live on; look at them in {other}")));
        }
        let Some(definition) = definition(&self.observer.api, api_version, resource).await? else {
            return Ok(WatchError::Removed);
        };
        // A CRD that is being recreated has no objects yet.
        let is_ours = |version: &Value| api_version.ends_with(&format!("/{}", text(&version["name"])));
        let is_served = |version: &Value| is_ours(version) && version["served"] == true;
        if items(&definition["spec"]["versions"]).iter().any(is_served) && definition["metadata"]["generation"] == 1 {
            return Ok(WatchError::Removed);
        }
        Ok(WatchError::Lost(format!("{cause}, but its definition is there, and may have objects")))
    }

    /// Another version in which the kind can be listed now.
    async fn other_version(&self) -> ApiResult<Option<String>> {
        let api = &self.observer.api;
        let Some((group, _)) = self.selection.api_version.split_once('/') else { return Ok(None) };
        let versions: Value = match api.get_text(&format!("/apis/{}", escape(group))).await {
            Err(error) if error.is(404) => return Ok(None),
            other => serde_json::from_str(&other?).map_err(Unreachable::InvalidJson)?,
        };
        for other in items(&versions["versions"]).iter().map(|version| text(&version["groupVersion"])) {
            if other == self.selection.api_version {
                continue;
            }
            let Some(resource) = api.resource(other, &self.selection.kind).await? else { continue };
            // Discovery still lists a CRD for a while after it is deleted.
            match self.objects(&resource).list(&self.list_params().limit(1)).await {
                Err(error) if error.is(404) => {}
                Err(error) if error.is_transient() => return Err(error),
                _ => return Ok(Some(other.into())),
            }
        }
        Ok(None)
    }

    fn watch_error(&self, error: ApiError) -> WatchError {
        let (cluster, kind) = (&self.observer.api.cluster, &self.selection.kind);
        let lost = format!("the watch on {cluster} may have lost events: {error}");
        let refused = format!("cannot watch {kind} on {cluster}: {error}");
        match error {
            ApiError::Unreachable(cause) => {
                WatchError::Interrupted(format!("cluster {cluster} was unreachable: {cause}"))
            }
            _ if error.is(410) => WatchError::Lost(lost),
            _ if error.is_transient() => WatchError::Interrupted(lost),
            _ if error.is(401) || error.is(403) => WatchError::Forbidden(refused),
            _ => WatchError::Refused(refused),
        }
    }
}
