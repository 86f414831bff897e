//! Which clusters there are.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::Kubernetes;

/// By name, in the order in which they were declared.
pub type Topology = IndexMap<String, Provider>;

/// Where a cluster comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    /// With no version, it boots `--node-image` or else the default version.
    Kind {
        kubernetes: Option<Kubernetes>,
    },
    Existing {
        kubeconfig: PathBuf,
    },
}
