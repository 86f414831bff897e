//! Gives a cluster its CAs and the harness its credentials, before the cluster's nodes are created.

use std::sync::Arc;

use crate::cluster::pki::CertificateAuthority;
use crate::cluster::saved::SavedCluster;
use crate::cluster::{Cluster, ClusterEndpoint, config};
use crate::error::Result;
use crate::host::lock;

/// Creates new CAs, and returns the serving CA.
pub(super) async fn new_identity(cluster: &Cluster) -> Result<CertificateAuthority> {
    let root = CertificateAuthority::new("root", None)?;
    let serving = CertificateAuthority::new("serving", Some(&root))?;
    let server = cluster.control_plane()?.server();
    *lock(&cluster.endpoint) = ClusterEndpoint { server, ca_certificate: serving.pair.certificate.clone() };
    *lock(&cluster.root) = Some(Arc::new(root));
    connect_as_administrator(cluster).await?;
    Ok(serving)
}

/// Restores the root CA and the node image of a saved cluster. The returned serving CA is a placeholder: the saved
/// archive overwrites its certificate before the API server starts.
pub async fn restore_identity(cluster: &Cluster, saved: &SavedCluster) -> Result<CertificateAuthority> {
    saved.restore(cluster)?;
    connect_as_administrator(cluster).await?;
    CertificateAuthority::new("serving", Some(&*cluster.root_ca()?))
}

async fn connect_as_administrator(cluster: &Cluster) -> Result<()> {
    let (root, server) = (cluster.root_ca()?, cluster.control_plane()?.host_server());
    let admin = root.client("hubspoke", Some("system:masters"))?;
    cluster.use_kubeconfig(&config::certificate_kubeconfig(&cluster.name, &server, &root, &admin)).await
}
