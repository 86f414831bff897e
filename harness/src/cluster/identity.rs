//! An environment as data: all that another process needs to take it over. It holds private keys.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::faults::Faults;
use super::health::Part;
use super::naming::Naming;
use super::node_image::NodeImage;
use super::pki::{CertificateAuthority, Pair};
use super::{Backups, Cluster, Endpoint, Environment, Node, Power, RunNetwork};
use crate::docker::archive::Archive;
use crate::docker::{Engine, Network, Sandbox};
use crate::error::{Context, Error, Result};
use crate::host::{self, lock};

/// In the run's private directory.
const FILE: &str = "environment.json";
const FORMAT: u32 = 2;

#[derive(Deserialize, Serialize)]
struct Identity {
    format: u32,
    /// `None` where all clusters exist already.
    network: Option<Network>,
    #[serde(default)]
    naming: Naming,
    clusters: IndexMap<String, ClusterIdentity>,
    faults: Faults,
    backups: Backups,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum ClusterIdentity {
    Kind(Box<NodeIdentity>),
    Existing { kubeconfig: PathBuf },
}

#[derive(Deserialize, Serialize)]
struct NodeIdentity {
    address: Ipv4Addr,
    port: u16,
    image: NodeImage,
    #[serde(default)]
    proxy: Option<Archive>,
    /// `None` before its first boot.
    root: Option<Pair>,
    endpoint: Endpoint,
    images: Vec<Archive>,
    /// The archives that this node has.
    #[serde(default)]
    loaded: HashSet<PathBuf>,
    #[serde(default)]
    tokens: HashMap<String, String>,
    /// The processes that may still restart because of a fault in the scenario.
    #[serde(default)]
    unsettled: Vec<Part>,
}

impl Environment {
    /// Writes the identity down. Whatever changes it calls this, so that a process which is killed leaves a true one.
    pub fn save(&self) -> Result<()> {
        // Held throughout, so that an older identity cannot be written over a newer one.
        let faults = lock(&self.faults);
        let identity = Identity {
            format: FORMAT,
            network: self.site.as_ref().map(|site| site.network.clone()),
            naming: self.site.as_ref().map(|site| site.naming).unwrap_or_default(),
            clusters: self.clusters().map(|cluster| (cluster.name.clone(), identity_of(cluster))).collect(),
            faults: faults.clone(),
            backups: self.backups(),
        };
        let text = serde_json::to_string_pretty(&identity).environment("cannot write down the clusters")?;
        host::write_private(&self.sandbox.dir.join(FILE), text.as_bytes())
    }

    /// Takes over the kept run `id`, with its faults still active. Only one process at a time can.
    pub async fn attach(id: &str, engine: Engine) -> Result<Self> {
        let sandbox = Arc::new(Sandbox::attach(engine, id)?);
        let identity = read(&sandbox)?;
        let naming = identity.naming;
        let site = identity.network.map(|network| Arc::new(RunNetwork { sandbox: sandbox.clone(), network, naming }));
        let mut env = Self {
            sandbox,
            site,
            clusters: IndexMap::new(),
            faults: Mutex::new(identity.faults),
            backups: Mutex::new(identity.backups),
            _slots: Default::default(),
        };
        for (name, cluster) in identity.clusters {
            let cluster = match cluster {
                ClusterIdentity::Kind(node) => env.attach_node(&name, *node).await?,
                ClusterIdentity::Existing { kubeconfig } => Cluster::existing(&name, &kubeconfig).await?,
            };
            env.clusters.insert(name, Arc::new(cluster));
        }
        Ok(env)
    }

    async fn attach_node(&self, name: &str, identity: NodeIdentity) -> Result<Cluster> {
        let Some(root) = identity.root else {
            return Err(Error::environment(format!("cluster {name} of run {} never booted", self.id())));
        };
        let mut node = Node::at(name, self.site()?.clone(), identity.address, identity.port, identity.image)?;
        node.proxy = identity.proxy;
        *lock(&node.root) = Some(Arc::new(CertificateAuthority::restore(root)?));
        match self.active_faults().power_of(name) {
            Power::Running => node.resume_watching(&identity.unsettled).await?,
            down => *lock(&node.power) = down,
        }
        let cluster = Cluster::on(name, node);
        *lock(&cluster.endpoint) = identity.endpoint;
        *cluster.loaded.lock().await = identity.loaded;
        *lock(&cluster.tokens) = identity.tokens;
        // `hubspoke clean` removes archives that have not been used for a day.
        cluster.want(identity.images.into_iter().filter(|image| image.path.exists()).collect());
        cluster.connect().await?;
        Ok(cluster)
    }
}

fn identity_of(cluster: &Cluster) -> ClusterIdentity {
    let Some(node) = cluster.nodes().first() else {
        return ClusterIdentity::Existing { kubeconfig: cluster.kubeconfig.clone() };
    };
    ClusterIdentity::Kind(Box::new(NodeIdentity {
        address: node.address,
        port: node.port,
        image: node.image(),
        proxy: node.proxy.clone(),
        root: lock(&node.root).as_ref().map(|root| root.pair.clone()),
        endpoint: cluster.endpoint(),
        images: cluster.wanted(),
        // While a load is under way it says none, which only costs loading them again.
        loaded: cluster.loaded.try_lock().map(|loaded| loaded.clone()).unwrap_or_default(),
        tokens: lock(&cluster.tokens).clone(),
        unsettled: lock(&node.health).unsettled(),
    }))
}

fn read(sandbox: &Sandbox) -> Result<Identity> {
    let (id, path) = (&sandbox.id, sandbox.dir.join(FILE));
    let cannot =
        format!("cannot attach to run {id}, which another release may have kept; `hubspoke down {id}` removes it");
    let text = std::fs::read(&path).input(format!("{cannot}: {}", path.display()))?;
    let identity: Identity = serde_json::from_slice(&text).input(format!("{cannot}: {}", path.display()))?;
    if identity.format != FORMAT {
        return Err(Error::input(format!("{cannot}: its format is {}, and not {FORMAT}", identity.format)));
    }
    Ok(identity)
}
