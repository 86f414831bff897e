//! Resolves the image keys of a plan to archives that nodes can load, and records which images have run.

mod nodes;
mod origin;
mod program_build;
mod programs;
mod started_program;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::cluster::Environment;
use crate::docker::Engine;
use crate::docker::archive::ImageArchive;
use crate::error::{Error, Result};
use crate::events::{Emitter, ImageRecord, Workload};
use crate::host::lock;
use crate::json::{items, text, workload_of};
use crate::observe::has_started;
use crate::params::ImageKey;
use crate::plan::{Needs, PlanInputs};
use crate::spec::Capability;
use origin::ImageOrigin;
pub use origin::pack_program;
pub use programs::PROGRAM_MARKER;
use started_program::StartedProgram;

#[derive(Clone)]
struct ResolvedImage {
    archive: ImageArchive,
    /// The value of `${images.NAME}`.
    reference: String,
    source: String,
    /// Describes the flag, variant or config entry that chose the image, if any did.
    chosen_by: Option<String>,
    /// The cluster on which the image has to run, if its `--image` names one.
    cluster: Option<String>,
    /// Set if the image was built from a binary, and has other programs too.
    program: Option<StartedProgram>,
}

/// For each image reference, the workloads in which a container has started from it.
pub type ImageUsage = HashMap<String, BTreeSet<Workload>>;

/// The images that a run's steps name. Clones share their state.
#[derive(Clone, Default)]
pub struct WorkloadImages {
    resolved: Arc<Mutex<BTreeMap<String, ResolvedImage>>>,
    ran: Arc<Mutex<ImageUsage>>,
    nodes: Arc<Mutex<Vec<ImageRecord>>>,
}

impl WorkloadImages {
    /// Resolves every image of `needs` that is not resolved yet.
    pub async fn obtain(&self, needs: &Needs, inputs: &PlanInputs, engine: &Engine, events: &Emitter) -> Result<()> {
        let offline = inputs.options.offline;
        let mut missing = Vec::new();
        for key in self.unresolved_keys(needs) {
            let origin = match ImageOrigin::of(key, inputs)? {
                None => {
                    missing.push(missing_image_hint(key, NO_DEFAULT));
                    continue;
                }
                Some(ImageOrigin::Reference(reference)) if offline && engine.image(&reference).await?.is_none() => {
                    let Some(origin) = ImageOrigin::without_registry(key, inputs) else {
                        let reason = format!("Docker has no {reference}, and offline it is not pulled");
                        missing.push(missing_image_hint(key, &reason));
                        continue;
                    };
                    origin
                }
                Some(origin) => origin,
            };
            // An existing cluster pulls the image itself, and need not have the engine's architecture.
            let is_loaded = inputs
                .clusters_with(Capability::Pods)
                .any(|cluster| needs.images.get(cluster).is_some_and(|keys| keys.contains(key)));
            let (archive, source) = origin.pack(key, is_loaded, inputs, engine, events).await?;
            // Images cannot be loaded into an existing cluster, so it needs a reference that it can pull.
            let has_existing = !inputs.all_support(Capability::Exclusive);
            let reference = match &origin {
                ImageOrigin::Reference(reference) if has_existing => reference.clone(),
                _ => archive.tag.clone(),
            };
            let resolved = ResolvedImage {
                archive,
                reference,
                source,
                program: inputs
                    .image(key)
                    .filter(|_| matches!(origin, ImageOrigin::Binary(_)))
                    .and_then(|spec| StartedProgram::of(&spec)),
                chosen_by: describe_override(key, inputs),
                cluster: inputs.override_of(key).and_then(|flag| ImageKey::parse(&flag.name).cluster).map(Into::into),
            };
            lock(&self.resolved).insert(key.clone(), resolved);
        }
        fail_if_missing(&missing)
    }

