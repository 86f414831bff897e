//! Defines [`Cluster`], the handle for both a kind cluster and an existing cluster.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use futures::future::try_join_all;
use indexmap::IndexMap;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::{Deserialize, Serialize};

use super::pki::CertificateAuthority;
use super::{Api, Node, Power, pki};
use crate::docker::archive::ImageArchive;
use crate::error::{Context, Error, Result, UnknownName};
use crate::host::{self, lock};
use crate::spec::{Capability, Provider};

pub struct Cluster {
    pub name: String,
    pub api: Api,
    /// An administrator's kubeconfig for programs on the host.
    pub kubeconfig: PathBuf,
    /// The control plane comes first.
    nodes: Vec<Node>,
    /// The root CA. It is `None` before the first boot, and for an existing cluster.
    pub(super) root: Mutex<Option<Arc<CertificateAuthority>>>,
    pub(super) endpoint: Mutex<ClusterEndpoint>,
    /// The images to load whenever the cluster is created, keyed by archive path.
    required_images: Mutex<IndexMap<PathBuf, ImageArchive>>,
    /// The tokens issued so far, keyed by the UID of their ServiceAccount.
    pub(super) tokens: Mutex<HashMap<String, String>>,
    /// Grows with each change that a rewind cannot undo: new nodes, a new CA, or a new version.
    pub(super) epoch: AtomicU64,
}

/// What a client outside the cluster needs to reach it.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct ClusterEndpoint {
    pub server: String,
    /// The CA certificate, in PEM.
    pub ca_certificate: String,
}

impl Cluster {
    /// `dir` is the run's private directory.
    pub(super) fn with_nodes(name: &str, dir: &Path, nodes: Vec<Node>) -> Self {
        Self::new(name, dir.join(format!("{name}.kubeconfig")), nodes)
    }

    pub(super) async fn existing(name: &str, kubeconfig: &Path) -> Result<Self> {
        let cluster = Self::new(name, kubeconfig.to_owned(), Vec::new());
        let config = client_config(Kubeconfig::read_from(kubeconfig), kubeconfig).await?;
        let ca_certificate = config.root_cert.iter().flatten().map(|der| pki::pem("CERTIFICATE", der)).collect();
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        *lock(&cluster.endpoint) = ClusterEndpoint { server, ca_certificate };
        cluster.api.connect(config)?;
        let unreachable = format!("cannot reach cluster {name} through {}", kubeconfig.display());
        cluster.api.ping().await.environment(unreachable)?;
        Ok(cluster)
    }

    fn new(name: &str, kubeconfig: PathBuf, nodes: Vec<Node>) -> Self {
        Self {
            name: name.into(),
            api: Api::new(name),
            kubeconfig,
            nodes,
            root: Mutex::default(),
            endpoint: Mutex::default(),
            required_images: Mutex::default(),
            tokens: Mutex::default(),
            epoch: AtomicU64::default(),
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        // The proxy can be added only before the first boot.
        let has_proxy = self.nodes.iter().any(|node| node.proxy.is_some());
        self.provider().supports(capability) && (capability != Capability::Proxy || has_proxy)
    }

    /// The nodes that hubspoke manages. An existing cluster has none.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        let unknown = || Error::input(UnknownName::new("node", name, self.nodes.iter().map(|node| &node.name)));
        self.nodes.iter().find(|node| node.name == name).ok_or_else(unknown)
    }

    pub fn running_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.power() == Power::Running)
    }

    /// The node that runs the API server, for work that needs `capability`.
    pub fn control_plane_for(&self, capability: Capability) -> Result<&Node> {
        let node = self.control_plane()?;
        if !self.has(capability) {
            let lacks = if capability == Capability::Proxy { "was booted without the proxy" } else { "is API-only" };
            return Err(Error::input(format!("cluster {} {lacks}", self.name)));
        }
        Ok(node)
    }

    /// The node that runs the API server. This fails for an existing cluster.
    pub(super) fn control_plane(&self) -> Result<&Node> {
        let existing = || Error::input(format!("{} is an existing cluster, and this needs a kind node", self.name));
        self.nodes.first().ok_or_else(existing)
    }

    /// Whether it is a kind cluster that has never booted.
    pub(super) fn needs_first_boot(&self) -> bool {
        !self.nodes.is_empty() && lock(&self.root).is_none()
    }

    pub(super) fn root_ca(&self) -> Result<Arc<CertificateAuthority>> {
        let root = lock(&self.root).clone();
        root.ok_or_else(|| Error::input(format!("cluster {} does not exist", self.name)))
    }

    /// False while a `stop` or a `destroy` keeps the control plane down.
    pub fn is_running(&self) -> bool {
        self.nodes.first().is_none_or(|node| node.power() == Power::Running)
    }

    pub(super) fn provider(&self) -> Provider {
        match self.nodes.first() {
            Some(node) => Provider::Kind { kubernetes: node.image().kubernetes, settings: (*node.settings).clone() },
            None => Provider::Existing { kubeconfig: self.kubeconfig.clone() },
        }
    }

    pub fn endpoint(&self) -> ClusterEndpoint {
        lock(&self.endpoint).clone()
    }

    /// Returns the first token that was issued for a ServiceAccount, so that applying an import again does not restart
    /// its agent.
    pub fn stable_token(&self, account_uid: String, new: String) -> String {
        lock(&self.tokens).entry(account_uid).or_insert(new).clone()
    }

    /// Adds `images` to those that are loaded into every future node of this cluster.
    pub fn require_images(&self, images: Vec<ImageArchive>) {
        lock(&self.required_images).extend(images.into_iter().map(|image| (image.path.clone(), image)));
    }

    pub(super) fn required_images(&self) -> Vec<ImageArchive> {
        lock(&self.required_images).values().cloned().collect()
    }

    /// The images that `node` needs when it boots. The proxy's comes first, because the API server needs the proxy.
    pub(super) fn images_for(&self, node: &Node) -> Vec<ImageArchive> {
        let workloads = if self.has(Capability::Pods) { self.required_images() } else { Vec::new() };
        node.proxy.iter().cloned().chain(workloads).collect()
    }

    /// Loads the images that the running nodes do not have yet. This does nothing for an existing cluster, which pulls
    /// its images, and for an API-only cluster.
    pub async fn load(&self, images: &[ImageArchive]) -> Result<()> {
        if self.has(Capability::Pods) {
            let loads: Vec<_> = self.running_nodes().map(|node| node.load(images)).collect();
            try_join_all(loads).await?;
        }
        Ok(())
    }

    pub(super) fn begin_epoch(&self) {
        self.epoch.fetch_add(1, Ordering::Relaxed);
    }

    /// Points this handle at a control plane that has new CAs.
    pub(super) async fn use_kubeconfig(&self, admin_kubeconfig: &str) -> Result<()> {
        self.begin_epoch();
        host::write_private(&self.kubeconfig, admin_kubeconfig.as_bytes())?;
        self.connect().await
    }

    pub(super) async fn connect(&self) -> Result<()> {
        self.api.connect(client_config(Kubeconfig::read_from(&self.kubeconfig), &self.kubeconfig).await?)
    }
}

pub(super) async fn client_config(parsed: Result<Kubeconfig, KubeconfigError>, path: &Path) -> Result<kube::Config> {
    let cannot = || format!("cannot use kubeconfig {}", path.display());
    kube::Config::from_custom_kubeconfig(parsed.input(cannot())?, &KubeConfigOptions::default()).await.input(cannot())
}
