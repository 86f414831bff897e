//! Describes a kind node: its container, addresses, published port and power state.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use super::health::NodeHealth;
use super::naming::NodeNaming;
use super::node_image::NodeImage;
use super::pki::CertificateAuthority;
use crate::docker::archive::ImageArchive;
use crate::docker::{Container, ContainerFile, Network, NodeSpec, Sandbox};
use crate::error::{Error, Result};
use crate::host::{Lock, lock};

/// These are below the kernel's ephemeral ports, so that no outgoing connection takes a node's port while the node is
/// down.
const API_PORTS: std::ops::Range<u16> = 20000..32000;
const PORT_TRIES: usize = 500;

/// The network and the sandbox that the nodes of one run share.
pub struct RunNetwork {
    pub sandbox: Arc<Sandbox>,
    pub network: Network,
    pub(super) naming: NodeNaming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Absent,
    Stopped,
    Running,
}

pub struct Node {
    pub run_network: Arc<RunNetwork>,
    /// The cluster's name in `kind get clusters`.
    pub kind_name: String,
    pub container: Container,
    /// The name of its Node object.
    pub(super) hostname: String,
    /// The container's address on the run's network.
    pub address: Ipv4Addr,
    /// The address by which the clusters know the node. See [`NodeNaming`].
    pub(super) alias: Ipv4Addr,
    /// The port on 127.0.0.1 at which the API server is published.
    pub port: u16,
    /// Stops other runs from taking the port while the node is down. `None` if another run holds the lock.
    port_lock: Option<Lock>,
    /// The image for the node's next container.
    pub(super) image: Mutex<NodeImage>,
    /// The image of the proxy in front of the API server, if the node has one.
    pub proxy: Option<ImageArchive>,
    /// The state that the scenario has asked for. If this is `Running` and the container is not, the node has died.
    pub(super) power: Mutex<Power>,
    pub(super) health: Mutex<NodeHealth>,
    /// Held during a health inspection, and while processes are frozen on purpose.
    pub(super) inspecting: tokio::sync::Mutex<()>,
    /// The root CA. It is `None` before the first boot.
    pub(super) root: Mutex<Option<Arc<CertificateAuthority>>>,
}

impl Node {
    /// Describes the node with the given index on the run's network, and reserves a free port for it.
    pub(super) fn new(cluster: &str, run_network: Arc<RunNetwork>, index: u8, image: NodeImage) -> Result<Self> {
        for _ in 0..PORT_TRIES {
            let port = rand::random_range(API_PORTS);
            let node =
                Self::at(cluster, run_network.clone(), run_network.network.node_address(index), port, image.clone())?;
            if node.port_lock.is_some() && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
                return Ok(node);
            }
        }
        Err(Error::environment(format!("no free port on 127.0.0.1 in {API_PORTS:?}")))
    }

    pub(super) fn at(
        cluster: &str,
        run_network: Arc<RunNetwork>,
        address: Ipv4Addr,
        port: u16,
        image: NodeImage,
    ) -> Result<Self> {
        let kind_name = format!("hubspoke-{}-{cluster}", run_network.sandbox.id);
        let container =
            Container { engine: run_network.sandbox.engine.clone(), name: format!("{kind_name}-control-plane") };
        Ok(Self {
            hostname: run_network.naming.hostname(cluster, &container.name),
            alias: run_network.naming.alias(address),
            container,
            port_lock: Lock::try_named(&format!("port-{port}"))?,
            image: Mutex::new(image),
            proxy: None,
            power: Mutex::new(Power::Absent),
            health: Mutex::default(),
            inspecting: Default::default(),
            root: Mutex::default(),
            run_network,
            kind_name,
            address,
            port,
        })
    }

    pub(super) fn has_booted(&self) -> bool {
        lock(&self.root).is_some()
    }

    /// The API server's URL for other nodes.
    pub fn server(&self) -> String {
        format!("https://{}:6443", self.alias)
    }

    /// The API server's URL for programs on this machine.
    pub(super) fn host_server(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn image(&self) -> NodeImage {
        lock(&self.image).clone()
    }

    pub fn power(&self) -> Power {
        *lock(&self.power)
    }

    pub(super) async fn launch(&self, files: &[ContainerFile], shared_images: &[ImageArchive]) -> Result<()> {
        let spec = NodeSpec {
            sandbox: &self.run_network.sandbox,
            network: &self.run_network.network,
            image: &self.image().image,
            kind_name: &self.kind_name,
            hostname: &self.hostname,
            address: self.address,
            port: self.port,
            shared_images,
        };
        self.container.launch_node(&spec, files).await
    }

    /// The log lines that help to explain a failed boot.
    pub(super) async fn boot_log(&self) -> String {
        match self.container.shell(include_str!("scripts/boot-log.sh"), &[]).await {
            Ok(log) => log,
            Err(_) => format!("--- console\n{}", self.container.console().await),
        }
    }
}
