//! Generates the files that turn a node into a control plane. They replace `kubeadm init`, which spends most of its
//! time generating RSA keys and polling.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::PublicKeyData;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::pki::{self, CertificateAndKey, CertificateAuthority};
use super::proxy::PROXY;
use super::{ClusterEndpoint, Node};
use crate::docker::ContainerFile;
use crate::error::{Context, Error, Result};

pub const AUDIT_LOG: &str = "/var/log/kubernetes/audit.log";
pub(super) const MANIFESTS: &str = "/etc/kubernetes/manifests";
/// Static pod manifests stay here until the API server listens, and are then moved to [`MANIFESTS`].
pub(super) const LATE_PODS: &str = "/kind/hubspoke/late";
const LOOPBACK: &str = "https://127.0.0.1:6443";

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../node/boot/", $name))
    };
}

/// Builds a kubeconfig. `user` has the kubeconfig's format, such as `{"token": ...}`.
pub fn kubeconfig(name: &str, endpoint: &ClusterEndpoint, user: Option<Value>) -> String {
    let mut cluster = json!({"server": endpoint.server});
    if !endpoint.ca_certificate.is_empty() {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(&endpoint.ca_certificate).into();
    }
    let mut config = json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": name, "cluster": cluster}]});
    if let Some(user) = user {
        config["users"] = json!([{"name": name, "user": user}]);
        config["contexts"] = json!([{"name": name, "context": {"cluster": name, "user": name}}]);
        config["current-context"] = name.into();
    }
    format!("{config:#}\n")
}

pub(super) fn certificate_kubeconfig(
    name: &str,
    server: &str,
    ca: &CertificateAuthority,
    client: &CertificateAndKey,
) -> String {
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&client.certificate),
        "client-key-data": BASE64_STANDARD.encode(&client.key),
    });
    kubeconfig(
        name,
        &ClusterEndpoint { server: server.into(), ca_certificate: ca.pair.certificate.clone() },
        Some(user),
    )
}

fn pki_file(name: &str, content: String) -> ContainerFile {
    ContainerFile::new(format!("/etc/kubernetes/pki/{name}"), content)
}

pub(super) fn serving_files(node: &Node, serving: &CertificateAuthority) -> Result<Vec<ContainerFile>> {
    let service =
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
    let own = ["127.0.0.1", "localhost", "10.96.0.1", &node.alias.to_string(), &node.hostname];
    Ok(vec![pki_file("serving.pem", serving.server(&[&service[..], &own].concat())?.bundle())])
}

pub(super) fn signer_files(root: &CertificateAuthority, signer: &CertificateAuthority) -> Vec<ContainerFile> {
    vec![
        pki_file("signer.pem", signer.pair.bundle()),
        pki_file("client-cas.crt", format!("{}{}", root.pair.certificate, signer.pair.certificate)),
    ]
}

