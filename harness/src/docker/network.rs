//! The network of one run.

use std::net::Ipv4Addr;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::Sandbox;
use crate::error::{Context, Error, Result};
use crate::host::Lock;

/// Fixed addresses start here. Docker gives side containers theirs from the upper half of the subnet.
const FIRST_NODE: u8 = 10;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Network {
    pub name: String,
    /// The first three bytes of its addresses.
    prefix: [u8; 3],
    /// What its nodes may reach outside. Pods may not.
    #[serde(default)]
    pub pulls_from: Vec<Ipv4Net>,
}

impl Network {
    pub fn subnet(&self) -> String {
        format!("{}/24", self.address(0))
    }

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
    /// Fixed addresses need a subnet that we name, but only Docker knows which ones are free and clash with no route
    /// of the host. So it picks one for a throwaway network, and we take that over.
    pub async fn create_network(&self, pulls_from: &[Ipv4Net]) -> Result<Network> {
        let name = format!("hubspoke-{}", self.id);
        let cannot = "cannot create the run's network (`docker network prune` frees unused subnets)";
        let api = &self.engine.api;
        // Beside each node's own firewall: without masquerading, no reply could come back from outside.
        let masquerade = !pulls_from.is_empty();
        let request = NetworkCreateRequest {
            name: name.clone(),
            labels: Some(self.labels()),
            options: Some([("com.docker.network.bridge.enable_ip_masquerade".into(), masquerade.to_string())].into()),
            ..Default::default()
        };
        // Another run must not be offered the same subnet between the two steps.
        let _turn = Lock::wait_for("network", || ()).await?;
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
}

fn first_address(offered: Ipam) -> Option<Ipv4Addr> {
    offered.config?.into_iter().find_map(|config| config.subnet?.split('/').next()?.parse().ok())
}
