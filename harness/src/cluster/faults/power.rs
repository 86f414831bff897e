//! Takes nodes down, either with or without their data.

use async_trait::async_trait;
use futures::future::try_join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fault, FaultEffect, Faults};
use crate::cluster::{Environment, Node, Power, boot};
use crate::error::Result;
use crate::host::lock;
use crate::spec::{CONTROL_PLANE, NodeTarget};

// A cluster's nodes are removed, with their data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Destroyed(pub String);

#[async_trait]
impl FaultEffect for Destroyed {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.0]
    }

    fn targets(&self) -> Vec<NodeTarget> {
        vec![NodeTarget::whole(&self.0)]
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
        let mut removals = Vec::new();
        for node in env.cluster(&self.0)?.nodes() {
            *lock(&node.power) = Power::Absent;
            removals.push(node.container.remove());
        }
        try_join_all(removals).await?;
        Ok(())
    }

    async fn lift(&self, env: &Environment) -> Result<()> {
        boot::create(env, env.cluster(&self.0)?).await
    }
}

// Nodes are killed as in a power cut, and keep their data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Stopped(pub NodeTarget);

impl Stopped {
    fn nodes<'a>(&self, env: &'a Environment) -> Result<Vec<&'a Node>> {
        let cluster = env.cluster(&self.0.cluster)?;
        Ok(cluster.nodes().iter().filter(|node| self.0.includes(&cluster.name, &node.name)).collect())
    }

    fn subject(&self) -> String {
        format!("{} {}", if self.0.node.is_some() { "node" } else { "cluster" }, self.0)
    }
}

#[async_trait]
impl FaultEffect for Stopped {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.0.cluster]
    }

    fn targets(&self) -> Vec<NodeTarget> {
        vec![self.0.clone()]
    }

    fn conflict(&self, active: &Faults) -> Option<String> {
        let power = active.power_of_node(&self.0.cluster, self.0.node.as_deref().unwrap_or(CONTROL_PLANE));
        (power != Power::Running).then(|| format!("at this point, {} is not running", self.subject()))
    }

    fn inactive_message(&self) -> String {
        format!(
            "at this point, {} is not stopped; `start` must name the same cluster or node as `stop`",
            self.subject()
        )
    }

    fn power(&self) -> Power {
        Power::Stopped
    }

    /// Stopping or destroying the whole cluster replaces the stop of a single node, so that one step starts all nodes.
    fn outlives(&self, shutdown: &Fault) -> bool {
        shutdown.effect().targets().iter().all(|target| target.node.is_some())
    }

    async fn inject(&self, env: &Environment) -> Result<()> {
        if self.0.includes_control_plane() {
            env.record_revision(&self.0.cluster).await?;
        }
        let mut kills = Vec::new();
        for node in self.nodes(env)?.into_iter().filter(|node| node.power() == Power::Running) {
            *lock(&node.power) = Power::Stopped;
            kills.push(node.container.kill());
        }
        try_join_all(kills).await?;
        Ok(())
    }

    async fn lift(&self, env: &Environment) -> Result<()> {
        boot::start(env, env.cluster(&self.0.cluster)?, self.nodes(env)?).await
    }
}
