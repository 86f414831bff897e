//! Describes the clusters of a run: where each one comes from, and what it supports.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::KubernetesVersion;

/// The clusters by name, in the order in which they were declared.
pub type Topology = IndexMap<String, Provider>;

/// Something that hubspoke can do with some clusters and not with others. Every cluster has an API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// The cluster belongs to the run alone, so the run may read every object and need not clean up after itself.
    Exclusive,
    /// Its nodes can be stopped, made unreachable, upgraded and recreated, and their processes can be killed.
    Faults,
    /// Images can be loaded into its nodes.
    ImageLoading,
    /// The files on its nodes can be read, such as the audit log and the logs of containers.
    NodeLogs,
    /// Requests to its API server can be sent through the proxy.
    Proxy,
    /// Its data can be saved, and another cluster can be booted from the snapshot.
    Snapshots,
}

impl Capability {
    pub const OF_KIND_CLUSTERS: [Self; 6] =
        [Self::Exclusive, Self::Faults, Self::ImageLoading, Self::NodeLogs, Self::Proxy, Self::Snapshots];
}

/// Where a cluster comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    /// A kind cluster that the run creates. Without a version, it boots `--node-image`, or else the default version.
    Kind { kubernetes: Option<KubernetesVersion> },
    /// A cluster that the user provides.
    Existing { kubeconfig: PathBuf },
}

impl Provider {
    pub fn supports(&self, capability: Capability) -> bool {
        match self {
            Self::Kind { .. } => Capability::OF_KIND_CLUSTERS.contains(&capability),
            Self::Existing { .. } => false,
        }
    }
}
