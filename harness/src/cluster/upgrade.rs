//! Upgrades a node in place, in kubeadm's order: first the API server, then the other components and the kubelet.
//!
//! The binaries and images come from the node image of the new version. etcd, CoreDNS and containerd are not upgraded.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{self, Pod};
use serde_json::Value;
use tokio_util::io::StreamReader;

use super::config::{self, LATE_PODS, PreloadedImages};
use super::health::NodeComponent;
use super::node_image::NodeImage;
use super::proxy::PROXY;
use super::waiting::until;
use super::{Cluster, Environment, Node, boot};
use crate::cluster::api::Resource;
use crate::docker::{Container, Image};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::{items, text};
use crate::spec::KubernetesVersion;

const API_SERVER: &str = "kube-apiserver";
const COMPONENTS: [&str; 4] = [API_SERVER, "kube-controller-manager", "kube-scheduler", "kube-proxy"];
/// The directory for the new binaries and images, both in the node and in the container that they are copied from.
const STAGING_DIR: &str = "/var/hubspoke-upgrade";

impl Environment {
    /// Returns the API server's downtime: from stopping the old one until the new one was ready.
    pub async fn upgrade(&self, cluster: &str, version: KubernetesVersion, image: Image) -> Result<Duration> {
        let cluster = self.cluster(cluster)?;
        let node = cluster.control_plane()?;
        let images = stage(node, &image).await.map_err(|error| error.within("cannot get the new programs"))?;

        lock(&node.health).suspend();
        let replaced = replace(cluster, version, &images).await;
        // A new kubelet may restart any container, at any time.
        let pods = [
            NodeComponent::Etcd,
            NodeComponent::ApiServer,
            NodeComponent::Proxy,
            NodeComponent::ControllerManager,
            NodeComponent::Scheduler,
        ];
        let monitoring = node.mark_running(&pods).await;
        let outage = match replaced {
            Ok(outage) => outage,
            Err(error) => return Err(Error::environment(format!("{error}\n{}", node.boot_log().await))),
        };
        monitoring?;
        *lock(&node.image) = NodeImage { image, kubernetes: Some(version) };
        self.save()?;
        Ok(outage)
    }
}

/// Copies the new binaries, images and manifests into the node, without activating them. Returns the names of the new
/// images.
async fn stage(node: &Node, image: &Image) -> Result<PreloadedImages> {
    let source = Container { engine: node.container.engine.clone(), name: format!("{}-upgrade", node.kind_name) };
    source.create_builder(&node.run_network.sandbox, &image.id, "/var").await?;
    source.start().await?;
    let names =
        source.shell(include_str!("scripts/export-components.sh"), &[&[STAGING_DIR][..], &COMPONENTS].concat()).await?;
    let unpack = r#"tar -x -C "$(dirname "$1")"
        for archive in "$1"/*.tar; do ctr --namespace k8s.io images import "$archive"; rm "$archive"; done"#;
    node.container
        .shell_with_input(unpack, &[STAGING_DIR], Some(StreamReader::new(Box::pin(source.download(STAGING_DIR)))))
        .await?;
    source.remove().await?;

    let images = PreloadedImages(names);
    let mut files = Vec::new();
    for component in COMPONENTS {
        files.push(config::static_pod(node, component, &images)?.file_in(LATE_PODS));
    }
    node.container.upload(&files).await?;
    Ok(images)
}

async fn replace(cluster: &Cluster, version: KubernetesVersion, images: &PreloadedImages) -> Result<Duration> {
    let node = cluster.control_plane()?;
    let began = Instant::now();
    node.container.shell(r#"mv "$1/$2.yaml" /etc/kubernetes/manifests"#, &[LATE_PODS, API_SERVER]).await?;
    until(node, "the new API server", || check_api_server_version(cluster, version)).await?;
    boot::wait_for_api(node, &cluster.api).await?;
    let outage = began.elapsed();

    node.container.upload(&[config::kubelet_file(images)?]).await?;
    let script = r#"systemctl stop kubelet
        mv "$1"/kube* /usr/bin; mv "$1/version" /kind; rmdir "$1"
        mv "$2"/* /etc/kubernetes/manifests
        systemctl start kubelet"#;
    node.container.shell(script, &[STAGING_DIR, LATE_PODS]).await?;
    until(node, "the new kubelet", || check_kubelet_version(cluster, version)).await?;
    for component in ["etcd", API_SERVER].into_iter().chain(node.proxy.as_ref().map(|_| PROXY)) {
        until(node, &format!("the new kubelet's {component}"), || check_pod_adopted(cluster, component)).await?;
    }
    for component in COMPONENTS {
        until(node, &format!("the new {component}"), || check_pod_upgraded(cluster, component, images)).await?;
    }
    boot::wait_for_api(node, &cluster.api).await?;
    boot::wait_for_dns(node, &cluster.api, None).await?;
    Ok(outage)
}

async fn check_api_server_version(cluster: &Cluster, version: KubernetesVersion) -> Result<()> {
    let response = cluster.api.get_text("/version").await.environment("/version")?;
    let response: Value = serde_json::from_str(&response).environment("/version")?;
    expect_version(&response["gitVersion"], version)
}

async fn check_kubelet_version(cluster: &Cluster, version: KubernetesVersion) -> Result<()> {
    let nodes = cluster.api.objects(&Resource::built_in::<v1::Node>(false), None);
    let node = nodes.get(&cluster.control_plane()?.hostname).await.environment("node")?;
    expect_version(&node["status"]["nodeInfo"]["kubeletVersion"], version)?;
    expect_ready(&node)
}

/// Checks that the new kubelet runs a static pod. It may compute a different hash for the pod and then replace it, and
/// until then the API shows the old pod as ready.
async fn check_pod_adopted(cluster: &Cluster, component: &str) -> Result<()> {
    let node = &cluster.control_plane()?.hostname;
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

async fn check_pod_upgraded(cluster: &Cluster, component: &str, images: &PreloadedImages) -> Result<()> {
    let pods = cluster.api.objects(&Resource::built_in::<Pod>(true), Some("kube-system"));
    let pod = pods
        .get(&format!("{component}-{}", cluster.control_plane()?.hostname))
        .await
        .environment("cannot get its pod")?;
    let image = text(&pod["spec"]["containers"][0]["image"]);
    if image != images.find(component)? {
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
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    if items(&object["status"]["conditions"]).iter().any(is_ready) {
        return Ok(());
    }
    Err(Error::environment("it is not ready"))
}
