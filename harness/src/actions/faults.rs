//! Each lasting fault has a verb that injects it and a verb that lifts it, such as `partition` and `heal`. The faults
//! themselves are in `cluster/faults`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, ClusterChange, Effects, Output};
use crate::cluster::Power;
use crate::cluster::faults::{Fault, FaultEffect};
use crate::error::Result;
use crate::params::Validator;
use crate::runtime::StepContext;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Inject<F>(F);

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Lift<F>(F);

#[async_trait]
impl<F: FaultEffect + Clone + Into<Fault> + 'static> Action for Inject<F> {
    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        check_distinct(&self.0.clusters(), validator)
    }

    fn effects(&self) -> Effects {
        Effects::fault(vec![ClusterChange::Inject(self.0.clone().into())]).on(self.0.clusters())
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let fault: Fault = self.0.clone().into();
        if fault.takes_node_down() {
            // A node that has already crashed must be reported, and not be mistaken for an effect of the fault.
            step.check_health().await?;
            for cluster in self.0.clusters() {
                step.conclude_rules(|rule| rule.cluster == cluster).await?;
                if self.0.power() == Power::Absent {
                    step.save_evidence(cluster).await?;
                }
                step.observer().before_shutdown(cluster).await;
            }
        }
        step.env().inject(&fault).await?;
        Ok(Output::default())
    }
}

#[async_trait]
impl<F: FaultEffect + Clone + Into<Fault> + 'static> Action for Lift<F> {
    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        check_distinct(&self.0.clusters(), validator)
    }

    fn effects(&self) -> Effects {
        Effects::fault(vec![ClusterChange::Lift(self.0.clone().into())]).on(self.0.clusters())
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        step.env().lift(&self.0.clone().into()).await?;
        Ok(Output::default())
    }
}

fn check_distinct(clusters: &[&str], validator: &Validator) -> Result<()> {
    match clusters {
        [one, other] if one == other => Err(validator.error("name two different clusters")),
        _ => Ok(()),
    }
}
