//! Starts and replaces the Kubernetes components of a node, and finds one that has refused the user's flags.

use super::config::{self, ComponentSpec};
use super::{Node, NodeRole};
use crate::error::{Error, Result};
use crate::spec::KubernetesComponent;

impl Node {
    /// Starts the `chosen` components from the node's preloaded images, or replaces them if they are running.
    pub(super) async fn start_components(&self, chosen: impl Fn(&ComponentSpec) -> bool) -> Result<()> {
        let images = self.preloaded();
        let mut components = config::components(self)?;
        components.retain(chosen);
        if self.role == NodeRole::ApiOnly {
            let scripts: Vec<_> = components.iter().map(|one| one.unit_script(&images)).collect::<Result<_>>()?;
            self.container.upload(&scripts).await?;
            let units: Vec<String> = components.iter().map(|one| format!("hubspoke-component@{}", one.name)).collect();
            let units: Vec<&str> = units.iter().map(String::as_str).collect();
            self.container
                .shell(r#"systemctl enable --no-reload --quiet "$@"; systemctl restart "$@""#, &units)
                .await?;
            return Ok(());
        }
        let manifests: Vec<_> = components.iter().map(|one| one.static_pod(&images)).collect::<Result<_>>()?;
        Ok(self.container.upload(&manifests).await?)
    }

    /// Starts or restarts the kubelet, which also resets its back-off towards the API server. An API-only node has none.
    pub(super) async fn restart_kubelet(&self) -> Result<()> {
        if self.role != NodeRole::ApiOnly {
            let config = config::kubelet_file(self).await?;
            self.container.upload(&[config]).await?;
            self.container.shell("systemctl restart kubelet", &[]).await?;
        }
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
