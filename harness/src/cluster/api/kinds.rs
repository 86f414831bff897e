//! Discovers the kinds that a cluster serves, and caches every kind that it has served.

use std::collections::HashSet;

use kube::core::{ApiResource, GroupVersion};
use kube::discovery::{Scope, verbs};

use super::{Api, ApiResult};
use crate::host::lock;

/// A kind, with its API path and scope.
#[derive(Clone, Debug)]
pub struct Resource {
    pub names: ApiResource,
    pub namespaced: bool,
    /// Whether it supports `list` and `watch`. A TokenReview, for example, does not.
    pub watchable: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct KindKey {
    api_version: String,
    kind: String,
}

impl Resource {
    /// A kind that every cluster has, and so needs no discovery.
    pub fn built_in<K: kube::Resource<DynamicType = ()>>(namespaced: bool) -> Self {
        Self { names: ApiResource::erase::<K>(&()), namespaced, watchable: true }
    }
}

impl Api {
    /// The kind's resource, if this cluster has served it at any time so far. It may be gone by now.
    pub async fn resource(&self, api_version: &str, kind: &str) -> ApiResult<Option<Resource>> {
        let key = KindKey { api_version: api_version.into(), kind: kind.into() };
        if !lock(&self.served).contains_key(&key) {
            self.discover(api_version).await?;
        }
        Ok(lock(&self.served).get(&key).cloned())
    }

    /// The kinds that are served in `api_version` now.
    pub async fn discover(&self, api_version: &str) -> ApiResult<Vec<Resource>> {
        let Ok(wanted) = &api_version.parse::<GroupVersion>() else { return Ok(Vec::new()) };
        let response = self.call(|client| async move { kube::discovery::pinned_group(&client, wanted).await }).await;
        let group = match response {
            Err(error) if error.is(404) => return Ok(Vec::new()),
            other => other?,
        };
        let mut resources = Vec::new();
        for (names, capabilities) in group.versioned_resources(&wanted.version) {
            let resource = Resource {
                names,
                namespaced: capabilities.scope == Scope::Namespaced,
                watchable: capabilities.supports_operation(verbs::LIST)
                    && capabilities.supports_operation(verbs::WATCH),
            };
            self.remember(resource.clone());
            resources.push(resource);
        }
        Ok(resources)
    }

    /// All watchable kinds, each in the most preferred version that serves it. Events are left out, because there are
    /// so many.
    ///
    /// kube's `Discovery` is not used, because it fails as a whole if one aggregated API is unavailable.
    pub async fn watchable_kinds(&self) -> ApiResult<Vec<Resource>> {
        let groups = self.call(|client| async move { client.list_api_groups().await }).await?;
        let mut kinds = self.discover("v1").await?;
        // The server lists a group's versions in the order of its preference.
        for version in groups.groups.into_iter().flat_map(|group| group.versions) {
            // The server of an aggregated group may be down.
            kinds.extend(self.discover(&version.group_version).await.unwrap_or_default());
        }
        let mut seen = HashSet::new();
        kinds.retain(|Resource { names, watchable, .. }| {
            *watchable && names.kind != "Event" && seen.insert((names.group.clone(), names.kind.clone()))
        });
        Ok(kinds)
    }

    /// Adds a kind to the cache.
    pub fn remember(&self, resource: Resource) {
        let key = KindKey { api_version: resource.names.api_version.clone(), kind: resource.names.kind.clone() };
        lock(&self.served).insert(key, resource);
    }
}
