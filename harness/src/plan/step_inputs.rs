//! Collects everything that a top-level step depends on. Checkpoints, `--reuse` and the search all compare these
//! inputs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use indexmap::IndexSet;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::actions::Changes;
use crate::host_inputs::HostInputs;

#[derive(Clone, Default)]
pub struct StepInputs {
    /// The most that the step, or any step inside it, changes.
    pub changes: Changes,
    definition: Sha256,
    text: Sha256,
    effect: Sha256,
    pub host: HostInputs,
    /// Files whose content is already in both hashes, as it was when the step was planned.
    pub planned_files: IndexSet<PathBuf>,
    /// The keys of the images that it names.
    pub images: BTreeSet<String>,
    /// Set if some of its inputs are unknown: the place of that step, and how to make them known.
    pub unknown: Option<String>,
    /// Whether it starts something that a later `seen` can read.
    pub starts_a_watch: bool,
    /// Whether what it saves or changes may no longer hold once a rewind has replaced the pods.
    pub is_lost_with_pods: bool,
}

impl StepInputs {
    /// Covers the step as it is written, with its params, its checks, and the steps that a stack gives for it.
    pub fn definition_hash(&self) -> String {
        hex::encode(self.definition.clone().finalize())
    }

    /// Covers the step as it is written, with its params. It stays the same if the step is moved.
    pub fn text_hash(&self) -> String {
        hex::encode(self.text.clone().finalize())
    }

    pub(super) fn add_text(&mut self, input: &Value) {
        self.text.update(input.to_string());
    }

    /// Covers only what the step changes. Names, checks and images do not count, because `--reuse` lets users edit them.
    pub fn effect_hash(&self) -> String {
        hex::encode(self.effect.clone().finalize())
    }

    pub(super) fn add_definition(&mut self, input: &Value) {
        self.definition.update(input.to_string());
    }

    pub(super) fn add_effect(&mut self, changes: Changes, mut input: Value) {
        if changes != Changes::Nothing {
            self.changes = self.changes.max(changes);
            input.sort_all_objects();
            self.effect.update(input.to_string());
        }
    }

    /// Adds the inputs of another step.
    pub(super) fn merge(&mut self, other: Self) {
        self.add_definition(&other.definition_hash().into());
        self.add_effect(other.changes, other.effect_hash().into());
        self.host.extend(other.host);
        self.images.extend(other.images);
        self.planned_files.extend(other.planned_files);
        self.unknown = self.unknown.take().or(other.unknown);
        self.starts_a_watch |= other.starts_a_watch;
        self.is_lost_with_pods |= other.is_lost_with_pods;
    }
}
