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
use crate::spec::NodeTarget;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Inject<F>(F);

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Lift<F>(F);

#[async_trait]
impl<F: FaultEffect + Clone + Into<Fault> + 'static> Action for Inject<F> {
    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        check_distinct(&self.0.targets(), validator)
    }

    fn subject(&self) -> String {
        subject(&self.0)
    }

    fn effects(&self) -> Effects {
        effects(&self.0, ClusterChange::Inject(self.0.clone().into()))
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let fault: Fault = self.0.clone().into();
        if fault.takes_node_down() {
            // A node that has already crashed must be reported, and not be mistaken for an effect of the fault.
            step.check_health().await?;
            for cluster in self.0.clusters() {
                step.conclude_rules(|rule| rule.cluster == cluster && fault.takes_control_plane_down()).await?;
                if self.0.power() == Power::Absent {
                    step.save_evidence(cluster).await?;
                }
                match fault.takes_control_plane_down() {
                    true => step.observer().before_shutdown(cluster).await,
                    false => step.observer().before_pods_are_lost(cluster).await,
                }
            }
        }
        step.env().inject(&fault).await?;
        Ok(Output::default())
    }
}

#[async_trait]
impl<F: FaultEffect + Clone + Into<Fault> + 'static> Action for Lift<F> {
    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        check_distinct(&self.0.targets(), validator)
    }

    fn subject(&self) -> String {
        subject(&self.0)
    }

    fn effects(&self) -> Effects {
        effects(&self.0, ClusterChange::Lift(self.0.clone().into()))
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        step.env().lift(&self.0.clone().into()).await?;
        Ok(Output::default())
    }
}

fn subject(fault: &dyn FaultEffect) -> String {
    match fault.targets().as_slice() {
        [] => fault.clusters().join(" and "),
        targets => Vec::from_iter(targets.iter().map(ToString::to_string)).join(" and "),
    }
}

fn effects(fault: &dyn FaultEffect, change: ClusterChange) -> Effects {
    Effects { nodes: fault.targets(), ..Effects::fault(vec![change]).on(fault.clusters()) }
}

fn check_distinct(targets: &[NodeTarget], validator: &Validator) -> Result<()> {
    match targets {
        [one, other] if one == other && one.node.is_none() => Err(validator.error("name two different clusters")),
        _ => Ok(()),
    }
}
