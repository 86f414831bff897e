//! Rejects a flag or a config entry that would have no effect on a run.

use indexmap::IndexSet;

use super::{Plan, PlanInputs};
use crate::error::{Context, Error, Result, UnknownName};
use crate::options::Options;
use crate::params::ImageKey;
use crate::spec::{KubernetesVersion, Provider};

pub fn proxied_by_flag(PlanInputs { topology, options, .. }: &PlanInputs) -> Result<Vec<String>> {
    for cluster in &options.proxied {
        let cause = match topology.get(cluster) {
            Some(Provider::Kind { .. }) => continue,
            Some(Provider::Existing { .. }) => {
                format!("{cluster} is an existing cluster, and the proxy needs a kind node")
            }
            None => UnknownName::new("cluster", cluster, topology.keys()).to_string(),
        };
        return Err(Error::input(format!("--proxy: {cause}")));
    }
    Ok(options.proxied.clone())
}

pub fn check_flags_are_known(plans: &[Plan], options: &Options) -> Result<()> {
    let stacks: IndexSet<String> = plans.iter().map(|plan| plan.inputs.stacks.label()).collect();
    let stacks = format!("stack {}", Vec::from_iter(stacks).join(", "));
    let params: IndexSet<&String> = plans.iter().flat_map(|plan| plan.inputs.param_names()).collect();
    if let Some(set) = options.set.iter().find(|set| !params.contains(&set.name)) {
        return Err(Error::input(format!(
            "{}: {} ({stacks})",
            set.origin("--set"),
            UnknownName::new("param", &set.name, params)
        )));
    }
    for flag in &options.images {
        check_image_is_known(plans, &flag.name)
            .map_err(|cause| Error::input(format!("{}: {cause} ({stacks})", flag.origin("--image"))))?;
    }
    Ok(())
}

fn check_image_is_known(plans: &[Plan], name: &str) -> Result<(), UnknownName> {
    if plans.iter().any(|plan| plan.inputs.image(name).is_some()) {
        return Ok(());
    }
    let key = ImageKey::parse(name);
    let clusters: IndexSet<&String> = plans.iter().flat_map(|plan| plan.inputs.topology.keys()).collect();
    match key.cluster {
        Some(cluster) if !clusters.iter().any(|known| *known == cluster) => {
            Err(UnknownName::new("cluster", cluster, clusters))
        }
        _ => {
            let images: IndexSet<&String> = plans.iter().flat_map(|plan| plan.inputs.images().keys()).collect();
            Err(UnknownName::new("image", key.name, images))
        }
    }
}

pub fn check_node_image_is_used(plans: &[Plan], options: &Options) -> Result<()> {
    let mut booted = Vec::new();
    for provider in plans.iter().flat_map(|plan| plan.inputs.topology.values()) {
        if let Provider::Kind { kubernetes, .. } = provider {
            booted.push(*kubernetes);
        }
    }
    let has_image_for_unversioned = options.node_images.iter().any(|flag| !flag.contains('='));
    if has_image_for_unversioned && !booted.is_empty() && !booted.contains(&None) {
        return Err(Error::input(
            "--node-image is never used: every cluster names its Kubernetes version. Write it as VERSION=IMAGE",
        ));
    }
    let upgrades = plans.iter().flat_map(|plan| plan.needs.upgrades.iter().copied());
    let used: Vec<KubernetesVersion> =
        booted.iter().filter_map(|named| options.version_of(*named)).chain(upgrades).collect();
    for (written, _) in options.node_images.iter().filter_map(|flag| flag.split_once('=')) {
        let version: KubernetesVersion = written.parse().input("--node-image")?;
        // The steps of a Rust test are not known yet, and may upgrade to any version.
        if !used.contains(&version) && plans.iter().any(|plan| !plan.steps.is_empty()) {
            return Err(Error::input(format!(
                "--node-image {version}=... is never used: no cluster runs that version"
            )));
        }
    }
    Ok(())
}

pub fn check_images_are_used(plans: &[Plan], options: &Options) -> Result<()> {
    for flag in options.demanded_images() {
        let name = &flag.name;
        let uses_it = |Plan { needs, inputs, .. }: &Plan| {
            needs.image_keys().chain(&inputs.scenario.file.may_not_run).any(|key| {
                // A variant or a flag may override the config.
                inputs.image_is_named(key, name) || flag.is_from_config && key == name
            })
        };
        if !plans.iter().any(uses_it) {
            let place = ImageKey::parse(name).cluster.map(|cluster| format!(" on {cluster}")).unwrap_or_default();
            return Err(Error::input(format!(
                "--image {name} is never used: no step of this run names that image{place}"
            )));
        }
    }
    Ok(())
}

/// A config may list images that a scenario does not use. But if the steps use only other tags of such an image, the
/// user would mistake their result for a test of the config's build.
pub fn check_config_images_are_used(plans: &[Plan], options: &Options) -> Result<()> {
    for name in options.images.iter().filter(|image| image.is_from_config).map(|image| &image.name) {
        let is_named =
            |key: &String| key == name || ImageKey { cluster: None, ..ImageKey::parse(key) }.to_string() == *name;
        let uses_it = |plan: &Plan| plan.needs.image_keys().chain(&plan.inputs.scenario.file.may_not_run).any(is_named);
        // The user's build may be tested by another variant.
        let every_variant = Options { variant: None, ..options.clone() };
        let has_a_variant_for_it =
            |plan: &Plan| Plan::of(&plan.inputs.scenario, &every_variant).is_ok_and(|all| all.iter().any(uses_it));
        for plan in plans {
            let is_released_tag =
                |key: &&String| ImageKey::parse(key).name == name && !plan.inputs.image_is_chosen(key);
            if let Some(tagged) = plan.needs.image_keys().find(is_released_tag)
                && !uses_it(plan)
                && !has_a_variant_for_it(plan)
            {
                return Err(Error::input(format!(
                    "--config: the image {name} is never used: the steps of {} name only `{tagged}`, so the result would \
                     say nothing about that build; write `${{images.{name}}}`, or list it under `mayNotRun`",
                    plan.inputs.scenario.file.name
                )));
            }
        }
    }
    Ok(())
}
