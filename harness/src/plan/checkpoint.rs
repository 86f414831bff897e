//! What the steps before a `checkpoint` depend on, and whether a restored run could do without playing them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use indexmap::IndexSet;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Planning;
use crate::env::faults::Faults;
use crate::error::{Error, Result};
use crate::events::StepId;

#[derive(Clone)]
pub struct Checkpoint {
    pub name: String,
    pub step: StepId,
    /// Of all steps up to it, checks too: as they are written, and with their params.
    pub digest: String,
    /// The files and directories that those steps read. An edit can come at any time, so only a run hashes them.
    pub paths: IndexSet<PathBuf>,
    /// The keys of the images that those steps name, with or without a cluster.
    pub images: BTreeSet<String>,
}

/// Of the steps so far.
#[derive(Clone, Default)]
pub struct Inputs {
    hash: Sha256,
    paths: IndexSet<PathBuf>,
    pub(super) images: BTreeSet<String>,
    /// The message for the first step that no checkpoint can stand for.
    obstacle: Option<String>,
}

impl Inputs {
    pub(super) fn take(&mut self, input: &Value) {
        self.hash.update(input.to_string());
    }
}

impl Planning<'_> {
    /// For what bears on the step, and shows neither in its body nor in a file that it reads.
    pub fn depends_on(&mut self, input: &Value) {
        if let Some(ledger) = &mut self.walk.ledger {
            ledger.inputs.take(input);
        }
    }

    pub fn depends_on_path(&mut self, path: PathBuf) {
        if let Some(ledger) = &mut self.walk.ledger {
            ledger.inputs.paths.insert(path);
        }
    }

    /// No checkpoint may come after this step. `why` says what to do about it too.
    pub fn bars_checkpoints(&mut self, why: &str) {
        if let Some(ledger) = &mut self.walk.ledger {
            ledger.inputs.obstacle.get_or_insert_with(|| format!("{}: {why}", self.body.place()));
        }
    }

    /// This step is a checkpoint.
    pub fn checkpoint(&mut self, name: &str) -> Result<()> {
        if !self.id.is_top() {
            return Err(self.body.error("a checkpoint is one of the scenario's own steps, and not inside another"));
        }
        let Some(ledger) = self.walk.ledger.as_mut().filter(|_| self.holes.is_empty()) else {
            return Err(self.body.error("a checkpoint cannot depend on a value that only the run will know"));
        };
        let Inputs { hash, paths, images, obstacle } = ledger.inputs.clone();
        if let Some(obstacle) = obstacle {
            return Err(Error::Input(format!("{obstacle} (checkpoint `{name}`, {})", self.body.place())));
        }
        if let Some(path) = paths.iter().find(|path| !path.exists()) {
            return Err(self.body.error(format!("a step before it reads {}, which does not exist", path.display())));
        }
        if ledger.faults != Faults::default() {
            return Err(self.body.error("a fault is active here; lift it first, or move the checkpoint before it"));
        }
        let needs = &mut self.walk.needs;
        if needs.checkpoints.iter().any(|earlier| earlier.name == name) {
            return Err(self.body.error(format!("another checkpoint is already named `{name}`")));
        }
        let own_name = self.frame.named.iter().find(|(_, id)| **id == self.id).map(|(name, _)| name);
        ledger.before_checkpoint.extend(ledger.steps.visible.extract_if(|name| Some(name) != own_name));
        let digest = hex::encode(hash.finalize());
        needs.checkpoints.push(Checkpoint { name: name.into(), step: self.id.clone(), digest, paths, images });
        Ok(())
    }
}
