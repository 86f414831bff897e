//! Kills the processes of pods directly, without going through the API server or the kubelet.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};

use super::api::Resource;
use super::health::NodeComponent;
use super::snapshot::leases;
use super::{Cluster, Environment, HealthCheckDepth, Node, Power};
use crate::error::{Context, Result};
use crate::host::lock;
use crate::json::{items, text};
use crate::spec::Rule;

/// A pod whose process was killed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KilledPod {
    pub cluster: String,
    pub name: String,
}

impl Cluster {
    /// Sends SIGKILL to every running container of the selected pods. Returns how many there were.
    pub async fn kill(&self, namespace: &str, selector: &str) -> Result<usize> {
        let selected = &ListParams::default().labels(selector);
        let list = |client| async move { kube::Api::<Pod>::namespaced(client, namespace).list(selected).await };
        let pods = self.api.call(list).await.inconclusive("cannot list the pods to kill")?.items;
        let mut killed = 0;
        // A pod on a stopped node still has the status `running`.
        for node in self.running_nodes() {
            let is_on_node =
                |pod: &&Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) == Some(&node.hostname);
            let running: Vec<&str> = pods.iter().filter(is_on_node).flat_map(running_containers).collect();
            node.expect_kill(namespace, &pods).await?;
            let script = r#"for id; do ctr --namespace k8s.io tasks kill --signal SIGKILL "$id"; done"#;
            node.container.shell(script, &running).await.inconclusive("cannot kill")?;
            killed += running.len();
        }
        Ok(killed)
    }

    /// The number of log lines that match the extended regex `pattern`, by the pod's UID and the container's name.
    pub async fn count_log_lines(&self, pattern: &str) -> Result<HashMap<(String, String), u64>> {
        let mut counts = HashMap::new();
        for node in self.running_nodes() {
            let script = r#"cd /var/log/pods 2>/dev/null || exit 0; grep -rcsE --include='*.log' "$1" . || true"#;
            let files = node.container.shell(script, &[pattern]).await.inconclusive("cannot read the pods' logs")?;
            // Each line is ./NAMESPACE_POD_UID/CONTAINER/RESTART.log:COUNT.
            for line in files.lines() {
                if let [.., uid, container, _, count] = Vec::from_iter(line.split(['/', '_', ':']))[..] {
                    *counts.entry((uid.into(), container.into())).or_default() += count.parse::<u64>().unwrap_or(0);
                }
            }
        }
        Ok(counts)
    }
}

impl Environment {
    /// Sends SIGKILL to the process behind a connection that the proxy of `rule` sees as coming from `peer`. Returns
    /// its pod, if such a process was found.
    pub async fn kill_client(&self, rule: &Rule, peer: SocketAddr) -> Result<Option<KilledPod>> {
        // A connection from a pod on another node has that node's address as its source.
        let own = self.cluster(&rule.cluster)?;
        let has_peer = |cluster: &'_ Arc<Cluster>| cluster.nodes().iter().position(|node| peer.ip() == node.address);
        let found = self.clusters().find_map(|cluster| Some((cluster, &cluster.nodes()[has_peer(cluster)?])));
        let (client_cluster, node) = found.unwrap_or((own, own.control_plane()?));
        if node.power() != Power::Running {
            return Ok(None);
        }
        let (address, port) = (peer.ip().to_string(), peer.port().to_string());
        let pods = node.container.shell(include_str!("scripts/kill-client.sh"), &[&address, &port]).await;
        let pods = pods.environment("cannot kill a client")?;
        for pod in pods.lines().filter(|_| rule.free_leases) {
            leases::release_held_by(&client_cluster.api, pod).await?;
        }
        Ok(pods.lines().next().map(|name| KilledPod { cluster: client_cluster.name.clone(), name: name.into() }))
    }

    /// Deletes `pod` if a workload creates it again. The new pod starts without the kubelet's restart back-off.
    pub async fn replace_pod(&self, pod: &KilledPod) -> Result<()> {
        let (api, cannot) = (&self.cluster(&pod.cluster)?.api, || format!("cannot replace pod {}", pod.name));
        let (pods, named) = (Resource::built_in::<Pod>(true), format!("metadata.name={}", pod.name));
        let listed =
            api.objects(&pods, None).list(&ListParams::default().fields(&named)).await.inconclusive(cannot())?;
        // A StatefulSet's pod may have the same name in several namespaces.
        let [only] = items(&listed["items"]) else { return Ok(()) };
        if !["ReplicaSet", "StatefulSet", "DaemonSet"].contains(&text(&only["metadata"]["ownerReferences"][0]["kind"]))
        {
            return Ok(());
        }
        let at_once = DeleteParams::default().grace_period(0);
        match api.objects(&pods, Some(text(&only["metadata"]["namespace"]))).delete(&pod.name, &at_once).await {
            Err(error) if error.is(404) => Ok(()),
            deleted => deleted.inconclusive(cannot()),
        }
    }
}

impl Node {
    /// Tells the health check to expect a restart of the control plane components among `pods`. It checks them first,
    /// so that an earlier crash is still reported.
    async fn expect_kill(&self, namespace: &str, pods: &[Pod]) -> Result<()> {
        let component = |pod: &Pod| NodeComponent::of_pod(namespace, &pod.name_any(), &self.hostname);
        let components: Vec<NodeComponent> = pods.iter().filter_map(component).collect();
        if !components.is_empty() {
            self.check_health(HealthCheckDepth::Inside).await?;
        }
        for component in components {
            lock(&self.health).allow_restart(component, Instant::now());
        }
        Ok(())
    }
}

/// The containerd IDs of the pod's running containers.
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
