//! Creates and operates the clusters of a run. An [`Environment`] is a set of clusters that is created from a topology,
//! and that can outlive the run.
//!
//! This module knows nothing about scenarios, steps or verdicts.

pub mod api;
mod attach;
pub mod audit;
mod audit_tail;
mod backup;
mod boot;
mod components;
mod config;
pub mod faults;
mod handle;
mod health;
mod image_loading;
mod layout;
mod machine_speed;
mod naming;
mod node;
pub mod node_image;
pub mod pki;
pub mod preflight;
mod processes;
pub mod proxy;
mod rewind;
mod rotation;
mod saved;
mod slots;
mod snapshot;
mod tokens;
mod upgrade;
mod usage;
mod waiting;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::future::try_join_all;
use indexmap::IndexMap;
use ipnet::Ipv4Net;

pub use api::Api;
pub use audit_tail::{AuditPosition, AuditTail};
pub use backup::Backups;
pub use config::{AUDIT_LOG, kubeconfig, kubeconfig_variable};
pub use handle::{Cluster, ClusterEndpoint};
pub use health::HealthCheckDepth;
pub use machine_speed::SpeedReading;
pub use node::{Node, NodeRole, Power, RunNetwork};
pub use processes::KilledPod;
pub use rewind::{CannotRewind, RecordedState};
pub use slots::Slots;
pub use snapshot::Snapshot;
pub use usage::{ContainerName, ContainerUsage, NodeUsage, UsageReader};

use crate::docker::archive::ImageArchive;
use crate::docker::reaper;
use crate::docker::{Engine, Sandbox};
use crate::error::{Context, Error, Result, UnknownName};
use crate::events::{Emitter, Event};
use crate::host::lock;
use crate::spec::{Provider, Topology, node_count};
use faults::{Destroyed, Fault, Faults};
use layout::ClusterLayout;
use naming::NodeNaming;
use node_image::NodeImage;

/// The inputs for creating an [`Environment`].
pub struct EnvironmentSpec<'a> {
    pub topology: &'a Topology,
    /// The node image of each kind cluster.
    pub node_images: &'a IndexMap<String, NodeImage>,
    /// The proxy's image, for each kind cluster that gets one.
    pub proxies: &'a IndexMap<String, ImageArchive>,
    pub pulls_from: &'a [Ipv4Net],
    /// Whether the clusters can be saved as a snapshot, and booted from another environment's snapshot.
    pub is_portable: bool,
}

/// The clusters of a run, with their active faults and backups. Dropping it removes the clusters, unless they are kept.
pub struct Environment {
    pub sandbox: Arc<Sandbox>,
    /// `None` if the run uses only existing clusters.
    run_network: Option<Arc<RunNetwork>>,
    clusters: IndexMap<String, Arc<Cluster>>,
    faults: Mutex<Faults>,
    backups: Mutex<Backups>,
    /// The image of the program that shifts clocks. It is set once a step needs it.
    clock_image: Mutex<Option<ImageArchive>>,
    _slots: Slots,
}

impl Environment {
    /// Gives each cluster its name and address. No node exists until [`Self::boot`].
    pub async fn new(spec: EnvironmentSpec<'_>, engine: Engine, slots: Slots) -> Result<Self> {
        let EnvironmentSpec { topology, node_images, proxies, pulls_from, is_portable } = spec;
        // Remove what a reaper left behind because the machine shut down.
        let _ = reaper::sweep(&engine, &[reaper::SandboxState::Dead]).await;
        let _ = engine.prune_image_volumes().await;
        let sandbox = Arc::new(Sandbox::new(engine)?);
        let nodes = u8::try_from(node_count(topology)).input("too many nodes")?;
        let naming = if is_portable { NodeNaming::Portable { nodes } } else { NodeNaming::PerRun };
        let run_network = if node_images.is_empty() {
            None
        } else {
            let network = sandbox.create_network(pulls_from).await?;
            Some(Arc::new(RunNetwork { network, naming, sandbox: sandbox.clone() }))
        };
        let mut env = Self {
            sandbox,
            run_network,
            clusters: IndexMap::new(),
            faults: Mutex::default(),
            backups: Mutex::default(),
            clock_image: Mutex::default(),
            _slots: slots,
        };
        let mut first_index = 0;
        for (name, provider) in topology {
            let cluster = match provider {
                Provider::Kind { settings, .. } => {
                    let layout = ClusterLayout {
                        cluster: name,
                        run_network: env.run_network()?.clone(),
                        settings: Arc::new(settings.clone()),
                        first_index,
                        image: node_images[name].clone(),
                        proxy: proxies.get(name).cloned(),
                    };
                    first_index += settings.workers + 1;
                    Cluster::with_nodes(name, &env.sandbox.dir, layout.nodes_at_free_port()?)
                }
                Provider::Existing { kubeconfig } => Cluster::existing(name, kubeconfig).await?,
            };
            env.clusters.insert(name.clone(), Arc::new(cluster));
        }
        Ok(env)
    }

