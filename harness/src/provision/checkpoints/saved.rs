//! Writes one checkpoint to the store, and reads one back.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::store::{CheckpointStore, SaveResult};
use crate::cluster::{Environment, Snapshot};
use crate::error::{Context, Result};
use crate::events::{Emitter, Secrets};
use crate::executor::StepHistory;
use crate::host::{self, blocking};
use crate::plan::PlannedCheckpoint;
use crate::provision::images::ImageUsage;

/// It is stored beside the archives of the clusters.
const FILE: &str = "checkpoint.json";

#[derive(Deserialize, Serialize)]
struct CheckpointFile {
    snapshot: Snapshot,
    run: RunState,
}

/// What a run knows at a checkpoint.
#[derive(Deserialize, Serialize)]
pub struct RunState {
    pub history: StepHistory,
    pub first_run: String,
    pub ran: ImageUsage,
    /// The warnings from the steps before the checkpoint.
    pub warnings: Vec<String>,
    /// A secret may be gone from the clusters, and still be in a saved value or a log.
    pub secrets: Secrets,
}

/// `run_state` is called after the clusters are saved, so that it has every secret that they hold.
pub async fn save(key: &str, env: &Environment, run_state: impl FnOnce() -> RunState) -> Result<SaveResult> {
    // In the run's directory, which is removed however the run ends.
    let staged = tempfile::tempdir_in(&env.sandbox.dir).environment("cannot create a directory for a checkpoint")?;
    let file = CheckpointFile { snapshot: env.save_snapshot(staged.path()).await?, run: run_state() };
    let content = serde_json::to_vec(&file).environment("cannot write a checkpoint")?;
    host::write_private(&staged.path().join(FILE), &content)?;
    let (store, key) = (CheckpointStore::open()?, key.to_owned());
    blocking(move || store.add(&key, staged.path())).await
}

/// A run's own copy of a stored checkpoint.
pub struct FetchedCheckpoint {
    pub checkpoint: PlannedCheckpoint,
    file: CheckpointFile,
    dir: PathBuf,
}

impl FetchedCheckpoint {
    pub async fn fetch(checkpoint: &PlannedCheckpoint, key: &str, env: &Environment) -> Result<Option<Self>> {
        let (store, dir) = (CheckpointStore::open()?, env.sandbox.dir.join(format!("restored-{}", checkpoint.name)));
        let copy = {
            let (store, key, dir) = (store.clone(), key.to_owned(), dir.clone());
            move || store.copy(&key, &dir)
        };
        if !blocking(copy).await? {
            return Ok(None);
        }
        let content = std::fs::read(dir.join(FILE)).unwrap_or_default();
        match serde_json::from_slice::<CheckpointFile>(&content) {
            Ok(file) if has_node_images(&file.snapshot, env).await? => {
                Ok(Some(Self { checkpoint: checkpoint.clone(), file, dir }))
            }
            // It is unusable, and would block the checkpoint that this run will save.
            _ => {
                store.remove(key);
                Ok(None)
            }
        }
    }

    pub async fn boot(&self, env: &Environment, events: &Emitter) -> Result<()> {
        let context = format!(
            "cannot restore checkpoint `{}` (run without --checkpoints to run every step)",
            self.checkpoint.name
        );
        env.boot_from(&self.file.snapshot, &self.dir, events).await.map_err(|error| error.within(context))
    }

    pub fn saved_at(&self) -> Timestamp {
        self.file.snapshot.saved_at
    }

    pub fn run_state(&self) -> &RunState {
        &self.file.run
    }
}

/// The key covers the node images that the clusters first booted from, and not those that an `upgrade` gave them.
async fn has_node_images(snapshot: &Snapshot, env: &Environment) -> Result<bool> {
    for node in snapshot.node_images() {
        if env.sandbox.engine.image(&node.image.id).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}
