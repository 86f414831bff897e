//! Replaces an image in the running workloads of kept clusters.
//!
//! The reference is replaced in every object that has it, because an operator would revert a change to its Deployment
//! alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures::future::try_join_all;
use kube::api::{ListParams, PatchParams};
use serde_json::{Value, json};

use super::fit::ReuseMismatch;
use super::rollout::Rollout;
use crate::cluster::{Api, Cluster, Environment};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::{items, key, text};
use crate::observe::ClusterObserver;
use crate::plan::Needs;
use crate::provision::images::WorkloadImages;
use crate::provision::kept_state::{KeptFile, KeptState};
use crate::runtime::Services;
use crate::spec::Capability;

/// The owners of these kinds create new objects. Patching them would only hide from the owner that it has to.
const CREATED_FROM_TEMPLATES: [&str; 2] = ["Pod", "ReplicaSet"];
const IMMUTABLE: [&str; 2] = ["ControllerRevision", "Job"];

/// Maps each old image reference to the new one.
pub type Swaps = BTreeMap<String, String>;

/// The keys of the images whose reference differs from the one that the kept workloads have.
fn changed_keys(kept: &KeptState, images: &WorkloadImages) -> BTreeSet<String> {
    let is_changed = |(key, new): &(String, String)| kept.images.get(key).is_some_and(|old| old != new);
    images.references().into_iter().filter(is_changed).map(|(key, _)| key).collect()
}

fn can_swap_on(env: &Environment, cluster: &Cluster) -> bool {
    cluster.has(Capability::Exclusive) && env.is_api_server_up(cluster)
}

pub fn check_possible(env: &Environment, kept: &KeptState, images: &WorkloadImages) -> Result<(), ReuseMismatch> {
    let unavailable = env.clusters().find(|cluster| !can_swap_on(env, cluster));
    match (changed_keys(kept, images).pop_first(), unavailable) {
        (Some(key), Some(cluster)) => Err(ReuseMismatch::ImageSwap { key, cluster: cluster.name.clone() }),
        _ => Ok(()),
    }
}

pub struct ImageSwap<'a> {
    pub services: &'a Services,
    pub images: &'a WorkloadImages,
    pub kept: &'a Mutex<KeptState>,
}

impl ImageSwap<'_> {
    /// Replaces every image whose reference differs from the one that the kept workloads have.
    pub async fn run(&self, needs: &Needs) -> Result<()> {
        let changed = changed_keys(&lock(self.kept), self.images);
        if changed.is_empty() {
            return Ok(());
        }
        self.services.events.progress(format!("swapping in {}", Vec::from_iter(changed.clone()).join(", ")));
        self.record_swap_start(&changed)?;
        for (cluster, keys) in &needs.images {
            self.services.env.cluster(cluster)?.load(&self.images.archives(keys.intersection(&changed))).await?;
        }
        let swaps = self.swaps();
        let swap_on = async |observer: &Arc<ClusterObserver>| {
            let rollout = Rollout::list_pods(&observer.api, &swaps).await?;
            replace_everywhere(&observer.api, &swaps).await?;
            rollout.wait(observer).await
        };
        let cluster_observers = self.services.observer.cluster_observers();
        let swapping: Vec<_> = cluster_observers.iter().map(swap_on).collect();
        try_join_all(swapping).await?;
        lock(self.kept).images.extend(self.images.references());
        lock(self.kept).write(&self.services.env)
    }

    /// An interrupted swap leaves a mix of both images. This records both as former images, so the next run swaps
    /// again.
    fn record_swap_start(&self, changed: &BTreeSet<String>) -> Result<()> {
        for (key, new) in self.images.references().into_iter().filter(|(key, _)| changed.contains(key)) {
            let mut kept = lock(self.kept);
            let old = kept.images.insert(key.clone(), String::new()).filter(|old| !old.is_empty());
            kept.former_images.entry(key).or_default().extend(old.into_iter().chain([new]));
        }
        lock(self.kept).write(&self.services.env)
    }

    fn swaps(&self) -> Swaps {
        let (kept, mut swaps) = (lock(self.kept), Swaps::new());
        for (key, new) in self.images.references() {
            let former = kept.former_images.get(&key).into_iter().flatten();
            swaps.extend(former.filter(|old| **old != new).map(|old| (old.clone(), new.clone())));
        }
        swaps
    }

    /// Fails if a pod runs an old image. An operator may read the old reference from a place that no swap reaches, such
    /// as an archive in a ConfigMap.
    pub async fn check_no_former_image_runs(&self) -> Result<()> {
        let swaps = self.swaps();
        if swaps.is_empty() {
            return Ok(());
        }
        for cluster in self.services.env.clusters().filter(|cluster| can_swap_on(&self.services.env, cluster)) {
            let stale = Rollout::list_pods(&cluster.api, &swaps).await?.old_pods;
            if let Some(pod) = stale.first() {
                let cluster = &cluster.name;
                return Err(Error::inconclusive(format!(
                    "pod {pod} on {cluster} has an image from before the swap; run without --reuse"
                )));
            }
        }
        Ok(())
    }
}

async fn replace_everywhere(api: &Api, swaps: &Swaps) -> Result<()> {
    let context = || format!("cannot swap images on {}", api.cluster);
    let mut kinds = api.watchable_kinds().await.environment(context())?;
    kinds.retain(|kind| !IMMUTABLE.contains(&kind.names.kind.as_str()));
    // Workloads are patched last, so that an operator which sees its workload change already has the new reference.
    kinds.sort_by_key(|kind| kind.names.group == "apps");
    for kind in &kinds {
        let mut changes = Vec::new();
        let collect_patch =
            |object: Value| changes.extend(patch_for(&kind.names.kind, &object, swaps).map(|patch| (object, patch)));
        api.objects(kind, None).each(&ListParams::default(), collect_patch).await.environment(context())?;
        for (object, patch) in changes {
            let objects = api.objects_in_namespace_of(kind, &object);
            match objects.merge(text(&object["metadata"]["name"]), None, &PatchParams::default(), &patch).await {
                Err(error) if error.is(404) => {}
                other => drop(other.inconclusive(format!("{}: {} {}", context(), kind.names.kind, key(&object)))?),
            }
        }
    }
    Ok(())
}

fn patch_for(kind: &str, object: &Value, swaps: &Swaps) -> Option<Value> {
    let has_an_owner = items(&object["metadata"]["ownerReferences"]).iter().any(|owner| owner["controller"] == true);
    if has_an_owner && CREATED_FROM_TEMPLATES.contains(&kind) {
        return None;
    }
    let mut patch = json!({});
    for (name, field) in object.as_object()?.iter().filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()))
    {
        let old = field.to_string();
        // A reference contains a hash of its image, so a plain text replacement cannot match anything else.
        let new = swaps.iter().fold(old.clone(), |text, (from, to)| text.replace(from, to));
        if new != old {
            patch[name] = serde_json::from_str(&new).ok()?;
        }
    }
    (patch != json!({})).then_some(patch)
}
