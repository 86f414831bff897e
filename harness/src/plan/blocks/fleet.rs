//! `fleet` runs the stack's steps that start virtual spokes. On an existing hub, the stack's clean-up steps remove them
//! at the end of the run.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Block;
use super::call::StackPart;
use crate::actions::{Changes, Effects, Role, Skip};
use crate::error::Result;
use crate::plan::builder::StepBuilder;
use crate::plan::{Call, Cleanup, StepKind};
use crate::spec::Capability;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Fleet {
    hub: String,
    /// The number of virtual spokes.
    count: NonZeroU32,
    /// The number of pods that the spokes are divided among. By default 1.
    shards: Option<NonZeroU32>,
    /// Values for the params of the stack's `fleet`.
    #[serde(default)]
    #[expect(dead_code, reason = "it is read from the source, which keeps the spelling of numbers")]
    with: Map<String, Value>,
}

impl Block for Fleet {
    fn subject(&self) -> String {
        format!("of {} on {}", self.count, self.hub)
    }

    fn effects(&self) -> Effects {
        let reason = "virtual spokes live in memory, which is not saved; put the checkpoint before the `fleet`";
        let skip = Skip::NotByCheckpoint { restart: false, reason };
        Effects { is_timed: true, ..Effects::new(Role::Support, Changes::Clusters, skip).on([&self.hub]) }
    }

    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        let inputs = step.tree.inputs.clone();
        let procedure = inputs.stacks.of(&self.hub).verb("fleet").map_err(|cause| step.body.error(cause))?;
        let shards = self.shards.unwrap_or(NonZeroU32::MIN).min(self.count);
        let given = json!({"hub": self.hub, "count": self.count, "shards": shards});
        let mut call = step.call(&[StackPart { cluster: &self.hub, procedure, key: "steps" }], &given)?;
        let cleanup_steps = step.steps_of(&procedure.part("cleanup"), &mut call)?;
        let cleanup = if inputs.supports(&self.hub, Capability::Exclusive) {
            // The fleet is removed with its hub, and uses the memory and the file descriptors of this machine.
            let (count, cost, needs) = (u64::from(self.count.get()), procedure.cost(), &mut step.tree.needs);
            needs.memory_kib = needs.memory_kib.saturating_add(count.saturating_mul(cost.memory_kib));
            needs.descriptors = needs.descriptors.saturating_add(count.saturating_mul(cost.descriptors));
            None
        } else {
            Some(Cleanup { what: "the fleet from the existing hub", steps: cleanup_steps.into() })
        };
        Ok(StepKind::Call(Call { steps: call.steps, join: None, cleanup }))
    }
}