/// All files except the kubelet's configuration and the static pod manifests, which start the cluster when they are
/// written.
pub(super) fn initial_files(
    node: &Node,
    root: &CertificateAuthority,
    serving: &CertificateAuthority,
) -> Result<Vec<ContainerFile>> {
    let front_proxy = CertificateAuthority::new("front-proxy", None)?;
    let service_accounts = pki::new_key()?;
    let conf = |name: &str, server: &str, client: CertificateAndKey| {
        ContainerFile::new(
            format!("/etc/kubernetes/{name}.conf"),
            certificate_kubeconfig(&node.kind_name, server, root, &client),
        )
    };
    let master = |user: &str| root.client(user, Some("system:masters"));
    let mut files = vec![
        pki_file("ca.crt", root.pair.certificate.clone()),
        pki_file("kubelet.pem", root.server(&[&node.alias.to_string(), &node.hostname])?.bundle()),
        pki_file("kubelet-client.pem", master("kube-apiserver-kubelet-client")?.bundle()),
        pki_file("front-proxy-client.pem", front_proxy.client("front-proxy-client", None)?.bundle()),
        pki_file("front-proxy-ca.crt", front_proxy.pair.certificate),
        pki_file("sa.key", service_accounts.serialize_pem()),
        pki_file("sa.pub", pki::pem("PUBLIC KEY", &service_accounts.subject_public_key_info())),
        conf("admin", &node.server(), master("kubernetes-admin")?),
        // Using one identity for all controllers avoids creating a ServiceAccount and a token for each at start-up.
        conf("controller-manager", LOOPBACK, master("system:kube-controller-manager")?),
        conf("scheduler", LOOPBACK, master("system:kube-scheduler")?),
        conf("kube-proxy", LOOPBACK, master("system:kube-proxy")?),
        conf("kubelet", LOOPBACK, root.client(&format!("system:node:{}", node.hostname), Some("system:nodes"))?),
        ContainerFile::new("/etc/kubernetes/audit-policy.yaml", template!("audit-policy.yaml")),
        ContainerFile::new(
            "/etc/cni/net.d/10-hubspoke.conflist",
            template!("../files/etc/cni/net.d/10-hubspoke.conflist"),
        ),
        ContainerFile::new(
            "/etc/systemd/system/kubelet.service.d/90-hubspoke.conf",
            render(template!("kubelet.conf"), node),
        ),
        ContainerFile::new("/etc/systemd/system/kubepods-burstable-anchor.slice", template!("anchor.slice")),
        ContainerFile::new("/etc/systemd/system/kubepods-besteffort-anchor.slice", template!("anchor.slice")),
        ContainerFile::new("/kind/hubspoke/registry.sh", template!("registry.sh")),
        ContainerFile::new("/etc/systemd/system/hubspoke-registry.socket", template!("registry.socket")),
        ContainerFile::new("/etc/systemd/system/hubspoke-registry@.service", template!("registry.service")),
        ContainerFile::new("/kind/hubspoke/firewall.sh", render(template!("firewall.sh"), node)),
    ];
    if node.proxy.is_some() {
        files.push(pki_file("root.pem", root.pair.bundle()));
    }
    files.extend(serving_files(node, serving)?);
    files.extend(signer_files(root, &CertificateAuthority::new("signer", None)?));
    Ok(files)
}

/// The kubelet's configuration, without the settings that the node's Kubernetes version does not know.
pub(super) fn kubelet_file(images: &PreloadedImages) -> Result<ContainerFile> {
    let mut config: Map<String, Value> = serde_saphyr::from_str(template!("kubelet.yaml")).environment("kubelet")?;
    let minor = images.minor_version().unwrap_or(u8::MAX);
    if minor < 31 {
        config.remove("failCgroupV1");
    }
    if minor < 32 {
        config.remove("crashLoopBackOff");
        if let Some(Value::Object(gates)) = config.get_mut("featureGates") {
            gates.remove("KubeletCrashLoopBackOffMax");
        }
    }
    Ok(ContainerFile::new("/var/lib/kubelet/config.yaml", Value::from(config).to_string()))
}

fn render(template: &str, node: &Node) -> String {
    let network = &node.run_network.network;
    let pulls_from: Vec<String> = network.pulls_from.iter().map(ToString::to_string).collect();
    template
        .replace("@address@", &node.alias.to_string())
        .replace("@aliases@", &node.run_network.naming.aliases(network).join(" "))
        .replace("@subnet@", &network.subnet())
        .replace("@pulls_from@", &pulls_from.join(" "))
}

/// The names of the images that the node image contains, one on each line.
#[derive(Default)]
pub(super) struct PreloadedImages(pub String);

impl PreloadedImages {
    pub fn find(&self, component: &str) -> Result<&str> {
        let tagged = |name: &&str| {
            ["", "-amd64", "-arm64"].iter().any(|suffix| name.contains(&format!("/{component}{suffix}:")))
        };
        let missing =
            || Error::environment(format!("the node image holds no {component} image; is it a kind node image?"));
        self.0.lines().find(tagged).ok_or_else(missing)
    }

    /// Reads the version from the API server's image tag, which also works for a custom `--node-image`.
    fn minor_version(&self) -> Option<u8> {
        let (_, rest) = self.find("kube-apiserver").ok()?.rsplit_once(":v1.")?;
        rest.split('.').next()?.parse().ok()
    }
}

