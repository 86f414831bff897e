//! From no container to a cluster whose pods get addresses, Services and DNS.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self, ContainerStatus, Pod, ServiceAccount};
use kube::api::{ListParams, PatchParams};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::backup::Backup;
use super::config::{self, Preloaded};
use super::health::Part;
use super::pki::CertificateAuthority;
use super::waiting::until;
use super::{Api, Cluster, Endpoint, Environment, Node};
use crate::cluster::api::Resource;
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::text;
use crate::time_limits::Limit;

const SYSTEMD_TIMEOUT: Limit = Limit::seconds(120);
const CONTAINERD_TIMEOUT: Limit = Limit::seconds(60);
const FORWARDING_TIMEOUT: Limit = Limit::seconds(10);
const FORWARDING_POLL: Duration = Duration::from_millis(100);

/// Boots with empty storage and new authorities, and loads the cluster's images meanwhile.
pub(super) async fn create(env: &Environment, cluster: &Cluster) -> Result<()> {
    let node = cluster.control_plane()?;
    let actions = async {
        launch(cluster, CertificateAuthority::new("root", None)?).await?;
        env.save()?;
        let preloaded = wait_for_containerd(node).await?;
        renew_faults(env, cluster).await?;
        cluster.load_proxy().await?;
        let images = cluster.wanted();
        tokio::try_join!(set_up_kubernetes(cluster, &preloaded, None), cluster.load(&images))?;
        node.mark_running(&[]).await
    };
    explained(cluster, actions.await).await
}

/// Boots a new node with the data, the authorities and the version of `backup`.
pub(super) async fn restore(env: &Environment, cluster: &Cluster, backup: &Backup) -> Result<()> {
    let node = cluster.control_plane()?;
    let began = Timestamp::now();
    let actions = async {
        *lock(&node.image) = backup.image.clone();
        launch(cluster, CertificateAuthority::restore(backup.root.clone())?).await?;
        *lock(&cluster.endpoint) = backup.endpoint.clone();
        env.save()?;
        let preloaded = wait_for_containerd(node).await?;
        renew_faults(env, cluster).await?;
        node.unpack_copy(&backup.archive).await?;
        // The pods exist already, and one that finds no image goes into a back-off.
        cluster.load(&cluster.wanted()).await?;
        start_etcd_alone(node, &preloaded).await?;
        backup.raise_revision(node).await?;
        set_up_kubernetes(cluster, &preloaded, Some(began)).await?;
        node.mark_running(&[]).await
    };
    explained(cluster, actions.await).await
}

/// Boots a node that was stopped.
pub(super) async fn start(env: &Environment, cluster: &Cluster) -> Result<()> {
    let node = cluster.control_plane()?;
    let began = Timestamp::now();
    let actions = async {
        node.container.start().await?;
        wait_for_containerd(node).await?;
        renew_faults(env, cluster).await?;
        wait_for_api(node, &cluster.api).await?;
        wait_for_workloads(node, &cluster.api, Some(began)).await?;
        // This time they started beside the API server and not after it, and may yet give up on it.
        node.mark_running(&[Part::ControllerManager, Part::Scheduler]).await
    };
    explained(cluster, actions.await).await
}

pub(super) async fn explained<T>(cluster: &Cluster, booted: Result<T>) -> Result<T> {
    let Err(error) = booted else { return booted };
    let log = cluster.control_plane()?.boot_log().await;
    Err(Error::environment(format!("cluster {} did not boot: {error}\n{log}", cluster.name)))
}

/// With new authorities beside `root`.
pub(super) async fn launch(cluster: &Cluster, root: CertificateAuthority) -> Result<()> {
    let node = cluster.control_plane()?;
    let serving = CertificateAuthority::new("serving", Some(&root))?;
    let admin = root.client("hubspoke", Some("system:masters"))?;
    let kubeconfig = config::certificate_kubeconfig(&cluster.name, &node.host_server(), &root, &admin);
    cluster.adopt(&kubeconfig, Endpoint { server: node.server(), authority: serving.pair.certificate.clone() }).await?;
    node.launch(&config::initial_files(node, &root, &serving)?, &cluster.wanted()).await?;
    *lock(&node.root) = Some(Arc::new(root));
    Ok(())
}

async fn renew_faults(env: &Environment, cluster: &Cluster) -> Result<()> {
    for fault in env.active_faults().on(&cluster.name) {
        fault.effect().renew(env, cluster).await?;
    }
    Ok(())
}

/// On cgroup v2, a command that runs before systemd has moved itself stays in the root cgroup. That can then hand no
/// controller down, and the kubelet fails. So nothing may run in a node until systemd says that it is up.
async fn wait_for_systemd(node: &Node) -> Result<()> {
    let is_up = |line: &str| line.contains("Reached target") && line.contains("Multi-User System");
    let late = format!("systemd did not reach its multi-user target within {SYSTEMD_TIMEOUT}");
    Ok(timeout(SYSTEMD_TIMEOUT.get(), node.container.wait_for_line(is_up)).await.environment(late)??)
}

