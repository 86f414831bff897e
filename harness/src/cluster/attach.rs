//! Writes an environment to a file, so that another process can attach to it later. The file holds private keys.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::faults::Faults;
use super::health::NodeComponent;
use super::layout::ClusterLayout;
use super::naming::NodeNaming;
use super::saved::SavedCluster;
use super::{Backups, Cluster, Environment, Node, Power, RunNetwork};
use crate::docker::archive::ImageArchive;
use crate::docker::{Engine, Network, Sandbox};
use crate::error::{Context, Error, Result};
use crate::host::{self, lock};
use crate::spec::ClusterSettings;

/// The file's name in the run's private directory.
const FILE: &str = "environment.json";
const FORMAT: u32 = 5;

#[derive(Deserialize, Serialize)]
struct KeptEnvironment {
    format: u32,
    /// `None` if the run uses only existing clusters.
    network: Option<Network>,
    naming: NodeNaming,
    clusters: IndexMap<String, KeptCluster>,
    faults: Faults,
    backups: Backups,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum KeptCluster {
    Kind(Box<KeptKindCluster>),
    Existing { kubeconfig: PathBuf },
}

#[derive(Deserialize, Serialize)]
struct KeptKindCluster {
    settings: ClusterSettings,
    first_index: u8,
    port: u16,
    epoch: u64,
    proxy: Option<ImageArchive>,
    /// `None` before the cluster's first boot.
    saved: Option<SavedCluster>,
    images: Vec<ImageArchive>,
    nodes: Vec<KeptNode>,
}

#[derive(Deserialize, Serialize)]
struct KeptNode {
    /// The paths of the archives that the node has imported.
    loaded: HashSet<PathBuf>,
    /// The processes that may still restart because of a fault in the scenario.
    unsettled: Vec<NodeComponent>,
}

impl Environment {
    /// Writes the environment's file. Every change calls this, so that the file is current even if the process is
    /// killed.
    pub fn save(&self) -> Result<()> {
        // The lock is held until the file is written, so that an older record cannot overwrite a newer one.
        let faults = lock(&self.faults);
        let record = KeptEnvironment {
            format: FORMAT,
            network: self.run_network.as_ref().map(|run_network| run_network.network.clone()),
            naming: self.run_network.as_ref().map(|run_network| run_network.naming).unwrap_or_default(),
            clusters: self.clusters().map(|cluster| (cluster.name.clone(), record_of(cluster))).collect(),
            faults: faults.clone(),
            backups: self.backups(),
        };
        let text = serde_json::to_string_pretty(&record).environment("cannot serialize the clusters")?;
        host::write_private(&self.sandbox.dir.join(FILE), text.as_bytes())
    }

    /// Takes over the kept run `id`, with its faults still active. Only one process can be attached at a time.
    pub async fn attach(id: &str, engine: Engine) -> Result<Self> {
        let sandbox = Arc::new(Sandbox::attach(engine, id)?);
        let record = read(&sandbox)?;
        let naming = record.naming;
        let run_network =
            record.network.map(|network| Arc::new(RunNetwork { sandbox: sandbox.clone(), network, naming }));
        let mut env = Self {
            sandbox,
            run_network,
            clusters: IndexMap::new(),
            faults: Mutex::new(record.faults),
            backups: Mutex::new(record.backups),
            clock_image: Mutex::default(),
            _slots: Default::default(),
        };
        for (name, cluster) in record.clusters {
            let cluster = match cluster {
                KeptCluster::Kind(kind) => env.attach_cluster(&name, *kind).await?,
                KeptCluster::Existing { kubeconfig } => Cluster::existing(&name, &kubeconfig).await?,
            };
            env.clusters.insert(name, Arc::new(cluster));
        }
        Ok(env)
    }

    async fn attach_cluster(&self, name: &str, record: KeptKindCluster) -> Result<Cluster> {
        let Some(saved) = record.saved else {
            return Err(Error::environment(format!("cluster {name} of run {} never booted", self.id())));
        };
        let layout = ClusterLayout {
            cluster: name,
            run_network: self.run_network()?.clone(),
            settings: Arc::new(record.settings),
            first_index: record.first_index,
            image: saved.image.clone(),
            proxy: record.proxy,
        };
        let cluster = Cluster::with_nodes(name, &self.sandbox.dir, layout.nodes_at(record.port)?);
        for (node, kept) in cluster.nodes().iter().zip(record.nodes) {
            match self.active_faults().power_of_node(name, &node.name) {
                Power::Running => node.resume_health_checks(&kept.unsettled).await?,
                down => *lock(&node.power) = down,
            }
            node.set_partitioned(self.active_faults().isolates(name, &node.name));
            *node.loaded.lock().await = kept.loaded;
        }
        saved.restore(&cluster)?;
        cluster.epoch.store(record.epoch, Ordering::Relaxed);
        // `hubspoke clean` removes archives that have not been used for a day.
        cluster.require_images(record.images.into_iter().filter(|image| image.path.exists()).collect());
        cluster.connect().await?;
        Ok(cluster)
    }
}

fn record_of(cluster: &Cluster) -> KeptCluster {
    let Ok(node) = cluster.control_plane() else {
        return KeptCluster::Existing { kubeconfig: cluster.kubeconfig.clone() };
    };
    KeptCluster::Kind(Box::new(KeptKindCluster {
        settings: (*node.settings).clone(),
        first_index: node.first_index,
        port: node.port,
        epoch: cluster.epoch.load(Ordering::Relaxed),
        proxy: node.proxy.clone(),
        saved: SavedCluster::capture(cluster).ok(),
        images: cluster.required_images(),
        nodes: cluster.nodes().iter().map(record_of_node).collect(),
    }))
}

fn record_of_node(node: &Node) -> KeptNode {
    KeptNode {
        // While a load holds the lock, no archive is recorded. The only cost is that they are loaded again.
        loaded: node.loaded.try_lock().map(|loaded| loaded.clone()).unwrap_or_default(),
        unsettled: lock(&node.health).unsettled(),
    }
}

fn read(sandbox: &Sandbox) -> Result<KeptEnvironment> {
    let (id, path) = (&sandbox.id, sandbox.dir.join(FILE));
    let cannot =
        format!("cannot attach to run {id}, which another release may have kept; `hubspoke down {id}` removes it");
    let text = std::fs::read(&path).input(format!("{cannot}: {}", path.display()))?;
    let record: KeptEnvironment = serde_json::from_slice(&text).input(format!("{cannot}: {}", path.display()))?;
    if record.format != FORMAT {
        return Err(Error::input(format!("{cannot}: its format is {}, and not {FORMAT}", record.format)));
    }
    Ok(record)
}
