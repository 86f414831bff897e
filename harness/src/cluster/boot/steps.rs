//! Implements the individual actions of a boot. The parent module decides their order.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self, ContainerStatus, Pod, ServiceAccount};
use kube::api::{ListParams, PatchParams};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::cluster::api::Resource;
use crate::cluster::config::{self, PreloadedImages};
use crate::cluster::pki::CertificateAuthority;
use crate::cluster::saved::SavedCluster;
use crate::cluster::waiting::until;
use crate::cluster::{Api, Cluster, ClusterEndpoint, Environment, Node};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::text;
use crate::time_limits::Limit;

const SYSTEMD_TIMEOUT: Limit = Limit::seconds(120);
const CONTAINERD_TIMEOUT: Limit = Limit::seconds(60);
const FORWARDING_TIMEOUT: Limit = Limit::seconds(10);
const FORWARDING_POLL: Duration = Duration::from_millis(100);

pub(super) async fn launch_new(cluster: &Cluster) -> Result<()> {
    let node = cluster.control_plane()?;
    let root = CertificateAuthority::new("root", None)?;
    let serving = CertificateAuthority::new("serving", Some(&root))?;
    *lock(&cluster.endpoint) =
        ClusterEndpoint { server: node.server(), ca_certificate: serving.pair.certificate.clone() };
    launch(cluster, &root, &serving).await?;
    *lock(&node.root) = Some(Arc::new(root));
    Ok(())
}

pub(super) async fn launch_saved(cluster: &Cluster, saved: &SavedCluster) -> Result<()> {
    saved.restore(cluster)?;
    let root = cluster.root_ca()?;
    // This serving CA is a placeholder. The saved archive overwrites its certificate before the API server starts.
    launch(cluster, &root, &CertificateAuthority::new("serving", Some(&root))?).await
}

async fn launch(cluster: &Cluster, root: &CertificateAuthority, serving: &CertificateAuthority) -> Result<()> {
    let node = cluster.control_plane()?;
    let admin = root.client("hubspoke", Some("system:masters"))?;
    let kubeconfig = config::certificate_kubeconfig(&cluster.name, &node.host_server(), root, &admin);
    cluster.switch_to_new_node(&kubeconfig).await?;
    node.launch(&config::initial_files(node, root, serving)?, &cluster.required_images()).await
}

pub(super) async fn reapply_faults(env: &Environment, cluster: &Cluster) -> Result<()> {
    for fault in env.active_faults().on(&cluster.name) {
        fault.effect().reapply(env, cluster).await?;
    }
    Ok(())
}

/// Nothing may be executed in a node until systemd is up. On cgroup v2, a command that starts before systemd has left
/// the root cgroup stays in that cgroup. The root cgroup then cannot delegate its controllers, and the kubelet fails.
async fn wait_for_systemd(node: &Node) -> Result<()> {
    let is_up = |line: &str| line.contains("Reached target") && line.contains("Multi-User System");
    let timed_out = format!("systemd did not reach its multi-user target within {SYSTEMD_TIMEOUT}");
    Ok(timeout(SYSTEMD_TIMEOUT.get(), node.container.wait_for_line(is_up)).await.environment(timed_out)??)
}

pub(super) async fn wait_for_containerd(node: &Node) -> Result<PreloadedImages> {
    wait_for_systemd(node).await?;
    // Poll for the socket, because ctr would retry only once a second.
    let script = r#"timeout "$1" sh -c 'until [ -S /run/containerd/containerd.sock ]; do sleep 0.04; done' || true
        ctr --connect-timeout "$1" --namespace k8s.io images list --quiet"#;
    let listed = node.container.shell(script, &[&format!("{}s", CONTAINERD_TIMEOUT.get().as_secs())]).await;
    match node.container.down_reason().await? {
        Some(reason) => Err(Error::environment(format!("its container {reason}"))),
        None => Ok(PreloadedImages(listed?)),
    }
}

pub(super) async fn start_etcd_alone(node: &Node, preloaded: &PreloadedImages) -> Result<()> {
    let etcd = config::static_pod(node, "etcd", preloaded)?.file_in(config::MANIFESTS);
    node.container.upload(&[etcd, config::kubelet_file(preloaded)?]).await?;
    node.container.shell("systemctl restart kubelet", &[]).await?;
    until(node, "etcd to listen", || connects(node, &["127.0.0.1/2379"])).await
}

