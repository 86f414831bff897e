//! The clusters for the next repeat, restored while this one still plays.

use std::sync::Arc;

use super::{Checkpoints, are_used_by};
use crate::env::{Environment, Scrutiny, Slots};
use crate::error::Result;
use crate::events::{Emitter, Redactor};
use crate::plan::Plan;
use crate::runner::Supplies;

/// They run on and are not paused, because a pause would let their leases run out.
pub struct Ready {
    env: Arc<Environment>,
    checkpoints: Checkpoints,
}

impl Ready {
    /// A boot beside a measurement or a fleet would show in its figures.
    pub fn suits(plan: &Plan) -> bool {
        are_used_by(plan) && !plan.needs.is_timed
    }

    /// `None` without a checkpoint or without room. An error is left for the run to meet, which can report it.
    pub async fn prepare(plan: &Plan) -> Option<Self> {
        Self::restore(plan).await.inspect_err(|error| tracing::debug!("no copy is ready: {error}")).ok()?
    }

    async fn restore(plan: &Plan) -> Result<Option<Self>> {
        let unheard = Emitter::new(Redactor::default(), |_| {});
        let supplies = Supplies::gather(plan, &unheard).await?;
        let Some(slots) = Slots::if_free(supplies.node_images.len())? else { return Ok(None) };
        let (env, images) = supplies.into_environment_in(slots, plan).await?;
        let mut checkpoints = Checkpoints::find(plan, &env, &images).await?;
        let Some(restored) = &checkpoints.restored else { return Ok(None) };
        images.assign(&plan.needs, &env)?;
        restored.boot(&env, &unheard).await?;
        checkpoints.is_restored_ahead = true;
        Ok(Some(Self { env, checkpoints }))
    }

    /// `None` if an input has changed since, or a node has broken.
    pub async fn take(self, plan: &Plan, supplies: &Supplies) -> Result<Option<(Arc<Environment>, Checkpoints)>> {
        let fits = self.checkpoints.have_same_keys(plan, supplies)?;
        if fits && self.env.check_health(Scrutiny::Inside).await.is_ok() {
            return Ok(Some((self.env, self.checkpoints)));
        }
        self.env.remove().await?;
        Ok(None)
    }
}
