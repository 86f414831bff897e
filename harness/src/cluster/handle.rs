//! Defines [`Cluster`], the handle for both a kind cluster and an existing cluster.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::{Deserialize, Serialize};

use super::pki::CertificateAuthority;
use super::{Api, Node, Power, pki};
use crate::docker::archive::ImageArchive;
use crate::error::{Context, Error, Result};
use crate::host::{self, lock};
use crate::spec::{Capability, Provider};

pub struct Cluster {
    pub name: String,
    pub api: Api,
    /// An administrator's kubeconfig for programs on the host.
    pub kubeconfig: PathBuf,
    /// The control plane comes first.
    nodes: Vec<Node>,
    capabilities: Vec<Capability>,
    pub(super) endpoint: Mutex<ClusterEndpoint>,
    /// The images to load whenever the cluster is created, keyed by archive path.
    required_images: Mutex<IndexMap<PathBuf, ImageArchive>>,
    /// The paths of the archives that the current nodes have imported.
    pub(super) loaded: tokio::sync::Mutex<HashSet<PathBuf>>,
    /// The tokens issued so far, keyed by the UID of their ServiceAccount.
    pub(super) tokens: Mutex<HashMap<String, String>>,
}

/// What a client outside the cluster needs to reach it.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct ClusterEndpoint {
    pub server: String,
    /// The CA certificate, in PEM.
    pub ca_certificate: String,
}

impl Cluster {
    pub(super) fn with_node(name: &str, node: Node) -> Self {
        let kubeconfig = node.run_network.sandbox.dir.join(format!("{name}.kubeconfig"));
        let proxy = node.proxy.iter().cloned().collect();
        let mut capabilities = Capability::OF_KIND_CLUSTERS.to_vec();
        // The proxy can be added only before the first boot.
        capabilities.retain(|capability| *capability != Capability::Proxy || node.proxy.is_some());
        let cluster = Self::new(name, kubeconfig, vec![node], capabilities);
        cluster.require_images(proxy);
        cluster
    }

    pub(super) async fn existing(name: &str, kubeconfig: &Path) -> Result<Self> {
        let cluster = Self::new(name, kubeconfig.to_owned(), Vec::new(), Vec::new());
        let config = client_config(Kubeconfig::read_from(kubeconfig), kubeconfig).await?;
        let ca_certificate = config.root_cert.iter().flatten().map(|der| pki::pem("CERTIFICATE", der)).collect();
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        *lock(&cluster.endpoint) = ClusterEndpoint { server, ca_certificate };
        cluster.api.connect(config)?;
        let unreachable = format!("cannot reach cluster {name} through {}", kubeconfig.display());
        cluster.api.ping().await.environment(unreachable)?;
        Ok(cluster)
    }

    fn new(name: &str, kubeconfig: PathBuf, nodes: Vec<Node>, capabilities: Vec<Capability>) -> Self {
        Self {
            name: name.into(),
            api: Api::new(name),
            kubeconfig,
            nodes,
            capabilities,
            endpoint: Mutex::default(),
            required_images: Mutex::default(),
            loaded: Default::default(),
            tokens: Mutex::default(),
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// The nodes that hubspoke manages. An existing cluster has none.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node that runs the API server, for work that needs `capability`.
    pub fn control_plane_for(&self, capability: Capability) -> Result<&Node> {
        let node = self.control_plane()?;
        if !self.has(capability) {
            return Err(Error::input(format!(
                "cluster {} was booted without the capability {capability:?}",
                self.name
            )));
        }
        Ok(node)
    }

    /// The node that runs the API server. This fails for an existing cluster.
    pub(super) fn control_plane(&self) -> Result<&Node> {
        let existing = || Error::input(format!("{} is an existing cluster, and this needs a kind node", self.name));
        self.nodes.first().ok_or_else(existing)
    }

    /// Whether the cluster has a node that has never booted.
    pub(super) fn needs_first_boot(&self) -> bool {
        self.nodes.iter().any(|node| !node.has_booted())
    }

    pub(super) fn root_ca(&self) -> Result<Arc<CertificateAuthority>> {
        let root = lock(&self.control_plane()?.root).clone();
        root.ok_or_else(|| Error::input(format!("cluster {} does not exist", self.name)))
    }

    /// False while a `stop` or a `destroy` is in effect.
    pub fn is_running(&self) -> bool {
        self.nodes.iter().all(|node| node.power() == Power::Running)
    }

    pub(super) fn provider(&self) -> Provider {
        match self.nodes.first() {
            Some(node) => Provider::Kind { kubernetes: node.image().kubernetes },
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

    /// Loads the images that the nodes do not have yet. This does nothing for an existing cluster, which pulls its
    /// images.
    pub async fn load(&self, images: &[ImageArchive]) -> Result<()> {
        if !self.has(Capability::ImageLoading) {
            return Ok(());
        }
        let mut loaded = self.loaded.lock().await;
        for image in images {
            if !loaded.contains(&image.path) {
                for node in &self.nodes {
                    node.load(image).await?;
                }
                loaded.insert(image.path.clone());
            }
        }
        Ok(())
    }

    /// Call this before the kubelet starts, or the proxy's pod starts in an image pull back-off.
    pub(super) async fn load_proxy(&self) -> Result<()> {
        self.load(self.control_plane()?.proxy.as_slice()).await
    }

    /// Points this handle at a new node, which has none of the previous node's images.
    pub(super) async fn switch_to_new_node(&self, admin_kubeconfig: &str) -> Result<()> {
        self.loaded.lock().await.clear();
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
