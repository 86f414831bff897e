//! Creates the Docker network of one run, and assigns its node addresses.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::Sandbox;
use crate::error::{Context, Error, Result};
use crate::host::Lock;

/// Node addresses start here. Docker assigns addresses to other containers from the upper half of the subnet.
const FIRST_NODE: u8 = 10;
const MASQUERADE_OPTION: &str = "com.docker.network.bridge.enable_ip_masquerade";
const MTU_OPTION: &str = "com.docker.network.driver.mtu";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Network {
    pub name: String,
    /// The first three bytes of its addresses.
    prefix: [u8; 3],
    /// The external address ranges that nodes may pull images from. Pods may not reach them.
    pub pulls_from: Vec<Ipv4Net>,
}

impl Network {
    pub fn subnet(&self) -> String {
        format!("{}/24", self.address(0))
    }

    /// Whether the nodes can reach nothing outside the network.
    pub fn is_closed(&self) -> bool {
        self.pulls_from.is_empty()
    }

    pub fn gateway(&self) -> Ipv4Addr {
        self.address(1)
    }

    pub fn node_address(&self, index: u8) -> Ipv4Addr {
        self.address(FIRST_NODE + index)
    }

    fn address(&self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(self.prefix[0], self.prefix[1], self.prefix[2], host)
    }
}

impl Sandbox {
    /// Creates the run's network. Fixed addresses need an explicit subnet, but only Docker knows which subnets are free
    /// and do not overlap a route of the host. So Docker picks one for a temporary network, and the real network reuses
    /// it.
    pub async fn create_network(&self, pulls_from: &[Ipv4Net]) -> Result<Network> {
        let name = format!("hubspoke-{}", self.id);
        let cannot = "cannot create the run's network (`docker network prune` frees unused subnets)";
        let api = &self.engine.api;
        // This backs up each node's own firewall: without masquerading, no reply can come back from outside.
        let masquerade = !pulls_from.is_empty();
        let mut options = HashMap::from([(MASQUERADE_OPTION.to_owned(), masquerade.to_string())]);
        options.extend(self.default_mtu().await.map(|mtu| (MTU_OPTION.to_owned(), mtu)));
        let request = NetworkCreateRequest {
            name: name.clone(),
            labels: Some(self.labels()),
            options: Some(options),
            ..Default::default()
        };
        // Another run must not be offered the same subnet between the two steps.
        let _lock = Lock::wait_for("network", || ()).await?;
        let create = |request| self.engine.create(|api| async move { api.create_network(request).await });
        create(request.clone()).await.environment(cannot)?;
        let offered = api.inspect_network(&name, None).await.environment(cannot)?.ipam.unwrap_or_default();
        api.remove_network(&name).await.environment(cannot)?;
        let Some([a, b, c, _]) = first_address(offered).map(|address| address.octets()) else {
            return Err(Error::environment(format!("{cannot}: Docker offered no IPv4 subnet")));
        };
        let network = Network { name, prefix: [a, b, c], pulls_from: pulls_from.into() };
        let config = IpamConfig {
            subnet: Some(network.subnet()),
            gateway: Some(network.gateway().to_string()),
            ip_range: Some(format!("{}/25", network.address(128))),
            ..Default::default()
        };
        let ipam = Some(Ipam { config: Some(vec![config]), ..Default::default() });
        create(NetworkCreateRequest { ipam, ..request }).await.environment(cannot)?;
        Ok(network)
    }

    /// The engine's `mtu` setting applies only to its default bridge. On a VPN or in a pod, a network with a larger MTU
    /// loses its large packets. An engine may have no default bridge.
    async fn default_mtu(&self) -> Option<String> {
        self.engine.api.inspect_network("bridge", None).await.ok()?.options?.remove(MTU_OPTION)
    }
}

fn first_address(offered: Ipam) -> Option<Ipv4Addr> {
    offered.config?.into_iter().find_map(|config| config.subnet?.split('/').next()?.parse().ok())
}
