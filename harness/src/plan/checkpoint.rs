//! What the steps before a `checkpoint` depend on, and whether a restored run could do without playing them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{HostInputs, Planning};
use crate::env::faults::Faults;
use crate::error::{Error, Result};
use crate::events::StepId;

#[derive(Clone)]
pub struct Checkpoint {
    pub name: String,
    pub step: StepId,
    /// Of all steps up to it, checks too: as they are written, and with their params.
    pub digest: String,
    pub host: HostInputs,
    /// The keys of the images that those steps name, with or without a cluster.
    pub images: BTreeSet<String>,
}

/// Of the steps so far.
#[derive(Clone, Default)]
pub struct Inputs {
    hash: Sha256,
    pub(super) host: HostInputs,
    pub(super) images: BTreeSet<String>,
    /// The message for the first step that no checkpoint can stand for.
    obstacle: Option<String>,
}

impl Inputs {
    pub(super) fn take(&mut self, input: &Value) {
        self.hash.update(input.to_string());
    }

    pub(super) fn digest(&self) -> String {
        hex::encode(self.hash.clone().finalize())
    }
}

impl Planning<'_> {
    /// For what bears on the step, and shows neither in its body nor in a file that it reads.
    pub fn depends_on(&mut self, input: &Value) {
        if let Some(ledger) = &mut self.walk.ledger {
            ledger.inputs.take(input);
        }
    }

    /// For files whose objects the step [writes](Self::writes), as they are when the file is planned.
    pub fn depends_on_path(&mut self, path: PathBuf) {
        if let Some(ledger) = &mut self.walk.ledger {
            ledger.inputs.host.paths.insert(path);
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
        let Inputs { host, images, obstacle, .. } = ledger.inputs.clone();
        if let Some(obstacle) = obstacle {
            return Err(Error::Input(format!("{obstacle} (checkpoint `{name}`, {})", self.body.place())));
        }
        if let Some(path) = host.paths.iter().find(|path| !path.exists()) {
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
        let earlier = std::mem::replace(&mut ledger.steps.visible, own_name.into_iter().collect());
        ledger.before_checkpoint.extend(earlier.into_iter().filter(|name| Some(name) != own_name));
        let digest = ledger.inputs.digest();
        needs.checkpoints.push(Checkpoint { name: name.into(), step: self.id.clone(), digest, host, images });
        Ok(())
    }
}
