//! Decides for each cluster of a scenario whether it is a kind cluster or an existing one, and which version it runs.

use crate::error::{Context, Error, Result, UnknownName};
use crate::options::Options;
use crate::params::{ExpectedType, Vars};
use crate::spec::{KubernetesVersion, Located, Provider, Scenario, Topology};

pub fn resolve(scenario: &Scenario, vars: &Vars, options: &Options) -> Result<Topology> {
    let mut topology = Topology::new();
    for name in scenario.file.clusters.keys() {
        topology.insert(name.clone(), provider(&scenario.source.at("clusters").at(name), vars)?);
    }
    // Flags that name a cluster are applied last, so that they take precedence.
    let (for_one, for_all): (Vec<_>, Vec<_>) = options.kubernetes.iter().partition(|flag| flag.contains('='));
    for flag in for_all.into_iter().chain(for_one) {
        apply_flag(flag, &mut topology).map_err(|error| error.within("--kubernetes"))?;
    }
    Ok(topology)
}

fn provider(cluster: &Located, vars: &Vars) -> Result<Provider> {
    let (kubeconfig, version) = (cluster.at("kubeconfig"), cluster.at("kubernetes"));
    let kubernetes = match text_of(&version, vars)? {
        Some(text) => Some(text.parse::<KubernetesVersion>().map_err(|cause| version.error(cause))?),
        None => None,
    };
    let Some(path) = text_of(&kubeconfig, vars)? else { return Ok(Provider::Kind { kubernetes }) };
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
        let chosen = Provider::Kind { kubernetes: Some(flag.parse().map_err(Error::input)?) };
        for provider in topology.values_mut().filter(|provider| matches!(provider, Provider::Kind { .. })) {
            *provider = chosen.clone();
        }
        return Ok(());
    };
    match topology.get_mut(cluster) {
        Some(Provider::Kind { kubernetes }) => *kubernetes = Some(version.parse().map_err(Error::input)?),
        Some(Provider::Existing { .. }) => {
            return Err(Error::input(format!("{cluster} is an existing cluster, with its own version")));
        }
        None => return Err(Error::input(UnknownName::new("cluster", cluster, topology.keys()))),
    }
    Ok(())
}
