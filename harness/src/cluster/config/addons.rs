//! Lists the objects that hubspoke creates in a cluster while it boots.

use serde_json::{Value, json};

use super::{PreloadedImages, kubeconfig, render};
use crate::cluster::{ClusterEndpoint, Node, NodeRole};
use crate::error::{Context, Result};

pub fn addons(node: &Node, images: &PreloadedImages, endpoint: &ClusterEndpoint) -> Result<Vec<Value>> {
    let mut text = template!("cluster-info.yaml").to_owned();
    if node.role != NodeRole::ApiOnly {
        let for_pods = render(template!("addons.yaml"), node).replace("@coredns@", images.find("coredns")?);
        text = format!("{for_pods}---\n{text}");
    }
    let mut objects: Vec<Value> = serde_saphyr::from_str_multiple(&text).environment("cluster addons")?;
    objects.push(cluster_info(endpoint));
    Ok(objects)
}

pub fn cluster_info(endpoint: &ClusterEndpoint) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "cluster-info", "namespace": "kube-public"},
        "data": {"kubeconfig": kubeconfig("", endpoint, None)},
    })
}

/// A worker's Node. The controller manager would assign the pod subnets in the order in which the kubelets register.
pub fn worker_node(node: &Node) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.hostname},
        "spec": {"podCIDR": node.pod_subnet(), "podCIDRs": [node.pod_subnet()]},
    })
}
