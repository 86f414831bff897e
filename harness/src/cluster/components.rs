//! Starts and replaces the Kubernetes components of a node, and finds one that has refused the user's flags.

use super::config::{self, ComponentSpec};
use super::{Node, NodeRole};
use crate::error::{Error, Result};
use crate::spec::KubernetesComponent;

/// Manifests wait here, so that a kubelet which is about to be restarted does not begin to start their pods.
const STAGING_DIR: &str = "/kind/hubspoke/manifests";

/// What happens to the kubelet when components are started.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KubeletStart {
    /// It is started or restarted, which also resets its back-off towards the API server.
    Restart,
    KeepRunning,
}

impl Node {
    /// Starts the `chosen` components from the node's preloaded images, or replaces them if they are running.
    pub(super) async fn start_components(
        &self,
        kubelet: KubeletStart,
        chosen: impl Fn(&ComponentSpec) -> bool,
    ) -> Result<()> {
        let mut components = config::components(self)?;
        components.retain(chosen);
        match self.role {
            NodeRole::ApiOnly => self.start_units(&components).await,
            NodeRole::ControlPlane | NodeRole::Worker(_) => self.start_static_pods(&components, kubelet).await,
        }
    }

    async fn start_units(&self, components: &[ComponentSpec]) -> Result<()> {
        let images = self.preloaded();
        let scripts: Vec<_> = components.iter().map(|one| one.unit_script(&images)).collect::<Result<_>>()?;
        self.container.upload(&scripts).await?;
        let units: Vec<String> = components.iter().map(|one| format!("hubspoke-component@{}", one.name)).collect();
        let units: Vec<&str> = units.iter().map(String::as_str).collect();
        self.container.shell(r#"systemctl enable --no-reload --quiet "$@"; systemctl restart "$@""#, &units).await?;
        Ok(())
    }

    async fn start_static_pods(&self, components: &[ComponentSpec], kubelet: KubeletStart) -> Result<()> {
        let images = self.preloaded();
        let mut files: Vec<_> =
            components.iter().map(|one| one.static_pod(&images, STAGING_DIR)).collect::<Result<_>>()?;
        let mut script = r#"mv "$1"/* /etc/kubernetes/manifests"#.to_owned();
        if kubelet == KubeletStart::Restart {
            files.push(config::kubelet_file(self).await?);
            script = format!("systemctl stop kubelet; {script}; systemctl start kubelet");
        }
        self.container.upload(&files).await?;
        self.container.shell(&script, &[STAGING_DIR]).await?;
        Ok(())
    }

    /// Fails with a component's own message if it has exited because of the user's flags or feature gates.
    pub(super) async fn check_flags_are_accepted(&self) -> Result<()> {
        for component in KubernetesComponent::ALL.into_iter().filter(|component| self.settings.customizes(*component)) {
            let program = component.program();
            let message = self.container.shell(include_str!("scripts/fatal-error.sh"), &[program]).await?;
            if !message.trim().is_empty() {
                return Err(Error::input(format!(
                    "{program} refused its `flags` or `featureGates`: {}",
                    message.trim()
                )));
            }
        }
        Ok(())
    }
}