pub(super) async fn start_etcd_and_api_server(node: &Node, preloaded: &PreloadedImages) -> Result<()> {
    let mut files = config::static_pods(node, preloaded)?;
    files.push(config::kubelet_file(preloaded)?);
    node.container.upload(&files).await?;
    node.container.shell("systemctl restart kubelet", &[]).await?;
    tracing::debug!(node = node.kind_name, "kubelet started");
    until(node, "etcd and the API server to listen", || connects(node, &["127.0.0.1/2379", "127.0.0.1/6443"])).await?;
    check_published_port(node).await
}

/// Checks that the API server's published port is reachable from this process. The server already listens, so the wait
/// is only for an engine that forwards ports from a virtual machine.
async fn check_published_port(node: &Node) -> Result<()> {
    let connect = async {
        while TcpStream::connect((Ipv4Addr::LOCALHOST, node.port)).await.is_err() {
            sleep(FORWARDING_POLL).await;
        }
    };
    timeout(FORWARDING_TIMEOUT.get(), connect).await.map_err(|_| {
        Error::environment(format!(
            "its API server listens, but not at 127.0.0.1:{} here: the engine has another loopback, as when hubspoke runs \
             in a dev container. Start that container with `--network host`, or give it an engine of its own",
            node.port
        ))
    })
}

/// Starts the remaining static pods, now that the API server accepts connections. The kubelet is restarted to reset its
/// long back-off.
pub(super) async fn start_other_static_pods(node: &Node) -> Result<()> {
    let script = r#"mv "$1"/* /etc/kubernetes/manifests; systemctl restart kubelet"#;
    node.container.shell(script, &[config::LATE_PODS]).await?;
    Ok(())
}

pub(super) async fn disconnect_kubelet(node: &Node) -> Result<()> {
    let script = "cd /etc/kubernetes; sed -i.connected s/127.0.0.1:6443/127.0.0.1:1/ kubelet.conf";
    node.container.shell(script, &[]).await?;
    Ok(())
}

pub(super) async fn reconnect_kubelet(node: &Node) -> Result<()> {
    node.container.shell("cd /etc/kubernetes; mv kubelet.conf.connected kubelet.conf", &[]).await?;
    Ok(())
}

pub(super) async fn install_addons(cluster: &Cluster, node: &Node, preloaded: &PreloadedImages) -> Result<()> {
    let mut addons = config::addons(node, preloaded)?;
    addons.push(config::cluster_info(&cluster.endpoint()));
    for object in addons {
        until(node, "the cluster's addons to be accepted", || apply(&cluster.api, &object)).await?;
    }
    Ok(())
}

pub(super) async fn label_node(node: &Node, api: &Api) -> Result<()> {
    let role = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    let nodes = api.objects(&Resource::built_in::<v1::Node>(false), None);
    let label =
        || async { nodes.merge(&node.hostname, None, &PatchParams::default(), &role).await.environment("node") };
    until(node, "the kubelet to register", label).await
}

/// Installs the default storage provisioner, if the node image has one.
pub(super) async fn install_storage(node: &Node) -> Result<()> {
    let script = r#"[ ! -s "$1" ] || kubectl --kubeconfig /etc/kubernetes/admin.conf apply -f "$1""#;
    node.container.shell(script, &["/kind/manifests/default-storage.yaml"]).await?;
    Ok(())
}

pub async fn apply(api: &Api, object: &Value) -> Result<()> {
    let kind = text(&object["kind"]);
    let resource = api.resource(text(&object["apiVersion"]), kind).await.environment(kind)?;
    let resource = resource.ok_or_else(|| Error::environment(format!("{kind} is not served")))?;
    api.objects_in_namespace_of(&resource, object)
        .apply(text(&object["metadata"]["name"]), object)
        .await
        .environment(kind)?;
    Ok(())
}

pub async fn wait_for_api(node: &Node, api: &Api) -> Result<()> {
    until(node, "the API server", || async { api.get_text("/readyz").await.environment("/readyz") }).await
}

/// Waits for cluster DNS. A ready CoreDNS pod shows that the controller manager and the scheduler work, and a reachable
/// Service shows that kube-proxy and the pod network do. After a restart the API still has the old pod statuses, so
/// only a container that started after `since` counts.
pub async fn wait_for_dns(node: &Node, api: &Api, since: Option<Timestamp>) -> Result<()> {
    until(node, "CoreDNS", || dns_is_ready(api, since)).await?;
    until(node, "the DNS Service", || connects(node, &["10.96.0.10/53"])).await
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
async fn connects(node: &Node, targets: &[&str]) -> Result<()> {
    node.container.shell(include_str!("../scripts/connects.sh"), targets).await?;
    Ok(())
}
