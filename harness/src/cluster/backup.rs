//! Backs up the etcd data and the CAs of one cluster, so that the cluster can be recreated from them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio_util::io::StreamReader;

use super::saved::SavedCluster;
use super::{Environment, Node, Power};
use crate::error::{Context, Error, Result, UnknownName};
use crate::host::lock;

/// Covers the writes between the last reading of a node's etcd revision and the moment the node goes down.
const REVISION_MARGIN: u64 = 1000;
/// The directory in a node where `data.tar` is written before it is downloaded.
pub(super) const ARCHIVE_DIR: &str = "/var/hubspoke-backup";

#[derive(Clone, Deserialize, Serialize)]
pub struct ClusterBackup {
    pub cluster: String,
    pub saved: SavedCluster,
    /// The archive is in the run's private directory, because it holds every Secret and key.
    pub(super) archive: PathBuf,
    /// The highest etcd revision that a client may have seen at the cluster's address, including after the backup.
    last_revision: u64,
}

impl Environment {
    /// Backs up a cluster. This replaces an earlier backup with the same name.
    pub async fn back_up(&self, cluster: &str, name: &str) -> Result<()> {
        let cluster = self.cluster(cluster)?;
        let node = cluster.control_plane()?;
        let backup = ClusterBackup {
            cluster: cluster.name.clone(),
            saved: SavedCluster::capture(cluster)?,
            archive: self.sandbox.dir.join(format!("backup-{name}.tar")),
            last_revision: 0,
        };
        // etcd is frozen during the copy, so that the copy is consistent.
        let copy = r#"mkdir -p "$1"; tar -C / --sparse -cf "$1/data.tar" var/lib/etcd etc/kubernetes/pki"#;
        node.with_etcd_frozen(copy, ARCHIVE_DIR).await?;
        node.download_archive(&backup.archive).await?;

        lock(&self.backups).insert(name.into(), backup);
        self.save()
    }

    pub fn backups(&self) -> Backups {
        lock(&self.backups).clone()
    }

    pub(super) fn backup(&self, name: &str) -> Result<ClusterBackup> {
        let backups = self.backups();
        backups.get(name).cloned().ok_or_else(|| Error::input(UnknownName::new("backup", name, backups.keys())))
    }

    /// Records the cluster's etcd revision in its backups. Call this before the node goes down.
    pub(super) async fn record_revision(&self, cluster: &str) -> Result<()> {
        let node = self.cluster(cluster)?.control_plane()?;
        if node.power() != Power::Running || !self.backups().values().any(|backup| backup.cluster == cluster) {
            return Ok(());
        }
        let revision = node.etcd_revision(0).await?;
        for backup in lock(&self.backups).values_mut().filter(|backup| backup.cluster == cluster) {
            backup.last_revision = backup.last_revision.max(revision);
        }
        self.save()
    }
}

/// The backups of an environment, keyed by name.
pub type Backups = std::collections::BTreeMap<String, ClusterBackup>;

impl ClusterBackup {
    /// The same backup, with the path of its archive in `dir`.
    pub(super) fn moved_to(&self, dir: &Path) -> Self {
        Self { archive: dir.join(self.archive.file_name().unwrap_or_default()), ..self.clone() }
    }

    /// Raises the restored etcd's revision above every revision that a client has seen. Otherwise a resumed watch would
    /// silently miss all changes until etcd reached the watch's revision. With a higher revision, the client is told to
    /// list again. etcd's manual gives the same advice for Kubernetes.
    pub(super) async fn raise_revision(&self, node: &Node) -> Result<()> {
        node.etcd_revision(self.last_revision + REVISION_MARGIN).await?;
        Ok(())
    }
}

impl Node {
    /// Moves the archive in [`ARCHIVE_DIR`] from the node to this machine.
    pub(super) async fn download_archive(&self, to: &Path) -> Result<()> {
        let cannot = format!("cannot write {}", to.display());
        let mut file = tokio::fs::File::create(to).await.environment(&cannot)?;
        let mut content = StreamReader::new(Box::pin(self.container.download(ARCHIVE_DIR)));
        tokio::io::copy(&mut content, &mut file).await.environment(&cannot)?;
        self.container.shell(r#"rm -r "$1""#, &[ARCHIVE_DIR]).await?;
        Ok(())
    }

    /// Extracts a downloaded archive into the node. The kubelet must not have started yet.
    pub(super) async fn extract_archive(&self, from: &Path) -> Result<()> {
        let archive = tokio::fs::File::open(from).await.environment(from.display())?;
        self.container.shell_with_input("tar -xO | tar -x --numeric-owner -C /", &[], Some(archive)).await?;
        Ok(())
    }

    /// Returns etcd's revision, after raising it to `at_least` if it is lower.
    async fn etcd_revision(&self, at_least: u64) -> Result<u64> {
        let arguments = [include_str!("scripts/etcd-revision.sh"), &at_least.to_string()];
        let printed = self.container.shell(r#"bash -c "$1" etcd-revision "$2""#, &arguments).await?;
        printed.trim().parse().environment("cannot read etcd's revision")
    }
}
