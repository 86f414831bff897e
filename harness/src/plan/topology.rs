//! Decides for each cluster of a scenario whether it is a kind cluster or an existing one, and which version it runs.

use super::cluster_settings;
use super::scopes::StackScopes;
use super::stacks::Stacks;
use crate::error::{Context, Error, Result, UnknownName};
use crate::options::Options;
use crate::params::{ExpectedType, Vars};
use crate::spec::{ClusterSettings, KubernetesVersion, Located, Provider, Scenario, Stack, Topology, node_count};

/// The run's network has this many addresses for nodes.
const MAX_NODES: usize = 100;

pub fn resolve(
    scenario: &Scenario,
    vars: &Vars,
    stacks: &Stacks,
    scopes: &StackScopes,
    options: &Options,
) -> Result<Topology> {
    let mut topology = Topology::new();
    for name in scenario.file.clusters.keys() {
        let cluster = scenario.source.at("clusters").at(name);
        let preset = preset_of(&cluster, stacks.of(name), &scopes.of(name))?;
        topology.insert(name.clone(), provider(&cluster, vars, preset)?);
    }
    // Flags that name a cluster are applied last, so that they take precedence.
    let (for_one, for_all): (Vec<_>, Vec<_>) = options.kubernetes.iter().partition(|flag| flag.contains('='));
    for flag in for_all.into_iter().chain(for_one) {
        apply_flag(flag, &mut topology).map_err(|error| error.within("--kubernetes"))?;
    }
    if node_count(&topology) > MAX_NODES {
        return Err(scenario.source.at("clusters").error(format!("a scenario may have {MAX_NODES} nodes in total")));
    }
    for (name, provider) in &topology {
        if let Provider::Kind { kubernetes: Some(version), .. } = provider {
            check_has_node_image(*version, options, &scenario.source.at("clusters").at(name))?;
        }
    }
    Ok(topology)
}

/// A version that is newer than hubspoke's list needs a node image from the user.
pub fn check_has_node_image(version: KubernetesVersion, options: &Options, source: &Located) -> Result<()> {
    let newest = KubernetesVersion::NEWEST;
    if version > newest && options.chosen_node_image(Some(version)).is_none() {
        return Err(source.error(format!(
            "hubspoke knows node images up to Kubernetes {newest}; pass `--node-image {version}=IMAGE`"
        )));
    }
    Ok(())
}

/// The settings that the cluster's `preset` names. `vars` are those of its stack.
fn preset_of(cluster: &Located, stack: &Stack, vars: &Vars) -> Result<ClusterSettings> {
    let Some(name) = cluster.value()["preset"].as_str() else { return Ok(ClusterSettings::default()) };
    let presets = stack.source.at("presets");
    if presets.value().get(name).is_none() {
        let unknown = UnknownName::new("preset", name, presets.keys());
        return Err(cluster.at("preset").error(format!("{unknown} (stack {})", stack.name)));
    }
    cluster_settings::read(&presets.at(name), vars, ClusterSettings::default())
}

fn provider(cluster: &Located, vars: &Vars, preset: ClusterSettings) -> Result<Provider> {
    let (kubeconfig, version) = (cluster.at("kubeconfig"), cluster.at("kubernetes"));
    let kubernetes = match text_of(&version, vars)? {
        Some(text) => Some(text.parse::<KubernetesVersion>().map_err(|cause| version.error(cause))?),
        None => None,
    };
    let settings = cluster_settings::read(cluster, vars, preset)?;
    let Some(path) = text_of(&kubeconfig, vars)? else { return Ok(Provider::Kind { kubernetes, settings }) };
    if settings != ClusterSettings::default() {
        return Err(
            cluster.error("an existing cluster takes no `preset`, `workers`, `apiOnly`, `flags` or `featureGates`")
        );
    }
    if kubernetes.is_some() {
        return Err(version.error("an existing cluster has its own version; give `kubeconfig` or `kubernetes`"));
    }
    // The path is made absolute, because commands run in the scenario's directory and not in ours.
    Ok(Provider::Existing { kubeconfig: std::path::absolute(kubeconfig.dir().join(path)).input(kubeconfig.place())? })
}

/// An empty string counts as no value, so that a param can leave the key out.
fn text_of(source: &Located, vars: &Vars) -> Result<Option<String>> {
    let text: Option<String> = source.decode(vars.expander().expand_as(source, ExpectedType::Text)?)?;
    Ok(text.filter(|text| !text.is_empty()))
}

/// `VERSION` is for every kind cluster, and `CLUSTER=VERSION` for one.
fn apply_flag(flag: &str, topology: &mut Topology) -> Result<()> {
    let Some((cluster, version)) = flag.split_once('=') else {
        let chosen = flag.parse().map_err(Error::input)?;
        for provider in topology.values_mut() {
            if let Provider::Kind { kubernetes, .. } = provider {
                *kubernetes = Some(chosen);
            }
        }
        return Ok(());
    };
    match topology.get_mut(cluster) {
        Some(Provider::Kind { kubernetes, .. }) => *kubernetes = Some(version.parse().map_err(Error::input)?),
        Some(Provider::Existing { .. }) => {
            return Err(Error::input(format!("{cluster} is an existing cluster, with its own version")));
        }
        None => return Err(Error::input(UnknownName::new("cluster", cluster, topology.keys()))),
    }
    Ok(())
}
