//! Upgrades a cluster in place, in kubeadm's order: first the API server, then the rest of the control plane, and then
//! one worker after another.
//!
//! The binaries and images come from the node image of the new version. etcd, CoreDNS and containerd are not upgraded.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{self, Pod};
use serde_json::Value;
use tokio_util::io::StreamReader;

use super::components::KubeletStart;
use super::config::{self, PreloadedImages};
use super::health::NodeComponent;
use super::node_image::NodeImage;
use super::waiting::until;
use super::{Cluster, Environment, Node, NodeRole, boot};
use crate::cluster::api::Resource;
use crate::docker::{Container, ContainerFile, Image};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::{is_ready, items, text};
use crate::spec::KubernetesVersion;

const API_SERVER: &str = "kube-apiserver";
const UPGRADED: [&str; 4] = [API_SERVER, "kube-controller-manager", "kube-scheduler", "kube-proxy"];
/// The directory for the new binaries and images, both in the nodes and in the container that they are copied from.
const STAGING_DIR: &str = "/var/hubspoke-upgrade";

impl Environment {
    /// Returns the API server's downtime: from stopping the old one until the new one was ready.
    pub async fn upgrade(&self, cluster: &str, version: KubernetesVersion, image: Image) -> Result<Duration> {
        let cluster = self.cluster(cluster)?;
        cluster.begin_epoch();
        stage(cluster, version, &image).await.map_err(|error| error.within("cannot get the new programs"))?;
        let mut outage = Duration::ZERO;
        for node in cluster.nodes() {
            lock(&node.health).suspend();
            let replaced = replace(cluster, node, version).await;
            // A new kubelet may restart any container, at any time.
            let mut pods = NodeComponent::ALL.to_vec();
            pods.retain(|component| ![NodeComponent::Containerd, NodeComponent::Kubelet].contains(component));
            let monitoring = node.mark_running(&pods).await;
            outage += match replaced {
                Ok(outage) => outage,
                Err(error @ Error::Input(_)) => return Err(error),
                Err(error) => return Err(Error::environment(format!("{error}\n{}", node.boot_log().await))),
            };
            monitoring?;
            *lock(&node.image) = NodeImage { image: image.clone(), kubernetes: Some(version), expected: Some(version) };
        }
        self.save()?;
        Ok(outage)
    }
}

/// Copies the new binaries and images into every node, without activating them.
async fn stage(cluster: &Cluster, version: KubernetesVersion, image: &Image) -> Result<()> {
    let Node { container, kind_name, run_network, .. } = cluster.control_plane()?;
    let source = Container { engine: container.engine.clone(), name: format!("{kind_name}-upgrade") };
    source.create_builder(&run_network.sandbox, &image.id, "/var").await?;
    source.upload(&[ContainerFile::new("/mount-image.sh", include_str!("../../node/boot/mount-image.sh"))]).await?;
    source.start().await?;
    let arguments = [&[STAGING_DIR][..], &UPGRADED].concat();
    let images = PreloadedImages(source.shell(include_str!("scripts/export-components.sh"), &arguments).await?);
    images.check_version(version, &image.reference)?;
    for node in cluster.nodes() {
        let programs = StreamReader::new(Box::pin(source.download(STAGING_DIR)));
        let import = include_str!("scripts/import-components.sh");
        node.container.shell_with_input(import, &[STAGING_DIR], Some(programs)).await?;
        *lock(&node.preloaded) = images.clone();
    }
    Ok(source.remove().await?)
}

