//! The container of a kind node.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use super::health::Health;
use super::pki::Authority;
use crate::engine::archive::Archive;
use crate::engine::{Container, File, Image, Network, NodeSpec, Sandbox};
use crate::error::{Context, Error, Result};
use crate::host::{Lock, lock};

/// Below the kernel's ephemeral ports, so that no outgoing connection takes one while its node is down.
const API_PORTS: std::ops::Range<u16> = 20000..32000;

/// What the nodes of one run have in common.
pub struct Site {
    pub sandbox: Arc<Sandbox>,
    pub network: Network,
    pub image: Image,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Absent,
    Stopped,
    Running,
}

pub struct Node {
    pub site: Arc<Site>,
    /// What `kind get clusters` calls it.
    pub kind_name: String,
    pub container: Container,
    pub address: Ipv4Addr,
    pub port: u16,
    _port_claim: Lock,
    /// What the scenario has asked for. A container that differs from it has died.
    pub(super) power: Mutex<Power>,
    pub(super) health: Mutex<Health>,
    pub(super) root: Mutex<Option<Arc<Authority>>>,
    /// Firewall rules do not survive a restart or a rebuild, so partitions are remembered here.
    pub(super) cut_off_from: Mutex<BTreeSet<Ipv4Addr>>,
}

fn claim_port() -> Result<(u16, Lock)> {
    for port in (0..500).map(|_| rand::random_range(API_PORTS)) {
        if let Some(claim) = Lock::try_named(&format!("port-{port}"))?
            && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
        {
            return Ok((port, claim));
        }
    }
    Err(Error::Environment(format!("no free port on 127.0.0.1 in {API_PORTS:?}")))
}

impl Node {
    pub(super) fn new(cluster: &str, site: Arc<Site>, index: u8) -> Result<Self> {
        let kind_name = format!("hubspoke-{}-{cluster}", site.sandbox.id);
        let (port, _port_claim) = claim_port()?;
        Ok(Self {
            container: Container { engine: site.sandbox.engine.clone(), name: format!("{kind_name}-control-plane") },
            address: site.network.node_address(index),
            power: Mutex::new(Power::Absent),
            health: Mutex::default(),
            root: Mutex::default(),
            cut_off_from: Mutex::default(),
            site,
            kind_name,
            port,
            _port_claim,
        })
    }

    /// The API server's address for other nodes.
    pub fn server(&self) -> String {
        format!("https://{}:6443", self.address)
    }

    pub(super) fn host_server(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn power(&self) -> Power {
        *lock(&self.power)
    }

    pub(super) async fn launch(&self, files: &[File]) -> Result<()> {
        let Site { sandbox, network, image } = &*self.site;
        let spec =
            NodeSpec { sandbox, network, image, kind_name: &self.kind_name, address: self.address, port: self.port };
        self.container.launch_node(&spec, files).await
    }

    pub(super) async fn load(&self, image: &Archive) -> Result<()> {
        let archive = tokio::fs::File::open(&image.path).await.environment(image.path.display())?;
        let import = self.container.shell_with_input("ctr --namespace k8s.io images import -", &[], Some(archive));
        import.await.environment(format!("cannot load image {}", image.tag))?;
        Ok(())
    }

    /// The lines that explain a failed boot.
    pub(super) async fn boot_log(&self) -> String {
        match self.container.shell(include_str!("scripts/boot-log.sh"), &[]).await {
            Ok(log) => log,
            Err(_) => format!("--- console\n{}", self.container.console().await),
        }
    }
}
