//! Remembers the faults that an `attempt` would have lifted if it had not ended early.
//!
//! The file says that such a fault is over, so a later check would test a different state from the one that its author meant.

use std::sync::Mutex;

use crate::actions::ClusterChange;
use crate::cluster::faults::Fault;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::plan::{Step, StepKind};

#[derive(Default)]
pub struct AbandonedFaults(Mutex<Vec<AbandonedFault>>);

struct AbandonedFault {
    fault: Fault,
    /// The title of the step that would have lifted it.
    lift: String,
    /// The `file:line` of the `attempt`.
    attempt: String,
}

impl AbandonedFaults {
    /// Call it when the `attempt` at `place`, which has `steps`, has ended early.
    pub fn note(&self, steps: &[Step], place: String, is_active: impl Fn(&Fault) -> bool) {
        let mut lifted: Vec<AbandonedFault> = Vec::new();
        for step in steps.iter().flat_map(Step::walk) {
            let StepKind::Action(action) = &step.kind else { continue };
            for change in action.effects().cluster_changes {
                match change {
                    ClusterChange::Inject(fault) => lifted.retain(|earlier| earlier.fault != fault),
                    ClusterChange::Lift(fault) if is_active(&fault) => {
                        lifted.push(AbandonedFault { fault, lift: step.title.clone(), attempt: place.clone() });
                    }
                    _ => {}
                }
            }
        }
        lock(&self.0).extend(lifted);
    }

    /// Fails if one of the faults is still active. Call it before each check.
    pub fn check_none_is_active(&self, is_active: impl Fn(&Fault) -> bool) -> Result<()> {
        match lock(&self.0).iter().find(|abandoned| is_active(&abandoned.fault)) {
            Some(AbandonedFault { lift, attempt, .. }) => Err(Error::inconclusive(format!(
                "the `attempt` at {attempt} ended before `{lift}`, so that fault is still active; move that step after \
                 the `attempt`"
            ))),
            None => Ok(()),
        }
    }
}