/// Returns how long the node's API server was down.
async fn replace(cluster: &Cluster, node: &Node, version: KubernetesVersion) -> Result<Duration> {
    let mut outage = Duration::ZERO;
    if !node.role.is_worker() {
        let began = Instant::now();
        node.start_components(KubeletStart::KeepRunning, |component| component.name == API_SERVER).await?;
        until(node, "the new API server", || check_api_server_version(cluster, version)).await?;
        boot::wait_for_api(node, &cluster.api).await?;
        outage = began.elapsed();
    }
    let install = r#"systemctl stop kubelet; mv "$1"/kube* /usr/bin; mv "$1/version" /kind; rmdir "$1""#;
    node.container.shell(install, &[STAGING_DIR]).await?;
    node.start_components(KubeletStart::Restart, |component| UPGRADED[1..].contains(&component.name.as_str())).await?;
    if node.role != NodeRole::ApiOnly {
        wait_for_new_pods(cluster, node, version).await?;
    }
    boot::wait_for_api(node, &cluster.api).await?;
    boot::wait_until_ready(node, &cluster.api, None).await?;
    Ok(outage)
}

async fn wait_for_new_pods(cluster: &Cluster, node: &Node, version: KubernetesVersion) -> Result<()> {
    until(node, "the new kubelet", || check_kubelet_version(cluster, node, version)).await?;
    for component in config::components(node)? {
        let name = component.name.as_str();
        until(node, &format!("the new kubelet's {name}"), || check_pod_adopted(cluster, node, name)).await?;
        if UPGRADED.contains(&name) {
            until(node, &format!("the new {name}"), || check_pod_upgraded(cluster, node, name)).await?;
        }
    }
    Ok(())
}

async fn check_api_server_version(cluster: &Cluster, version: KubernetesVersion) -> Result<()> {
    let response = cluster.api.get_text("/version").await.environment("/version")?;
    let response: Value = serde_json::from_str(&response).environment("/version")?;
    expect_version(&response["gitVersion"], version)
}

async fn check_kubelet_version(cluster: &Cluster, node: &Node, version: KubernetesVersion) -> Result<()> {
    let nodes = cluster.api.objects(&Resource::built_in::<v1::Node>(false), None);
    let node = nodes.get(&node.hostname).await.environment("node")?;
    expect_version(&node["status"]["nodeInfo"]["kubeletVersion"], version)?;
    expect_ready(&node)
}

/// Checks that the new kubelet runs a static pod. It may compute a different hash for the pod and then replace it, and
/// until then the API shows the old pod as ready.
async fn check_pod_adopted(cluster: &Cluster, node: &Node, component: &str) -> Result<()> {
    let node = &node.hostname;
    let name = format!("{component}-{node}");
    let wanted = cluster
        .api
        .get_text(&format!("/api/v1/nodes/{node}/proxy/pods"))
        .await
        .environment("cannot list the kubelet's pods")?;
    let wanted: Value = serde_json::from_str(&wanted).environment("cannot list the kubelet's pods")?;
    let pods = cluster.api.objects(&Resource::built_in::<Pod>(true), Some("kube-system"));
    let shown = pods.get(&name).await.environment("cannot get its pod")?;
    let hash = &shown["metadata"]["annotations"]["kubernetes.io/config.hash"];
    if !items(&wanted["items"]).iter().any(|pod| pod["metadata"]["uid"] == *hash) {
        return Err(Error::environment("its pod still belongs to the old kubelet"));
    }
    expect_ready(&shown)
}

async fn check_pod_upgraded(cluster: &Cluster, node: &Node, component: &str) -> Result<()> {
    let pods = cluster.api.objects(&Resource::built_in::<Pod>(true), Some("kube-system"));
    let pod = pods.get(&format!("{component}-{}", node.hostname)).await.environment("cannot get its pod")?;
    let image = text(&pod["spec"]["containers"][0]["image"]);
    if image != node.preloaded().find(component)? {
        return Err(Error::environment(format!("its pod still has {image}")));
    }
    expect_ready(&pod)
}

fn expect_version(seen: &Value, version: KubernetesVersion) -> Result<()> {
    if text(seen).starts_with(&format!("v{version}.")) {
        return Ok(());
    }
    Err(Error::environment(format!("its version is {seen}")))
}

fn expect_ready(object: &Value) -> Result<()> {
    if is_ready(object) {
        return Ok(());
    }
    Err(Error::environment("it is not ready"))
}