/// A control plane component, as `control-plane.yaml` describes it.
#[derive(Default, Deserialize)]
struct ComponentSpec {
    name: String,
    /// The default is the preloaded image with the component's name.
    image: Option<String>,
    command: Vec<String>,
    /// Host paths to mount. A path that ends in `.lock` is a file, and any other is a directory.
    mounts: Vec<String>,
    /// Whether it starts only once the API server listens.
    #[serde(default)]
    late: bool,
    #[serde(default)]
    privileged: bool,
}

pub(super) struct StaticPod {
    name: String,
    manifest: Value,
}

impl StaticPod {
    pub fn file_in(&self, dir: &str) -> ContainerFile {
        ContainerFile::new(format!("{dir}/{}.yaml", self.name), self.manifest.to_string())
    }
}

fn components(node: &Node) -> Result<Vec<ComponentSpec>> {
    let text = render(template!("control-plane.yaml"), node);
    let mut components: Vec<ComponentSpec> = serde_saphyr::from_str(&text).environment("control plane")?;
    if let Some(image) = &node.proxy {
        for api_server in components.iter_mut().filter(|component| component.name == "kube-apiserver") {
            api_server.command.push("--bind-address=127.0.0.1".into());
        }
        components.push(proxy_component(node, &image.tag));
    }
    Ok(components)
}

/// The proxy listens on the API server's port on the node's non-loopback addresses, so URLs and faults work as they do
/// without it.
fn proxy_component(node: &Node, image: &str) -> ComponentSpec {
    let mut command = vec![format!("/{PROXY}"), node.address.to_string(), node.alias.to_string()];
    command.dedup();
    let mounts = vec!["/etc/kubernetes/pki".into()];
    ComponentSpec { name: PROXY.into(), image: Some(image.into()), command, mounts, ..ComponentSpec::default() }
}

/// The manifests of all static pods, each in [`MANIFESTS`] or [`LATE_PODS`].
pub(super) fn static_pods(node: &Node, images: &PreloadedImages) -> Result<Vec<ContainerFile>> {
    let mut files = Vec::new();
    for component in components(node)? {
        let dir = if component.late { LATE_PODS } else { MANIFESTS };
        files.push(build_static_pod(component, images)?.file_in(dir));
    }
    Ok(files)
}

pub(super) fn static_pod(node: &Node, name: &str, images: &PreloadedImages) -> Result<StaticPod> {
    let component = components(node)?.into_iter().find(|component| component.name == name);
    build_static_pod(component.ok_or_else(|| Error::environment(format!("the control plane has no {name}")))?, images)
}

fn build_static_pod(component: ComponentSpec, images: &PreloadedImages) -> Result<StaticPod> {
    let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
    for path in &component.mounts {
        let name = path.trim_start_matches('/').replace(['/', '.'], "-");
        let kind = if path.ends_with(".lock") { "FileOrCreate" } else { "DirectoryOrCreate" };
        mounts.push(json!({"name": name, "mountPath": path}));
        volumes.push(json!({"name": name, "hostPath": {"path": path, "type": kind}}));
    }
    let image = match &component.image {
        Some(image) => image,
        None => images.find(&component.name)?,
    };
    let manifest = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": component.name, "namespace": "kube-system", "labels": {"component": component.name}},
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "volumes": volumes,
            "containers": [{
                "name": component.name,
                "image": image,
                "command": component.command,
                // Uses more memory to save CPU time, which is the bottleneck of a boot and of a large fleet.
                "env": [{"name": "GOGC", "value": "200"}],
                "volumeMounts": mounts,
                // A share of the CPU, so that busy pods do not starve the control plane.
                "resources": {"requests": {"cpu": "100m"}},
                "securityContext": {"privileged": component.privileged, "runAsUser": 0},
            }],
        },
    });
    Ok(StaticPod { name: component.name, manifest })
}

pub(super) fn addons(node: &Node, images: &PreloadedImages) -> Result<Vec<Value>> {
    let text = render(template!("addons.yaml"), node).replace("@coredns@", images.find("coredns")?);
    serde_saphyr::from_str_multiple(&text).environment("cluster addons")
}

pub(super) fn cluster_info(endpoint: &ClusterEndpoint) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "cluster-info", "namespace": "kube-public"},
        "data": {"kubeconfig": kubeconfig("", endpoint, None)},
    })
}
