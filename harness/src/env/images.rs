//! From the names that a plan uses to archives that nodes can load, and a record of which ones ran.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::engine::Engine;
use crate::engine::archive::{self, Archive};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, ImageRecord, Workload};
use crate::host::{self, blocking, lock};
use crate::json::{items, text};
use crate::plan::Plan;
use crate::spec::ImageSpec;

#[derive(Clone)]
struct Resolved {
    archive: Archive,
    /// What `${images.NAME}` gives.
    reference: String,
    source: String,
    overridden: bool,
}

enum Origin {
    Reference(String),
    Binary(PathBuf),
    Archive(PathBuf),
}

/// Clones share their state.
#[derive(Clone, Default)]
pub struct Images {
    resolved: Arc<Mutex<BTreeMap<String, Resolved>>>,
    /// By reference, where a container has started from it.
    ran: Arc<Mutex<HashMap<String, BTreeSet<Workload>>>>,
}

impl Images {
    /// Gets every image in `names` that it does not have yet.
    pub async fn resolve(
        &self,
        names: impl IntoIterator<Item = &String>,
        plan: &Plan,
        overrides: &[(String, String)],
        engine: &Engine,
        events: &Emitter,
    ) -> Result<()> {
        let mut missing = Vec::new();
        for name in names.into_iter().collect::<BTreeSet<_>>() {
            let Some(spec) = plan.images.get(name).filter(|_| !lock(&self.resolved).contains_key(name)) else {
                continue;
            };
            let given = overrides.iter().rfind(|(flag, _)| plan.image_is_named(name, flag)).map(|(_, value)| value);
            let origin =
                match given.map_or_else(|| default_origin(spec), |given| override_origin(name, given).map(Some))? {
                    Some(Origin::Reference(reference)) if plan.offline && engine.image(&reference).await?.is_none() => {
                        missing.push(format!(
                            "--image {name}=REF|TAR|BINARY   (Docker has no {reference}, and offline it is not pulled)"
                        ));
                        continue;
                    }
                    None => {
                        missing.push(format!("--image {name}=REF|TAR|BINARY   (it has no default)"));
                        continue;
                    }
                    Some(origin) => origin,
                };
            let archive = pack(name, spec, &origin, plan.offline, engine, events).await?;
            let (source, pullable) = match origin {
                Origin::Reference(reference) => (reference, true),
                Origin::Binary(path) | Origin::Archive(path) => (path.display().to_string(), false),
            };
            // An existing cluster loads nothing, so it needs the name that its registry knows.
            let for_existing = pullable && plan.clusters.values().any(Option::is_some);
            let reference = if for_existing { source.clone() } else { archive.tag.clone() };
            lock(&self.resolved)
                .insert(name.clone(), Resolved { archive, reference, source, overridden: given.is_some() });
        }
        match missing.is_empty() {
            true => Ok(()),
            false => Err(Error::Environment(format!("images are missing; pass:\n  {}", missing.join("\n  ")))),
        }
    }

    pub fn references(&self) -> BTreeMap<String, String> {
        lock(&self.resolved).iter().map(|(name, image)| (name.clone(), image.reference.clone())).collect()
    }

    pub fn archives<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<Archive> {
        let resolved = lock(&self.resolved);
        names.into_iter().filter_map(|name| Some(resolved.get(name)?.archive.clone())).collect()
    }

    /// Notes the images from which containers of `pod` have started.
    pub fn note_pod(&self, cluster: &str, pod: &Value) {
        for (containers, statuses) in [("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")]
        {
            for container in items(&pod["spec"][containers]) {
                let started = |status: &Value| status["name"] == container["name"] && status["containerID"].is_string();
                if items(&pod["status"][statuses]).iter().any(started) {
                    let workload = Workload { cluster: cluster.into(), name: workload_of(pod) };
                    lock(&self.ran).entry(text(&container["image"]).into()).or_default().insert(workload);
                }
            }
        }
    }

    fn ran_in(&self, image: &Resolved) -> BTreeSet<Workload> {
        let ran = lock(&self.ran);
        [&image.reference, &image.source].into_iter().filter_map(|name| ran.get(name)).flatten().cloned().collect()
    }

    fn has_run(&self, image: &Resolved) -> bool {
        !self.ran_in(image).is_empty()
    }

    pub fn records(&self) -> Vec<ImageRecord> {
        let record = |(name, image): (&String, &Resolved)| ImageRecord {
            name: name.clone(),
            source: image.source.clone(),
            digest: image.archive.digest.clone(),
            ran: self.has_run(image),
            ran_in: self.ran_in(image).into_iter().collect(),
            overridden: image.overridden,
        };
        lock(&self.resolved).iter().map(record).collect()
    }

