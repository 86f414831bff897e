//! Rotates the serving CA or the client CA of a running cluster.

use kube::config::Kubeconfig;

use super::handle::client_config;
use super::pki::{CertificateAndKey, CertificateAuthority};
use super::waiting::until;
use super::{Api, Cluster, Node, boot, config};
use crate::docker::ContainerFile;
use crate::error::{Context, Result};
use crate::host::lock;

impl Cluster {
    /// Serves a certificate from a new CA. Clients that trust only the old CA fail their next handshake.
    pub async fn rotate_serving_ca(&self) -> Result<()> {
        self.begin_epoch();
        let (node, root) = (self.control_plane()?, self.root_ca()?);
        let serving = CertificateAuthority::new("serving", Some(&root))?;
        node.rewrite(config::serving_files(node, &serving)?).await?;
        self.wait_for_access(&serving, &root.client("hubspoke-probe", None)?).await?;
        lock(&self.endpoint).ca_certificate = serving.pair.certificate;
        boot::apply(&self.api, &config::cluster_info(&self.endpoint())).await?;
        // A real rotation restarts the server. Reset the open connections likewise, because they would hide the change.
        let network = &node.run_network.network;
        node.container
            .shell(
                include_str!("scripts/reset-node-connections.sh"),
                &[&network.subnet(), &network.gateway().to_string()],
            )
            .await?;
        Ok(())
    }

    /// Signs certificate requests with a new CA. Certificates from the old CA get a 401, even on open connections.
    pub async fn rotate_client_ca(&self) -> Result<()> {
        self.begin_epoch();
        let root = self.root_ca()?;
        let signer = CertificateAuthority::new("signer", None)?;
        self.control_plane()?.rewrite(config::signer_files(&root, &signer)).await?;
        self.wait_for_access(&root, &signer.client("hubspoke-probe", None)?).await
    }

    /// Waits until `client` can connect while trusting `trusted`. The API server reloads its files asynchronously.
    async fn wait_for_access(&self, trusted: &CertificateAuthority, client: &CertificateAndKey) -> Result<()> {
        let node = self.control_plane()?;
        let kubeconfig = config::certificate_kubeconfig("probe", &node.host_server(), trusted, client);
        let config = client_config(Kubeconfig::from_yaml(&kubeconfig), &self.kubeconfig).await?;
        let probe = || async {
            let api = Api::new(&self.name);
            api.connect(config.clone())?;
            // Unlike /version, this path needs authentication.
            api.get_text("/api").await.environment("a test request failed")
        };
        until(node, "the new CA to take effect", probe).await
    }
}

impl Node {
    /// Overwrites files in place from inside the node, because that is what the servers' file watches detect.
    async fn rewrite(&self, files: Vec<ContainerFile>) -> Result<()> {
        for ContainerFile { path, content } in files {
            self.container.shell_with_input(r#"cat >"$1""#, &[&path], Some(content.as_bytes())).await?;
        }
        Ok(())
    }
}
