//! `upgrade`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Verb};
use crate::env::node_image;
use crate::error::Result;
use crate::plan::Planning;
use crate::runner::Turn;
use crate::spec::Kubernetes;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upgrade {
    cluster: String,
    /// The minor version after the cluster's.
    kubernetes: Kubernetes,
}

impl Verb for Upgrade {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        format!("{} to Kubernetes {}", self.cluster, self.kubernetes)
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        planning.note(|ledger| ledger.upgrade(&self.cluster, self.kubernetes))?;
        planning.needs().upgrades.insert(self.kubernetes);
        Ok(self)
    }
}

#[async_trait]
impl Action for Upgrade {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let progress = |message| turn.events.progress(message);
        let image =
            node_image::obtain(&turn.env().sandbox.engine, self.kubernetes, turn.is_offline(), &progress).await?;
        // A part that has died by itself must not be excused by the upgrade.
        turn.check_health().await?;
        turn.observer().before_shutdown(&self.cluster).await;
        let outage = turn.env().upgrade(&self.cluster, self.kubernetes, image).await?;
        turn.report_images();
        Ok(format!("the API server took {:.1}s to be replaced", outage.as_secs_f64()))
    }
}
