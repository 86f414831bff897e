//! Holds what is needed to observe one cluster: its API client, clock, schemas and pod history.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::clock::ClusterClock;
use super::collection::ApiCollection;
use super::pods::PodHistory;
use super::schemas::SchemaCache;
use super::watcher::{Recovery, Watcher};
use crate::cluster::api::{ApiResult, Resource};
use crate::cluster::{Api, Cluster};
use crate::expr::{Clock, Expr};
use crate::shape::Schema;
use crate::spec::Selection;

pub struct ClusterObserver {
    pub cluster: Arc<Cluster>,
    pub api: Api,
    pub clock: ClusterClock,
    /// Held by a `commit` step. Two branches of a `parallel` would otherwise read the same repository, and lose a commit.
    pub committing: tokio::sync::Mutex<()>,
    pub pods: Mutex<PodHistory>,
    /// The objects that this run applied last, by kind and name.
    pub applied: Mutex<HashMap<String, Value>>,
    schemas: SchemaCache,
}

impl ClusterObserver {
    pub(super) fn new(cluster: Arc<Cluster>) -> Self {
        let api = cluster.api.clone();
        Self {
            cluster,
            api,
            clock: ClusterClock::default(),
            committing: tokio::sync::Mutex::default(),
            pods: Mutex::default(),
            applied: Mutex::default(),
            schemas: SchemaCache::default(),
        }
    }

    pub async fn schema(&self, api_version: &str, kind: &str, resource: &Resource) -> ApiResult<Schema> {
        self.schemas.of(&self.api, api_version, kind, resource).await
    }

    /// Returns `expression` with `now()` on the cluster's clock, or on this machine's until that has been measured.
    pub fn with_clock(self: &Arc<Self>, expression: &Expr) -> Expr {
        let observer = self.clone();
        expression.with_clock(Clock(Arc::new(move || observer.clock.at(Instant::now()).unwrap_or_else(Timestamp::now))))
    }

    /// Watches the selected objects, and reports the schema of their kind.
    pub fn watcher(self: &Arc<Self>, selection: Selection, recovery: Recovery) -> Watcher {
        Watcher::start(ApiCollection { with_schema: true, ..self.collection(selection) }, recovery)
    }

    /// Watches the selected objects without fetching a schema, for a caller that compares no fields.
    pub fn watcher_without_schema(self: &Arc<Self>, selection: Selection) -> Watcher {
        Watcher::start(self.collection(selection), Recovery::Relist)
    }

    pub(super) fn collection(self: &Arc<Self>, selection: Selection) -> ApiCollection {
        ApiCollection {
            observer: self.clone(),
            labels: selection.label_selector(),
            selection,
            with_schema: false,
            metadata_only: false,
        }
    }
}
