//! `inject` and `lift`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Verb};
use crate::error::{Error, Result};
use crate::plan::{Planning, Vet};
use crate::runner::Turn;
use crate::spec::{Rule, check_name};

impl Verb for Rule {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        format!("{} on {}", self.id, self.cluster)
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn vet(&mut self, _: &mut Vet) -> Result<(), String> {
        self.check()
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        check_name(&self.id, "rule", &planning.body.at("as"))?;
        planning.injects_rule(&self)?;
        planning.bars_checkpoints("a restored run would not have the rule's firings; put the checkpoint before it");
        Ok(self)
    }
}

#[async_trait]
impl Action for Rule {
    async fn run(&self, turn: &Turn) -> Result<String> {
        // The plan cannot tell where a `when` reads a saved value.
        if turn.env().active_faults().has(self.clone()) {
            return Err(Error::Input(format!("a rule `{}` is active already", self.id)));
        }
        turn.env().inject(&self.clone().into()).await?;
        turn.follow_rule(self);
        Ok(String::new())
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        turn.recall_rule(self);
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct LiftRule(String);

impl Verb for LiftRule {
    fn clusters(&self) -> Vec<&str> {
        Vec::new()
    }

    fn subject(&self) -> String {
        self.0.clone()
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        planning.lifts_rule(&self.0)?;
        Ok(self)
    }
}

#[async_trait]
impl Action for LiftRule {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let rule = turn.env().active_faults().rule(&self.0).map_err(Error::Input)?;
        turn.env().lift(&rule.into()).await?;
        Ok(match turn.conclude_rules(|rule| rule.id == self.0).await? {
            1 => "it fired once".into(),
            count => format!("it fired {count} times"),
        })
    }
}
