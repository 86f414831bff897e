//! The two verbs of each fault that lasts: one injects it, and one lifts it. What it does is in `env/faults`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Verb};
use crate::env::Power;
use crate::env::faults::{Effect, Fault};
use crate::error::Result;
use crate::plan::{Planning, Vet};
use crate::runner::Turn;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Inject<F>(F);

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Lift<F>(F);

impl<F: Effect + Into<Fault>> Verb for Inject<F> {
    fn clusters(&self) -> Vec<&str> {
        self.0.clusters()
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn vet(&mut self, _: &mut Vet) -> Result<(), String> {
        check_distinct(&self.0.clusters())
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        let fault = self.0.into();
        planning.note(|ledger| ledger.inject(&fault))?;
        Ok(Box::new(Injecting(fault)))
    }
}

impl<F: Effect + Into<Fault>> Verb for Lift<F> {
    fn clusters(&self) -> Vec<&str> {
        self.0.clusters()
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn vet(&mut self, _: &mut Vet) -> Result<(), String> {
        check_distinct(&self.0.clusters())
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        let fault = self.0.into();
        planning.note(|ledger| ledger.lift(&fault))?;
        Ok(Box::new(Lifting(fault)))
    }
}

fn check_distinct(clusters: &[&str]) -> Result<(), String> {
    match clusters {
        [one, other] if one == other => Err("name two different clusters".into()),
        _ => Ok(()),
    }
}

struct Injecting(Fault);

#[async_trait]
impl Action for Injecting {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let effect = self.0.effect();
        if self.0.takes_node_down() {
            // A node that has died by itself must not be excused by the fault.
            turn.check_health().await?;
            for cluster in effect.clusters() {
                turn.conclude_rules(|rule| rule.cluster == cluster).await?;
                if effect.power() == Power::Absent {
                    turn.rescue_evidence(cluster).await?;
                }
                turn.observer().before_shutdown(cluster).await;
            }
        }
        turn.env().inject(&self.0).await?;
        Ok(String::new())
    }
}

struct Lifting(Fault);

#[async_trait]
impl Action for Lifting {
    async fn run(&self, turn: &Turn) -> Result<String> {
        turn.env().lift(&self.0).await?;
        Ok(String::new())
    }
}
