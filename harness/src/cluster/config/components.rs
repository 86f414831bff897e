//! Describes the components that a node runs from images: as static pods, or as systemd units where there is no kubelet.

use serde::Deserialize;
use serde_json::json;

use super::{PreloadedImages, exec_script, render};
use crate::cluster::proxy::PROXY;
use crate::cluster::{Node, NodeRole};
use crate::docker::ContainerFile;
use crate::error::{Context, Result};
use crate::spec::KubernetesComponent;

/// Uses more memory to save CPU time, which is the bottleneck of a boot and of a large fleet.
const GO_GC_PERCENT: &str = "200";

/// A component, as `control-plane.yaml` describes it.
#[derive(Default, Deserialize)]
pub struct ComponentSpec {
    pub name: String,
    /// The default is the preloaded image with the component's name.
    image: Option<String>,
    command: Vec<String>,
    /// Host paths to mount. A path that ends in `.lock` is a file, and any other is a directory.
    mounts: Vec<String>,
    #[serde(default)]
    pub order: StartOrder,
    #[serde(default)]
    privileged: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StartOrder {
    #[default]
    First,
    /// It starts only once the API server listens, so that it does not begin in a back-off.
    AfterApiServer,
}

/// The components that `node` runs, with the user's flags.
pub fn components(node: &Node) -> Result<Vec<ComponentSpec>> {
    let text = render(template!("control-plane.yaml"), node);
    let mut components: Vec<ComponentSpec> = serde_saphyr::from_str(&text).environment("control plane")?;
    components.retain(|component| match node.role {
        NodeRole::ControlPlane => true,
        NodeRole::ApiOnly => !["kube-scheduler", "kube-proxy"].contains(&component.name.as_str()),
        NodeRole::Worker(_) => component.name == "kube-proxy",
    });
    for component in components.iter_mut().filter(|component| component.name != "etcd") {
        let flagged = KubernetesComponent::ALL.into_iter().find(|one| one.program() == component.name);
        if flagged == Some(KubernetesComponent::ApiServer) && node.proxy.is_some() {
            component.command.push("--bind-address=127.0.0.1".into());
        }
        // Without pods, only its port shows that the controller manager has accepted its flags.
        if flagged == Some(KubernetesComponent::ControllerManager) && node.role == NodeRole::ApiOnly {
            component.command.retain(|word| word != "--secure-port=0");
            let pem = "/etc/kubernetes/pki/kubelet.pem";
            let serving = [format!("--tls-cert-file={pem}"), format!("--tls-private-key-file={pem}")];
            component.command.extend(serving.into_iter().chain(["--bind-address=127.0.0.1".into()]));
        }
        // It would assign the pod subnets in the order in which the kubelets register, and the routes are fixed.
        if node.settings.workers > 0 {
            component.command.retain(|word| word != "--allocate-node-cidrs");
        }
        node.settings.apply_to(flagged, &mut component.command);
    }
    components.extend(node.proxy.as_ref().map(|image| proxy_component(node, &image.tag)));
    Ok(components)
}

/// The proxy listens on the API server's port on the node's non-loopback addresses, so URLs and faults work as they do
/// without it.
fn proxy_component(node: &Node, image: &str) -> ComponentSpec {
    let mut command = vec![format!("/{PROXY}"), node.address.to_string(), node.alias.to_string()];
    command.dedup();
    let mounts = vec!["/etc/kubernetes/pki".into(), "/var/log/kubernetes".into()];
    ComponentSpec { name: PROXY.into(), image: Some(image.into()), command, mounts, ..ComponentSpec::default() }
}

impl ComponentSpec {
    fn image<'a>(&'a self, images: &'a PreloadedImages) -> Result<&'a str> {
        self.image.as_deref().map_or_else(|| images.find(&self.name), Ok)
    }

    pub fn static_pod(&self, images: &PreloadedImages, dir: &str) -> Result<ContainerFile> {
        let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
        for path in &self.mounts {
            let name = path.trim_start_matches('/').replace(['/', '.'], "-");
            let kind = if path.ends_with(".lock") { "FileOrCreate" } else { "DirectoryOrCreate" };
            mounts.push(json!({"name": name, "mountPath": path}));
            volumes.push(json!({"name": name, "hostPath": {"path": path, "type": kind}}));
        }
        // The kubelet would expand `$(NAME)` and `$$` in a flag's value.
        let command: Vec<String> = self.command.iter().map(|word| word.replace('$', "$$")).collect();
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": self.name, "namespace": "kube-system", "labels": {"component": self.name}},
            "spec": {
                "hostNetwork": true,
                "priorityClassName": "system-node-critical",
                "volumes": volumes,
                "containers": [{
                    "name": self.name,
                    "image": self.image(images)?,
                    "command": command,
                    "env": [{"name": "GOGC", "value": GO_GC_PERCENT}],
                    "volumeMounts": mounts,
                    // A share of the CPU, so that busy pods do not starve the control plane.
                    "resources": {"requests": {"cpu": "100m"}},
                    "securityContext": {"privileged": self.privileged, "runAsUser": 0},
                }],
            },
        });
        Ok(ContainerFile::new(format!("{dir}/{}.yaml", self.name), manifest.to_string()))
    }

    /// The script that the unit `hubspoke-component@NAME` runs.
    pub fn unit_script(&self, images: &PreloadedImages) -> Result<ContainerFile> {
        let runner = ["sh", "/kind/hubspoke/run-image.sh", &self.name, self.image(images)?, &self.mounts.join(" ")]
            .map(String::from);
        let script = exec_script(&[&runner[..], &self.command].concat())?;
        Ok(ContainerFile::new(format!("/kind/hubspoke/components/{}.sh", self.name), script))
    }
}
