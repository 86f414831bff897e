//! Gives the nodes of a cluster their names, their addresses and the port of their API server.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use super::node_image::NodeImage;
use super::{Node, NodeRole, Power, RunNetwork};
use crate::docker::Container;
use crate::docker::archive::ImageArchive;
use crate::error::{Error, Result};
use crate::host::Lock;
use crate::spec::{CONTROL_PLANE, ClusterSettings};

/// These are below the kernel's ephemeral ports, so that no outgoing connection takes a node's port while the node is
/// down.
const API_PORTS: std::ops::Range<u16> = 20000..32000;
const PORT_TRIES: usize = 500;

/// What all nodes of one cluster have in common.
pub(super) struct ClusterLayout<'a> {
    pub cluster: &'a str,
    pub run_network: Arc<RunNetwork>,
    pub settings: Arc<ClusterSettings>,
    /// The index of the control plane on the run's network. The workers follow it.
    pub first_index: u8,
    pub image: NodeImage,
    pub proxy: Option<ImageArchive>,
}

impl ClusterLayout<'_> {
    /// Describes the cluster's nodes, and reserves a free port for its API server.
    pub fn nodes_at_free_port(&self) -> Result<Vec<Node>> {
        for _ in 0..PORT_TRIES {
            let port = rand::random_range(API_PORTS);
            let nodes = self.nodes_at(port)?;
            if nodes[0].port_lock.is_some() && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
                return Ok(nodes);
            }
        }
        Err(Error::environment(format!("no free port on 127.0.0.1 in {API_PORTS:?}")))
    }

    /// The control plane comes first.
    pub fn nodes_at(&self, port: u16) -> Result<Vec<Node>> {
        let role = if self.settings.api_only { NodeRole::ApiOnly } else { NodeRole::ControlPlane };
        let port_lock = Lock::try_named(&format!("port-{port}"))?;
        let mut nodes = vec![Node { port_lock, proxy: self.proxy.clone(), ..self.node(role, port) }];
        nodes.extend((1..=self.settings.workers).map(|number| self.node(NodeRole::Worker(number), port)));
        Ok(nodes)
    }

    fn node(&self, role: NodeRole, port: u16) -> Node {
        let RunNetwork { sandbox, network, naming } = &*self.run_network;
        let name = self.settings.node_names().swap_remove(role.number().into());
        let kind_name = format!("hubspoke-{}-{}", sandbox.id, self.cluster);
        let container = Container { engine: sandbox.engine.clone(), name: format!("{kind_name}-{name}") };
        let address = network.node_address(self.first_index + role.number());
        Node {
            hostname: if name == CONTROL_PLANE { naming.hostname(self.cluster, &container.name) } else { name.clone() },
            alias: naming.alias(address),
            run_network: self.run_network.clone(),
            settings: self.settings.clone(),
            first_index: self.first_index,
            port_lock: None,
            image: Mutex::new(self.image.clone()),
            preloaded: Mutex::default(),
            loaded: Default::default(),
            proxy: None,
            power: Mutex::new(Power::Absent),
            health: Mutex::default(),
            link: Mutex::default(),
            inspecting: Default::default(),
            name,
            role,
            kind_name,
            container,
            address,
            port,
        }
    }
}
