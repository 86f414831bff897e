//! Describes a running step to the backend and to the step's action.

use std::sync::{Arc, Mutex};

use super::Scope;
use crate::events::{Emitter, StepId};
use crate::host::lock;
use crate::observe::{NameOwner, SharedCheckState};
use crate::spec::Located;
use crate::verdict::CheckState;

#[derive(Clone)]
pub struct RunningStep<'a> {
    pub id: &'a StepId,
    pub title: &'a str,
    pub source: &'a Located,
    pub position: StepPosition,
    pub scope: &'a Scope,
    /// Adds the step's ID to each event.
    pub events: Emitter,
    pub wait: CurrentWait,
    /// An earlier run has run the step on these clusters, and this run only restarts the step's background work.
    pub is_restarted: bool,
}

impl RunningStep<'_> {
    /// The owner of any name that the step defines, such as that of a watch.
    pub fn name_owner(&self) -> NameOwner<'_> {
        let Self { scope, position, .. } = self;
        NameOwner { scope: &scope.names, is_repeating: position.is_repeating(), is_in_repeat: position.round.is_some() }
    }
}

/// How a step is nested in other steps.
#[derive(Clone, Copy, Default)]
pub struct StepPosition {
    /// The number of calls to a stack around the step.
    pub call_depth: usize,
    /// Whether a step around it has a `when`, within the innermost call.
    pub is_conditional: bool,
    /// The highest round, counted from 0, of any `repeat` around it within the innermost call.
    pub round: Option<u32>,
}

impl StepPosition {
    /// False for a step of a stack. Only the scenario's own checks are examined for likely mistakes.
    pub fn is_in_scenario(self) -> bool {
        self.call_depth == 0
    }

    /// True in every round of a `repeat` but the first.
    pub fn is_repeating(self) -> bool {
        self.round > Some(0)
    }
}

/// The checks that a step is waiting for. It outlives a cancelled step, so that a timeout can still describe them.
#[derive(Clone, Default)]
pub struct CurrentWait(Arc<Mutex<Option<AwaitedChecks>>>);

struct AwaitedChecks {
    state: SharedCheckState,
    describe: fn(&CheckState) -> String,
}

impl CurrentWait {
    pub(super) fn begin(&self, state: SharedCheckState, describe: fn(&CheckState) -> String) {
        *lock(&self.0) = Some(AwaitedChecks { state, describe });
    }

    pub(super) fn end(&self) {
        *lock(&self.0) = None;
    }

    /// The latest state of the checks, or `None` if the step is not waiting.
    pub fn describe(&self) -> Option<String> {
        lock(&self.0).as_ref().map(|checks| (checks.describe)(&lock(&checks.state)))
    }
}
