//! A selection in a real cluster, and what the API server's refusals mean for it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ListParams, VersionMatch, WatchParams};
use serde_json::Value;

use super::ClusterObserver;
use super::feed::{Collection, Events, Listing, Trouble, WatchEvent};
use super::schemas::definition;
use crate::cluster::api::{ApiError, ApiResult, Objects, Resource, Unreachable, escape};
use crate::error::nearest;
use crate::json::{items, take_items, text};
use crate::shape::Schema;
use crate::spec::Selection;
use crate::typo::is_typo;
use crate::verdict::Kind;

#[derive(Clone)]
pub struct Selected {
    pub cluster_observer: Arc<ClusterObserver>,
    pub selection: Selection,
    /// In place of the selection's own, as a log check can say more than a map of labels.
    pub labels: String,
    /// A schema costs a large request, which only checks need.
    pub with_schema: bool,
    pub metadata_only: bool,
}

impl Collection for Selected {
    async fn list(&self) -> Result<Listing, Trouble> {
        self.list_with(&self.list_params()).await
    }

    async fn list_at(&self, version: u64) -> Result<Listing, Trouble> {
        self.list_with(&self.list_params().at(&version.to_string()).matching(VersionMatch::Exact)).await
    }

    async fn kind(&self) -> Result<Kind, Trouble> {
        let resource = self.resource().await?;
        let Selection { api_version, kind, .. } = &self.selection;
        let schema = if self.with_schema {
            self.cluster_observer.schema(api_version, kind, &resource).await.map_err(|error| self.trouble(error))?
        } else {
            Schema::unknown()
        };
        Ok(Kind { schema, namespaced: resource.namespaced })
    }

    async fn watch(&self, version: &str, length: Duration) -> Result<Events, Trouble> {
        let resource = self.resource().await?;
        let params = WatchParams {
            label_selector: Some(self.labels.clone()),
            field_selector: self.selection.field_selector(),
            timeout: u32::try_from(length.as_secs()).ok(),
            bookmarks: true,
            send_initial_events: false,
        };
        let lines = self.explained(&resource, self.objects(&resource).watch(&params, version).await).await?;
        let selected = self.clone();
        Ok(lines.map(move |line| selected.event(line)).boxed())
    }

    fn connection(&self) -> u64 {
        self.cluster_observer.api.connection()
    }
}

impl Selected {
    fn objects(&self, resource: &Resource) -> Objects {
        let objects = self.cluster_observer.api.objects(resource, self.selection.namespace.as_deref());
        if self.metadata_only { objects.metadata_only() } else { objects }
    }

    async fn list_with(&self, params: &ListParams) -> Result<Listing, Trouble> {
        let resource = self.resource().await?;
        let mut list = self.explained(&resource, self.objects(&resource).list(params).await).await?;
        let objects = take_items(&mut list).into_iter().map(|object| self.complete(object)).collect();
        Ok(Listing { version: text(&list["metadata"]["resourceVersion"]).into(), objects })
    }

    fn list_params(&self) -> ListParams {
        ListParams {
            label_selector: Some(self.labels.clone()),
            field_selector: self.selection.field_selector(),
            ..Default::default()
        }
    }

