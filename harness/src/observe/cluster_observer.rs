//! One cluster, with all that is needed to look at it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::clock::Clock;
use super::collection::Selected;
use super::feed::{Feed, Recovery};
use super::pods::PodRecord;
use super::schemas::Schemas;
use crate::cluster::api::{ApiResult, Resource};
use crate::cluster::{Api, Cluster};
use crate::shape::Schema;
use crate::spec::Selection;

pub struct ClusterObserver {
    pub cluster: Arc<Cluster>,
    pub api: Api,
    pub clock: Clock,
    pub pods: Mutex<PodRecord>,
    /// What this run has applied last, by kind and name.
    pub applied: Mutex<HashMap<String, Value>>,
    schemas: Schemas,
}

impl ClusterObserver {
    pub(super) fn new(cluster: Arc<Cluster>) -> Self {
        let api = cluster.api.clone();
        Self {
            cluster,
            api,
            clock: Clock::default(),
            pods: Mutex::default(),
            applied: Mutex::default(),
            schemas: Schemas::default(),
        }
    }

    pub async fn schema(&self, api_version: &str, kind: &str, resource: &Resource) -> ApiResult<Schema> {
        self.schemas.of(&self.api, api_version, kind, resource).await
    }

    /// The selected objects, with the schema of their kind.
    pub fn feed(self: &Arc<Self>, selection: Selection, recovery: Recovery) -> Feed {
        Feed::start(Selected { with_schema: true, ..self.selected(selection) }, recovery)
    }

    /// For a reader that compares no fields.
    pub fn plain_feed(self: &Arc<Self>, selection: Selection) -> Feed {
        Feed::start(self.selected(selection), Recovery::Relist)
    }

    pub(super) fn selected(self: &Arc<Self>, selection: Selection) -> Selected {
        Selected {
            cluster_observer: self.clone(),
            labels: selection.label_selector(),
            selection,
            with_schema: false,
            metadata_only: false,
        }
    }
}
