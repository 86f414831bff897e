//! Chooses the hostname and address by which the clusters know a node. Both end up in certificates and objects.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::docker::Network;

/// TEST-NET-3, a range that is reserved for documentation and never routed.
const ALIAS_PREFIX: [u8; 3] = [203, 0, 113];

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeNaming {
    /// A node is known by its container's name and address, which differ in every run.
    #[default]
    PerRun,
    /// A node has the same name and alias address in every run, so that copies of a checkpoint can run in parallel.
    /// Each node's firewall translates the aliases into the real addresses of its run.
    Portable { nodes: u8 },
}

impl NodeNaming {
    /// The hostname of a control plane. A worker's is always `worker1`, `worker2` and so on.
    pub(super) fn hostname(self, cluster: &str, container: &str) -> String {
        match self {
            Self::PerRun => container.into(),
            Self::Portable { .. } => format!("{cluster}-control-plane"),
        }
    }

    pub(super) fn alias(self, address: Ipv4Addr) -> Ipv4Addr {
        let [a, b, c] = ALIAS_PREFIX;
        match self {
            Self::PerRun => address,
            Self::Portable { .. } => Ipv4Addr::new(a, b, c, address.octets()[3]),
        }
    }

    /// `ALIAS=ADDRESS` for each node that has an alias.
    pub(super) fn aliases(self, network: &Network) -> Vec<String> {
        let Self::Portable { nodes } = self else { return Vec::new() };
        let addresses = (0..nodes).map(|index| network.node_address(index));
        addresses.map(|address| format!("{}={address}", self.alias(address))).collect()
    }
}
