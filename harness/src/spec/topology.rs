//! Describes the clusters of a run: where each one comes from, and what it supports.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::{ClusterSettings, KubernetesVersion};

/// The clusters by name, in the order in which they were declared.
pub type Topology = IndexMap<String, Provider>;

/// Something that hubspoke can do with some clusters and not with others. Every cluster has an API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// The cluster belongs to the run alone, so the run may read every object and need not clean up after itself.
    Exclusive,
    /// Its nodes can be stopped, made unreachable, upgraded and recreated.
    Faults,
    /// It runs pods on nodes that hubspoke manages, so images can be loaded and the pods' processes can be reached.
    Pods,
    /// The files on its nodes can be read, such as the audit log and the logs of containers.
    NodeLogs,
    /// Requests to its API server can be sent through the proxy.
    Proxy,
    /// Its data can be saved, and another cluster can be booted from the snapshot.
    Snapshots,
}

/// Where a cluster comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    /// A kind cluster that the run creates. Without a version, it boots `--node-image`, or else the default version.
    Kind { kubernetes: Option<KubernetesVersion>, settings: ClusterSettings },
    /// A cluster that the user provides.
    Existing { kubeconfig: PathBuf },
}

impl Provider {
    /// `None` for an existing cluster.
    pub fn settings(&self) -> Option<&ClusterSettings> {
        match self {
            Self::Kind { settings, .. } => Some(settings),
            Self::Existing { .. } => None,
        }
    }

    pub fn is_api_only(&self) -> bool {
        self.settings().is_some_and(|settings| settings.api_only)
    }

    pub fn supports(&self, capability: Capability) -> bool {
        self.settings().is_some_and(|settings| capability != Capability::Pods || !settings.api_only)
    }
}

/// The number of containers that the kind clusters of `topology` need.
pub fn node_count(topology: &Topology) -> usize {
    topology.values().filter_map(Provider::settings).map(ClusterSettings::node_count).sum()
}
