//! `fleet`.

use std::num::NonZeroU32;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::install::StackSteps;
use super::{Action, Verb};
use crate::error::Result;
use crate::plan::{Part, Planning, Step};
use crate::runner::{Cleanup, Scope, Turn};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Fleet {
    hub: String,
    count: NonZeroU32,
    /// How many pods share the spokes.
    shards: Option<NonZeroU32>,
    #[serde(default)]
    #[expect(dead_code, reason = "read from the source, which has its spellings")]
    with: Map<String, Value>,
}

impl Verb for Fleet {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.hub]
    }

    fn subject(&self) -> String {
        format!("of {} on {}", self.count, self.hub)
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        planning.needs().is_timed = true;
        planning.bars_checkpoints(
            "virtual spokes live in memory, which is not saved; put the checkpoint before the `fleet`",
        );

        let basis = planning.basis();
        let procedure = basis.stacks.of(&self.hub).verb("fleet").map_err(|cause| planning.body.error(cause))?;
        let shards = self.shards.unwrap_or(NonZeroU32::MIN).min(self.count);
        let given = json!({"hub": self.hub, "count": self.count, "shards": shards});
        let mut call = planning.call(&[Part { cluster: &self.hub, procedure, key: "steps" }], &given)?;
        let cleanup = planning.steps_of(&procedure.part("cleanup"), &mut call)?;
        if basis.is_existing(&self.hub) {
            return Ok(Box::new(OnExistingHub { steps: call.steps, cleanup: cleanup.into() }));
        }
        // A kind hub goes with its fleet, and takes what that costs from this machine.
        let (count, cost, needs) = (u64::from(self.count.get()), procedure.cost(), planning.needs());
        needs.memory_kib = needs.memory_kib.saturating_add(count.saturating_mul(cost.memory_kib));
        needs.descriptors = needs.descriptors.saturating_add(count.saturating_mul(cost.descriptors));
        Ok(Box::new(StackSteps(call.steps)))
    }
}

/// An existing hub has to be left as it was found.
struct OnExistingHub {
    steps: Vec<Step>,
    cleanup: Arc<[Step]>,
}

#[async_trait]
impl Action for OnExistingHub {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let scope = Arc::new(Scope::default());
        turn.defer(Cleanup {
            what: "the fleet from the existing hub",
            steps: self.cleanup.clone(),
            scope: scope.clone(),
        });
        turn.play_in(&scope, &self.steps).await?;
        Ok(String::new())
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        self.run(turn).await.map(drop)
    }
}
