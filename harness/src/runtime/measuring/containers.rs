//! Remembers, from lists of a cluster's pods, which workload each container ID belongs to, and which containers restarted.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::cluster::{ContainerName, NodeUsage};
use crate::json::{key, text, uid, workload_of};
use crate::observe::container_statuses;

#[derive(Default)]
pub struct ContainerIndex {
    /// By the container's name in the report.
    pub containers: BTreeMap<String, KnownContainer>,
    /// Each listed pod's workload, by the pod's namespace and name. It is `None` for a pod of the control plane.
    workloads: HashMap<String, Option<String>>,
    has_listed: bool,
}

/// One container of a workload, in all its pods.
#[derive(Default)]
pub struct KnownContainer {
    pub is_control_plane: bool,
    /// The containerd IDs of the instances that ran during the measurement.
    pub ids: HashSet<String>,
    /// The IDs of the instances that had ended before it.
    earlier_ids: HashSet<String>,
    oom_killed_ids: HashSet<String>,
    /// The first and the latest restart count, by the pod's UID.
    restart_counts: HashMap<String, (u64, u64)>,
}

impl ContainerIndex {
    /// The first list has to be from the start of the measurement.
    pub fn add(&mut self, pods: &[Value]) {
        let is_first = !std::mem::replace(&mut self.has_listed, true);
        for pod in pods {
            let metadata = &pod["metadata"];
            let is_control_plane =
                metadata["ownerReferences"][0]["kind"] == "Node" && metadata["namespace"] == "kube-system";
            let workload = (!is_control_plane).then(|| workload_of(pod));
            for status in container_statuses(pod) {
                self.entry(workload.as_deref(), text(&status["name"])).add(uid(pod), status, is_first);
            }
            self.workloads.insert(key(pod), workload);
        }
    }

    /// Adds the containers that were running in one sample. Call it after the last [`Self::add`]. A pod's status lags
    /// behind its containers, and the control plane has no mirror pods during a cluster's first seconds.
    pub fn add_running(&mut self, usage: &NodeUsage) {
        for (id, name) in usage.names.iter().filter(|(id, _)| usage.containers.contains_key(*id)) {
            let ContainerName { namespace, pod, container } = name;
            let workload = match self.workloads.get(&format!("{namespace}/{pod}")) {
                Some(workload) => workload.clone(),
                None if namespace == "kube-system" && pod.ends_with("-control-plane") => None,
                None => Some(format!("Pod {namespace}/{pod}")),
            };
            self.entry(workload.as_deref(), container).ids.insert(id.clone());
        }
    }

    fn entry(&mut self, workload: Option<&str>, container: &str) -> &mut KnownContainer {
        let name = workload.map_or(container.into(), |workload| format!("{workload}: {container}"));
        let is_control_plane = workload.is_none();
        self.containers.entry(name).or_insert_with(|| KnownContainer { is_control_plane, ..Default::default() })
    }
}

impl KnownContainer {
    fn add(&mut self, pod_uid: &str, status: &Value, is_first: bool) {
        let id_of =
            |holder: &Value| Some(holder["containerID"].as_str()?.trim_start_matches("containerd://").to_owned());
        let count = status["restartCount"].as_u64().unwrap_or(0);
        self.restart_counts.entry(pod_uid.into()).or_insert((if is_first { count } else { 0 }, count)).1 = count;
        if status["state"]["running"].is_object() {
            self.ids.extend(id_of(status));
        }
        for ended in [&status["state"]["terminated"], &status["lastState"]["terminated"]] {
            let Some(id) = id_of(ended).filter(|id| !self.earlier_ids.contains(id)) else { continue };
            if is_first {
                self.earlier_ids.insert(id);
                continue;
            }
            if ended["reason"] == "OOMKilled" {
                self.oom_killed_ids.insert(id.clone());
            }
            self.ids.insert(id);
        }
    }

    pub fn restarts(&self) -> u64 {
        self.restart_counts.values().map(|(first, latest)| latest.saturating_sub(*first)).sum()
    }

    pub fn oom_kills(&self) -> u64 {
        self.oom_killed_ids.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::ContainerUsage;

    #[test]
    fn a_running_container_is_known_before_a_pod_status_shows_it() {
        let mut usage = NodeUsage::default();
        for (namespace, pod, container) in
            [("kube-system", "etcd-hub-control-plane", "etcd"), ("shop", "web-0", "app"), ("shop", "job", "ended")]
        {
            let name = ContainerName { namespace: namespace.into(), pod: pod.into(), container: container.into() };
            usage.names.insert(container.into(), name);
        }
        let running = ContainerUsage { memory_bytes: 1, cpu_seconds: 1.0, read_at: 1.0 };
        usage.containers = ["etcd", "app", "sandbox"].map(|id| (id.into(), running)).into();
        let owner = json!({"controller": true, "kind": "StatefulSet", "name": "web"});
        let mut index = ContainerIndex::default();
        index.add(&[json!({"metadata": {"namespace": "shop", "name": "web-0", "ownerReferences": [owner]}})]);
        index.add_running(&usage);
        let known =
            index.containers.iter().map(|(name, known)| (name.as_str(), known.is_control_plane, known.ids.len()));
        assert_eq!(Vec::from_iter(known), [("StatefulSet shop/web: app", false, 1), ("etcd", true, 1)]);
    }
}