    /// A result that is taken for one about the user's build, and is not, would be a false pass.
    pub fn check_overrides_ran(&self) -> Result<()> {
        match lock(&self.resolved).iter().find(|(_, image)| image.overridden && !self.has_run(image)) {
            Some((name, image)) => Err(Error::Failed(format!(
                "--image {name}={} was never used: no container ran it, so the result says nothing about it",
                image.source
            ))),
            None => Ok(()),
        }
    }

    /// For a Rust test, whose steps are not known ahead. A scenario file is refused for this before it boots.
    pub fn check_overrides_named(&self, plan: &Plan, overrides: &[(String, String)]) -> Result<()> {
        let is_named = |flag: &str| lock(&self.resolved).keys().any(|key| plan.image_is_named(key, flag));
        match overrides.iter().find(|(flag, _)| !is_named(flag)) {
            Some((name, source)) => Err(Error::Failed(format!(
                "--image {name}={source} was never used: no step named that image, so the result says nothing about it"
            ))),
            None => Ok(()),
        }
    }
}

/// The pod's controller, or else the pod. A ReplicaSet's name is its Deployment's, followed by the template's hash.
fn workload_of(pod: &Value) -> String {
    let metadata = &pod["metadata"];
    let (kind, name) = match items(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true) {
        Some(owner) => (text(&owner["kind"]), text(&owner["name"])),
        None => ("Pod", text(&metadata["name"])),
    };
    let namespace = text(&metadata["namespace"]);
    match name.strip_suffix(&format!("-{}", text(&metadata["labels"]["pod-template-hash"]))) {
        Some(deployment) if kind == "ReplicaSet" => format!("Deployment {namespace}/{deployment}"),
        _ => format!("{kind} {namespace}/{name}"),
    }
}

fn override_origin(name: &str, given: &str) -> Result<Origin> {
    let path = Path::new(given);
    if path.is_file() {
        return Ok(if archive::is_linux_binary(path) {
            Origin::Binary(path.into())
        } else {
            Origin::Archive(path.into())
        });
    }
    if given.is_empty()
        || given.starts_with(['/', '.', '~'])
        || [".tar", ".tgz", ".tar.gz"].iter().any(|end| given.ends_with(end))
    {
        return Err(Error::Input(format!("--image {name}: there is no file `{given}`")));
    }
    Ok(Origin::Reference(given.into()))
}

fn default_origin(spec: &ImageSpec) -> Result<Option<Origin>> {
    let Some(binary) = &spec.binary else { return Ok(spec.reference.clone().map(Origin::Reference)) };
    // A test's executable is one level further down, in `deps`.
    let program = std::env::current_exe().unwrap_or_default();
    let beside =
        std::iter::once(spec.dir.as_path()).chain(program.ancestors().skip(1).take(2)).map(|dir| dir.join(binary));
    let found = beside.chain(host::find_program(&binary.to_string_lossy())).find(|path| path.is_file());
    found.map(|path| Some(Origin::Binary(path))).ok_or_else(|| {
        Error::Environment(format!(
            "cannot find the program {} in {}, beside {} or on PATH. Build or install it, or pass --image",
            binary.display(),
            spec.dir.display(),
            program.display()
        ))
    })
}

async fn pack(
    name: &str,
    spec: &ImageSpec,
    origin: &Origin,
    offline: bool,
    engine: &Engine,
    events: &Emitter,
) -> Result<Archive> {
    let owned_name = name.to_owned();
    match origin {
        Origin::Binary(binary) => {
            let destination = spec.path.clone().unwrap_or_else(|| format!("/{}", spec.name));
            let (binary, entrypoint) =
                (binary.clone(), spec.entrypoint.clone().unwrap_or_else(|| vec![destination.clone()]));
            blocking(move || archive::wrap_binary(&owned_name, &binary, &destination, &entrypoint)).await
        }
        Origin::Archive(path) => {
            let path = path.clone();
            blocking(move || archive::retag(&owned_name, &path, None)).await
        }
        Origin::Reference(reference) => {
            let image = engine.obtain(reference, offline, &|message| events.progress(message)).await;
            image.environment(format!("--image {name}"))?;
            let saved = tempfile::NamedTempFile::new_in(host::cache("images")?).environment("cannot save an image")?;
            engine.save(reference, saved.path()).await?;
            let reference = reference.clone();
            blocking(move || archive::retag(&owned_name, saved.path(), Some(&reference))).await
        }
    }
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
        let images = Images::default();
        images.note_pod("hub", &pod(owner.clone(), json!({"name": "c"})));
        let started = pod(owner, json!({"name": "c", "containerID": "containerd://1"}));
        images.note_pod("spoke", &started);
        images.note_pod("spoke", &started);
        assert_eq!(json!(lock(&images.ran)["cart:1"]), json!([{"cluster": "spoke", "workload": workload}]));
    }
}