    /// Checks that each image has a source. This works without Docker.
    pub fn check_sources(needs: &Needs, inputs: &PlanInputs) -> Result<()> {
        let mut missing = Vec::new();
        for key in Self::default().unresolved_keys(needs) {
            if ImageOrigin::of(key, inputs)?.is_none() {
                missing.push(missing_image_hint(key, NO_DEFAULT));
            }
        }
        fail_if_missing(&missing)
    }

    /// Checks that each file exists that a flag or a config gives for an image of `needs`. This works without Docker.
    pub fn check_chosen_files(needs: &Needs, inputs: &PlanInputs) -> Result<()> {
        for key in needs.image_keys() {
            inputs.override_of(key).map(|flag| ImageOrigin::of_flag(key, flag)).transpose()?;
        }
        Ok(())
    }

    fn unresolved_keys<'a>(&self, needs: &'a Needs) -> BTreeSet<&'a String> {
        let resolved = lock(&self.resolved);
        needs.image_keys().filter(|key| !resolved.contains_key(*key)).collect()
    }

    pub fn has_all(&self, needs: &Needs) -> bool {
        self.unresolved_keys(needs).is_empty()
    }

    pub fn any_is_chosen(&self) -> bool {
        lock(&self.resolved).values().any(|image| image.chosen_by.is_some())
    }

    pub fn references(&self) -> BTreeMap<String, String> {
        lock(&self.resolved).iter().map(|(name, image)| (name.clone(), image.reference.clone())).collect()
    }

    pub fn archives<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<ImageArchive> {
        let resolved = lock(&self.resolved);
        names.into_iter().filter_map(|name| Some(resolved.get(name)?.archive.clone())).collect()
    }

    /// Tells each cluster which images its nodes have to load when they boot.
    pub fn assign(&self, needs: &Needs, env: &Environment) -> Result<()> {
        for (cluster, keys) in &needs.images {
            env.cluster(cluster)?.require_images(self.archives(keys));
        }
        Ok(())
    }

    /// Records the images from which containers of `pod` have started.
    pub fn record_pod(&self, cluster: &str, pod: &Value) {
        for (containers, statuses) in [("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")]
        {
            for container in items(&pod["spec"][containers]) {
                let started = |status: &Value| status["name"] == container["name"] && has_started(status);
                if items(&pod["status"][statuses]).iter().any(started) && self.starts_its_binary(container) {
                    let workload = Workload { cluster: cluster.into(), name: workload_of(pod) };
                    lock(&self.ran).entry(text(&container["image"]).into()).or_default().insert(workload);
                }
            }
        }
    }

    fn starts_its_binary(&self, container: &Value) -> bool {
        let resolved = lock(&self.resolved);
        let image = resolved.values().find(|image| container["image"] == image.reference.as_str());
        image.and_then(|image| image.program.as_ref()).is_none_or(|program| program.is_named_by(container))
    }

    pub fn ran(&self) -> ImageUsage {
        lock(&self.ran).clone()
    }

    /// Adds the images that had run before the checkpoint from which this run starts.
    pub fn add_earlier_usage(&self, ran: ImageUsage) {
        lock(&self.ran).extend(ran);
    }

    fn ran_in(&self, image: &ResolvedImage) -> BTreeSet<Workload> {
        let ran = lock(&self.ran);
        let workloads = [&image.reference, &image.source].into_iter().filter_map(|name| ran.get(name)).flatten();
        let counts = |workload: &&Workload| image.cluster.as_ref().is_none_or(|cluster| *cluster == workload.cluster);
        workloads.filter(counts).cloned().collect()
    }

    fn has_run(&self, image: &ResolvedImage) -> bool {
        !self.ran_in(image).is_empty()
    }

    pub fn records(&self) -> Vec<ImageRecord> {
        let record = |(name, image): (&String, &ResolvedImage)| ImageRecord {
            name: name.clone(),
            source: image.source.clone(),
            digest: image.archive.digest.clone(),
            ran: self.has_run(image),
            ran_in: self.ran_in(image).into_iter().collect(),
            overridden: image.chosen_by.is_some(),
        };
        lock(&self.resolved).iter().map(record).collect()
    }

    pub fn overrides_ran(&self, may_not_run: &[String]) -> bool {
        lock(&self.resolved)
            .iter()
            .all(|(key, image)| image.chosen_by.is_none() || self.has_run(image) || may_not_run.contains(key))
    }

    /// Fails if an overridden image never ran. The user would take the result for a test of that build, which is a
    /// false pass.
    pub fn check_overrides_ran(&self, may_not_run: &[String], events: &Emitter) -> Result<()> {
        for (key, image) in lock(&self.resolved).iter().filter(|(_, image)| !self.has_run(image)) {
            let Some(chosen_by) = &image.chosen_by else { continue };
            let place = image.cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
            let unused = format!(
                "{chosen_by}={} was never used: no container{place} ran it, so the result says nothing about it",
                image.source
            );
            if !may_not_run.contains(key) {
                return Err(Error::inconclusive(unused));
            }
            events.warn(unused);
        }
        Ok(())
    }

    /// Fails if no step named an overridden image. Only a Rust test needs this: a scenario file is checked before it
    /// boots.
    pub fn check_overrides_named(&self, inputs: &PlanInputs) -> Result<()> {
        for flag in inputs.options.demanded_images() {
            if !lock(&self.resolved).keys().any(|key| inputs.image_is_named(key, &flag.name)) {
                return Err(Error::inconclusive(format!(
                    "--image {flag} was never used: no step named that image, so the result says nothing about it"
                )));
            }
        }
        Ok(())
    }
}

