//! Kind nodes and existing clusters behind one handle.

pub mod api;
pub mod audit;
mod boot;
mod config;
mod faults;
mod health;
mod images;
mod node;
pub mod node_image;
mod pki;
pub mod preflight;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use kube::config::{KubeConfigOptions, Kubeconfig};

pub use api::Api;
pub use config::{AUDIT_LOG, kubeconfig};
pub use images::Images;
pub use node::{Node, Power, Site};

use crate::engine::archive::Archive;
use crate::error::{Context, Error, Result};
use crate::host::{self, lock};

pub struct Cluster {
    pub name: String,
    pub api: Api,
    /// An administrator's kubeconfig for programs on the host.
    pub kubeconfig: PathBuf,
    node: Option<Node>,
    loaded: tokio::sync::Mutex<HashSet<PathBuf>>,
    /// What a client outside the cluster needs to reach it.
    endpoint: Mutex<Endpoint>,
}

#[derive(Clone, Default)]
pub struct Endpoint {
    pub server: String,
    /// PEM.
    pub authority: String,
}

impl Cluster {
    /// A kind cluster that has its address but does not exist until [`Self::create`].
    pub fn planned(name: &str, site: Arc<Site>, index: u8) -> Result<Self> {
        let kubeconfig = site.sandbox.dir.join(format!("{name}.kubeconfig"));
        Ok(Self::new(name, kubeconfig, Some(Node::new(name, site, index)?)))
    }

    pub async fn existing(name: &str, kubeconfig: &Path) -> Result<Self> {
        let cluster = Self::new(name, kubeconfig.to_owned(), None);
        let config = client_config(Kubeconfig::read_from(kubeconfig), kubeconfig).await?;
        let authority = config.root_cert.iter().flatten().map(|der| pki::pem("CERTIFICATE", der)).collect();
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        *lock(&cluster.endpoint) = Endpoint { server, authority };
        cluster.api.connect(config)?;
        let unreachable = format!("cannot reach cluster {name} through {}", kubeconfig.display());
        cluster.api.ping().await.environment(unreachable)?;
        Ok(cluster)
    }

    fn new(name: &str, kubeconfig: PathBuf, node: Option<Node>) -> Self {
        let api = Api::new(name);
        Self { name: name.into(), api, kubeconfig, node, loaded: Default::default(), endpoint: Mutex::default() }
    }

    pub fn kind_node(&self) -> Option<&Node> {
        self.node.as_ref()
    }

    pub fn node(&self) -> Result<&Node> {
        let existing = || Error::Input(format!("{} is an existing cluster, and this needs a kind node", self.name));
        self.kind_node().ok_or_else(existing)
    }

    pub fn endpoint(&self) -> Endpoint {
        lock(&self.endpoint).clone()
    }

    /// Boots with empty storage and new authorities, and loads `images` meanwhile.
    pub async fn create(&self, images: &[Archive]) -> Result<()> {
        self.loaded.lock().await.clear();
        let booted = boot::first_boot(self, images).await;
        self.explain(booted).await
    }

    pub async fn start(&self) -> Result<()> {
        let booted = boot::restart(self).await;
        self.explain(booted).await
    }

    async fn explain(&self, booted: Result<()>) -> Result<()> {
        let Err(error) = booted else { return Ok(()) };
        Err(Error::Environment(format!(
            "cluster {} did not boot: {error}\n{}",
            self.name,
            self.node()?.boot_log().await
        )))
    }

    /// An existing cluster pulls its own images.
    pub async fn load(&self, images: &[Archive]) -> Result<()> {
        let Some(node) = &self.node else { return Ok(()) };
        let mut loaded = self.loaded.lock().await;
        for image in images {
            if !loaded.contains(&image.path) {
                node.load(image).await?;
                loaded.insert(image.path.clone());
            }
        }
        Ok(())
    }

    async fn adopt(&self, admin_kubeconfig: &str) -> Result<()> {
        host::write_private(&self.kubeconfig, admin_kubeconfig.as_bytes())?;
        self.api.connect(client_config(Kubeconfig::from_yaml(admin_kubeconfig), &self.kubeconfig).await?)
    }
}

async fn client_config(parsed: Result<Kubeconfig, kube::config::KubeconfigError>, path: &Path) -> Result<kube::Config> {
    let cannot = || format!("cannot use kubeconfig {}", path.display());
    kube::Config::from_custom_kubeconfig(parsed.input(cannot())?, &KubeConfigOptions::default()).await.input(cannot())
}
