//! Defines the faults that last until they are lifted. Each fault is a value, so the planner can track it and a kept
//! run can store it.

mod clock;
mod outage;
mod partition;
mod power;
mod rule;

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use clock::{CLOCK_PROGRAM, ClockShift, SelectedPods};
pub use outage::Outage;
pub use partition::Partition;
pub use power::{Destroyed, Stopped};
pub use rule::InactiveRule;

use super::{Cluster, Environment, Node, Power};
use crate::error::Result;
use crate::spec::{CONTROL_PLANE, NodeTarget, Rule};

/// Declares [`Fault`], with a variant for each type that implements [`FaultEffect`].
macro_rules! faults {
    ($($name:ident),*) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
        #[serde(rename_all = "camelCase")]
        pub enum Fault {
            $($name($name),)*
        }

        impl Fault {
            pub fn effect(&self) -> &dyn FaultEffect {
                match self {
                    $(Self::$name(effect) => effect,)*
                }
            }
        }

        $(impl From<$name> for Fault {
            fn from(effect: $name) -> Self {
                Self::$name(effect)
            }
        })*
    };
}

faults!(Destroyed, Stopped, Outage, Partition, Rule, ClockShift);

#[async_trait]
pub trait FaultEffect: Send + Sync {
    fn clusters(&self) -> Vec<&str>;

    /// The clusters or nodes that the user has named, if the fault can be given single nodes.
    fn targets(&self) -> Vec<NodeTarget> {
        Vec::new()
    }

    /// Why the fault cannot be injected while the faults in `active` are, or `None` if it can.
    fn conflict(&self, active: &Faults) -> Option<String>;

    /// The error message for lifting the fault while it is not active.
    fn inactive_message(&self) -> String;

    /// Why the active fault cannot be lifted while the faults in `active` are, or `None` if it can.
    fn lift_conflict(&self, _active: &Faults) -> Option<String> {
        None
    }

    /// The power state of its [targets](Self::targets) while the fault is active.
    fn power(&self) -> Power {
        Power::Running
    }

    /// Whether the fault stays active when `shutdown` takes down the control plane of one of its clusters. If so, it must
    /// take effect again when the node boots.
    fn outlives(&self, _shutdown: &Fault) -> bool {
        false
    }

    async fn inject(&self, env: &Environment) -> Result<()>;

    async fn lift(&self, env: &Environment) -> Result<()>;

    /// Applies the fault again, early in each boot of a node of one of its clusters.
    async fn reapply(&self, _env: &Environment, _cluster: &Cluster, _booting: &Node) -> Result<()> {
        Ok(())
    }

    /// Fails if the fault has not had its full effect. Each health check calls this.
    async fn verify(&self, _env: &Environment) -> Result<()> {
        Ok(())
    }
}

impl Fault {
    fn shares_a_cluster(&self, other: &Self) -> bool {
        let theirs = other.effect().clusters();
        self.effect().clusters().iter().any(|cluster| theirs.contains(cluster))
    }

    pub fn takes_node_down(&self) -> bool {
        self.effect().power() != Power::Running
    }

    pub fn takes_control_plane_down(&self) -> bool {
        self.takes_node_down() && self.effect().targets().iter().any(NodeTarget::includes_control_plane)
    }

    fn stops_a_worker(&self) -> bool {
        self.takes_node_down() && !self.takes_control_plane_down()
    }

    /// Whether injecting or lifting the two faults at the same time would be a race.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let takes_node_down = self.takes_node_down() || other.takes_node_down();
        let are_other_workers = self.stops_a_worker() && other.stops_a_worker();
        self == other || self.shares_a_cluster(other) && takes_node_down && !are_other_workers
    }
}

/// The faults that are active at one moment.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Faults(BTreeSet<Fault>);

impl Faults {
    pub fn add(&mut self, fault: &Fault) {
        if fault.takes_control_plane_down() {
            self.0.retain(|other| other.effect().outlives(fault) || !other.shares_a_cluster(fault));
        }
        self.0.insert(fault.clone());
    }

    pub fn remove(&mut self, fault: &Fault) {
        self.0.remove(fault);
    }

    pub fn has(&self, fault: impl Into<Fault>) -> bool {
        self.0.contains(&fault.into())
    }

