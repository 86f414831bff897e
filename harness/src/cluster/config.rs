//! The files that turn a node into a control plane. They replace `kubeadm init`, which spends most of its time
//! making RSA keys and polling.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::PublicKeyData;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::pki::{self, CertificateAuthority, Pair};
use super::proxy::PROXY;
use super::{Endpoint, Node};
use crate::docker::File;
use crate::error::{Context, Error, Result};

pub const AUDIT_LOG: &str = "/var/log/kubernetes/audit.log";
pub(super) const MANIFESTS: &str = "/etc/kubernetes/manifests";
/// Where static pods wait until the API server listens.
pub(super) const LATE_PODS: &str = "/kind/hubspoke/late";
const LOOPBACK: &str = "https://127.0.0.1:6443";

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../node/boot/", $name))
    };
}

/// `user` is the kubeconfig's own form, such as `{"token": ...}`.
pub fn kubeconfig(name: &str, endpoint: &Endpoint, user: Option<Value>) -> String {
    let mut cluster = json!({"server": endpoint.server});
    if !endpoint.authority.is_empty() {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(&endpoint.authority).into();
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
    authority: &CertificateAuthority,
    client: &Pair,
) -> String {
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&client.certificate),
        "client-key-data": BASE64_STANDARD.encode(&client.key),
    });
    kubeconfig(name, &Endpoint { server: server.into(), authority: authority.pair.certificate.clone() }, Some(user))
}

fn pki_file(name: &str, content: String) -> File {
    File::new(format!("/etc/kubernetes/pki/{name}"), content)
}

pub(super) fn serving_files(node: &Node, serving: &CertificateAuthority) -> Result<Vec<File>> {
    let service =
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
    let own = ["127.0.0.1", "localhost", "10.96.0.1", &node.alias.to_string(), &node.hostname];
    Ok(vec![pki_file("serving.pem", serving.server(&[&service[..], &own].concat())?.bundle())])
}

pub(super) fn signer_files(root: &CertificateAuthority, signer: &CertificateAuthority) -> Vec<File> {
    vec![
        pki_file("signer.pem", signer.pair.bundle()),
        pki_file("client-cas.crt", format!("{}{}", root.pair.certificate, signer.pair.certificate)),
    ]
}

