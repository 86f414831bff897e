//! Upgrades a node in place, in kubeadm's order: the API server, and then the other parts with the kubelet.
//!
//! The programs come from the node image of the new version. etcd, CoreDNS and containerd stay as they are.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{self, Pod};
use serde_json::Value;
use tokio_util::io::StreamReader;

use super::config::{self, LATE_PODS, Preloaded};
use super::health::Part;
use super::node_image::NodeImage;
use super::proxy::PROXY;
use super::waiting::until;
use super::{Cluster, Environment, Node, boot};
use crate::cluster::api::Resource;
use crate::docker::{Container, Image};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::{items, text};
use crate::spec::Kubernetes;

const API_SERVER: &str = "kube-apiserver";
const PARTS: [&str; 4] = [API_SERVER, "kube-controller-manager", "kube-scheduler", "kube-proxy"];
/// Where the new programs wait, in the node as in the container that they come from.
const KIT: &str = "/var/hubspoke-upgrade";

impl Environment {
    /// Returns how long it took from ending the old API server until the new one was ready.
    pub async fn upgrade(&self, cluster: &str, version: Kubernetes, image: Image) -> Result<Duration> {
        let cluster = self.cluster(cluster)?;
        let node = cluster.control_plane()?;
        let images = stage(node, &image).await.map_err(|error| error.within("cannot get the new programs"))?;

        lock(&node.health).suspend();
        let replaced = replace(cluster, version, &images).await;
        // A new kubelet may restart any container, and does so in its own time.
        let pods = [Part::Etcd, Part::ApiServer, Part::Proxy, Part::ControllerManager, Part::Scheduler];
        let watched = node.mark_running(&pods).await;
        let outage = match replaced {
            Ok(outage) => outage,
            Err(error) => return Err(Error::environment(format!("{error}\n{}", node.boot_log().await))),
        };
        watched?;
        *lock(&node.image) = NodeImage { image, kubernetes: Some(version) };
        self.save()?;
        Ok(outage)
    }
}

/// Brings all that is new into the node, where it does nothing yet. Returns the names of the new images.
async fn stage(node: &Node, image: &Image) -> Result<Preloaded> {
    let donor = Container { engine: node.container.engine.clone(), name: format!("{}-upgrade", node.kind_name) };
    donor.create_builder(&node.site.sandbox, &image.id, "/var").await?;
    donor.start().await?;
    let names = donor.shell(include_str!("scripts/upgrade-kit.sh"), &[&[KIT][..], &PARTS].concat()).await?;
    let unpack = r#"tar -x -C "$(dirname "$1")"
        for archive in "$1"/*.tar; do ctr --namespace k8s.io images import "$archive"; rm "$archive"; done"#;
    node.container.shell_with_input(unpack, &[KIT], Some(StreamReader::new(Box::pin(donor.download(KIT))))).await?;
    donor.remove().await?;

    let images = Preloaded(names);
    let mut files = Vec::new();
    for part in PARTS {
        files.push(config::static_pod(node, part, &images)?.file_in(LATE_PODS));
    }
    node.container.upload(&files).await?;
    Ok(images)
}

async fn replace(cluster: &Cluster, version: Kubernetes, images: &Preloaded) -> Result<Duration> {
    let node = cluster.control_plane()?;
    let began = Instant::now();
    node.container.shell(r#"mv "$1/$2.yaml" /etc/kubernetes/manifests"#, &[LATE_PODS, API_SERVER]).await?;
    until(node, "the new API server", || serves(cluster, version)).await?;
    boot::wait_for_api(node, &cluster.api).await?;
    let outage = began.elapsed();

    node.container.upload(&[config::kubelet_file(images)?]).await?;
    let script = r#"systemctl stop kubelet
        mv "$1"/kube* /usr/bin; mv "$1/version" /kind; rmdir "$1"
        mv "$2"/* /etc/kubernetes/manifests
        systemctl start kubelet"#;
    node.container.shell(script, &[KIT, LATE_PODS]).await?;
    until(node, "the new kubelet", || has_kubelet(cluster, version)).await?;
    for part in ["etcd", API_SERVER].into_iter().chain(node.proxy.as_ref().map(|_| PROXY)) {
        until(node, &format!("the new kubelet's {part}"), || is_taken_over(cluster, part)).await?;
    }
    for part in PARTS {
        until(node, &format!("the new {part}"), || runs(cluster, part, images)).await?;
    }
    boot::wait_for_api(node, &cluster.api).await?;
    boot::wait_for_workloads(node, &cluster.api, None).await?;
    Ok(outage)
}

async fn serves(cluster: &Cluster, version: Kubernetes) -> Result<()> {
    let answer = cluster.api.get_text("/version").await.environment("/version")?;
    let answer: Value = serde_json::from_str(&answer).environment("/version")?;
    expect_version(&answer["gitVersion"], version)
}

async fn has_kubelet(cluster: &Cluster, version: Kubernetes) -> Result<()> {
    let nodes = cluster.api.objects(&Resource::built_in::<v1::Node>(false), None);
    let node = nodes.get(&cluster.control_plane()?.hostname).await.environment("node")?;
    expect_version(&node["status"]["nodeInfo"]["kubeletVersion"], version)?;
    expect_ready(&node)
}

/// A new kubelet may hash a static pod differently, and then replaces it. Until then the API shows the old one as ready.
async fn is_taken_over(cluster: &Cluster, part: &str) -> Result<()> {
    let node = &cluster.control_plane()?.hostname;
    let name = format!("{part}-{node}");
    let wanted = cluster.api.get_text(&format!("/api/v1/nodes/{node}/proxy/pods")).await.environment("its pods")?;
    let wanted: Value = serde_json::from_str(&wanted).environment("its pods")?;
    let pods = cluster.api.objects(&Resource::built_in::<Pod>(true), Some("kube-system"));
    let shown = pods.get(&name).await.environment("its pod")?;
    let hash = &shown["metadata"]["annotations"]["kubernetes.io/config.hash"];
    if !items(&wanted["items"]).iter().any(|pod| pod["metadata"]["uid"] == *hash) {
        return Err(Error::environment("its pod is still the old kubelet's"));
    }
    expect_ready(&shown)
}

async fn runs(cluster: &Cluster, part: &str, images: &Preloaded) -> Result<()> {
    let pods = cluster.api.objects(&Resource::built_in::<Pod>(true), Some("kube-system"));
    let pod = pods.get(&format!("{part}-{}", cluster.control_plane()?.hostname)).await.environment("its pod")?;
    let image = text(&pod["spec"]["containers"][0]["image"]);
    if image != images.find(part)? {
        return Err(Error::environment(format!("its pod still has {image}")));
    }
    expect_ready(&pod)
}

fn expect_version(seen: &Value, version: Kubernetes) -> Result<()> {
    if text(seen).starts_with(&format!("v{version}.")) {
        return Ok(());
    }
    Err(Error::environment(format!("it is at {seen}")))
}

fn expect_ready(object: &Value) -> Result<()> {
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    if items(&object["status"]["conditions"]).iter().any(is_ready) {
        return Ok(());
    }
    Err(Error::environment("it is not ready"))
}
