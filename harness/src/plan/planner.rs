//! Plans a scenario's top-level steps one at a time, for a file and for the Rust API alike.

use std::sync::Arc;

use super::builder::{PlanningScope, TreeBuilder};
use super::cluster_state::PlannedClusters;
use super::state::PlannedState;
use super::{Needs, PlanInputs, TopLevelStep};
use crate::cluster::Backups;
use crate::cluster::faults::Faults;
use crate::error::{Error, Result};
use crate::events::StepId;
use crate::runtime::StepPosition;
use crate::spec::Located;

#[derive(Clone)]
pub struct Planner {
    tree: TreeBuilder,
    scope: PlanningScope,
    added: usize,
}

impl Planner {
    /// `faults` and `backups` are the ones that exist before the first step.
    pub fn new(inputs: Arc<PlanInputs>, faults: Faults, backups: Backups) -> Self {
        let clusters = PlannedClusters::new(&inputs.topology, faults, backups);
        let state = PlannedState { clusters, ..PlannedState::default() };
        Self { scope: PlanningScope::new(inputs.vars.clone()), tree: TreeBuilder::new(inputs, Some(state)), added: 0 }
    }

    pub fn add(&mut self, source: &Located) -> Result<TopLevelStep> {
        let before =
            |clusters: &PlannedClusters| (clusters.faults.clone(), clusters.topology(&self.tree.inputs.topology));
        let (faults_before, topology_before) =
            self.tree.state.as_ref().map(|state| before(&state.clusters)).unwrap_or_default();
        self.added += 1;
        let step = self.tree.step(source, StepId::ROOT.child(self.added), StepPosition::default(), &mut self.scope)?;
        self.tree.manifests.clear();
        Ok(TopLevelStep { step, inputs: std::mem::take(&mut self.tree.step_inputs), faults_before, topology_before })
    }

    /// The needs of the steps that were added since the last call.
    pub fn take_needs(&mut self) -> Needs {
        std::mem::take(&mut self.tree.needs)
    }

    pub(super) fn any_step_runs(&self) -> bool {
        self.tree.state.as_ref().is_some_and(|state| state.any_step_runs)
    }

    /// Fails on a watch that no step so far reads. Its author probably believes that it checks something.
    pub fn check_watches_are_read(&self) -> Result<()> {
        match self.tree.state.as_ref().and_then(|state| state.unread_watches.first_key_value()) {
            Some((name, place)) => Err(Error::input(format!(
                "{place}: nothing reads the watch `{name}`, so it decides nothing; check it with `seen: {name}`, or add `asWritten: true`"
            ))),
            None => Ok(()),
        }
    }
}
