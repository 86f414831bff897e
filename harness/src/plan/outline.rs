//! What a run that starts in the middle of a scenario has to know of each of the scenario's own steps.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::HostInputs;
use crate::env::faults::Faults;
use crate::spec::Topology;

/// What a step leaves to the steps after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leaves {
    #[default]
    Nothing,
    /// A saved value, or a watch.
    Knowledge,
    Changes,
}

pub struct Outline {
    /// With the steps inside it.
    pub leaves: Leaves,
    /// The same for two steps that leave the same, whatever their names, checks and images.
    pub trace: String,
    pub host: HostInputs,
    /// Whether it is a check of the scenario's, or has one inside it.
    pub has_check: bool,
    pub has_judge: bool,
    pub faults_before: Faults,
    /// Upgrades change it.
    pub topology_before: Topology,
}

/// Gathers the [`Outline`] of one step, as the walk goes through it.
#[derive(Clone, Default)]
pub struct Tracer {
    pub leaves: Leaves,
    pub host: HostInputs,
    pub has_check: bool,
    hash: Sha256,
}

impl Tracer {
    pub fn take(&mut self, leaves: Leaves, input: &Value) {
        if leaves != Leaves::Nothing {
            self.leaves = self.leaves.max(leaves);
            let mut input = input.clone();
            input.sort_all_objects();
            self.hash.update(input.to_string());
        }
    }

    pub fn trace(&self) -> String {
        hex::encode(self.hash.clone().finalize())
    }
}
