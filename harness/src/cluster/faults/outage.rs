//! Makes a cluster's API server unreachable from pods, other clusters and the host.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FaultEffect, Faults, FirewallChange, firewall};
use crate::cluster::{Environment, boot};
use crate::error::Result;

const SCRIPT: &str = include_str!("../scripts/outage.sh");

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Outage(pub String);

#[async_trait]
impl FaultEffect for Outage {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.0]
    }

    fn conflict(&self, active: &Faults) -> Option<String> {
        active.hides_api_server(&self.0).then(|| format!("at this point, cluster {} is not up", self.0))
    }

    fn inactive_message(&self) -> String {
        format!("at this point, cluster {} has no outage", self.0)
    }

    async fn inject(&self, env: &Environment) -> Result<()> {
        firewall(env.cluster(&self.0)?.control_plane()?, SCRIPT, FirewallChange::Add, &[]).await
    }

    async fn lift(&self, env: &Environment) -> Result<()> {
        let cluster = env.cluster(&self.0)?;
        firewall(cluster.control_plane()?, SCRIPT, FirewallChange::Remove, &[]).await?;
        boot::wait_for_api(cluster.control_plane()?, &cluster.api).await
    }
}
