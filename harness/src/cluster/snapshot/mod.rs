//! Saves all clusters of an environment at one moment, and boots new clusters from that snapshot.
//!
//! A snapshot holds only what is on disk, and no processes. For a pod, a restore looks like a reboot of its node.

pub(super) mod leases;
mod workloads;

use std::path::{Path, PathBuf};
use std::time::Instant;

use futures::future::try_join_all;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::DuplexStream;

use super::backup::ARCHIVE_DIR;
use super::boot::BootAction;
use super::node_image::NodeImage;
use super::saved::SavedCluster;
use super::waiting::until;
use super::{Backups, Cluster, Environment, Node, NodeRole, boot};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Event};
use crate::host::lock;
use workloads::SavedWorkloads;

/// This file exists in a node for as long as its pods are frozen.
const FROZEN_MARKER: &str = "/run/hubspoke-still";

/// The metadata for a directory of archives. Together they hold every key and Secret.
#[derive(Deserialize, Serialize)]
pub struct Snapshot {
    pub saved_at: Timestamp,
    clusters: IndexMap<String, SavedCluster>,
    backups: Backups,
}

impl Snapshot {
    pub fn node_images(&self) -> impl Iterator<Item = &NodeImage> {
        self.clusters.values().map(|cluster| &cluster.image)
    }

    fn cluster(&self, cluster: &str) -> Result<&SavedCluster> {
        self.clusters.get(cluster).ok_or_else(|| Error::environment(format!("the snapshot has no cluster {cluster}")))
    }
}

fn archive_in(dir: &Path, cluster: &Cluster, node: &Node) -> PathBuf {
    dir.join(format!("node-{}.{}.tar", cluster.name, node.name))
}

impl Environment {
    /// Writes a snapshot's archives into `dir`. The clusters keep running. The environment must be portable, and have
    /// no active fault.
    pub async fn save_snapshot(&self, dir: &Path) -> Result<Snapshot> {
        let nodes: Vec<&Node> = self.clusters().flat_map(|cluster| cluster.nodes()).collect();
        let saved_at = Timestamp::now();
        archive_while_frozen(&nodes).await?;
        let mut clusters = IndexMap::new();
        for cluster in self.clusters() {
            for node in cluster.nodes() {
                node.download_archive(&archive_in(dir, cluster, node)).await?;
            }
            clusters.insert(cluster.name.clone(), SavedCluster::capture(cluster)?);
        }
        let backups = self.backups();
        for backup in backups.values() {
            let (from, to) = (&backup.archive, backup.moved_to(dir).archive);
            tokio::fs::copy(from, to).await.environment(format!("cannot copy {}", from.display()))?;
        }
        Ok(Snapshot { saved_at, clusters, backups })
    }

    /// Boots the clusters from a snapshot, in place of [`Self::boot`]. The environment must be portable and have the
    /// snapshot's topology. `dir` must exist for as long as the environment does.
    pub async fn boot_from(&self, snapshot: &Snapshot, dir: &Path, events: &Emitter) -> Result<()> {
        let began = Instant::now();
        *lock(&self.backups) =
            snapshot.backups.iter().map(|(name, backup)| (name.clone(), backup.moved_to(dir))).collect();
        // All API servers start before any pod. Otherwise an agent could find its hub down, and start in a back-off.
        let restores: Vec<_> = self.clusters().map(|cluster| self.restore_nodes(cluster, snapshot, dir)).collect();
        let workloads = try_join_all(restores).await?;
        let mut starts = Vec::new();
        for (cluster, workloads) in self.clusters().zip(workloads) {
            starts.push(async move {
                self.start_pods(cluster, workloads).await?;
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

    /// Starts the API server, and clears the statuses and Leases of the old processes. No kubelet can reach the API
    /// server yet, so none starts a workload.
    async fn restore_nodes(&self, cluster: &Cluster, snapshot: &Snapshot, dir: &Path) -> Result<SavedWorkloads> {
        use BootAction::*;
        let serving = boot::restore_identity(cluster, snapshot.cluster(&cluster.name)?).await?;
        let archives: IndexMap<&str, PathBuf> =
            cluster.nodes().iter().map(|node| (node.name.as_str(), archive_in(dir, cluster, node))).collect();
        let actions_of = |node: &Node| {
            let archive = &archives[node.name.as_str()];
            let mut actions =
                vec![Launch(&serving), WaitForContainerd, ExtractArchive(archive), TagAddonImages, DisconnectKubelet];
            match node.role.is_worker() {
                true => actions.push(LoadImages),
                false => actions.extend([LoadProxyImage, WhileLoadingImages(&[StartEtcdAndApiServer]), WaitForApi]),
            }
            actions
        };
        boot::run_on(self, cluster, cluster.nodes(), actions_of).await?;
        let (workloads, ()) = tokio::try_join!(
            SavedWorkloads::reset(&cluster.api),
            leases::reset_after_restore(&cluster.api, snapshot.saved_at)
        )?;
        Ok(workloads)
    }

    async fn start_pods(&self, cluster: &Cluster, workloads: SavedWorkloads) -> Result<()> {
        use BootAction::*;
        let since = Some(Timestamp::now());
        let start = |_: &Node| vec![ReconnectKubelet, StartOtherComponents, WaitUntilReady(since), MarkRunning(&[])];
        boot::run_on(self, cluster, cluster.nodes(), start).await?;
        let node = cluster.control_plane()?;
        if node.role == NodeRole::ApiOnly {
            return Ok(());
        }
        boot::with_boot_log(cluster, node, workloads.wait_until_ready(node, &cluster.api).await).await
    }
}

/// Freezes every cluster before it archives any, so that no archive holds the effect of an action that another archive
/// lacks.
async fn archive_while_frozen(nodes: &[&Node]) -> Result<()> {
    let (mut freezes, mut releases) = (Vec::new(), Vec::new());
    for node in nodes {
        let (release, until_released) = tokio::io::duplex(1);
        freezes.push(node.freeze_pods(until_released));
        releases.push(release);
    }
    let pack = async move {
        for node in nodes {
            let is_frozen = || async { Ok(node.container.shell(r#"test -e "$1""#, &[FROZEN_MARKER]).await?) };
            until(node, "its pods to freeze", is_frozen).await?;
        }
        let mut packs = Vec::new();
        for node in nodes {
            packs.push(node.container.shell(include_str!("../scripts/pack-state.sh"), &[ARCHIVE_DIR]));
        }
        try_join_all(packs).await?;
        drop(releases);
        Ok(())
    };
    tokio::try_join!(try_join_all(freezes), pack)?;
    Ok(())
}

impl Node {
    /// Freezes the pods until the stream `until` ends, which also happens if this process is killed. Health inspections
    /// wait meanwhile.
    async fn freeze_pods(&self, until: DuplexStream) -> Result<()> {
        let _guard = self.inspecting.lock().await;
        self.container
            .shell_with_input(include_str!("../scripts/freeze-pods.sh"), &[FROZEN_MARKER], Some(until))
            .await?;
        Ok(())
    }
}
