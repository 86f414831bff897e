//! `measure`: notes when each subject reaches each stage.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Verb};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::json::as_text;
use crate::observe::Sieve;
use crate::plan::{Leaves, Planning, Vet};
use crate::runner::{Measuring, Turn};
use crate::spec::Partial;
use crate::verdict::{Change, Doubt};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Measure {
    #[serde(rename = "as")]
    name: String,
    cluster: String,
    /// In the order in which a subject passes them.
    #[serde(default)]
    #[schemars(!default)]
    stages: Vec<Stage>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Stage {
    name: String,
    object: Partial,
    /// CEL over `object`.
    #[serde(rename = "where")]
    filter: Option<Expr>,
    /// CEL over `object` that names the subject, such as `object.metadata.namespace`.
    by: Expr,
}

impl Verb for Measure {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn vet(&mut self, vet: &mut Vet) -> Result<(), String> {
        for stage in &mut self.stages {
            vet.selection(&stage.object, stage.filter.as_mut())?;
            vet.value(&mut stage.by)?;
        }
        Ok(())
    }

    fn leaves(&self) -> Leaves {
        Leaves::Nothing
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        planning.needs().is_timed = true;
        planning.bars_checkpoints("nothing measures through a restore; put the checkpoint before the `measure`");
        Ok(self)
    }
}

#[async_trait]
impl Action for Measure {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let vantage = turn.vantage(&self.cluster)?;
        let measuring =
            Measuring::new(&self.name, &self.cluster, self.stages.iter().map(|stage| stage.name.clone()).collect());
        for (index, stage) in self.stages.iter().enumerate() {
            let sieve = Sieve::new(&vantage, &stage.object, stage.filter.as_ref(), Some(&stage.by));
            let mut timekeeper = Timekeeper { stage: stage.name.clone(), index, sieve, measuring: measuring.clone() };
            // The watch has to stand before the next step causes what it measures.
            timekeeper.take_next().await?;
            turn.background().spawn(timekeeper.go_on());
        }
        turn.measure(measuring);
        Ok(String::new())
    }
}

/// Follows one stage.
struct Timekeeper {
    stage: String,
    index: usize,
    sieve: Sieve,
    measuring: Arc<Measuring>,
}

impl Timekeeper {
    async fn go_on(mut self) -> Result<()> {
        let ended = self.measuring.ended.clone();
        while let Some(taken) = ended.run_until_cancelled(self.take_next()).await {
            taken?;
        }
        Ok(())
    }

    async fn take_next(&mut self) -> Result<()> {
        let failure = |error: Error| error.within(format!("measured stage `{}`", self.stage));
        match self.sieve.next().await.map_err(failure)? {
            change @ (Change::Listed(_) | Change::Changed(_)) => {
                let at = self.measuring.elapsed();
                for object in change.objects() {
                    if let Some(subject) = self.sieve.value(object).map_err(failure)? {
                        self.measuring.arrive(self.index, as_text(&subject), at);
                    }
                }
            }
            Change::Doubt(Doubt::Gap(_)) => {
                self.measuring
                    .note(format!("the watch for `{}` had a gap, so some of its times may be late", self.stage));
            }
            _ => {}
        }
        Ok(())
    }
}
