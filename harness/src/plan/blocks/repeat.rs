//! `repeat` runs its steps several times. Each round is planned separately, because any round may be the first to need
//! an image or to have a mistake.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Block;
use crate::actions::{Changes, Effects, Role, Skip};
use crate::error::Result;
use crate::params::{Expander, Validator};
use crate::plan::builder::{MAX_STEPS, StepBuilder};
use crate::plan::{Repeat, StepKind};
use crate::runtime::StepPosition;
use crate::spec::spelling::Spelled;
use crate::spec::{Located, WrittenStep};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Repeat")]
pub struct RepeatBlock {
    times: u32,
    /// The name of a param that holds the number of the round, counted from 0.
    #[serde(rename = "as")]
    counter: Option<String>,
    #[schemars(with = "Vec<WrittenStep>")]
    steps: Vec<Value>,
}

impl Block for RepeatBlock {
    /// Each step inside it is expanded when that step is planned, once the counter has a value.
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        let mut fields = expander.body(body, Some("steps"))?;
        if let Some(steps) = body.value().get("steps") {
            fields["steps"] = steps.clone();
        }
        Ok(fields)
    }

    fn validate(&self, validator: &Validator) -> Result<()> {
        if self.times == 0 || self.steps.is_empty() {
            return Err(validator.error("`repeat` needs steps, and `times` of 1 or more"));
        }
        Ok(())
    }

    fn subject(&self) -> String {
        format!("{} times", self.times)
    }

    fn effects(&self) -> Effects {
        Effects::new(Role::Support, Changes::Nothing, Skip::Allowed)
    }

    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        let (list, mut rounds) = (step.body.at("steps"), Vec::new());
        for round in 0..self.times {
            if let Some(counter) = &self.counter {
                step.scope.vars.insert(counter, Spelled::plain(round.into()));
            }
            let count_before = step.tree.step_count;
            let position = StepPosition { round: step.position.round.max(Some(round)), ..step.position };
            rounds.push(step.tree.list(&list, step.id.child(rounds.len() + 1), position, step.scope)?);

            // The first round may do more than the others, so the estimate uses the second.
            let count = step.tree.step_count;
            let remaining = (count - count_before).saturating_mul((self.times - round - 1) as usize);
            if round == 1 && count.saturating_add(remaining) > MAX_STEPS {
                return Err(step.body.error(format!("this repeat exceeds the limit of {MAX_STEPS} steps")));
            }
        }
        if !step.runtime_values.is_empty() {
            step.forbid_checkpoints("only the run knows how many rounds there are; put the checkpoint before it");
            // For the same reason, only the run knows the counter's last value.
            self.counter.iter().for_each(|counter| step.scope.vars.mark_unknown(counter));
        }
        Ok(StepKind::Repeat(Repeat { counter: self.counter.clone(), rounds }))
    }
}
