//! Takes a cluster's node down, either with or without its data.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FaultEffect, Faults};
use crate::cluster::{Environment, Power, boot};
use crate::error::Result;
use crate::host::lock;

// A cluster's node is removed, with its data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Destroyed(pub String);

#[async_trait]
impl FaultEffect for Destroyed {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.0]
    }

    fn conflict(&self, active: &Faults) -> Option<String> {
        active.has(self.clone()).then(|| format!("at this point, cluster {} is already destroyed", self.0))
    }

    fn inactive_message(&self) -> String {
        format!("at this point, cluster {} exists; `destroy` it first", self.0)
    }

    fn power(&self) -> Power {
        Power::Absent
    }

    async fn inject(&self, env: &Environment) -> Result<()> {
        env.record_revision(&self.0).await?;
        let node = env.cluster(&self.0)?.control_plane()?;
        *lock(&node.power) = Power::Absent;
        Ok(node.container.remove().await?)
    }

    async fn lift(&self, env: &Environment) -> Result<()> {
        boot::create(env, env.cluster(&self.0)?).await
    }
}

// A cluster's node is killed as in a power cut, and keeps its data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Stopped(pub String);

#[async_trait]
impl FaultEffect for Stopped {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.0]
    }

    fn conflict(&self, active: &Faults) -> Option<String> {
        let is_down = active.power_of(&self.0) != Power::Running;
        is_down.then(|| format!("at this point, cluster {} is not running", self.0))
    }

    fn inactive_message(&self) -> String {
        format!("at this point, cluster {} is not stopped", self.0)
    }

    fn power(&self) -> Power {
        Power::Stopped
    }

    async fn inject(&self, env: &Environment) -> Result<()> {
        env.record_revision(&self.0).await?;
        let node = env.cluster(&self.0)?.control_plane()?;
        *lock(&node.power) = Power::Stopped;
        Ok(node.container.kill().await?)
    }

    async fn lift(&self, env: &Environment) -> Result<()> {
        boot::start(env, env.cluster(&self.0)?).await
    }
}
