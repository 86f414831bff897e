//! Implements the actions of a boot that change a node. The parent module decides their order.

use std::net::Ipv4Addr;
use std::time::Duration;

use k8s_openapi::api::core::v1;
use kube::api::PatchParams;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::readiness::connects;
use crate::cluster::api::Resource;
use crate::cluster::components::KubeletStart;
use crate::cluster::config::{self, PreloadedImages, StartOrder};
use crate::cluster::node_image::NodeImage;
use crate::cluster::pki::CertificateAuthority;
use crate::cluster::waiting::until;
use crate::cluster::{Api, Cluster, Environment, Node, Power};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::text;
use crate::time_limits::Limit;

const SYSTEMD_TIMEOUT: Limit = Limit::seconds(120);
const CONTAINERD_TIMEOUT: Limit = Limit::seconds(60);
const FORWARDING_TIMEOUT: Limit = Limit::seconds(10);
const FORWARDING_POLL: Duration = Duration::from_millis(100);

pub(super) async fn launch(cluster: &Cluster, node: &Node, serving: &CertificateAuthority) -> Result<()> {
    let root = cluster.root_ca()?;
    let files = match node.role.is_worker() {
        true => config::worker_files(node, &root)?,
        false => config::control_plane_files(node, &root, serving)?,
    };
    node.launch(&files, &cluster.images_for(node)).await
}

pub(super) async fn reapply_faults(env: &Environment, cluster: &Cluster, node: &Node) -> Result<()> {
    for fault in env.active_faults().on(&cluster.name) {
        fault.effect().reapply(env, cluster, node).await?;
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

pub(super) async fn wait_for_containerd(node: &Node) -> Result<()> {
    wait_for_systemd(node).await?;
    // Poll for the socket, because ctr would retry only once a second.
    let script = r#"timeout "$1" sh -c 'until [ -S /run/containerd/containerd.sock ]; do sleep 0.04; done' || true
        ctr --connect-timeout "$1" --namespace k8s.io images list --quiet"#;
    let listed = node.container.shell(script, &[&format!("{}s", CONTAINERD_TIMEOUT.get().as_secs())]).await;
    if let Some(reason) = node.container.down_reason().await? {
        return Err(Error::environment(format!("its container {reason}")));
    }
    let images = PreloadedImages(listed?);
    // A stopped node starts its components by itself, and after an upgrade it has the images of several versions.
    if node.power() != Power::Stopped {
        let NodeImage { image, expected, .. } = node.image();
        expected.map_or(Ok(()), |version| images.check_version(version, &image.reference))?;
        *lock(&node.preloaded) = images;
    }
    Ok(())
}

pub(super) async fn tag_addon_images(node: &Node) -> Result<()> {
    node.container.shell(include_str!("../scripts/tag-addon-images.sh"), &[]).await?;
    Ok(())
}

pub(super) async fn start_etcd_alone(node: &Node) -> Result<()> {
    node.start_components(KubeletStart::Restart, |component| component.name == "etcd").await?;
    until(node, "etcd to listen", || connects(node, &["127.0.0.1/2379"])).await
}

pub(super) async fn start_etcd_and_api_server(node: &Node) -> Result<()> {
    node.start_components(KubeletStart::Restart, |component| component.order == StartOrder::First).await?;
    tracing::debug!(node = node.container.name, "started etcd and the API server");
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

pub(super) async fn start_other_components(node: &Node) -> Result<()> {
    node.start_components(KubeletStart::Restart, |component| component.order == StartOrder::AfterApiServer).await
}

pub(super) async fn disconnect_kubelet(node: &Node) -> Result<()> {
    let script = "cd /etc/kubernetes; sed -E -i.connected 's/:644[34]/:1/' kubelet.conf";
    node.container.shell(script, &[]).await?;
    Ok(())
}

pub(super) async fn reconnect_kubelet(node: &Node) -> Result<()> {
    node.container.shell("cd /etc/kubernetes; mv kubelet.conf.connected kubelet.conf", &[]).await?;
    Ok(())
}

pub(super) async fn install_addons(cluster: &Cluster, node: &Node) -> Result<()> {
    for object in config::addons(node, &node.preloaded(), &cluster.endpoint())? {
        until(node, "the cluster's addons to be accepted", || apply(&cluster.api, &object)).await?;
    }
    Ok(())
}

/// Waits for the node's Node object, and gives it its pod subnet and its role.
pub(super) async fn label_node(node: &Node, api: &Api) -> Result<()> {
    let mut patch = json!({"spec": {"podCIDR": node.pod_subnet(), "podCIDRs": [node.pod_subnet()]}});
    if !node.role.is_worker() {
        patch["metadata"] = json!({"labels": {"node-role.kubernetes.io/control-plane": ""}});
    }
    let nodes = api.objects(&Resource::built_in::<v1::Node>(false), None);
    let label =
        || async { nodes.merge(&node.hostname, None, &PatchParams::default(), &patch).await.environment("node") };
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
