//! Makes a cluster's proxy apply a rule to the requests of some clients.

use std::cmp::Ordering;

use async_trait::async_trait;

use super::{Fault, FaultEffect, Faults};
use crate::cluster::{Environment, Power};
use crate::error::Result;
use crate::spec::Rule;

/// Rules are compared only by name, because the other fields may hold values that the planner does not know yet.
impl Ord for Rule {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl PartialOrd for Rule {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Rule {}

impl Faults {
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter_map(|fault| if let Fault::Rule(rule) = fault { Some(rule) } else { None })
    }

    pub fn rule(&self, id: &str) -> Result<Rule, InactiveRule> {
        self.rules().find(|rule| rule.id == id).cloned().ok_or_else(|| InactiveRule(id.into()))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("at this point, no rule `{0}` is active; a rule lasts from `inject` until `lift`, `stop` or `destroy`")]
pub struct InactiveRule(String);

#[async_trait]
impl FaultEffect for Rule {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn conflict(&self, active: &Faults) -> Option<String> {
        if active.power_of(&self.cluster) != Power::Running {
            return Some(format!("at this point, cluster {} is not running", self.cluster));
        }
        active
            .has(self.clone())
            .then(|| format!("a rule `{}` is active already; lift it, or use another name", self.id))
    }

    fn inactive_message(&self) -> String {
        InactiveRule(self.id.clone()).to_string()
    }

    async fn inject(&self, env: &Environment) -> Result<()> {
        env.cluster(&self.cluster)?.inject_rule(self).await
    }

    async fn lift(&self, env: &Environment) -> Result<()> {
        env.cluster(&self.cluster)?.control_plane()?.lift_rule(self).await
    }
}