    pub fn on(&self, cluster: &str) -> Vec<Fault> {
        self.0.iter().filter(|fault| fault.effect().clusters().contains(&cluster)).cloned().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Fault> {
        self.0.iter()
    }

    /// Why `fault` cannot be lifted now, or `None` if it can.
    pub fn why_not_lift(&self, fault: &Fault) -> Option<String> {
        match self.0.contains(fault) {
            true => fault.effect().lift_conflict(self),
            false => Some(fault.effect().inactive_message()),
        }
    }

    /// The power state in which these faults leave a cluster's control plane.
    pub fn power_of(&self, cluster: &str) -> Power {
        self.power_of_node(cluster, CONTROL_PLANE)
    }

    pub fn power_of_node(&self, cluster: &str, node: &str) -> Power {
        let includes_node =
            |fault: &&Fault| fault.effect().targets().iter().any(|target| target.includes(cluster, node));
        let down = self.iter().filter(includes_node).find(|fault| fault.takes_node_down());
        down.map_or(Power::Running, |fault| fault.effect().power())
    }

    pub fn has_node_down(&self, cluster: &str) -> bool {
        self.on(cluster).iter().any(Fault::takes_node_down)
    }

    /// Whether a node of the cluster is down, or cannot reach another of its nodes.
    pub fn splits(&self, cluster: &str) -> bool {
        self.has_node_down(cluster) || self.partitions().any(|partition| partition.is_within(cluster))
    }

    /// Whether the harness cannot reach the cluster's API server.
    pub fn hides_api_server(&self, cluster: &str) -> bool {
        self.power_of(cluster) != Power::Running || self.has(Outage(cluster.into()))
    }

    /// Whether `node` cannot join its cluster, or the harness cannot see that it has.
    pub fn cuts_off(&self, cluster: &str, node: &str) -> bool {
        self.hides_api_server(cluster) || self.isolates(cluster, node)
    }

    /// Whether a partition separates `node` from its control plane.
    pub fn isolates(&self, cluster: &str, node: &str) -> bool {
        self.partitions().any(|partition| partition.separates((cluster, node), (cluster, CONTROL_PLANE)))
    }

    fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.iter().filter_map(|fault| if let Fault::Partition(partition) = fault { Some(partition) } else { None })
    }
}

/// Whether a firewall script adds its rules or removes them.
#[derive(Clone, Copy)]
enum FirewallChange {
    Add,
    Remove,
}

async fn firewall(node: &Node, script: &str, change: FirewallChange, arguments: &[&str]) -> Result<()> {
    let function = match change {
        FirewallChange::Add => "add",
        FirewallChange::Remove => "remove",
    };
    let script = [include_str!("../scripts/rules.sh"), script].concat();
    node.container.shell(&script, &[&[function], arguments].concat()).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn partition(one: &str, other: &str) -> Fault {
        Partition([one, other].map(NodeTarget::whole)).into()
    }

    fn stopped(node: &str) -> Fault {
        Stopped(NodeTarget::one("hub", node)).into()
    }

    #[test]
    fn a_stopped_worker_outlives_a_stopped_control_plane_and_not_a_stopped_cluster() {
        let mut active = Faults::default();
        for fault in [Outage("hub".into()).into(), stopped("worker1")] {
            active.add(&fault);
        }
        assert_eq!(json!(active), json!([{"stopped": {"cluster": "hub", "node": "worker1"}}, {"outage": "hub"}]));
        active.add(&stopped("control-plane"));
        let powers = ["control-plane", "worker1", "worker2"].map(|node| active.power_of_node("hub", node));
        assert_eq!(powers, [Power::Stopped, Power::Stopped, Power::Running]);
        active.add(&Stopped(NodeTarget::whole("hub")).into());
        assert_eq!(json!(active), json!([{"stopped": "hub"}]));
    }

    #[test]
    fn a_power_cut_ends_an_outage_and_not_a_partition() {
        let mut active = Faults::default();
        for fault in [Outage("hub".into()).into(), Outage("spoke".into()).into(), partition("spoke", "hub")] {
            active.add(&fault);
        }
        active.add(&Stopped(NodeTarget::whole("hub")).into());
        let saved = json!([{"stopped": "hub"}, {"outage": "spoke"}, {"partition": ["spoke", "hub"]}]);
        assert_eq!(json!(active), saved);
        assert_eq!(serde_json::from_value::<Faults>(saved).unwrap(), active);
        assert_eq!([active.power_of("hub"), active.power_of("spoke")], [Power::Stopped, Power::Running]);
        assert!(active.has(partition("hub", "spoke")), "a partition has no direction");
    }
}
