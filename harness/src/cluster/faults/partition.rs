//! Blocks all traffic between two clusters, between two nodes, or between a node and a cluster.

use std::cmp::Ordering;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fault, FaultEffect, Faults, FirewallChange, firewall};
use crate::cluster::{Cluster, Environment, Node};
use crate::error::{Error, Result};
use crate::host::sha256;
use crate::spec::NodeTarget;

const SCRIPT: &str = include_str!("../scripts/partition.sh");

// The sides keep the order in which they were written, but comparisons ignore that order.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Partition(pub [NodeTarget; 2]);

impl Partition {
    fn sorted(&self) -> [&NodeTarget; 2] {
        let mut sides = self.0.each_ref();
        sides.sort();
        sides
    }

    pub(super) fn is_within(&self, cluster: &str) -> bool {
        self.0.iter().all(|side| side.cluster == cluster)
    }

    /// Whether it blocks the traffic between two nodes, each given as its cluster and its name.
    pub(super) fn separates(&self, one: (&str, &str), other: (&str, &str)) -> bool {
        let [left, right] = &self.0;
        let spans = |from: (&str, &str), to: (&str, &str)| left.includes(from.0, from.1) && right.includes(to.0, to.1);
        one != other && (spans(one, other) || spans(other, one))
    }

    /// The addresses and pod subnets that `node` may not reach.
    fn blocked_from(&self, env: &Environment, cluster: &Cluster, node: &Node) -> Vec<String> {
        let mut blocked = Vec::new();
        for other in env.clusters() {
            let is_blocked = |peer: &&Node| self.separates((&cluster.name, &node.name), (&other.name, &peer.name));
            for peer in other.nodes().iter().filter(is_blocked) {
                blocked.push(peer.address.to_string());
                // Only within a cluster are pods and aliases reached without address translation.
                if other.name == cluster.name {
                    blocked.extend([peer.alias.to_string(), peer.pod_subnet()]);
                }
            }
        }
        blocked
    }

    /// A node that is down gets its rules when it boots.
    async fn on_running_nodes(&self, env: &Environment, change: FirewallChange) -> Result<()> {
        for cluster in env.clusters() {
            for node in cluster.nodes() {
                node.set_partitioned(env.active_faults().isolates(&cluster.name, &node.name));
            }
            for node in cluster.running_nodes() {
                self.on_node(env, cluster, node, change).await?;
            }
        }
        Ok(())
    }

    async fn on_node(&self, env: &Environment, cluster: &Cluster, node: &Node, change: FirewallChange) -> Result<()> {
        let blocked = self.blocked_from(env, cluster, node);
        if blocked.is_empty() {
            return Ok(());
        }
        // Two partitions may block the same address, so each marks its own rules.
        let id = sha256(format!("{:?}", self.sorted()));
        let arguments: Vec<&str> = [&id[..12]].into_iter().chain(blocked.iter().map(String::as_str)).collect();
        firewall(node, SCRIPT, change, &arguments).await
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
        let mut clusters: Vec<&str> = self.0.iter().map(|side| side.cluster.as_str()).collect();
        clusters.dedup();
        clusters
    }

    fn targets(&self) -> Vec<NodeTarget> {
        self.0.to_vec()
    }

    fn conflict(&self, active: &Faults) -> Option<String> {
        active.has(self.clone()).then(|| format!("{} and {} are already partitioned", self.0[0], self.0[1]))
    }

    fn inactive_message(&self) -> String {
        format!("{} and {} are not partitioned", self.0[0], self.0[1])
    }

    fn outlives(&self, _shutdown: &Fault) -> bool {
        true
    }

    async fn inject(&self, env: &Environment) -> Result<()> {
        let blocks_traffic = |cluster: &Arc<Cluster>| {
            cluster.nodes().iter().any(|node| !self.blocked_from(env, cluster, node).is_empty())
        };
        if !env.clusters().any(blocks_traffic) {
            return Err(Error::input(format!("{} and {} are the same node", self.0[0], self.0[1])));
        }
        self.on_running_nodes(env, FirewallChange::Add).await
    }

    async fn lift(&self, env: &Environment) -> Result<()> {
        self.on_running_nodes(env, FirewallChange::Remove).await
    }

    async fn reapply(&self, env: &Environment, cluster: &Cluster, booting: &Node) -> Result<()> {
        self.on_node(env, cluster, booting, FirewallChange::Add).await
    }
}
