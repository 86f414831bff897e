//! Checks that this machine can run a plan, gets all its images, and creates its environment. No cluster boots here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::images::{WorkloadImages, pack_program};
use super::{CheckpointStore, checkpoints};
use crate::cluster::node_image::{self, NodeImage};
use crate::cluster::preflight::{Machine, ResourceDemand};
use crate::cluster::proxy::PROXY;
use crate::cluster::{Environment, EnvironmentSpec, Slots};
use crate::docker::archive::{self, ImageArchive};
use crate::docker::{Engine, reaper};
use crate::error::{Error, Result};
use crate::events::Emitter;
use crate::plan::Plan;
use crate::spec::{KubernetesVersion, Provider, node_count};

/// How long unused image archives stay cached: long enough for a weekly job, and for clusters kept over a weekend.
const ARCHIVE_LIFETIME: Duration = Duration::from_hours(8 * 24);

#[derive(Clone)]
pub struct RunImages {
    engine: Engine,
    pub workloads: WorkloadImages,
    /// The node image of each kind cluster.
    pub node_images: IndexMap<String, NodeImage>,
    /// The proxy's image, for each cluster that needs the proxy.
    pub proxies: IndexMap<String, ImageArchive>,
}

impl RunImages {
    /// Checks the machine, and gets the images.
    pub async fn gather(plan: &Plan, events: &Emitter) -> Result<Self> {
        let options = &plan.inputs.options;
        let engine = connect(plan).await?;
        Machine::when_idle(&engine).require(&resource_demand(plan, &engine).await?)?;
        super::charts::check_charts(plan).await?;
        let images = WorkloadImages::default();
        images.obtain(&plan.needs, &plan.inputs, &engine, events).await?;

        let progress = |message: String| events.progress(message);
        for version in &plan.needs.upgrades {
            node_image::obtain(&engine, Some(*version), options, &progress).await?;
        }
        let mut node_images = IndexMap::new();
        for (cluster, kubernetes) in kind_clusters(plan) {
            let image = node_image::obtain(&engine, kubernetes, options, &progress).await?;
            node_images
                .insert(cluster.clone(), NodeImage { image, kubernetes, expected: options.version_of(kubernetes) });
        }
        let mut proxies = IndexMap::new();
        for cluster in &plan.needs.proxied {
            proxies.insert(cluster.clone(), pack_program(PROXY, &engine, options.offline, events).await?);
        }
        prune_cache(&engine).await?;
        Ok(Self { engine, workloads: images, node_images, proxies })
    }

    /// The digest of the proxy's image, even if this plan does not need the proxy.
    pub async fn proxy_digest(&self, offline: bool, events: &Emitter) -> Result<String> {
        Ok(pack_program(PROXY, &self.engine, offline, events).await?.digest)
    }

    pub fn uses_one_kubernetes_version(plan: &Plan) -> bool {
        versions(plan).len() <= 1
    }

    pub(super) async fn attach_environment(&self, run: &str) -> Result<Arc<Environment>> {
        Ok(Arc::new(Environment::attach(run, self.engine.clone()).await?))
    }

    /// Waits until this machine has room for the nodes. No cluster boots yet.
    pub(super) async fn create_environment(&self, plan: &Plan, events: &Emitter) -> Result<Arc<Environment>> {
        self.create_environment_in(Slots::for_nodes(node_count(&plan.inputs.topology), events).await?, plan).await
    }

    pub(super) async fn create_environment_in(&self, slots: Slots, plan: &Plan) -> Result<Arc<Environment>> {
        let spec = EnvironmentSpec {
            topology: &plan.inputs.topology,
            node_images: &self.node_images,
            proxies: &self.proxies,
            pulls_from: &plan.inputs.options.pulls_from,
            is_portable: checkpoints::are_used_by(plan),
        };
        let env = Environment::new(spec, self.engine.clone(), slots).await?;
        if !self.node_images.is_empty() {
            // The machine is checked again, because only now is it known which other runs share it with this one.
            let nodes_of_other_runs =
                reaper::runs(&self.engine).await?.values().map(|run| run.containers.len() as u64).sum();
            Machine::inspect(&self.engine)
                .require(&ResourceDemand { nodes_of_other_runs, ..resource_demand(plan, &self.engine).await? })?;
        }
        Ok(Arc::new(env))
    }
}

/// Call it after the run's own images have been marked as used, so that they are not pruned.
async fn prune_cache(engine: &Engine) -> Result<()> {
    CheckpointStore::open()?.prune();
    if archive::prune(ARCHIVE_LIFETIME)? > 0 {
        engine.prune_image_volumes().await?;
    }
    Ok(())
}

async fn connect(plan: &Plan) -> Result<Engine> {
    // Missing images are reported together with an unreachable Docker, so that the user can fix both at once.
    Engine::connect().await.map_err(|error| match WorkloadImages::check_sources(&plan.needs, &plan.inputs) {
        Ok(()) => error.into(),
        Err(missing) => Error::environment(format!("{error}\n{missing}")),
    })
}

async fn resource_demand(plan: &Plan, engine: &Engine) -> Result<ResourceDemand> {
    let mut node_images_to_build = 0;
    for version in versions(plan) {
        if node_image::has_to_build(engine, Some(version), &plan.inputs.options).await? {
            node_images_to_build += 1;
        }
    }
    Ok(ResourceDemand {
        nodes: node_count(&plan.inputs.topology) as u64,
        nodes_of_other_runs: 0,
        has_published_image: !plan.inputs.options.offline || !plan.inputs.options.node_images.is_empty(),
        fleet_memory_kib: plan.needs.memory_kib,
        fleet_descriptors: plan.needs.descriptors,
        programs: plan.needs.programs.iter().copied().collect(),
        node_images_to_build,
    })
}

/// The kind clusters, each with the Kubernetes version that it names.
fn kind_clusters(plan: &Plan) -> Vec<(&String, Option<KubernetesVersion>)> {
    let mut clusters = Vec::new();
    for (name, provider) in &plan.inputs.topology {
        if let Provider::Kind { kubernetes, .. } = provider {
            clusters.push((name, *kubernetes));
        }
    }
    clusters
}

/// The Kubernetes versions that clusters boot with, or are upgraded to.
fn versions(plan: &Plan) -> BTreeSet<KubernetesVersion> {
    let mut versions = plan.needs.upgrades.clone();
    for (_, named) in kind_clusters(plan) {
        versions.extend(plan.inputs.options.version_of(named));
    }
    versions
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::options::Options;
    use crate::plan::tests::Files;

    #[rstest]
    #[case("{}", "", true)]
    #[case("{kubernetes: 1.34}", "", true)]
    #[case("{kubernetes: 1.32}", "", false)]
    #[case("{kubernetes: 1.33}", "upgrade: {cluster: hub, kubernetes: 1.34}", false)]
    fn a_plan_knows_whether_it_needs_a_second_node_image(#[case] hub: &str, #[case] steps: &str, #[case] one: bool) {
        let scenario = format!("name: s\nclusters: {{hub: {hub}, spoke: {{}}}}\nsteps: [{steps}]");
        let plan = Files::scenario("").with("s.yaml", &scenario).plan(&Options::new()).unwrap();
        assert_eq!(RunImages::uses_one_kubernetes_version(&plan), one);
    }
}