/// Everything but the kubelet's configuration and the static pods, whose arrival starts the cluster.
pub(super) fn initial_files(
    node: &Node,
    root: &CertificateAuthority,
    serving: &CertificateAuthority,
) -> Result<Vec<File>> {
    let front_proxy = CertificateAuthority::new("front-proxy", None)?;
    let service_accounts = pki::new_key()?;
    let conf = |name: &str, server: &str, client: Pair| {
        File::new(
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
        // One identity for all its controllers spares a ServiceAccount and a token for each at start-up.
        conf("controller-manager", LOOPBACK, master("system:kube-controller-manager")?),
        conf("scheduler", LOOPBACK, master("system:kube-scheduler")?),
        conf("kube-proxy", LOOPBACK, master("system:kube-proxy")?),
        conf("kubelet", LOOPBACK, root.client(&format!("system:node:{}", node.hostname), Some("system:nodes"))?),
        File::new("/etc/kubernetes/audit-policy.yaml", template!("audit-policy.yaml")),
        File::new("/etc/cni/net.d/10-hubspoke.conflist", template!("../files/etc/cni/net.d/10-hubspoke.conflist")),
        File::new("/etc/systemd/system/kubelet.service.d/90-hubspoke.conf", fill(template!("kubelet.conf"), node)),
        File::new("/etc/systemd/system/kubepods-burstable-anchor.slice", template!("anchor.slice")),
        File::new("/etc/systemd/system/kubepods-besteffort-anchor.slice", template!("anchor.slice")),
        File::new("/kind/hubspoke/registry.sh", template!("registry.sh")),
        File::new("/etc/systemd/system/hubspoke-registry.socket", template!("registry.socket")),
        File::new("/etc/systemd/system/hubspoke-registry@.service", template!("registry.service")),
        File::new("/kind/hubspoke/firewall.sh", fill(template!("firewall.sh"), node)),
    ];
    if node.proxy.is_some() {
        files.push(pki_file("root.pem", root.pair.bundle()));
    }
    files.extend(serving_files(node, serving)?);
    files.extend(signer_files(root, &CertificateAuthority::new("signer", None)?));
    Ok(files)
}

/// Without the settings that the node's version does not know.
pub(super) fn kubelet_file(images: &Preloaded) -> Result<File> {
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
    Ok(File::new("/var/lib/kubelet/config.yaml", Value::from(config).to_string()))
}

fn fill(template: &str, node: &Node) -> String {
    let network = &node.site.network;
    let pulls_from: Vec<String> = network.pulls_from.iter().map(ToString::to_string).collect();
    template
        .replace("@address@", &node.alias.to_string())
        .replace("@aliases@", &node.site.naming.aliases(network).join(" "))
        .replace("@subnet@", &network.subnet())
        .replace("@pulls_from@", &pulls_from.join(" "))
}

/// The names of the images that the node came with.
pub(super) struct Preloaded(pub String);

impl Preloaded {
    pub fn find(&self, part: &str) -> Result<&str> {
        let tagged =
            |name: &&str| ["", "-amd64", "-arm64"].iter().any(|suffix| name.contains(&format!("/{part}{suffix}:")));
        let missing = || Error::environment(format!("the node image holds no {part} image; is it a kind node image?"));
        self.0.lines().find(tagged).ok_or_else(missing)
    }

    /// By the API server's tag, so that it is known for a `--node-image` too.
    fn minor_version(&self) -> Option<u8> {
        let (_, rest) = self.find("kube-apiserver").ok()?.rsplit_once(":v1.")?;
        rest.split('.').next()?.parse().ok()
    }
}

#[derive(Default, Deserialize)]
struct Part {
    name: String,
    /// By default, the one of its name that the node came with.
    image: Option<String>,
    command: Vec<String>,
    /// Directories, and files that end in `.lock`.
    mounts: Vec<String>,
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
    pub fn file_in(&self, dir: &str) -> File {
        File::new(format!("{dir}/{}.yaml", self.name), self.manifest.to_string())
    }
}

fn parts(node: &Node) -> Result<Vec<Part>> {
    let text = fill(template!("control-plane.yaml"), node);
    let mut parts: Vec<Part> = serde_saphyr::from_str(&text).environment("control plane")?;
    if let Some(image) = &node.proxy {
        for api_server in parts.iter_mut().filter(|part| part.name == "kube-apiserver") {
            api_server.command.push("--bind-address=127.0.0.1".into());
        }
        parts.push(proxy_part(node, &image.tag));
    }
    Ok(parts)
}

/// It takes the API server's port on the node's other addresses, so URLs and faults stay as they are.
fn proxy_part(node: &Node, image: &str) -> Part {
    let mut command = vec![format!("/{PROXY}"), node.address.to_string(), node.alias.to_string()];
    command.dedup();
    let mounts = vec!["/etc/kubernetes/pki".into()];
    Part { name: PROXY.into(), image: Some(image.into()), command, mounts, ..Part::default() }
}

/// Each where a boot wants it.
pub(super) fn static_pods(node: &Node, images: &Preloaded) -> Result<Vec<File>> {
    let mut files = Vec::new();
    for part in parts(node)? {
        let dir = if part.late { LATE_PODS } else { MANIFESTS };
        files.push(pod_of(part, images)?.file_in(dir));
    }
    Ok(files)
}

pub(super) fn static_pod(node: &Node, name: &str, images: &Preloaded) -> Result<StaticPod> {
    let part = parts(node)?.into_iter().find(|part| part.name == name);
    pod_of(part.ok_or_else(|| Error::environment(format!("the control plane has no {name}")))?, images)
}

fn pod_of(part: Part, images: &Preloaded) -> Result<StaticPod> {
    let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
    for path in &part.mounts {
        let name = path.trim_start_matches('/').replace(['/', '.'], "-");
        let kind = if path.ends_with(".lock") { "FileOrCreate" } else { "DirectoryOrCreate" };
        mounts.push(json!({"name": name, "mountPath": path}));
        volumes.push(json!({"name": name, "hostPath": {"path": path, "type": kind}}));
    }
    let image = match &part.image {
        Some(image) => image,
        None => images.find(&part.name)?,
    };
    let manifest = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": part.name, "namespace": "kube-system", "labels": {"component": part.name}},
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "volumes": volumes,
            "containers": [{
                "name": part.name,
                "image": image,
                "command": part.command,
                // Trades memory for CPU time, which is what a boot and a large fleet run out of.
                "env": [{"name": "GOGC", "value": "200"}],
                "volumeMounts": mounts,
                // A share of the CPU, so that busy pods do not starve the control plane.
                "resources": {"requests": {"cpu": "100m"}},
                "securityContext": {"privileged": part.privileged, "runAsUser": 0},
            }],
        },
    });
    Ok(StaticPod { name: part.name, manifest })
}

pub(super) fn addons(node: &Node, images: &Preloaded) -> Result<Vec<Value>> {
    let text = fill(template!("addons.yaml"), node).replace("@coredns@", images.find("coredns")?);
    serde_saphyr::from_str_multiple(&text).environment("cluster addons")
}

pub(super) fn cluster_info(endpoint: &Endpoint) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "cluster-info", "namespace": "kube-public"},
        "data": {"kubeconfig": kubeconfig("", endpoint, None)},
    })
}