    /// Boots the clusters that have never run, in parallel.
    pub async fn boot(&self, events: &Emitter) -> Result<()> {
        let began = Instant::now();
        let boot = async |cluster: &Arc<Cluster>| {
            if cluster.needs_first_boot() {
                boot::create(self, cluster).await?;
            }
            events.emit(Event::ClusterReady { cluster: cluster.name.clone(), seconds: began.elapsed().as_secs_f64() });
            Ok::<(), Error>(())
        };
        let boots: Vec<_> = self.clusters().map(|cluster| Box::pin(boot(cluster))).collect();
        try_join_all(boots).await?;
        Ok(())
    }

    pub fn id(&self) -> &str {
        &self.sandbox.id
    }

    pub fn run_network(&self) -> Result<&Arc<RunNetwork>> {
        self.run_network.as_ref().ok_or_else(|| Error::input("this run has no kind cluster, and so no network"))
    }

    pub fn cluster(&self, name: &str) -> Result<&Arc<Cluster>> {
        self.clusters.get(name).ok_or_else(|| Error::input(UnknownName::new("cluster", name, self.clusters.keys())))
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Arc<Cluster>> {
        self.clusters.values()
    }

    pub fn topology(&self) -> Topology {
        self.clusters().map(|cluster| (cluster.name.clone(), cluster.provider())).collect()
    }

    /// Fails if a node is unhealthy in a way that the active faults do not explain, or if a fault has lost its
    /// effect.
    pub async fn check_health(&self, depth: HealthCheckDepth) -> Result<()> {
        let mut checks = Vec::new();
        for cluster in self.clusters() {
            checks.extend(cluster.nodes().iter().map(|node| node.check_health(depth)));
        }
        try_join_all(checks).await?;
        for fault in self.active_faults().iter() {
            fault.effect().verify(self).await?;
        }
        Ok(())
    }

    pub fn has_clock_image(&self) -> bool {
        lock(&self.clock_image).is_some()
    }

    pub fn set_clock_image(&self, image: ImageArchive) {
        *lock(&self.clock_image) = Some(image);
    }

    /// False while a `stop`, a `destroy` or an `outage` keeps the cluster's API server from responding.
    pub fn is_api_server_up(&self, cluster: &Cluster) -> bool {
        cluster.is_running() && !lock(&self.faults).hides_api_server(&cluster.name)
    }

    pub fn active_faults(&self) -> Faults {
        lock(&self.faults).clone()
    }

    /// Returns once the fault has taken effect.
    pub async fn inject(&self, fault: &Fault) -> Result<()> {
        // The planner cannot check the order of faults whose node or pods are a saved value.
        if let Some(conflict) = fault.effect().conflict(&self.active_faults()) {
            return Err(Error::input(conflict));
        }
        // The fault is recorded first, because an interrupted injection may still have taken effect.
        lock(&self.faults).add(fault);
        self.save()?;
        fault.effect().inject(self).await
    }

    /// Ends a fault, and returns once the cluster works again.
    pub async fn lift(&self, fault: &Fault) -> Result<()> {
        if let Some(conflict) = self.active_faults().why_not_lift(fault) {
            return Err(Error::input(conflict));
        }
        lock(&self.faults).remove(fault);
        fault.effect().lift(self).await?;
        self.save()
    }

    /// Recreates a destroyed cluster with the data and the CAs of a backup.
    pub async fn create_from(&self, cluster: &str, backup: &str) -> Result<()> {
        let backup = self.backup(backup)?;
        lock(&self.faults).remove(&Destroyed(cluster.into()).into());
        boot::restore(self, self.cluster(cluster)?, &backup).await?;
        self.save()
    }

    /// Removes every node with its data, faults and backups, so that [`Self::boot`] starts afresh at the same addresses.
    /// A cluster that has been upgraded gets its image from `node_images`.
    pub async fn reset(&self, node_images: &IndexMap<String, NodeImage>) -> Result<()> {
        let mut removals = Vec::new();
        for cluster in self.clusters() {
            *lock(&cluster.root) = None;
            for node in cluster.nodes() {
                let first = node_images.get(&cluster.name).filter(|first| first.kubernetes != node.image().kubernetes);
                *lock(&node.image) = first.cloned().unwrap_or_else(|| node.image());
                *lock(&node.power) = Power::Absent;
                node.set_partitioned(false);
                removals.push(node.container.remove());
            }
        }
        *lock(&self.faults) = Faults::default();
        lock(&self.backups).clear();
        self.save()?;
        try_join_all(removals).await?;
        Ok(())
    }

    /// Leaves the clusters running after this process exits, for [`Self::attach`] and `hubspoke down`.
    pub fn keep(&self) -> Result<()> {
        self.save()?;
        self.sandbox.keep()
    }

    /// Removes the clusters, unless they were kept or attached to.
    pub async fn remove(&self) -> Result<()> {
        self.sandbox.remove().await
    }
}

impl Drop for Environment {
    /// Releases the sandbox explicitly. Background tasks share it, and an aborted task drops its reference only when
    /// its runtime next runs.
    fn drop(&mut self) {
        self.sandbox.release();
    }
}