    /// The items of a list come without their kind.
    fn complete(&self, mut object: Value) -> Arc<Value> {
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.selection.api_version.as_str().into());
            fields.insert("kind".into(), self.selection.kind.as_str().into());
        }
        Arc::new(object)
    }

    fn event(&self, line: ApiResult<String>) -> Result<WatchEvent, Trouble> {
        let line = line.map_err(|error| self.trouble(error))?;
        let mut event: Value =
            serde_json::from_str(&line).map_err(|error| self.trouble(Unreachable::Garbled(error).into()))?;
        let object = event.get_mut("object").map(Value::take).unwrap_or_default();
        match text(&event["type"]) {
            "ERROR" if object["code"] == 429 => Ok(WatchEvent::Throttled),
            "ERROR" => Err(self.trouble(ApiError::Refused { code: 410, message: text(&object["message"]).into() })),
            "BOOKMARK" => Ok(WatchEvent::Bookmark(text(&object["metadata"]["resourceVersion"]).into())),
            "DELETED" => Ok(WatchEvent::Deleted(self.complete(object))),
            _ => Ok(WatchEvent::Changed(self.complete(object))),
        }
    }

    async fn resource(&self) -> Result<Resource, Trouble> {
        let Selection { api_version, kind, .. } = &self.selection;
        match self.cluster_observer.api.resource(api_version, kind).await.map_err(|error| self.trouble(error))? {
            Some(resource) if resource.watchable => Ok(resource),
            Some(_) => Err(Trouble::Refused(format!("a {kind} cannot be listed and watched, so no check can see one"))),
            None => Err(self.never_served().await.unwrap_or_else(|error| self.trouble(error))),
        }
    }

    async fn never_served(&self) -> ApiResult<Trouble> {
        let Selection { api_version, kind, .. } = &self.selection;
        let cause = format!("cluster {} has never served {kind} in {api_version}", self.cluster_observer.api.cluster);
        let served = self.cluster_observer.api.discover(api_version).await?;
        let is_core = !api_version.contains('/');
        // No definition can add a kind to such a group.
        let is_built_in = !api_version.contains('.');
        Ok(match nearest(kind, served.iter().map(|resource| &resource.names.kind)) {
            // It has come since the first look.
            Some(near) if near == kind => Trouble::NeverServed(cause),
            Some(near) if is_built_in || is_typo(kind, near) => {
                Trouble::Refused(format!("{cause}; did you mean `{near}`?"))
            }
            Some(near) => Trouble::NeverServed(format!("{cause}; did you mean `{near}`?")),
            None if is_core => Trouble::Refused(format!("{cause}; does its `apiVersion` lack a group?")),
            None => match self.other_version().await? {
                Some(other) => Trouble::NeverServed(format!("{cause}; it serves it in {other}")),
                None => Trouble::NeverServed(cause),
            },
        })
    }

    async fn explained<T>(&self, resource: &Resource, answer: ApiResult<T>) -> Result<T, Trouble> {
        match answer {
            Ok(answer) => Ok(answer),
            Err(error) if error.is(404) => Err(self.gone(resource).await.unwrap_or_else(|error| self.trouble(error))),
            Err(error) => Err(self.trouble(error)),
        }
    }

    /// A 404 for a kind that was served. Its objects may live on under another version.
    async fn gone(&self, resource: &Resource) -> ApiResult<Trouble> {
        let Selection { api_version, kind, .. } = &self.selection;
        let cause = format!("cluster {} no longer serves {kind} in {api_version}", self.cluster_observer.api.cluster);
        if let Some(other) = self.other_version().await? {
            return Ok(Trouble::Lost(format!("{cause}, but its objects live on; look at them in {other}")));
        }
        let Some(definition) = definition(&self.cluster_observer.api, api_version, resource).await? else {
            return Ok(Trouble::Removed);
        };
        // A definition that is being made again has no objects yet.
        let is_ours = |version: &Value| api_version.ends_with(&format!("/{}", text(&version["name"])));
        let is_served = |version: &Value| is_ours(version) && version["served"] == true;
        if items(&definition["spec"]["versions"]).iter().any(is_served) && definition["metadata"]["generation"] == 1 {
            return Ok(Trouble::Removed);
        }
        Ok(Trouble::Lost(format!("{cause}, but its definition is there, and may have objects")))
    }

    /// Another version in which the kind can be listed now.
    async fn other_version(&self) -> ApiResult<Option<String>> {
        let api = &self.cluster_observer.api;
        let Some((group, _)) = self.selection.api_version.split_once('/') else { return Ok(None) };
        let versions: Value = match api.get_text(&format!("/apis/{}", escape(group))).await {
            Err(error) if error.is(404) => return Ok(None),
            other => serde_json::from_str(&other?).map_err(Unreachable::Garbled)?,
        };
        for other in items(&versions["versions"]).iter().map(|version| text(&version["groupVersion"])) {
            if other == self.selection.api_version {
                continue;
            }
            let Some(resource) = api.resource(other, &self.selection.kind).await? else { continue };
            // Discovery lags behind a definition that was deleted.
            match self.objects(&resource).list(&self.list_params().limit(1)).await {
                Err(error) if error.is(404) => {}
                Err(error) if error.is_transient() => return Err(error),
                _ => return Ok(Some(other.into())),
            }
        }
        Ok(None)
    }

    fn trouble(&self, error: ApiError) -> Trouble {
        let (cluster, kind) = (&self.cluster_observer.api.cluster, &self.selection.kind);
        let lost = format!("the watch on {cluster} may have lost events: {error}");
        let refused = format!("cannot watch {kind} on {cluster}: {error}");
        match error {
            ApiError::Unreachable(cause) => Trouble::Interrupted(format!("cluster {cluster} was unreachable: {cause}")),
            _ if error.is(410) => Trouble::Lost(lost),
            _ if error.is_transient() => Trouble::Interrupted(lost),
            _ if error.is(401) || error.is(403) => Trouble::Forbidden(refused),
            _ => Trouble::Refused(refused),
        }
    }
}
