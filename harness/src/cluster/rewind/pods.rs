//! Replaces the pods of a rewound cluster with new copies of the recorded ones, so that no process remembers a later
//! state.
//!
//! Each copy is written over the old pod in etcd, with the same name and a new UID. Its controller never sees a pod
//! missing, and a restart in place would meet the kubelet's back-off.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{ListParams, VersionMatch};
use serde_json::{Value, json};

use super::CannotRewind;
use crate::cluster::api::Resource;
use crate::cluster::{Api, Cluster, Node};
use crate::error::{Context, Result};
use crate::json::{has_finished, is_ready, items, key, take_items, text, uid};

/// A pod that is still not ready at this age is no longer taken to be starting.
const START_TIME: SignedDuration = SignedDuration::from_secs(30);

pub struct PodReplacement {
    /// The pods that run now, whose processes have to end.
    old: Vec<Value>,
    /// The pods as they were recorded, each with its copy.
    new: Vec<(Value, Value)>,
}

impl PodReplacement {
    pub async fn plan(api: &Api, revision: u64) -> Result<Self, CannotRewind> {
        let at_revision = ListParams::default().at(&revision.to_string()).matching(VersionMatch::Exact);
        let (mut recorded, mut old) = tokio::try_join!(list(api, at_revision), list(api, ListParams::default()))?;
        if !has_corefile_changed(api, revision).await? {
            for pods in [&mut recorded, &mut old] {
                pods.retain(|pod| !is_dns(pod));
            }
        }
        if let Some(pod) = recorded.iter().chain(&old).find(|pod| writes_to_its_node(pod)) {
            return Err(CannotRewind::NodeFiles(key(pod)));
        }
        let remaining = recorded.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        Ok(Self { old, new: remaining.map(|pod| (pod.clone(), copy_of(pod))).collect() })
    }

    pub async fn signal_old_pods(&self, cluster: &Cluster, signal: &str) -> Result<()> {
        let mut signals = Vec::new();
        for node in cluster.nodes() {
            let uids: Vec<&str> = self.old.iter().filter(|pod| is_on(pod, node)).map(uid).collect();
            if !uids.is_empty() {
                let arguments = [&[signal], &uids[..]].concat();
                signals.push(async move {
                    node.container.shell(include_str!("../scripts/signal-pods.sh"), &arguments).await
                });
            }
        }
        futures::future::try_join_all(signals).await?;
        Ok(())
    }

