//! Tracks the names that the steps planned so far have defined, and the state in which they leave the clusters.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use indexmap::IndexSet;

use super::cluster_state::PlannedClusters;
use crate::runtime::StepPosition;

#[derive(Clone, Default)]
pub struct PlannedState {
    pub clusters: PlannedClusters,
    pub steps: DefinedNames,
    pub watches: DefinedNames,
    /// The scenario's own watches that no `seen` has read so far, each with its place in the file.
    pub unread_watches: BTreeMap<String, String>,
    /// The names of the steps before the latest checkpoint. A restored run does not have their logs.
    pub before_checkpoint: HashSet<String>,
    /// The error message for the first step that a checkpoint cannot replace.
    pub checkpoint_error: Option<String>,
    /// Every file and directory that a step reads.
    pub paths: IndexSet<PathBuf>,
    pub any_step_runs: bool,
}

#[derive(Clone, Default)]
pub struct DefinedNames {
    /// The names that the next step may refer to.
    pub visible: imbl::OrdSet<String>,
    /// The names that the scenario may not define again.
    taken: HashSet<String>,
}

impl DefinedNames {
    /// Returns false if the name is taken. A stack's steps, and the later rounds of a `repeat`, may use any name.
    pub fn define(&mut self, name: &str, position: StepPosition) -> bool {
        self.visible.insert(name.into());
        !position.is_in_scenario() || position.is_repeating() || self.taken.insert(name.into())
    }
}
