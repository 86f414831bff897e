//! What a node is called inside the clusters, where names and addresses end up in certificates and objects.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::docker::Network;

/// TEST-NET-3, which nobody routes.
const ALIAS_PREFIX: [u8; 3] = [203, 0, 113];

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Naming {
    /// By its container's name and address.
    #[default]
    OfTheRun,
    /// The same in every run, so that copies of a checkpoint can run side by side. Each node's firewall turns the
    /// aliases into the addresses of its own run.
    Portable { nodes: u8 },
}

impl Naming {
    pub(super) fn hostname(self, cluster: &str, container: &str) -> String {
        match self {
            Self::OfTheRun => container.into(),
            Self::Portable { .. } => format!("{cluster}-control-plane"),
        }
    }

    pub(super) fn alias(self, address: Ipv4Addr) -> Ipv4Addr {
        let [a, b, c] = ALIAS_PREFIX;
        match self {
            Self::OfTheRun => address,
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
