//! Kills the processes of pods, behind the kubelet's back.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;

use super::health::Part;
use super::snapshot::leases;
use super::{Cluster, Environment, HealthCheckDepth, Node, Power};
use crate::error::{Context, Result};
use crate::host::lock;
use crate::spec::Rule;

impl Cluster {
    /// Sends SIGKILL to every running container of the selected pods. Returns how many there were.
    pub async fn kill(&self, namespace: &str, selector: &str) -> Result<usize> {
        let selected = &ListParams::default().labels(selector);
        let list = |client| async move { kube::Api::<Pod>::namespaced(client, namespace).list(selected).await };
        let pods = self.api.call(list).await.inconclusive("cannot list the pods to kill")?.items;
        let running: Vec<&str> = pods.iter().flat_map(running_containers).collect();
        self.control_plane()?.excuse_killing(namespace, &pods).await?;
        let script = r#"for id; do ctr --namespace k8s.io tasks kill --signal SIGKILL "$id"; done"#;
        self.control_plane()?.container.shell(script, &running).await.inconclusive("cannot kill")?;
        Ok(running.len())
    }
}

impl Environment {
    /// Sends SIGKILL to the process whose connection the proxy with `rule` sees come from `peer`. Returns whether there
    /// was one.
    pub async fn kill_client(&self, rule: &Rule, peer: SocketAddr) -> Result<bool> {
        // A pod of another cluster comes with its node's address.
        let is_there = |cluster: &&Arc<Cluster>| cluster.nodes().first().is_some_and(|node| peer.ip() == node.address);
        let home = self.clusters().find(is_there).unwrap_or(self.cluster(&rule.cluster)?);
        let node = home.control_plane()?;
        if node.power() != Power::Running {
            return Ok(false);
        }
        let (address, port) = (peer.ip().to_string(), peer.port().to_string());
        let pods = node.container.shell(include_str!("scripts/kill-client.sh"), &[&address, &port]).await;
        let pods = pods.environment("cannot kill a client")?;
        for pod in pods.lines().filter(|_| rule.free_leases) {
            leases::free_those_of(&home.api, pod).await?;
        }
        Ok(!pods.is_empty())
    }
}

impl Node {
    /// Where `pods` are of the control plane, their end is no trouble. An earlier end of theirs still is.
    async fn excuse_killing(&self, namespace: &str, pods: &[Pod]) -> Result<()> {
        let part = |pod: &Pod| Part::of_pod(namespace, &pod.name_any(), &self.hostname);
        let parts: Vec<Part> = pods.iter().filter_map(part).collect();
        if !parts.is_empty() {
            self.check_health(HealthCheckDepth::Inside).await?;
        }
        for part in parts {
            lock(&self.health).excuse(part, Instant::now());
        }
        Ok(())
    }
}

/// Their ids, as containerd knows them.
fn running_containers(pod: &Pod) -> Vec<&str> {
    let mut ids = Vec::new();
    for status in pod.status.iter().flat_map(|status| &status.container_statuses).flatten() {
        let is_running = status.state.as_ref().is_some_and(|state| state.running.is_some());
        if is_running && let Some(id) = &status.container_id {
            ids.push(id.trim_start_matches("containerd://"));
        }
    }
    ids
}
