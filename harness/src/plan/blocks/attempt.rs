//! `attempt` is a judge that runs steps. The bug is reproduced if one of them fails, and the build is healthy if all
//! pass.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Block;
use crate::actions::{Changes, Effects, Role, Skip};
use crate::error::Result;
use crate::params::Expander;
use crate::plan::StepKind;
use crate::plan::builder::StepBuilder;
use crate::spec::{Located, WrittenStep};

pub const EMPTY_ATTEMPT: &str = "no step of this `attempt` runs that could show a bug, so it can give no verdict; add a check, or look at each `when`";

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Attempt(#[schemars(with = "Vec<WrittenStep>")] Vec<IgnoredAny>);

impl Block for Attempt {
    /// Each step inside it is expanded when that step is planned.
    fn expand(body: &Located, _: &mut Expander) -> Result<Value> {
        if body.elements().is_empty() {
            return Err(body.error("`attempt` takes a list of steps"));
        }
        Ok(body.value().clone())
    }

    fn subject(&self) -> String {
        if self.0.len() == 1 { "a step".into() } else { format!("{} steps", self.0.len()) }
    }

    fn effects(&self) -> Effects {
        let reason = "a restored run would not have this verdict; put the checkpoint before the judge";
        Effects::new(Role::Judge, Changes::Nothing, Skip::NotByCheckpoint { restart: false, reason })
    }

    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        if step.position.is_conditional {
            return Err(step.body.error("`when` goes on actions only: every variant has to run the same judge"));
        }
        let steps = step.tree.list(&step.body, step.id.clone(), step.position, step.scope)?;
        if steps.iter().all(|inner| matches!(inner.kind, StepKind::Disabled)) {
            return Err(step.body.error(EMPTY_ATTEMPT));
        }
        Ok(StepKind::Attempt(steps))
    }
}
