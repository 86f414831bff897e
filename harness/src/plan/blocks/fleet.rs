//! `fleet` runs the stack's steps that start virtual spokes. On an existing hub, the stack's clean-up steps remove them
//! at the end of the run.

use std::num::NonZeroU32;

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Block;
use super::call::StackPart;
use crate::actions::{Changes, Effects, Role, Skip};
use crate::error::Result;
use crate::plan::builder::StepBuilder;
use crate::plan::{Call, Cleanup, Step, StepKind};
use crate::spec::Capability;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Fleet {
    hub: String,
    /// The number of virtual spokes.
    count: NonZeroU32,
    /// The number of pods that the spokes are divided among. By default 1.
    shards: Option<NonZeroU32>,
    /// The cluster that runs those pods. By default the hub.
    runs_on: Option<String>,
    /// Values for the params of the stack's `fleet`.
    #[serde(default)]
    #[expect(dead_code, reason = "it is read from the source, which keeps the spelling of numbers")]
    with: Map<String, Value>,
}

impl Fleet {
    fn runs_on(&self) -> &String {
        self.runs_on.as_ref().unwrap_or(&self.hub)
    }
}

impl Block for Fleet {
    fn subject(&self) -> String {
        format!("of {} on {}", self.count, self.hub)
    }

    fn effects(&self) -> Effects {
        let reason = "virtual spokes live in memory, which is not saved; put the checkpoint before the `fleet`";
        let skip = Skip::NotByCheckpoint { restart: false, reason };
        let clusters = IndexSet::from([&self.hub, self.runs_on()]);
        Effects { is_timed: true, ..Effects::new(Role::Support, Changes::Clusters, skip).on(clusters) }
    }

    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        let inputs = step.tree.inputs.clone();
        let procedure = inputs.stacks.of(&self.hub).verb("fleet").map_err(|cause| step.body.error(cause))?;
        let shards = self.shards.unwrap_or(NonZeroU32::MIN).min(self.count);
        let [is_hub_ours, is_host_ours] =
            [&self.hub, self.runs_on()].map(|name| inputs.supports(name, Capability::Exclusive));
        if is_hub_ours && !is_host_ours {
            let problem = "the pods of an existing cluster cannot reach a kind hub; use an existing hub too";
            return Err(step.body.at("runsOn").error(problem));
        }
        let given = json!({"hub": self.hub, "count": self.count, "shards": shards, "runsOn": self.runs_on()});
        let mut call = step.call(&[StackPart { cluster: &self.hub, procedure, key: "steps" }], &given)?;
        let acts_on_the_host = |step: &Step| step.walk().any(|inner| inner.clusters.contains(self.runs_on()));
        if *self.runs_on() != self.hub && !call.steps.is_empty() && !call.steps.iter().any(acts_on_the_host) {
            return Err(step
                .body
                .at("runsOn")
                .error("the stack's `fleet` does not use `${runsOn}`, so its pods would stay on the hub"));
        }
        let cleanup_steps = step.steps_of(&procedure.part("cleanup"), &mut call)?;
        let cleanup = if is_hub_ours {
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
