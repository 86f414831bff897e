//! Which clusters there are.

use std::path::PathBuf;

use indexmap::IndexMap;

/// By name, in the order in which they were declared.
pub type Topology = IndexMap<String, Provider>;

/// Where a cluster comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    Kind,
    Existing { kubeconfig: PathBuf },
}
