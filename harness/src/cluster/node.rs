//! The container of a kind node.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use super::health::Health;
use super::naming::Naming;
use super::node_image::NodeImage;
use super::pki::CertificateAuthority;
use crate::docker::archive::Archive;
use crate::docker::{Container, File, Network, NodeSpec, Sandbox};
use crate::error::{Error, Result};
use crate::host::{Lock, lock};

/// Below the kernel's ephemeral ports, so that no outgoing connection takes one while its node is down.
const API_PORTS: std::ops::Range<u16> = 20000..32000;
const PORT_TRIES: usize = 500;

/// What the nodes of one run have in common.
pub struct RunNetwork {
    pub sandbox: Arc<Sandbox>,
    pub network: Network,
    pub(super) naming: Naming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Absent,
    Stopped,
    Running,
}

pub struct Node {
    pub site: Arc<RunNetwork>,
    /// What `kind get clusters` calls it.
    pub kind_name: String,
    pub container: Container,
    /// The name of its Node object.
    pub(super) hostname: String,
    /// On the run's network.
    pub address: Ipv4Addr,
    /// The address that the clusters know it by.
    pub(super) alias: Ipv4Addr,
    pub port: u16,
    /// Keeps other runs off the port while the node is down. `None` if one of them has it.
    port_claim: Option<Lock>,
    /// What its next container is made from.
    pub(super) image: Mutex<NodeImage>,
    /// The image of the proxy before its API server, if it has one.
    pub proxy: Option<Archive>,
    /// What the scenario has asked for. A container that differs from it has died.
    pub(super) power: Mutex<Power>,
    pub(super) health: Mutex<Health>,
    pub(super) inspecting: tokio::sync::Mutex<()>,
    pub(super) root: Mutex<Option<Arc<CertificateAuthority>>>,
}

impl Node {
    /// The `index`th of its site, on a port that is free.
    pub(super) fn new(cluster: &str, site: Arc<RunNetwork>, index: u8, image: NodeImage) -> Result<Self> {
        for _ in 0..PORT_TRIES {
            let port = rand::random_range(API_PORTS);
            let node = Self::at(cluster, site.clone(), site.network.node_address(index), port, image.clone())?;
            if node.port_claim.is_some() && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
                return Ok(node);
            }
        }
        Err(Error::environment(format!("no free port on 127.0.0.1 in {API_PORTS:?}")))
    }

    pub(super) fn at(
        cluster: &str,
        site: Arc<RunNetwork>,
        address: Ipv4Addr,
        port: u16,
        image: NodeImage,
    ) -> Result<Self> {
        let kind_name = format!("hubspoke-{}-{cluster}", site.sandbox.id);
        let container = Container { engine: site.sandbox.engine.clone(), name: format!("{kind_name}-control-plane") };
        Ok(Self {
            hostname: site.naming.hostname(cluster, &container.name),
            alias: site.naming.alias(address),
            container,
            port_claim: Lock::try_named(&format!("port-{port}"))?,
            image: Mutex::new(image),
            proxy: None,
            power: Mutex::new(Power::Absent),
            health: Mutex::default(),
            inspecting: Default::default(),
            root: Mutex::default(),
            site,
            kind_name,
            address,
            port,
        })
    }

    pub(super) fn has_booted(&self) -> bool {
        lock(&self.root).is_some()
    }

    /// The API server's address for other nodes.
    pub fn server(&self) -> String {
        format!("https://{}:6443", self.alias)
    }

    pub(super) fn host_server(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn image(&self) -> NodeImage {
        lock(&self.image).clone()
    }

    pub fn power(&self) -> Power {
        *lock(&self.power)
    }

    pub(super) async fn launch(&self, files: &[File], shared_images: &[Archive]) -> Result<()> {
        let spec = NodeSpec {
            sandbox: &self.site.sandbox,
            network: &self.site.network,
            image: &self.image().image,
            kind_name: &self.kind_name,
            hostname: &self.hostname,
            address: self.address,
            port: self.port,
            shared_images,
        };
        self.container.launch_node(&spec, files).await
    }

    /// The lines that explain a failed boot.
    pub(super) async fn boot_log(&self) -> String {
        match self.container.shell(include_str!("scripts/boot-log.sh"), &[]).await {
            Ok(log) => log,
            Err(_) => format!("--- console\n{}", self.container.console().await),
        }
    }
}
