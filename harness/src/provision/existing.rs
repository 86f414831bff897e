//! Makes runs that share an existing cluster take turns, so that one cannot pass because of another's objects.

use std::collections::BTreeMap;

use crate::cluster::{ClusterEndpoint, Environment};
use crate::error::Result;
use crate::events::Emitter;
use crate::host::{Lock, sha256};
use crate::spec::Capability;

pub async fn lock_existing_clusters(env: &Environment, events: &Emitter) -> Result<Vec<Lock>> {
    // Sorted, so that two runs never wait for each other.
    let mut identities = BTreeMap::new();
    for cluster in env.clusters().filter(|cluster| !cluster.has(Capability::Exclusive)) {
        // Two kubeconfigs may reach one cluster at different addresses, or with different CAs.
        let ClusterEndpoint { server, ca_certificate } = cluster.endpoint();
        identities.extend(
            [server, ca_certificate].iter().filter(|part| !part.is_empty()).map(|part| (sha256(part), &cluster.name)),
        );
    }
    let mut locks = Vec::new();
    for (identity, name) in identities {
        let on_wait = || events.progress(format!("waiting for another run on the existing cluster {name}"));
        locks.push(Lock::wait_for(&format!("cluster-{identity}"), on_wait).await?);
    }
    Ok(locks)
}
