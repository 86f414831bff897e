//! `upgrade` upgrades a cluster in place to the next minor version of Kubernetes.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, ClusterChange, Effects, Output};
use crate::cluster::node_image;
use crate::error::Result;
use crate::runtime::StepContext;
use crate::spec::KubernetesVersion;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upgrade {
    cluster: String,
    /// The version to upgrade to. It has to be the next minor version.
    kubernetes: KubernetesVersion,
}

#[async_trait]
impl Action for Upgrade {
    fn subject(&self) -> String {
        format!("{} to Kubernetes {}", self.cluster, self.kubernetes)
    }

    fn effects(&self) -> Effects {
        let upgrade = ClusterChange::Upgrade { cluster: self.cluster.clone(), to: self.kubernetes };
        Effects::fault(vec![upgrade]).on([&self.cluster])
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let progress = |message| step.events().progress(message);
        let image =
            node_image::obtain(&step.env().sandbox.engine, Some(self.kubernetes), step.options(), &progress).await?;
        // A component that has already crashed must be reported, and not be mistaken for an effect of the upgrade.
        step.check_health().await?;
        step.observer().before_shutdown(&self.cluster).await;
        let outage = step.env().upgrade(&self.cluster, self.kubernetes, image).await?;
        Ok(format!("the API server took {:.1}s to be replaced", outage.as_secs_f64()).into())
    }
}
