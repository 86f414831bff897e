//! All clusters of an environment at one moment, and a boot from that.
//!
//! It holds what is on disk. No process outlives it, so to a pod a restore is a reboot of its node.

pub(super) mod leases;
mod workloads;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use futures::future::try_join_all;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::DuplexStream;

use super::backup::COPY;
use super::node_image::NodeImage;
use super::pki::{CertificateAuthority, Pair};
use super::waiting::until;
use super::{Backups, Cluster, Endpoint, Environment, Node, boot};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Event};
use crate::host::lock;
use workloads::Workloads;

/// In a node, for as long as its pods are held still.
const STILL: &str = "/run/hubspoke-still";

/// Goes with a directory of archives. Both hold every key and Secret.
#[derive(Deserialize, Serialize)]
pub struct Snapshot {
    pub saved_at: Timestamp,
    clusters: IndexMap<String, ClusterState>,
    backups: Backups,
}

#[derive(Deserialize, Serialize)]
struct ClusterState {
    image: NodeImage,
    root: Pair,
    endpoint: Endpoint,
    tokens: HashMap<String, String>,
}

impl Snapshot {
    pub fn node_images(&self) -> impl Iterator<Item = &NodeImage> {
        self.clusters.values().map(|cluster| &cluster.image)
    }

    fn of(&self, cluster: &str) -> Result<&ClusterState> {
        self.clusters.get(cluster).ok_or_else(|| Error::environment(format!("it has no cluster {cluster}")))
    }
}

fn archive_in(dir: &Path, cluster: &str) -> PathBuf {
    dir.join(format!("node-{cluster}.tar"))
}

impl Environment {
    /// Needs a portable environment with no active fault. The archives go into `dir`, and the clusters go on.
    pub async fn save_state(&self, dir: &Path) -> Result<Snapshot> {
        let nodes: Vec<&Node> = self.clusters().map(|cluster| cluster.control_plane()).collect::<Result<_>>()?;
        let saved_at = Timestamp::now();
        pack_at_one_moment(&nodes).await?;
        let mut clusters = IndexMap::new();
        for (cluster, node) in self.clusters().zip(nodes) {
            node.fetch_copy(&archive_in(dir, &cluster.name)).await?;
            let root = cluster.root()?.pair.clone();
            let tokens = lock(&cluster.tokens).clone();
            let state = ClusterState { image: node.image(), root, endpoint: cluster.endpoint(), tokens };
            clusters.insert(cluster.name.clone(), state);
        }
        let backups = self.backups();
        for backup in backups.values() {
            let (from, to) = (&backup.archive, backup.moved_to(dir).archive);
            tokio::fs::copy(from, to).await.environment(format!("cannot copy {}", from.display()))?;
        }
        Ok(Snapshot { saved_at, clusters, backups })
    }

    /// In place of [`Self::boot`], for a portable environment with the same topology. `dir` has to last as long as it.
    pub async fn boot_from(&self, state: &Snapshot, dir: &Path, events: &Emitter) -> Result<()> {
        let began = Instant::now();
        *lock(&self.backups) =
            state.backups.iter().map(|(name, backup)| (name.clone(), backup.moved_to(dir))).collect();
        let control_plane = |cluster| async move {
            boot::explained(cluster, self.restore_control_plane(cluster, state, dir).await).await
        };
        // Every API server first, or an agent that finds its hub down would begin in a back-off.
        let workloads = try_join_all(self.clusters.values().map(AsRef::as_ref).map(control_plane)).await?;
        let mut starts = Vec::new();
        for (cluster, workloads) in self.clusters().zip(workloads) {
            starts.push(async move {
                boot::explained(cluster, start_pods(cluster, workloads).await).await?;
                events.emit(Event::ClusterReady {
                    cluster: cluster.name.clone(),
                    seconds: began.elapsed().as_secs_f64(),
                });
                Ok::<(), Error>(())
            });
        }
        try_join_all(starts).await?;
        self.save()
    }

    /// Up to an API server that has forgotten the old processes. The kubelet hears nothing of it yet.
    async fn restore_control_plane(&self, cluster: &Cluster, state: &Snapshot, dir: &Path) -> Result<Workloads> {
        let (node, saved) = (cluster.control_plane()?, state.of(&cluster.name)?);
        *lock(&node.image) = saved.image.clone();
        boot::launch(cluster, CertificateAuthority::restore(saved.root.clone())?).await?;
        *lock(&cluster.endpoint) = saved.endpoint.clone();
        *lock(&cluster.tokens) = saved.tokens.clone();
        let preloaded = boot::wait_for_containerd(node).await?;
        node.unpack_copy(&archive_in(dir, &cluster.name)).await?;
        let cut_off = "cd /etc/kubernetes; sed -i.connected s/127.0.0.1:6443/127.0.0.1:1/ kubelet.conf";
        node.container.shell(cut_off, &[]).await?;
        cluster.load_proxy().await?;
        let images = cluster.wanted();
        tokio::try_join!(boot::start_etcd_and_api_server(node, &preloaded), cluster.load(&images))?;
        boot::wait_for_api(node, &cluster.api).await?;
        let (workloads, ()) =
            tokio::try_join!(Workloads::reset(&cluster.api), leases::bring_forward(&cluster.api, state.saved_at))?;
        Ok(workloads)
    }
}

async fn start_pods(cluster: &Cluster, workloads: Workloads) -> Result<()> {
    let node = cluster.control_plane()?;
    node.container.shell("cd /etc/kubernetes; mv kubelet.conf.connected kubelet.conf", &[]).await?;
    boot::start_other_static_pods(node).await?;
    workloads.wait_until_back(node, &cluster.api).await?;
    boot::wait_for_workloads(node, &cluster.api, None).await?;
    node.mark_running(&[]).await
}

/// No cluster is packed before all stand still, so none holds the effect of something that another has yet to do.
async fn pack_at_one_moment(nodes: &[&Node]) -> Result<()> {
    let (mut holds, mut releases) = (Vec::new(), Vec::new());
    for node in nodes {
        let (release, until_released) = tokio::io::duplex(1);
        holds.push(node.hold_still(until_released));
        releases.push(release);
    }
    let pack = async move {
        for node in nodes {
            let is_still = || async { Ok(node.container.shell(r#"test -e "$1""#, &[STILL]).await?) };
            until(node, "its pods to stand still", is_still).await?;
        }
        let mut packs = Vec::new();
        for node in nodes {
            packs.push(node.container.shell(include_str!("../scripts/pack-state.sh"), &[COPY]));
        }
        try_join_all(packs).await?;
        drop(releases);
        Ok(())
    };
    tokio::try_join!(try_join_all(holds), pack)?;
    Ok(())
}

impl Node {
    /// The pods go on when `until` ends, and so also when this process is killed. No inspection falls into that time.
    async fn hold_still(&self, until: DuplexStream) -> Result<()> {
        let _turn = self.inspecting.lock().await;
        self.container.shell_with_input(include_str!("../scripts/hold-still.sh"), &[STILL], Some(until)).await?;
        Ok(())
    }
}
