//! Generates the files that turn a container into a node. They replace `kubeadm init` and `kubeadm join`, which spend
//! most of their time generating RSA keys and polling.

/// The content of a file in `node/boot`.
macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../node/boot/", $name))
    };
}

mod addons;
mod components;
mod files;
mod kubeconfig;
mod kubelet;
mod preloaded;

pub(super) use addons::{addons, cluster_info};
pub(super) use components::{ComponentSpec, StartOrder, components};
pub(super) use files::{SERVICE_ACCOUNT_KEY, control_plane_files, serving_files, signer_files, worker_files};
pub(super) use kubeconfig::certificate_kubeconfig;
pub use kubeconfig::{kubeconfig, kubeconfig_variable};
pub(super) use kubelet::kubelet_file;
pub(super) use preloaded::PreloadedImages;

use super::Node;
use crate::error::{Context, Result};

pub const AUDIT_LOG: &str = "/var/log/kubernetes/audit.log";

fn render(template: &str, node: &Node) -> String {
    let network = &node.run_network.network;
    let pulls_from: Vec<String> = network.pulls_from.iter().map(ToString::to_string).collect();
    template
        .replace("@address@", &node.alias.to_string())
        .replace("@hostname@", &node.hostname)
        .replace("@pod_subnet@", &node.pod_subnet())
        .replace("@aliases@", &node.run_network.naming.aliases(network).join(" "))
        .replace("@routes@", &node.routes().join(" "))
        .replace("@subnet@", &network.subnet())
        .replace("@pulls_from@", &pulls_from.join(" "))
}

/// A shell script that replaces itself with `command`.
fn exec_script(command: &[String]) -> Result<String> {
    let words = shlex::try_join(command.iter().map(String::as_str)).input("a flag of a component")?;
    Ok(format!("exec {words}\n"))
}
