//! All that a plan needs from this machine, before any cluster exists.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::images::pack_proxy;
use super::{Images, Store, checkpoints};
use crate::engine::archive::{self, Archive};
use crate::engine::{Engine, reaper};
use crate::env::node_image::{self, NodeImage};
use crate::env::preflight::{Demand, Machine};
use crate::env::{Environment, Order, Slots};
use crate::error::{Context, Error, Result};
use crate::events::Emitter;
use crate::options::Options;
use crate::plan::Plan;
use crate::spec::{Kubernetes, Provider};

/// Long enough for a weekly job, and for clusters that are kept over a weekend.
const ARCHIVE_LIFETIME: Duration = Duration::from_hours(8 * 24);

pub struct Supplies {
    engine: Engine,
    pub images: Images,
    /// By kind cluster.
    pub node_images: IndexMap<String, NodeImage>,
    /// The image of the proxy, by each cluster that needs it.
    pub proxies: IndexMap<String, Archive>,
}

/// Where a node's image comes from.
enum Source<'a> {
    Version(Kubernetes),
    Flag(&'a str),
}

impl<'a> Source<'a> {
    fn of(named: Option<Kubernetes>, options: &'a Options) -> Self {
        match (named, &options.node_image) {
            (None, Some(reference)) => Self::Flag(reference),
            _ => Self::Version(named.unwrap_or(Kubernetes::NEWEST)),
        }
    }
}

impl Supplies {
    /// Checks the machine, and gets the images.
    pub async fn gather(plan: &Plan, events: &Emitter) -> Result<Self> {
        let options = &plan.basis.options;
        let engine = connect(plan).await?;
        Machine::when_idle(&engine).admit(&demand(plan, &engine).await?)?;
        let images = Images::default();
        images.obtain(&plan.needs, &plan.basis, &engine, events).await?;

        let progress = |message: String| events.progress(message);
        for version in versions(plan) {
            node_image::obtain(&engine, version, options.offline, &progress).await?;
        }
        let mut node_images = IndexMap::new();
        for (cluster, kubernetes) in kind_clusters(plan) {
            let image = match Source::of(kubernetes, options) {
                Source::Version(version) => node_image::obtain(&engine, version, options.offline, &progress).await?,
                Source::Flag(reference) => {
                    engine.obtain(reference, options.offline, &progress).await.environment("--node-image")?
                }
            };
            node_images.insert(cluster.clone(), NodeImage { image, kubernetes });
        }
        let mut proxies = IndexMap::new();
        for cluster in &plan.needs.proxied {
            proxies.insert(cluster.clone(), pack_proxy(&engine).await?);
        }
        prune_cache(&engine).await?;
        Ok(Self { engine, images, node_images, proxies })
    }

    /// Whether or not this plan needs the proxy.
    pub async fn proxy_digest(&self) -> Result<String> {
        Ok(pack_proxy(&self.engine).await?.digest)
    }

    pub fn need_one_kubernetes(plan: &Plan) -> bool {
        versions(plan).len() <= 1
    }

    pub async fn into_kept_environment(self, run: &str) -> Result<(Arc<Environment>, Images)> {
        Ok((Arc::new(Environment::attach(run, self.engine).await?), self.images))
    }

    /// The images are the run's, and not the environment's.
    pub async fn into_environment(self, plan: &Plan, events: &Emitter) -> Result<(Arc<Environment>, Images)> {
        let slots = Slots::for_nodes(self.node_images.len(), events).await?;
        self.into_environment_in(slots, plan).await
    }

    pub async fn into_environment_in(self, slots: Slots, plan: &Plan) -> Result<(Arc<Environment>, Images)> {
        let order = Order {
            topology: &plan.basis.topology,
            node_images: &self.node_images,
            proxies: &self.proxies,
            pulls_from: &plan.basis.options.pulls_from,
            is_portable: checkpoints::are_used_by(plan),
        };
        let env = Environment::new(order, self.engine.clone(), slots).await?;
        if !self.node_images.is_empty() {
            // Now that it has its slots, this is the company that the run will have.
            let nodes_of_other_runs =
                reaper::runs(&self.engine).await?.values().map(|run| run.containers.len() as u64).sum();
            Machine::inspect(&self.engine)
                .admit(&Demand { nodes_of_other_runs, ..demand(plan, &self.engine).await? })?;
        }
        Ok((Arc::new(env), self.images))
    }
}

/// After the run's own images have been marked as used.
async fn prune_cache(engine: &Engine) -> Result<()> {
    Store::open()?.prune();
    if archive::prune(ARCHIVE_LIFETIME)? > 0 {
        engine.prune_image_volumes().await?;
    }
    Ok(())
}

async fn connect(plan: &Plan) -> Result<Engine> {
    // Both at once, so that mending one does not only bring up the other.
    Engine::connect().await.map_err(|error| match Images::check_sources(&plan.needs, &plan.basis) {
        Ok(()) => error.into(),
        Err(missing) => Error::Environment(format!("{error}\n{missing}")),
    })
}

async fn demand(plan: &Plan, engine: &Engine) -> Result<Demand> {
    let mut node_images_to_build = 0;
    for version in versions(plan) {
        if plan.basis.options.offline && node_image::present(engine, version).await?.is_none() {
            node_images_to_build += 1;
        }
    }
    Ok(Demand {
        nodes: kind_clusters(plan).len() as u64,
        nodes_of_other_runs: 0,
        fleet_memory_kib: plan.needs.memory_kib,
        fleet_descriptors: plan.needs.descriptors,
        programs: plan.needs.programs.iter().copied().collect(),
        node_images_to_build,
    })
}

/// Each with the version that it names.
fn kind_clusters(plan: &Plan) -> Vec<(&String, Option<Kubernetes>)> {
    let mut clusters = Vec::new();
    for (name, provider) in &plan.basis.topology {
        if let Provider::Kind { kubernetes } = provider {
            clusters.push((name, *kubernetes));
        }
    }
    clusters
}

/// Those that a cluster boots, or is upgraded to.
fn versions(plan: &Plan) -> BTreeSet<Kubernetes> {
    let mut versions = plan.needs.upgrades.clone();
    for (_, named) in kind_clusters(plan) {
        if let Source::Version(version) = Source::of(named, &plan.basis.options) {
            versions.insert(version);
        }
    }
    versions
}
