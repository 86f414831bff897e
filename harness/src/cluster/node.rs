//! Describes a kind node: its role, container, addresses, published port and power state.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::config::PreloadedImages;
use super::health::NodeHealth;
use super::naming::NodeNaming;
use super::node_image::NodeImage;
use crate::docker::archive::ImageArchive;
use crate::docker::{Container, ContainerFile, Network, NodeSpec, Sandbox};
use crate::error::Result;
use crate::host::{Lock, lock};
use crate::spec::ClusterSettings;
use crate::time_limits::Limit;

/// The kubelet sends the statuses that it could not deliver every 10 s.
const STATUS_RESYNC: Limit = Limit::seconds(15);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRole {
    ControlPlane,
    /// A control plane without a kubelet.
    ApiOnly,
    /// Workers are numbered from 1.
    Worker(u8),
}

/// Whether a partition keeps a worker's kubelet from reporting the statuses of its pods.
#[derive(Clone, Copy, Default)]
pub(super) enum ControlPlaneLink {
    #[default]
    Connected,
    Partitioned,
    HealedAt(Instant),
}

pub struct Node {
    pub run_network: Arc<RunNetwork>,
    /// The name by which steps refer to it: `control-plane`, `worker1` and so on.
    pub name: String,
    pub role: NodeRole,
    pub settings: Arc<ClusterSettings>,
    /// The cluster's name in `kind get clusters`.
    pub kind_name: String,
    pub container: Container,
    /// The name of its Node object.
    pub hostname: String,
    /// The container's address on the run's network.
    pub address: Ipv4Addr,
    /// The address by which the clusters know the node. See [`NodeNaming`].
    pub(super) alias: Ipv4Addr,
    /// The index of the cluster's control plane on the run's network. The workers follow it.
    pub(super) first_index: u8,
    /// The port on 127.0.0.1 at which the cluster's API server is published.
    pub port: u16,
    /// Stops other runs from taking the port while the node is down. `None` if another run or node holds the lock.
    pub(super) port_lock: Option<Lock>,
    /// The image for the node's next container.
    pub(super) image: Mutex<NodeImage>,
    /// The images of its Kubernetes components. Empty until a boot has listed them.
    pub(super) preloaded: Mutex<PreloadedImages>,
    /// The paths of the archives that the node's current container has imported.
    pub(super) loaded: tokio::sync::Mutex<HashSet<PathBuf>>,
    /// The image of the proxy in front of the API server, if the node has one.
    pub proxy: Option<ImageArchive>,
    /// The state that the scenario has asked for. If this is `Running` and the container is not, the node has died.
    pub(super) power: Mutex<Power>,
    pub(super) health: Mutex<NodeHealth>,
    pub(super) link: Mutex<ControlPlaneLink>,
    /// Held during a health inspection, and while processes are frozen on purpose.
    pub(super) inspecting: tokio::sync::Mutex<()>,
}

impl NodeRole {
    /// The node's position in its cluster. The control plane has 0.
    pub(super) fn number(self) -> u8 {
        if let Self::Worker(number) = self { number } else { 0 }
    }

    pub fn is_worker(self) -> bool {
        matches!(self, Self::Worker(_))
    }
}

fn pod_subnet(number: u8) -> String {
    format!("10.244.{number}.0/24")
}

impl Node {
    pub(super) fn pod_subnet(&self) -> String {
        pod_subnet(self.role.number())
    }

    /// `DESTINATION=NODE_ADDRESS` for the pods and the alias of each other node of the cluster.
    pub(super) fn routes(&self) -> Vec<String> {
        let mut routes = Vec::new();
        for number in (0..=self.settings.workers).filter(|number| *number != self.role.number()) {
            let address = self.run_network.network.node_address(self.first_index + number);
            let alias = self.run_network.naming.alias(address);
            routes.push(format!("{}={address}", pod_subnet(number)));
            routes.extend((alias != address).then(|| format!("{alias}={address}")));
        }
        routes
    }

    fn control_plane_alias(&self) -> Ipv4Addr {
        self.run_network.naming.alias(self.run_network.network.node_address(self.first_index))
    }

    /// The API server's URL for pods and for other clusters.
    pub fn server(&self) -> String {
        format!("https://{}:6443", self.control_plane_alias())
    }

    /// The API server's URL for the node's own components. See `node/boot/workers.socket`.
    pub(super) fn server_for_components(&self) -> String {
        match self.role {
            NodeRole::Worker(_) => format!("https://{}:6444", self.control_plane_alias()),
            NodeRole::ControlPlane | NodeRole::ApiOnly => "https://127.0.0.1:6443".into(),
        }
    }

    /// The API server's URL for programs on this machine.
    pub(super) fn host_server(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn image(&self) -> NodeImage {
        lock(&self.image).clone()
    }

    /// Whether its containers may have run without a trace in their pods' statuses.
    pub fn has_stale_statuses(&self) -> bool {
        match *lock(&self.link) {
            ControlPlaneLink::Connected => false,
            ControlPlaneLink::Partitioned => true,
            ControlPlaneLink::HealedAt(time) => time.elapsed() < STATUS_RESYNC.get(),
        }
    }

    pub(super) fn set_partitioned(&self, is_partitioned: bool) {
        let mut link = lock(&self.link);
        *link = match (*link, is_partitioned) {
            (_, true) => ControlPlaneLink::Partitioned,
            (ControlPlaneLink::Partitioned, false) => ControlPlaneLink::HealedAt(Instant::now()),
            (unchanged, false) => unchanged,
        };
    }

    pub(super) fn preloaded(&self) -> PreloadedImages {
        lock(&self.preloaded).clone()
    }

    pub fn power(&self) -> Power {
        *lock(&self.power)
    }

    pub(super) async fn launch(&self, files: &[ContainerFile], shared_images: &[ImageArchive]) -> Result<()> {
        self.loaded.lock().await.clear();
        let spec = NodeSpec {
            sandbox: &self.run_network.sandbox,
            network: &self.run_network.network,
            image: &self.image().image,
            kind_name: &self.kind_name,
            hostname: &self.hostname,
            address: self.address,
            port: (!self.role.is_worker()).then_some(self.port),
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
