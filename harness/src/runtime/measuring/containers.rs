//! Remembers, from lists of a cluster's pods, which workload each container ID belongs to, and which containers restarted.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::json::{text, uid, workload_of};
use crate::observe::container_statuses;

#[derive(Default)]
pub struct ContainerIndex {
    /// By the container's name in the report.
    pub containers: BTreeMap<String, KnownContainer>,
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
            for status in container_statuses(pod) {
                let name = text(&status["name"]);
                let name = if is_control_plane { name.into() } else { format!("{}: {name}", workload_of(pod)) };
                let known = self.containers.entry(name).or_default();
                known.is_control_plane = is_control_plane;
                known.add(uid(pod), status, is_first);
            }
        }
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
