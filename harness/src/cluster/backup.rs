//! A copy of a cluster's data and authorities, and what a boot from it needs.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio_util::io::StreamReader;

use super::node_image::NodeImage;
use super::pki::Pair;
use super::{Endpoint, Environment, Node, Power};
use crate::error::{Context, Error, Result, unknown};
use crate::host::lock;

/// Covers the writes between the last look at a node's revision and its end.
const REVISION_MARGIN: u64 = 1000;
/// In the node: where a `data.tar` is packed.
pub(super) const COPY: &str = "/var/hubspoke-backup";

#[derive(Clone, Deserialize, Serialize)]
pub struct Backup {
    pub cluster: String,
    pub image: NodeImage,
    pub(super) root: Pair,
    pub(super) endpoint: Endpoint,
    /// In the run's private directory, because it holds every Secret and key.
    pub(super) archive: PathBuf,
    /// The highest that any client may have seen at the cluster's address, also since the backup.
    last_revision: u64,
}

impl Environment {
    /// Replaces an earlier one of that name.
    pub async fn back_up(&self, cluster: &str, name: &str) -> Result<()> {
        let cluster = self.cluster(cluster)?;
        let node = cluster.control_plane()?;
        let backup = Backup {
            cluster: cluster.name.clone(),
            image: node.image(),
            root: cluster.root()?.pair.clone(),
            endpoint: cluster.endpoint(),
            archive: self.sandbox.dir.join(format!("backup-{name}.tar")),
            last_revision: 0,
        };
        // etcd is frozen meanwhile, so that the copy is of one moment.
        let copy = r#"mkdir -p "$1"; tar -C / --sparse -cf "$1/data.tar" var/lib/etcd etc/kubernetes/pki"#;
        node.with_etcd_frozen(copy, COPY).await?;
        node.fetch_copy(&backup.archive).await?;

        lock(&self.backups).insert(name.into(), backup);
        self.save()
    }

    pub fn backups(&self) -> Backups {
        lock(&self.backups).clone()
    }

    pub(super) fn backup(&self, name: &str) -> Result<Backup> {
        let backups = self.backups();
        backups.get(name).cloned().ok_or_else(|| Error::input(unknown("backup", name, backups.keys())))
    }

    /// Called before a node goes down, for the boots from its backups.
    pub(super) async fn note_revision(&self, cluster: &str) -> Result<()> {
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

/// By name.
pub type Backups = std::collections::BTreeMap<String, Backup>;

impl Backup {
    /// The same, with its archive in `dir`.
    pub(super) fn moved_to(&self, dir: &Path) -> Self {
        Self { archive: dir.join(self.archive.file_name().unwrap_or_default()), ..self.clone() }
    }

    /// A watch from a revision that the restored etcd has yet to reach would miss all changes up to there, in
    /// silence. From a higher one, its client is told to list again. etcd's manual advises the same for Kubernetes.
    pub(super) async fn raise_revision(&self, node: &Node) -> Result<()> {
        node.etcd_revision(self.last_revision + REVISION_MARGIN).await?;
        Ok(())
    }
}

impl Node {
    /// Moves what was packed in [`COPY`] to this machine.
    pub(super) async fn fetch_copy(&self, to: &Path) -> Result<()> {
        let cannot = format!("cannot write {}", to.display());
        let mut file = tokio::fs::File::create(to).await.environment(&cannot)?;
        let mut content = StreamReader::new(Box::pin(self.container.download(COPY)));
        tokio::io::copy(&mut content, &mut file).await.environment(&cannot)?;
        self.container.shell(r#"rm -r "$1""#, &[COPY]).await?;
        Ok(())
    }

    /// For a node whose kubelet has not started.
    pub(super) async fn unpack_copy(&self, from: &Path) -> Result<()> {
        let archive = tokio::fs::File::open(from).await.environment(from.display())?;
        self.container.shell_with_input("tar -xO | tar -x --numeric-owner -C /", &[], Some(archive)).await?;
        Ok(())
    }

    /// Raises it first, if it is below `at_least`.
    async fn etcd_revision(&self, at_least: u64) -> Result<u64> {
        let arguments = [include_str!("scripts/etcd-revision.sh"), &at_least.to_string()];
        let printed = self.container.shell(r#"bash -c "$1" etcd-revision "$2""#, &arguments).await?;
        printed.trim().parse().environment("etcd's revision")
    }
}
