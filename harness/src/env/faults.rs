//! Faults and their inverses. Each returns once it has taken effect.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::config::Kubeconfig;

use super::health::Part;
use super::pki::{Authority, Pair};
use super::{Api, Cluster, Node, Power, boot, client_config, config};
use crate::engine::File;
use crate::error::{Context, Error, Result};
use crate::host::lock;

impl Cluster {
    pub async fn destroy(&self) -> Result<()> {
        let node = self.node()?;
        *lock(&node.power) = Power::Absent;
        Ok(node.container.remove().await?)
    }

    pub async fn stop(&self) -> Result<()> {
        let node = self.node()?;
        *lock(&node.power) = Power::Stopped;
        Ok(node.container.kill().await?)
    }

    /// Makes the API server unreachable from pods, other nodes and the host, or reachable again.
    pub async fn set_outage(&self, on: bool) -> Result<()> {
        let node = self.node()?;
        node.firewall(include_str!("scripts/outage.sh"), on, "").await?;
        if !on {
            boot::wait_for_api(node, &self.api).await?;
        }
        Ok(())
    }

    /// Cuts or restores all traffic between two clusters.
    pub async fn set_partition(&self, other: &Self, on: bool) -> Result<()> {
        let (one, other) = (self.node()?, other.node()?);
        for (node, peer) in [(one, other), (other, one)] {
            match on {
                true => lock(&node.cut_off_from).insert(peer.address),
                false => lock(&node.cut_off_from).remove(&peer.address),
            };
            if node.power() == Power::Running {
                node.partition_rules(peer.address, on).await?;
            }
        }
        Ok(())
    }

    /// Serves a certificate from a new authority. Clients that were given the old one fail their next handshake.
    pub async fn rotate_serving_ca(&self) -> Result<()> {
        let (node, root) = (self.node()?, self.root()?);
        let serving = Authority::new("serving", Some(&root))?;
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
        let signer = Authority::new("signer", None)?;
        self.node()?.rewrite(config::signer_files(&root, &signer)).await?;
        self.wait_for_access(&root, &signer.client("hubspoke-probe", None)?).await
    }

    fn root(&self) -> Result<Arc<Authority>> {
        lock(&self.node()?.root).clone().ok_or_else(|| Error::Failed(format!("cluster {} does not exist", self.name)))
    }

    /// The API server reloads its files in its own time.
    async fn wait_for_access(&self, trusted: &Authority, client: &Pair) -> Result<()> {
        let node = self.node()?;
        let kubeconfig = config::certificate_kubeconfig("probe", &node.host_server(), trusted, client);
        let config = client_config(Kubeconfig::from_yaml(&kubeconfig), &self.kubeconfig).await?;
        let probe = || async {
            let api = Api::new(&self.name);
            api.connect(config.clone())?;
            // Unlike /version, this needs a user.
            api.get_text("/api").await.map(drop).environment("a request with it")
        };
        boot::until(node, "the new authority to take effect", probe).await
    }

    /// Sends SIGKILL to every running container of the selected pods. Returns how many there were.
    pub async fn kill(&self, namespace: &str, selector: &str) -> Result<usize> {
        let selected = &ListParams::default().labels(selector);
        let list = |client| async move { kube::Api::<Pod>::namespaced(client, namespace).list(selected).await };
        let pods = self.api.call(list).await.failed("cannot list the pods to kill")?.items;
        let running: Vec<&str> = pods.iter().flat_map(running_containers).collect();
        self.node()?.excuse_killing(namespace, &pods).await?;
        let script = r#"for id; do ctr --namespace k8s.io tasks kill --signal SIGKILL "$id"; done"#;
        self.node()?.container.shell(script, &running).await.failed("cannot kill")?;
        Ok(running.len())
    }
}

impl Node {
    /// Where `pods` are of the control plane, their end is no trouble. An earlier end of theirs still is.
    async fn excuse_killing(&self, namespace: &str, pods: &[Pod]) -> Result<()> {
        let part = |pod: &Pod| Part::of_pod(namespace, &pod.name_any(), &self.container.name);
        let parts: Vec<Part> = pods.iter().filter_map(part).collect();
        if !parts.is_empty() {
            self.check_health(true).await?;
        }
        for part in parts {
            lock(&self.health).excuse(part, Instant::now());
        }
        Ok(())
    }

    async fn firewall(&self, rules: &str, on: bool, argument: &str) -> Result<()> {
        let script = [include_str!("scripts/rules.sh"), rules].concat();
        self.container.shell(&script, &[if on { "add" } else { "remove" }, argument]).await?;
        Ok(())
    }

    /// Only resets may still pass, so that both ends of an open connection learn at once that it is gone.
    async fn partition_rules(&self, peer: Ipv4Addr, on: bool) -> Result<()> {
        self.firewall(include_str!("scripts/partition.sh"), on, &peer.to_string()).await
    }

    pub(super) async fn restore_partitions(&self) -> Result<()> {
        let peers = lock(&self.cut_off_from).clone();
        for peer in peers {
            self.partition_rules(peer, true).await?;
        }
        Ok(())
    }

    /// In place and from inside, which is what the servers' file watches notice.
    async fn rewrite(&self, files: Vec<File>) -> Result<()> {
        for File { path, content } in files {
            self.container.shell_with_input(r#"cat >"$1""#, &[&path], Some(content.as_bytes())).await?;
        }
        Ok(())
    }
}

/// Their ids, as containerd knows them.
fn running_containers(pod: &Pod) -> Vec<&str> {
    let mut ids = Vec::new();
    for status in pod.status.iter().flat_map(|status| &status.container_statuses).flatten() {
        let is_running = status.state.as_ref().is_some_and(|state| state.running.is_some());
        if is_running && let Some(id) = &status.container_id {
            ids.push(id.trim_start_matches("containerd://"));
        }
    }
    ids
}
