//! Replaces a certificate authority of a running cluster.

use std::sync::Arc;

use kube::config::Kubeconfig;

use super::handle::client_config;
use super::pki::{CertificateAuthority, Pair};
use super::waiting::until;
use super::{Api, Cluster, Node, boot, config};
use crate::docker::File;
use crate::error::{Context, Error, Result};
use crate::host::lock;

impl Cluster {
    /// Serves a certificate from a new authority. Clients that were given the old one fail their next handshake.
    pub async fn rotate_serving_ca(&self) -> Result<()> {
        let (node, root) = (self.control_plane()?, self.root()?);
        let serving = CertificateAuthority::new("serving", Some(&root))?;
        node.rewrite(config::serving_files(node, &serving)?).await?;
        self.wait_for_access(&serving, &root.client("hubspoke-probe", None)?).await?;
        lock(&self.endpoint).authority = serving.pair.certificate;
        boot::apply(&self.api, &config::cluster_info(&self.endpoint())).await?;
        // A replaced certificate comes with a restart of whatever serves it; open connections would hide the change.
        let network = &node.site.network;
        node.container
            .shell(include_str!("scripts/cut-other-nodes.sh"), &[&network.subnet(), &network.gateway().to_string()])
            .await?;
        Ok(())
    }

    /// Signs requests with a new authority. Certificates from the old one get 401, on open connections too.
    pub async fn rotate_client_ca(&self) -> Result<()> {
        let root = self.root()?;
        let signer = CertificateAuthority::new("signer", None)?;
        self.control_plane()?.rewrite(config::signer_files(&root, &signer)).await?;
        self.wait_for_access(&root, &signer.client("hubspoke-probe", None)?).await
    }

    pub(super) fn root(&self) -> Result<Arc<CertificateAuthority>> {
        lock(&self.control_plane()?.root)
            .clone()
            .ok_or_else(|| Error::input(format!("cluster {} does not exist", self.name)))
    }

    /// The API server reloads its files in its own time.
    async fn wait_for_access(&self, trusted: &CertificateAuthority, client: &Pair) -> Result<()> {
        let node = self.control_plane()?;
        let kubeconfig = config::certificate_kubeconfig("probe", &node.host_server(), trusted, client);
        let config = client_config(Kubeconfig::from_yaml(&kubeconfig), &self.kubeconfig).await?;
        let probe = || async {
            let api = Api::new(&self.name);
            api.connect(config.clone())?;
            // Unlike /version, this needs a user.
            api.get_text("/api").await.environment("a request with it")
        };
        until(node, "the new authority to take effect", probe).await
    }
}

impl Node {
    /// In place and from inside, which is what the servers' file watches notice.
    async fn rewrite(&self, files: Vec<File>) -> Result<()> {
        for File { path, content } in files {
            self.container.shell_with_input(r#"cat >"$1""#, &[&path], Some(content.as_bytes())).await?;
        }
        Ok(())
    }
}
