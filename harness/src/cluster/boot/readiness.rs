//! Waits until a booting node works: its API server responds, and its pods have addresses, Services and DNS.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{self, ContainerStatus, Pod, ServiceAccount};
use kube::api::ListParams;

use crate::cluster::api::Resource;
use crate::cluster::waiting::{POLL, until};
use crate::cluster::{Api, Cluster, Node, NodeRole};
use crate::error::{Context, Error, Result};
use crate::json::{is_ready, items, text};
use crate::spec::KubernetesComponent;

const DNS_SERVICE: &str = "10.96.0.10/53";
const CONTROLLER_MANAGER_PORT: &str = "127.0.0.1/10257";
const NOT_READY_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// After a restart the API still has the old statuses, so only one from after `since` counts.
pub async fn wait_until_ready(node: &Node, api: &Api, since: Option<Timestamp>) -> Result<()> {
    match node.role {
        NodeRole::ControlPlane => wait_for_dns(node, api, since).await,
        NodeRole::Worker(_) => {
            until(node, "its Node to be ready", || is_schedulable(node, api, since)).await?;
            until(node, "the DNS Service", || connects(node, &[DNS_SERVICE])).await
        }
        NodeRole::ApiOnly => {
            until(node, "the controller manager", || connects(node, &[CONTROLLER_MANAGER_PORT])).await?;
            // The user's list of controllers may lack the one that creates ServiceAccounts.
            if node.settings.flag(KubernetesComponent::ControllerManager, "controllers").is_some() {
                return Ok(());
            }
            until(node, "the default ServiceAccount", || has_default_account(api)).await
        }
    }
}

/// A worker waits for as long as the control plane's own boot does, because that boot's failure ends the worker's.
pub(super) async fn wait_for_api_from(cluster: &Cluster, node: &Node) -> Result<()> {
    if !node.role.is_worker() || cluster.is_running() {
        return wait_for_api(cluster.control_plane()?, &cluster.api).await;
    }
    while cluster.api.get_text("/readyz").await.is_err() {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

async fn is_schedulable(node: &Node, api: &Api, since: Option<Timestamp>) -> Result<()> {
    if let Some(since) = since {
        let leases = api.objects(&Resource::built_in::<Lease>(true), Some("kube-node-lease"));
        let lease = leases.get(&node.hostname).await.environment("its Lease")?;
        if !text(&lease["spec"]["renewTime"]).parse().is_ok_and(|renewed: Timestamp| renewed >= since) {
            return Err(Error::environment("its kubelet has not renewed its Lease"));
        }
    }
    let nodes = api.objects(&Resource::built_in::<v1::Node>(false), None);
    let object = nodes.get(&node.hostname).await.environment("its Node")?;
    let is_tainted =
        items(&object["spec"]["taints"]).iter().any(|taint| NOT_READY_TAINTS.contains(&text(&taint["key"])));
    if is_tainted || !is_ready(&object) {
        return Err(Error::environment("it is not ready"));
    }
    Ok(())
}

pub async fn wait_for_api(node: &Node, api: &Api) -> Result<()> {
    until(node, "the API server", || async { api.get_text("/readyz").await.environment("/readyz") }).await
}

/// Waits for cluster DNS. A ready CoreDNS pod shows that the controller manager and the scheduler work, and a reachable
/// Service shows that kube-proxy and the pod network do.
async fn wait_for_dns(node: &Node, api: &Api, since: Option<Timestamp>) -> Result<()> {
    until(node, "CoreDNS", || dns_is_ready(api, since)).await?;
    until(node, "the DNS Service", || connects(node, &[DNS_SERVICE])).await
}

async fn dns_is_ready(api: &Api, since: Option<Timestamp>) -> Result<()> {
    let dns = &ListParams::default().labels("k8s-app=kube-dns");
    let pods = api.call(|client| async move { kube::Api::<Pod>::namespaced(client, "kube-system").list(dns).await });
    let mut statuses = Vec::new();
    for pod in pods.await.environment("pods")? {
        statuses.extend(pod.status.unwrap_or_default().container_statuses.unwrap_or_default());
    }
    if !statuses.iter().any(|status| status.ready && has_started(status, since)) {
        return Err(Error::environment("its pod is not ready"));
    }
    has_default_account(api).await
}

async fn has_default_account(api: &Api) -> Result<()> {
    let accounts = api.objects(&Resource::built_in::<ServiceAccount>(true), Some("default"));
    accounts.get("default").await.environment("default account")?;
    Ok(())
}

fn has_started(status: &ContainerStatus, since: Option<Timestamp>) -> bool {
    let Some(started) = status.state.as_ref().and_then(|state| state.running.as_ref()?.started_at.as_ref()) else {
        return false;
    };
    since.is_none_or(|since| started.0.as_second() >= since.as_second())
}

/// Checks from inside the node that each target, written `ADDRESS/PORT`, accepts a connection.
pub(super) async fn connects(node: &Node, targets: &[&str]) -> Result<()> {
    node.container.shell(include_str!("../scripts/connects.sh"), targets).await?;
    Ok(())
}