pub(super) async fn wait_for_containerd(node: &Node) -> Result<Preloaded> {
    wait_for_systemd(node).await?;
    // ctr itself would try again only after a second.
    let script = r#"timeout "$1" sh -c 'until [ -S /run/containerd/containerd.sock ]; do sleep 0.04; done' || true
        ctr --connect-timeout "$1" --namespace k8s.io images list --quiet"#;
    let listed = node.container.shell(script, &[&format!("{}s", CONTAINERD_TIMEOUT.get().as_secs())]).await;
    match node.container.trouble().await? {
        Some(trouble) => Err(Error::environment(format!("its container {trouble}"))),
        None => Ok(Preloaded(listed?)),
    }
}

/// `since` is as for [`wait_for_workloads`].
async fn set_up_kubernetes(cluster: &Cluster, preloaded: &Preloaded, since: Option<Timestamp>) -> Result<()> {
    let node = cluster.control_plane()?;
    start_etcd_and_api_server(node, preloaded).await?;
    start_other_static_pods(node).await?;
    wait_for_api(node, &cluster.api).await?;
    install_addons(cluster, node, preloaded).await?;
    label_node(node, &cluster.api).await?;
    install_storage(node).await?;
    wait_for_workloads(node, &cluster.api, since).await
}

async fn start_etcd_alone(node: &Node, preloaded: &Preloaded) -> Result<()> {
    let etcd = config::static_pod(node, "etcd", preloaded)?.file_in(config::MANIFESTS);
    node.container.upload(&[etcd, config::kubelet_file(preloaded)?]).await?;
    node.container.shell("systemctl restart kubelet", &[]).await?;
    until(node, "etcd to listen", || connects(node, &["127.0.0.1/2379"])).await
}

pub(super) async fn start_etcd_and_api_server(node: &Node, preloaded: &Preloaded) -> Result<()> {
    let mut files = config::static_pods(node, preloaded)?;
    files.push(config::kubelet_file(preloaded)?);
    node.container.upload(&files).await?;
    node.container.shell("systemctl restart kubelet", &[]).await?;
    tracing::debug!(node = node.kind_name, "kubelet started");
    until(node, "etcd and the API server to listen", || connects(node, &["127.0.0.1/2379", "127.0.0.1/6443"])).await?;
    check_port_is_ours(node).await
}

/// The API server listens by now, so only an engine that forwards its ports from a virtual machine needs a moment.
async fn check_port_is_ours(node: &Node) -> Result<()> {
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

/// By now a client is kept waiting, not refused. The kubelet is deep in its back-off, and a new one is not.
pub(super) async fn start_other_static_pods(node: &Node) -> Result<()> {
    let script = r#"mv "$1"/* /etc/kubernetes/manifests; systemctl restart kubelet"#;
    node.container.shell(script, &[config::LATE_PODS]).await?;
    Ok(())
}

async fn install_addons(cluster: &Cluster, node: &Node, preloaded: &Preloaded) -> Result<()> {
    let mut addons = config::addons(node, preloaded)?;
    addons.push(config::cluster_info(&cluster.endpoint()));
    for object in addons {
        until(node, "the cluster's addons to be accepted", || apply(&cluster.api, &object)).await?;
    }
    Ok(())
}

async fn label_node(node: &Node, api: &Api) -> Result<()> {
    let role = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    let nodes = api.objects(&Resource::built_in::<v1::Node>(false), None);
    let label =
        || async { nodes.merge(&node.hostname, None, &PatchParams::default(), &role).await.environment("node") };
    until(node, "the kubelet to register", label).await
}

/// If the node image has a provisioner.
async fn install_storage(node: &Node) -> Result<()> {
    let script = r#"[ ! -s "$1" ] || kubectl --kubeconfig /etc/kubernetes/admin.conf apply -f "$1""#;
    node.container.shell(script, &["/kind/manifests/default-storage.yaml"]).await?;
    Ok(())
}

pub(super) async fn apply(api: &Api, object: &Value) -> Result<()> {
    let kind = text(&object["kind"]);
    let resource = api.resource(text(&object["apiVersion"]), kind).await.environment(kind)?;
    let resource = resource.ok_or_else(|| Error::environment(format!("{kind} is not served")))?;
    api.objects_beside(&resource, object).apply(text(&object["metadata"]["name"]), object).await.environment(kind)?;
    Ok(())
}

pub(super) async fn wait_for_api(node: &Node, api: &Api) -> Result<()> {
    until(node, "the API server", || async { api.get_text("/readyz").await.environment("/readyz") }).await
}

/// A running CoreDNS proves the controller manager and the scheduler; its Service, kube-proxy and the pod network.
/// After a restart the API still holds the old statuses, so only a container started `since` counts.
pub(super) async fn wait_for_workloads(node: &Node, api: &Api, since: Option<Timestamp>) -> Result<()> {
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

/// Each target is `ADDRESS/PORT`.
async fn connects(node: &Node, targets: &[&str]) -> Result<()> {
    node.container.shell(include_str!("scripts/connects.sh"), targets).await?;
    Ok(())
}
