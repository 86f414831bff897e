//! Blocks all traffic between two clusters.

use std::cmp::Ordering;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FaultEffect, Faults, FirewallChange, firewall};
use crate::cluster::{Cluster, Environment, Power};
use crate::error::Result;

const SCRIPT: &str = include_str!("../scripts/partition.sh");

// The names keep the order in which they were written, but comparisons ignore that order.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Partition(pub [String; 2]);

impl Partition {
    fn sorted(&self) -> [&String; 2] {
        let mut names = self.0.each_ref();
        names.sort();
        names
    }

    /// A node that is down gets its rules when it boots.
    async fn on_running_nodes(&self, env: &Environment, change: FirewallChange) -> Result<()> {
        for name in &self.0 {
            let cluster = env.cluster(name)?;
            if cluster.control_plane()?.power() == Power::Running {
                self.on_node(env, cluster, change).await?;
            }
        }
        Ok(())
    }

    async fn on_node(&self, env: &Environment, cluster: &Cluster, change: FirewallChange) -> Result<()> {
        let [one, other] = &self.0;
        let peer = env.cluster(if *one == cluster.name { other } else { one })?;
        firewall(cluster.control_plane()?, SCRIPT, change, &peer.control_plane()?.address.to_string()).await
    }
}

impl Ord for Partition {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sorted().cmp(&other.sorted())
    }
}

impl PartialOrd for Partition {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        self.sorted() == other.sorted()
    }
}

impl Eq for Partition {}

#[async_trait]
impl FaultEffect for Partition {
    fn clusters(&self) -> Vec<&str> {
        self.0.iter().map(String::as_str).collect()
    }

    fn conflict(&self, active: &Faults) -> Option<String> {
        active.has(self.clone()).then(|| "these clusters are already partitioned".into())
    }

    fn inactive_message(&self) -> String {
        "these clusters are not partitioned".into()
    }

    fn outlives_node(&self) -> bool {
        true
    }

    async fn inject(&self, env: &Environment) -> Result<()> {
        self.on_running_nodes(env, FirewallChange::Add).await
    }

    async fn lift(&self, env: &Environment) -> Result<()> {
        self.on_running_nodes(env, FirewallChange::Remove).await
    }

    async fn reapply(&self, env: &Environment, booting: &Cluster) -> Result<()> {
        self.on_node(env, booting, FirewallChange::Add).await
    }
}