fn describe_override(key: &str, inputs: &PlanInputs) -> Option<String> {
    if let Some(assignment) = inputs.override_of(key) {
        return Some(format!("{} {key}", if assignment.is_from_config { "the config's image" } else { "--image" }));
    }
    inputs.image_is_varied(key).then(|| format!("the variant's image {key}"))
}

const NO_DEFAULT: &str = "it has no default";

fn missing_image_hint(key: &str, reason: &str) -> String {
    format!("--image {key}=REF|TAR|BINARY   ({reason})")
}

fn fail_if_missing(missing: &[String]) -> Result<()> {
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::environment(format!("images are missing; pass:\n  {}", missing.join("\n  "))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;
    use serde_json::json;

    fn pod(owner: Value, status: Value) -> Value {
        let labels = json!({"pod-template-hash": "5d9f"});
        json!({
            "metadata": {"namespace": "shop", "name": "cart-5d9f-x", "labels": labels, "ownerReferences": [owner]},
            "spec": {"initContainers": [{"name": "c", "image": "cart:1"}]},
            "status": {"initContainerStatuses": [status]},
        })
    }

    #[rstest]
    #[case(json!({"controller": true, "kind": "ReplicaSet", "name": "cart-5d9f"}), "Deployment shop/cart")]
    #[case(json!({"controller": true, "kind": "ReplicaSet", "name": "cart"}), "ReplicaSet shop/cart")]
    #[case(json!({"controller": true, "kind": "Job", "name": "cart-5d9f"}), "Job shop/cart-5d9f")]
    #[case(json!({"kind": "ConfigMap", "name": "cart"}), "Pod shop/cart-5d9f-x")]
    fn an_image_has_run_where_a_container_started(#[case] owner: Value, #[case] workload: &str) {
        let images = WorkloadImages::default();
        images.record_pod("hub", &pod(owner.clone(), json!({"name": "c"})));
        let no_program = json!({"terminated": {"reason": "StartError", "startedAt": "1970-01-01T00:00:00Z"}});
        images.record_pod(
            "hub",
            &pod(owner.clone(), json!({"name": "c", "containerID": "containerd://1", "state": no_program})),
        );
        let started = pod(owner, json!({"name": "c", "containerID": "containerd://1", "state": {"running": {}}}));
        images.record_pod("spoke", &started);
        images.record_pod("spoke", &started);
        assert_eq!(json!(lock(&images.ran)["cart:1"]), json!([{"cluster": "spoke", "workload": workload}]));
    }
}
