//! `checkpoint`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Verb};
use crate::error::Result;
use crate::plan::{Leaves, Planning};
use crate::runner::Turn;
use crate::spec::check_name;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Checkpoint(String);

impl Verb for Checkpoint {
    fn clusters(&self) -> Vec<&str> {
        Vec::new()
    }

    fn subject(&self) -> String {
        self.0.clone()
    }

    fn leaves(&self) -> Leaves {
        Leaves::Nothing
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        check_name(&self.0, "checkpoint", &planning.body)?;
        planning.checkpoint(&self.0)?;
        Ok(self)
    }
}

#[async_trait]
impl Action for Checkpoint {
    async fn run(&self, turn: &Turn) -> Result<String> {
        turn.pass_checkpoint().await
    }
}
