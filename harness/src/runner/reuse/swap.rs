//! Puts another image into what runs already.
//!
//! The reference is replaced in every object that has it. An operator would undo a change to its Deployment alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use kube::api::{ListParams, PatchParams};
use serde_json::{Value, json};

use super::Past;
use super::rollout::Rollout;
use crate::env::faults::Outage;
use crate::env::{Api, Cluster, Environment, Power};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::{items, key, text};
use crate::observe::Vantage;
use crate::plan::Needs;
use crate::runner::{Images, Runner};

/// Their owners make new ones. Changing them would only hide from the owner that it has to.
const MADE_FROM_TEMPLATES: [&str; 2] = ["Pod", "ReplicaSet"];
const IMMUTABLE: [&str; 2] = ["ControllerRevision", "Job"];

/// From the old reference to the new one.
pub type Swaps = BTreeMap<String, String>;

/// The keys whose reference is not the one in the workloads.
fn changed_keys(past: &Past, images: &Images) -> BTreeSet<String> {
    let is_changed = |(key, new): &(String, String)| past.images.get(key).is_some_and(|old| old != new);
    images.references().into_iter().filter(is_changed).map(|(key, _)| key).collect()
}

fn is_open(env: &Environment, cluster: &Cluster) -> bool {
    cluster.kind_node().is_some_and(|node| node.power() == Power::Running)
        && !env.active_faults().has(Outage(cluster.name.clone()))
}

pub fn check_it_can(env: &Environment, past: &Past, images: &Images) -> Result<(), String> {
    let closed = env.clusters().find(|cluster| !is_open(env, cluster));
    match (changed_keys(past, images).first(), closed) {
        (Some(key), Some(cluster)) => Err(format!(
            "the image {key} is another, and cannot be swapped in: {} is an existing cluster, or is down",
            cluster.name
        )),
        _ => Ok(()),
    }
}

impl Runner {
    pub(super) async fn swap_images(&self, needs: &Needs) -> Result<()> {
        let changed = changed_keys(&lock(&self.past), &self.images);
        if changed.is_empty() {
            return Ok(());
        }
        self.events.progress(format!("swapping in {}", Vec::from_iter(changed.clone()).join(", ")));
        self.note_swap_begins(&changed)?;
        for (cluster, keys) in &needs.images {
            self.env.cluster(cluster)?.load(&self.images.archives(keys.intersection(&changed))).await?;
        }
        let swaps = self.swaps();
        let swap_on = async |vantage: &Arc<Vantage>| {
            let rollout = Rollout::survey(&vantage.api, &swaps).await?;
            replace_everywhere(&vantage.api, &swaps).await?;
            rollout.wait(vantage).await
        };
        let vantages = self.observer.vantages();
        let swapping: Vec<_> = vantages.iter().map(swap_on).collect();
        try_join_all(swapping).await.map_err(|error| self.with_context(error))?;
        lock(&self.past).images.extend(self.images.references());
        self.write_past()
    }

    /// A swap that breaks off leaves some of each image, so the next run has to swap whichever it wants.
    fn note_swap_begins(&self, changed: &BTreeSet<String>) -> Result<()> {
        for (key, new) in self.images.references().into_iter().filter(|(key, _)| changed.contains(key)) {
            let mut past = lock(&self.past);
            let old = past.images.insert(key.clone(), String::new()).filter(|old| !old.is_empty());
            past.former_images.entry(key).or_default().extend(old.into_iter().chain([new]));
        }
        self.write_past()
    }

    fn swaps(&self) -> Swaps {
        let (past, mut swaps) = (lock(&self.past), Swaps::new());
        for (key, new) in self.images.references() {
            let former = past.former_images.get(&key).into_iter().flatten();
            swaps.extend(former.filter(|old| **old != new).map(|old| (old.clone(), new.clone())));
        }
        swaps
    }

    /// An operator may have the old reference from a place that no swap reaches, such as an archive in a ConfigMap.
    pub(super) async fn check_no_former_image_runs(&self) -> Result<()> {
        let swaps = self.swaps();
        if swaps.is_empty() {
            return Ok(());
        }
        for cluster in self.env.clusters().filter(|cluster| is_open(&self.env, cluster)) {
            let stale = Rollout::survey(&cluster.api, &swaps).await?.old_pods;
            if let Some(pod) = stale.first() {
                let cluster = &cluster.name;
                return Err(Error::Inconclusive(format!(
                    "pod {pod} on {cluster} has an image from before the swap; run without --reuse"
                )));
            }
        }
        Ok(())
    }
}

async fn replace_everywhere(api: &Api, swaps: &Swaps) -> Result<()> {
    let cannot = || format!("cannot swap images on {}", api.cluster);
    let mut kinds = api.stored_kinds().await.environment(cannot())?;
    kinds.retain(|kind| !IMMUTABLE.contains(&kind.names.kind.as_str()));
    // Last, so that an operator which sees its workload change has its new orders already.
    kinds.sort_by_key(|kind| kind.names.group == "apps");
    for kind in &kinds {
        let mut changes = Vec::new();
        let note =
            |object: Value| changes.extend(patch_for(&kind.names.kind, &object, swaps).map(|patch| (object, patch)));
        api.objects(kind, None).each(&ListParams::default(), note).await.environment(cannot())?;
        for (object, patch) in changes {
            let objects = api.objects_beside(kind, &object);
            match objects.merge(text(&object["metadata"]["name"]), None, &PatchParams::default(), &patch).await {
                Err(error) if error.is(404) => {}
                other => drop(other.inconclusive(format!("{}: {} {}", cannot(), kind.names.kind, key(&object)))?),
            }
        }
    }
    Ok(())
}

fn patch_for(kind: &str, object: &Value, swaps: &Swaps) -> Option<Value> {
    let has_an_owner = items(&object["metadata"]["ownerReferences"]).iter().any(|owner| owner["controller"] == true);
    if has_an_owner && MADE_FROM_TEMPLATES.contains(&kind) {
        return None;
    }
    let mut patch = json!({});
    for (name, field) in object.as_object()?.iter().filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()))
    {
        let old = field.to_string();
        // A reference has a hash of its image in it, so nothing else is spelled like it.
        let new = swaps.iter().fold(old.clone(), |text, (from, to)| text.replace(from, to));
        if new != old {
            patch[name] = serde_json::from_str(&new).ok()?;
        }
    }
    (patch != json!({})).then_some(patch)
}
