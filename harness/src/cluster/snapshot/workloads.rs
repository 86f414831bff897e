//! Resets the pod statuses of a restored cluster, which describe the old node's containers, and waits until the pods
//! are as ready as they were when saved.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, PatchParams};
use serde_json::{Value, json};

use crate::cluster::api::Resource;
use crate::cluster::waiting::until;
use crate::cluster::{Api, Node};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::{is_ready, items, key, text};

/// The conditions of a pod that depend on its containers.
const CONTAINER_CONDITIONS: [&str; 4] = ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"];

/// The pods and workloads that were ready when the cluster was saved.
pub struct SavedWorkloads {
    /// The names of the pods that have not become ready again, keyed by UID.
    pods: Mutex<BTreeMap<String, String>>,
    /// The number of available pods of each workload, keyed by UID.
    available: HashMap<String, u64>,
}

impl SavedWorkloads {
    /// Records what was ready, and clears the container statuses. Otherwise the kubelet would count a restart for each
    /// missing container, and fail each pod whose restart policy forbids one.
    pub async fn reset(api: &Api) -> Result<Self> {
        let mut ready = BTreeMap::new();
        for pod in list::<Pod>(api).await?.iter().filter(|pod| should_run(pod)) {
            if is_ready(pod) {
                ready.insert(uid(pod), key(pod));
            }
            let is_kept = |condition: &&Value| !CONTAINER_CONDITIONS.contains(&text(&condition["type"]));
            let conditions: Vec<&Value> = items(&pod["status"]["conditions"]).iter().filter(is_kept).collect();
            let status = json!({"conditions": conditions, "containerStatuses": null, "initContainerStatuses": null});
            patch::<Pod>(api, pod, Some("status"), json!({"status": status})).await?;
        }
        let available = controllers(api).await?.iter().map(|workload| (uid(workload), available(workload))).collect();
        Ok(Self { pods: Mutex::new(ready), available })
    }

    pub async fn wait_until_ready(&self, node: &Node, api: &Api) -> Result<()> {
        until(node, "the pods that were ready", || self.check_pods(api)).await?;
        until(node, "the workloads that were available", || self.check_controllers(api)).await
    }

    async fn check_pods(&self, api: &Api) -> Result<()> {
        let pods = list::<Pod>(api).await?;
        let awaited: Vec<String> = pods.iter().filter(|pod| should_run(pod) && !is_ready(pod)).map(uid).collect();
        let mut missing = lock(&self.pods);
        missing.retain(|uid, _| awaited.contains(uid));
        match missing.values().next() {
            Some(pod) => Err(Error::environment(format!("{pod} is not ready"))),
            None => Ok(()),
        }
    }

    async fn check_controllers(&self, api: &Api) -> Result<()> {
        for workload in controllers(api).await? {
            let before = self.available.get(&uid(&workload)).copied().unwrap_or_default();
            if available(&workload) < before.min(desired(&workload)) {
                return Err(Error::environment(format!("{} has fewer than {before} pods available", key(&workload))));
            }
        }
        Ok(())
    }
}

/// Whether the kubelet should be running the pod. Static pods are excluded, because the boot waits for those itself.
fn should_run(pod: &Value) -> bool {
    let metadata = &pod["metadata"];
    pod["spec"]["nodeName"].is_string()
        && matches!(text(&pod["status"]["phase"]), "Pending" | "Running")
        && metadata["deletionTimestamp"].is_null()
        && metadata["annotations"]["kubernetes.io/config.mirror"].is_null()
}

fn uid(object: &Value) -> String {
    text(&object["metadata"]["uid"]).into()
}

fn available(workload: &Value) -> u64 {
    let status = &workload["status"];
    status["availableReplicas"].as_u64().or(status["numberAvailable"].as_u64()).unwrap_or_default()
}

fn desired(workload: &Value) -> u64 {
    workload["spec"]["replicas"].as_u64().or(workload["status"]["desiredNumberScheduled"].as_u64()).unwrap_or_default()
}

async fn controllers(api: &Api) -> Result<Vec<Value>> {
    let (deployments, stateful_sets, daemon_sets) =
        tokio::try_join!(list::<Deployment>(api), list::<StatefulSet>(api), list::<DaemonSet>(api))?;
    Ok([deployments, stateful_sets, daemon_sets].concat())
}

pub(super) async fn list<K: kube::Resource<DynamicType = ()>>(api: &Api) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    let objects = api.objects(&Resource::built_in::<K>(true), None);
    let listed = objects.each(&ListParams::default(), |object| all.push(object)).await;
    listed.environment(format!("cannot list {}", K::plural(&())))?;
    Ok(all)
}

/// Patches the `K` that has the name and the namespace of `object`, if there is one.
pub(super) async fn patch<K: kube::Resource<DynamicType = ()>>(
    api: &Api,
    object: &Value,
    subresource: Option<&str>,
    patch: Value,
) -> Result<()> {
    let objects = api.objects_in_namespace_of(&Resource::built_in::<K>(true), object);
    match objects.merge(text(&object["metadata"]["name"]), subresource, &PatchParams::default(), &patch).await {
        Err(error) if !error.is(404) => {
            Err(error).environment(format!("cannot reset {} {}", K::kind(&()), key(object)))
        }
        _ => Ok(()),
    }
}
