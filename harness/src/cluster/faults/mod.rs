//! Defines the faults that last until they are lifted. Each fault is a value, so the planner can track it and a kept
//! run can store it.

mod outage;
mod partition;
mod power;
mod rule;

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use outage::Outage;
pub use partition::Partition;
pub use power::{Destroyed, Stopped};
pub use rule::InactiveRule;

use super::{Cluster, Environment, Node, Power};
use crate::error::Result;
use crate::spec::Rule;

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

faults!(Destroyed, Stopped, Outage, Partition, Rule);

#[async_trait]
pub trait FaultEffect: Send + Sync {
    fn clusters(&self) -> Vec<&str>;

    /// Why the fault cannot be injected while the faults in `active` are, or `None` if it can.
    fn conflict(&self, active: &Faults) -> Option<String>;

    /// The error message for lifting the fault while it is not active.
    fn inactive_message(&self) -> String;

    /// The power state of its clusters' nodes while the fault is active.
    fn power(&self) -> Power {
        Power::Running
    }

    /// Whether the fault stays active when a node goes down. If so, [`Self::reapply`] must apply it when the node
    /// boots.
    fn outlives_node(&self) -> bool {
        false
    }

    async fn inject(&self, env: &Environment) -> Result<()>;

    async fn lift(&self, env: &Environment) -> Result<()>;

    /// Applies the fault again, early in each boot of one of its clusters.
    async fn reapply(&self, _env: &Environment, _booting: &Cluster) -> Result<()> {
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

    /// Whether injecting or lifting the two faults at the same time would be a race.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self == other || self.shares_a_cluster(other) && (self.takes_node_down() || other.takes_node_down())
    }
}

/// The faults that are active at one moment.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Faults(BTreeSet<Fault>);

impl Faults {
    pub fn add(&mut self, fault: &Fault) {
        if fault.takes_node_down() {
            self.0.retain(|other| other.effect().outlives_node() || !other.shares_a_cluster(fault));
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

    /// The power state in which these faults leave a cluster's node.
    pub fn power_of(&self, cluster: &str) -> Power {
        let down = self.on(cluster).into_iter().find(Fault::takes_node_down);
        down.map_or(Power::Running, |fault| fault.effect().power())
    }
}

/// Whether a firewall script adds its rules or removes them.
#[derive(Clone, Copy)]
enum FirewallChange {
    Add,
    Remove,
}

async fn firewall(node: &Node, script: &str, change: FirewallChange, argument: &str) -> Result<()> {
    let function = match change {
        FirewallChange::Add => "add",
        FirewallChange::Remove => "remove",
    };
    node.container.shell(&[include_str!("../scripts/rules.sh"), script].concat(), &[function, argument]).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn partition(one: &str, other: &str) -> Fault {
        Partition([one.to_owned(), other.to_owned()]).into()
    }

    #[test]
    fn a_power_cut_ends_an_outage_and_not_a_partition() {
        let mut active = Faults::default();
        for fault in [Outage("hub".into()).into(), Outage("spoke".into()).into(), partition("spoke", "hub")] {
            active.add(&fault);
        }
        active.add(&Stopped("hub".into()).into());
        let saved = json!([{"stopped": "hub"}, {"outage": "spoke"}, {"partition": ["spoke", "hub"]}]);
        assert_eq!(json!(active), saved);
        assert_eq!(serde_json::from_value::<Faults>(saved).unwrap(), active);
        assert_eq!([active.power_of("hub"), active.power_of("spoke")], [Power::Stopped, Power::Running]);
        assert!(active.has(partition("hub", "spoke")), "a partition has no direction");
    }
}
