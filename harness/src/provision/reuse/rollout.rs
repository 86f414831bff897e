//! Waits until the pods of a cluster run a swapped image, and no pod runs the old one.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use serde_json::Value;

use super::swap::Swaps;
use crate::cluster::Api;
use crate::cluster::api::Resource;
use crate::error::{Context, Error, Result};
use crate::json::{has_finished, items, key, text, workload_of};
use crate::observe::{ClusterObserver, has_started};
use crate::spec::Selection;
use crate::time_limits::Limit;
use crate::verdict::Change;

const TIMEOUT: Limit = Limit::seconds(180);

pub struct Rollout<'a> {
    swaps: &'a Swaps,
    pub old_pods: BTreeSet<String>,
    /// The workloads that ran an old image, and have not started the new one yet. Some stop the old pod first, and a
    /// check in that gap would see only the results of the old image.
    awaited: BTreeSet<String>,
}

impl<'a> Rollout<'a> {
    pub async fn list_pods(api: &Api, swaps: &'a Swaps) -> Result<Self> {
        let mut rollout = Self { swaps, old_pods: BTreeSet::new(), awaited: BTreeSet::new() };
        let pods = api.objects(&Resource::built_in::<Pod>(true), None);
        pods.each(&ListParams::default(), |pod| rollout.record_initial_pod(&pod))
            .await
            .environment("cannot list pods")?;
        Ok(rollout)
    }

    pub async fn wait(mut self, observer: &Arc<ClusterObserver>) -> Result<()> {
        if let Ok(followed) = tokio::time::timeout(TIMEOUT.get(), self.follow(observer)).await {
            return followed;
        }
        let remaining: Vec<String> =
            self.awaited.into_iter().chain(self.old_pods.iter().map(|pod| format!("pod {pod}"))).collect();
        let (cluster, remaining) = (&observer.cluster.name, remaining.join(", "));
        Err(Error::inconclusive(format!(
            "the new image has not replaced the old one on {cluster} within {TIMEOUT}: {remaining}"
        )))
    }

    async fn follow(&mut self, observer: &Arc<ClusterObserver>) -> Result<()> {
        let mut watcher = observer.watcher_without_schema(Selection::all("v1", "Pod"));
        while !self.old_pods.is_empty() || !self.awaited.is_empty() {
            match watcher.next().await {
                Change::Listed(pods) => {
                    self.old_pods.clear();
                    for pod in pods {
                        self.update_pod(&pod);
                    }
                }
                Change::Changed(pod) => self.update_pod(&pod),
                Change::Deleted(pod) => {
                    self.old_pods.remove(&key(&pod));
                }
                Change::Refused(cause) | Change::Forbidden(cause) => return Err(Error::environment(cause)),
                _ => {}
            }
        }
        Ok(())
    }

    fn record_initial_pod(&mut self, pod: &Value) {
        if !self.has_an_old_image(pod) || has_finished(pod) {
            return;
        }
        self.old_pods.insert(key(pod));
        let workload = workload_of(pod);
        // A Job's pod is not replaced, and a pod that is being deleted may not be.
        if !workload.starts_with("Job ") && pod["metadata"]["deletionTimestamp"].is_null() {
            self.awaited.insert(workload);
        }
    }

    fn update_pod(&mut self, pod: &Value) {
        let is_old = self.has_an_old_image(pod);
        if is_old && !has_finished(pod) {
            self.old_pods.insert(key(pod));
        } else {
            self.old_pods.remove(&key(pod));
        }
        if !is_old && items(&pod["status"]["containerStatuses"]).iter().any(has_started) {
            self.awaited.remove(&workload_of(pod));
        }
    }

    fn has_an_old_image(&self, pod: &Value) -> bool {
        // A pod whose image is changed in place runs the old one until its status says otherwise.
        let lists = [&pod["spec"]["containers"], &pod["spec"]["initContainers"], &pod["status"]["containerStatuses"]];
        lists.into_iter().flat_map(items).any(|container| self.swaps.contains_key(text(&container["image"])))
    }
}
