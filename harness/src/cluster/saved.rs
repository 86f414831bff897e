//! Defines the one saved form of a kind cluster, which backups, snapshots and kept runs all use.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::node_image::NodeImage;
use super::pki::{CertificateAndKey, CertificateAuthority};
use super::{Cluster, ClusterEndpoint};
use crate::error::Result;
use crate::host::lock;

/// What hubspoke holds in memory about a cluster, as opposed to the files on its node. It includes private keys.
#[derive(Clone, Deserialize, Serialize)]
pub struct SavedCluster {
    pub image: NodeImage,
    root: CertificateAndKey,
    endpoint: ClusterEndpoint,
    /// The tokens issued so far, keyed by the UID of their ServiceAccount.
    tokens: HashMap<String, String>,
}

impl SavedCluster {
    /// Fails for an existing cluster, and for a kind cluster that has never booted.
    pub(super) fn capture(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            image: cluster.control_plane()?.image(),
            root: cluster.root_ca()?.pair.clone(),
            endpoint: cluster.endpoint(),
            tokens: lock(&cluster.tokens).clone(),
        })
    }

    /// Puts the saved values back into `cluster`. This does not touch the nodes' containers.
    pub(super) fn restore(&self, cluster: &Cluster) -> Result<()> {
        for node in cluster.nodes() {
            *lock(&node.image) = self.image.clone();
        }
        *lock(&cluster.root) = Some(Arc::new(CertificateAuthority::restore(self.root.clone())?));
        *lock(&cluster.endpoint) = self.endpoint.clone();
        // Tokens that were issued after a backup are kept, because their ServiceAccounts may be in the backup.
        lock(&cluster.tokens).extend(self.tokens.clone());
        Ok(())
    }
}