    /// A kubelet that finds no container derives its restart count from the log files, so empty files preserve it.
    pub async fn keep_restart_counts(&self, cluster: &Cluster) -> Result<()> {
        for node in cluster.nodes() {
            let mut logs = Vec::new();
            for (recorded, copy) in self.new.iter().filter(|(pod, _)| is_on(pod, node) && !has_finished(pod)) {
                for status in items(&recorded["status"]["containerStatuses"]) {
                    let Some(last) = status["restartCount"].as_u64().and_then(|count| count.checked_sub(1)) else {
                        continue;
                    };
                    let pod = key(copy).replace('/', "_");
                    logs.push(format!("/var/log/pods/{pod}_{}/{}/{last}.log", uid(copy), text(&status["name"])));
                }
            }
            if !logs.is_empty() {
                let logs: Vec<&str> = logs.iter().map(String::as_str).collect();
                node.container.shell(r#"for log; do mkdir -p "${log%/*}"; : >"$log"; done"#, &logs).await?;
            }
        }
        Ok(())
    }

    /// What to write to etcd. The API server reads JSON there as well as its own encoding.
    pub fn writes(&self) -> Vec<(String, Option<Vec<u8>>)> {
        let etcd_key = |pod: &Value| format!("/registry/pods/{}", key(pod));
        let deletions = self.old.iter().map(|pod| (etcd_key(pod), None));
        let copies = self.new.iter().map(|(_, copy)| (etcd_key(copy), Some(copy.to_string().into_bytes())));
        BTreeMap::from_iter(deletions.chain(copies)).into_iter().collect()
    }

    /// The name of a pod that was ready when it was recorded, and whose copy is not ready yet.
    pub async fn find_unready(&self, api: &Api) -> Result<Option<String>> {
        let was_ready =
            |pod: &&Value| self.new.iter().any(|(recorded, copy)| uid(copy) == uid(pod) && is_ready(recorded));
        let pods = list(api, ListParams::default()).await?;
        Ok(pods.iter().filter(was_ready).find(|pod| !is_ready(pod) && !has_finished(pod)).map(key))
    }

    /// Whether a recorded pod has only just been created, and is not ready yet.
    pub fn has_starting_pod(&self) -> bool {
        let is_new = |pod: &Value| {
            let created = text(&pod["metadata"]["creationTimestamp"]).parse();
            created.is_ok_and(|created| Timestamp::now().duration_since(created) < START_TIME)
        };
        let mut recorded = self.old.iter().filter(|pod| self.new.iter().any(|(recorded, _)| uid(recorded) == uid(pod)));
        recorded.any(|pod| is_new(pod) && !is_ready(pod) && !has_finished(pod))
    }
}

/// The pods, except for those of the control plane and of kind's storage provisioner, which keep running.
async fn list(api: &Api, params: ListParams) -> Result<Vec<Value>> {
    let listed = api.objects(&Resource::built_in::<Pod>(true), None).list(&params).await;
    let mut pods = take_items(&mut listed.environment("cannot list the pods")?);
    pods.retain(|pod| {
        let is_static = pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_string();
        !is_static && pod["metadata"]["namespace"] != "local-path-storage"
    });
    Ok(pods)
}

fn is_dns(pod: &Value) -> bool {
    pod["metadata"]["namespace"] == "kube-system" && pod["metadata"]["labels"]["k8s-app"] == "kube-dns"
}

/// CoreDNS keeps running through a rewind, unless it may have loaded a later configuration.
async fn has_corefile_changed(api: &Api, revision: u64) -> Result<bool> {
    let maps = api.objects(&Resource::built_in::<ConfigMap>(true), Some("kube-system"));
    match maps.get("coredns").await {
        Ok(map) => Ok(!text(&map["metadata"]["resourceVersion"]).parse().is_ok_and(|written: u64| written <= revision)),
        Err(error) if error.is(404) => Ok(true),
        Err(error) => Err(error).environment("cannot read CoreDNS's configuration"),
    }
}

fn is_on(pod: &Value, node: &Node) -> bool {
    pod["spec"]["nodeName"] == node.hostname
}

fn writes_to_its_node(pod: &Value) -> bool {
    let containers = || ["initContainers", "containers"].into_iter().flat_map(|list| items(&pod["spec"][list]));
    let is_persistent = |volume: &&Value| {
        ["hostPath", "persistentVolumeClaim", "ephemeral"].iter().any(|kind| volume[kind].is_object())
    };
    items(&pod["spec"]["volumes"]).iter().filter(is_persistent).any(|volume| {
        let mut mounts = containers().flat_map(|container| items(&container["volumeMounts"]));
        mounts.any(|mount| mount["name"] == volume["name"] && mount["readOnly"] != true)
    })
}

/// A finished pod stays as it was. Any other starts again.
fn copy_of(mut pod: Value) -> Value {
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    pod["metadata"]["resourceVersion"] = "".into();
    if has_finished(&pod) {
        return pod;
    }
    let random = hex::encode(rand::random::<[u8; 16]>());
    pod["metadata"]["uid"] =
        [&random[..8], &random[8..12], &random[12..16], &random[16..20], &random[20..]].join("-").into();
    let scheduled: Vec<&Value> =
        items(&pod["status"]["conditions"]).iter().filter(|one| one["type"] == "PodScheduled").collect();
    pod["status"] = json!({"phase": "Pending", "qosClass": pod["status"]["qosClass"], "conditions": scheduled});
    for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
        if let Some(probe) = container.get_mut("readinessProbe") {
            // Probing every second finds a ready pod sooner. The higher threshold keeps the time until it is marked not ready.
            let failures = ["periodSeconds", "failureThreshold"].map(|key| probe[key].as_u64().unwrap_or(1));
            probe["failureThreshold"] = (failures[0] * failures[1]).min(i32::MAX as u64).into();
            (probe["initialDelaySeconds"], probe["periodSeconds"]) = (0.into(), 1.into());
        }
    }
    pod
}
