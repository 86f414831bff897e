//! `attempt`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Action, Verb};
use crate::error::{Error, Result};
use crate::plan::{Expander, Leaves, Planning, Step, Work};
use crate::runner::{Ruling, Turn};
use crate::spec::{Located, Verdict, WrittenStep};

const NOTHING_RUNS: &str = "no step of this `attempt` runs that could show a bug, so it can give no verdict; add a check, or look at each `when`";

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Attempt(#[schemars(with = "Vec<WrittenStep>")] Vec<IgnoredAny>);

impl Verb for Attempt {
    /// The steps are expanded in their own turn.
    fn expand(body: &Located, _: &mut Expander) -> Result<Value> {
        if body.elements().is_empty() {
            return Err(body.error("`attempt` takes a list of steps"));
        }
        Ok(body.value().clone())
    }

    fn clusters(&self) -> Vec<&str> {
        Vec::new()
    }

    fn subject(&self) -> String {
        if self.0.len() == 1 { "a step".into() } else { format!("{} steps", self.0.len()) }
    }

    fn leaves(&self) -> Leaves {
        Leaves::Nothing
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        if planning.is_conditional() {
            return Err(planning.body.error("`when` goes on actions only: every variant has to face the same judge"));
        }
        planning.judges();
        let steps = planning.steps(&planning.body.clone())?;
        if steps.iter().all(|step| matches!(step.work, Work::Skip)) {
            return Err(planning.body.error(NOTHING_RUNS));
        }
        Ok(Box::new(Attempted(steps)))
    }
}

struct Attempted(Vec<Step>);

#[async_trait]
impl Action for Attempted {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let (verdict, grounds) = match turn.play(&self.0).await {
            Ok(()) if !turn.has_played_a_step() => return Err(Error::Input(NOTHING_RUNS.into())),
            Ok(()) => (Verdict::Healthy, "healthy: its steps have passed".into()),
            Err(Error::Failed(cause)) => (Verdict::Reproduced, format!("reproduced: {cause}")),
            Err(other) => return Err(other),
        };
        // A step fails on a broken node too.
        turn.check_health().await?;
        turn.rule(Ruling { verdict, grounds: grounds.clone() });
        Ok(grounds)
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        turn.play(&self.0).await
    }
}
