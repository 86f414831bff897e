//! `repeat`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Action, Verb};
use crate::error::Result;
use crate::plan::{Expander, Leaves, Planning, Step, Vet};
use crate::runner::Turn;
use crate::spec::{Located, WrittenStep};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Repeat {
    times: u32,
    /// A param that counts from 0.
    #[serde(rename = "as")]
    counter: Option<String>,
    #[schemars(with = "Vec<WrittenStep>")]
    steps: Vec<Value>,
}

impl Verb for Repeat {
    /// The steps are expanded in their own turn, when the counter has a value.
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        let mut fields = expander.body(body, Some("steps"))?;
        if let Some(steps) = body.value().get("steps") {
            fields["steps"] = steps.clone();
        }
        Ok(fields)
    }

    fn clusters(&self) -> Vec<&str> {
        Vec::new()
    }

    fn subject(&self) -> String {
        format!("{} times", self.times)
    }

    fn vet(&mut self, _: &mut Vet) -> Result<(), String> {
        if self.times == 0 || self.steps.is_empty() {
            return Err("`repeat` needs steps, and `times` of 1 or more".into());
        }
        Ok(())
    }

    fn leaves(&self) -> Leaves {
        Leaves::Nothing
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        let rounds = planning.rounds(&planning.body.at("steps"), self.times, self.counter.as_deref())?;
        Ok(Box::new(Rounds { counter: self.counter, rounds }))
    }
}

pub struct Rounds {
    counter: Option<String>,
    pub(super) rounds: Vec<Vec<Step>>,
}

#[async_trait]
impl Action for Rounds {
    async fn run(&self, turn: &Turn) -> Result<String> {
        for (round, steps) in self.rounds.iter().enumerate() {
            if let Some(counter) = &self.counter {
                turn.save(counter, round.into());
            }
            turn.play(steps).await.map_err(|error| error.within(format!("round {round}")))?;
        }
        Ok(String::new())
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        self.run(turn).await.map(drop)
    }
}
