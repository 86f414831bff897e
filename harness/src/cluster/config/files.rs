//! Lists the files that a node gets before its container starts: keys, kubeconfigs, units and scripts.

use rcgen::PublicKeyData;

use super::{certificate_kubeconfig, kubelet, render};
use crate::cluster::Node;
use crate::cluster::pki::{self, CertificateAndKey, CertificateAuthority};
use crate::docker::ContainerFile;
use crate::error::Result;

pub const SERVICE_ACCOUNT_KEY: &str = "/etc/kubernetes/pki/sa.key";
const ADMINISTRATORS: Option<&str> = Some("system:masters");

fn pki_file(name: &str, content: String) -> ContainerFile {
    ContainerFile::new(format!("/etc/kubernetes/pki/{name}"), content)
}

pub fn serving_files(node: &Node, serving: &CertificateAuthority) -> Result<Vec<ContainerFile>> {
    let service =
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
    let own = ["127.0.0.1", "localhost", "10.96.0.1", &node.alias.to_string(), &node.hostname];
    Ok(vec![pki_file("serving.pem", serving.server(&[&service[..], &own].concat())?.bundle())])
}

pub fn signer_files(root: &CertificateAuthority, signer: &CertificateAuthority) -> Vec<ContainerFile> {
    vec![
        pki_file("signer.pem", signer.pair.bundle()),
        pki_file("client-cas.crt", format!("{}{}", root.pair.certificate, signer.pair.certificate)),
    ]
}

pub fn control_plane_files(
    node: &Node,
    root: &CertificateAuthority,
    serving: &CertificateAuthority,
) -> Result<Vec<ContainerFile>> {
    let front_proxy = CertificateAuthority::new("front-proxy", None)?;
    let service_accounts = pki::new_key()?;
    let admin = certificate_kubeconfig(
        &node.kind_name,
        &node.server(),
        root,
        &root.client("kubernetes-admin", ADMINISTRATORS)?,
    );
    let mut files = vec![
        pki_file("kubelet-client.pem", root.client("kube-apiserver-kubelet-client", ADMINISTRATORS)?.bundle()),
        pki_file("front-proxy-client.pem", front_proxy.client("front-proxy-client", None)?.bundle()),
        pki_file("front-proxy-ca.crt", front_proxy.pair.certificate),
        ContainerFile::new(SERVICE_ACCOUNT_KEY, service_accounts.serialize_pem()),
        pki_file("sa.pub", pki::pem("PUBLIC KEY", &service_accounts.subject_public_key_info())),
        ContainerFile::new("/etc/kubernetes/admin.conf", admin),
        // Using one identity for all controllers avoids creating a ServiceAccount and a token for each at start-up.
        kubeconfig_file(
            node,
            root,
            "controller-manager",
            root.client("system:kube-controller-manager", ADMINISTRATORS)?,
        ),
        kubeconfig_file(node, root, "scheduler", root.client("system:kube-scheduler", ADMINISTRATORS)?),
        ContainerFile::new("/etc/kubernetes/audit-policy.yaml", template!("audit-policy.yaml")),
        unit("hubspoke-component@.service", template!("component.service")),
    ];
    if node.proxy.is_some() {
        files.push(pki_file("root.pem", root.pair.bundle()));
    }
    if node.settings.workers > 0 {
        files.push(unit("hubspoke-workers.socket", template!("workers.socket")));
        files.push(unit("hubspoke-workers.service", template!("workers.service")));
        files.push(unit("kubelet.service.d/91-hubspoke-workers.conf", "[Unit]\nWants=hubspoke-workers.socket\n"));
    }
    files.extend(serving_files(node, serving)?);
    files.extend(signer_files(root, &CertificateAuthority::new("signer", None)?));
    files.extend(worker_files(node, root)?);
    Ok(files)
}

/// The files that every node has. The kubelet does not start until its configuration is written too.
pub fn worker_files(node: &Node, root: &CertificateAuthority) -> Result<Vec<ContainerFile>> {
    let kubelet_user = format!("system:node:{}", node.hostname);
    let pod_network = template!("../files/etc/cni/net.d/10-hubspoke.conflist");
    Ok(vec![
        pki_file("ca.crt", root.pair.certificate.clone()),
        pki_file("kubelet.pem", root.server(&[&node.alias.to_string(), &node.hostname])?.bundle()),
        kubeconfig_file(node, root, "kube-proxy", root.client("system:kube-proxy", ADMINISTRATORS)?),
        kubeconfig_file(node, root, "kubelet", root.client(&kubelet_user, Some("system:nodes"))?),
        ContainerFile::new(
            "/etc/cni/net.d/10-hubspoke.conflist",
            pod_network.replace("10.244.0.0/24", &node.pod_subnet()),
        ),
        unit("kubelet.service.d/90-hubspoke.conf", template!("kubelet.conf")),
        unit("kubepods-burstable-anchor.slice", template!("anchor.slice")),
        unit("kubepods-besteffort-anchor.slice", template!("anchor.slice")),
        unit("hubspoke-registry.socket", template!("registry.socket")),
        unit("hubspoke-registry@.service", template!("registry.service")),
        script("kubelet.sh", kubelet::start_script(node)?),
        script("registry.sh", template!("registry.sh")),
        script("mount-image.sh", template!("mount-image.sh")),
        script("run-image.sh", template!("run-image.sh")),
        // This is last, because a checkpoint saves the files that are newer than this one.
        script("firewall.sh", render(template!("firewall.sh"), node)),
    ])
}

fn kubeconfig_file(node: &Node, root: &CertificateAuthority, name: &str, client: CertificateAndKey) -> ContainerFile {
    let content = certificate_kubeconfig(&node.kind_name, &node.server_for_components(), root, &client);
    ContainerFile::new(format!("/etc/kubernetes/{name}.conf"), content)
}

fn unit(name: &str, content: &str) -> ContainerFile {
    ContainerFile::new(format!("/etc/systemd/system/{name}"), content)
}

fn script(name: &str, content: impl Into<String>) -> ContainerFile {
    ContainerFile::new(format!("/kind/hubspoke/{name}"), content)
}
