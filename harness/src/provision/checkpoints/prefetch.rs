//! Restores the clusters for the next run while the current run is still going.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Checkpoints;
use crate::cluster::{Environment, HealthCheckDepth, Slots};
use crate::error::Result;
use crate::events::{Emitter, Redactor};
use crate::executor::{Outcome, RunContext};
use crate::plan::Plan;
use crate::provision::{ClusterSource, Driver, RunImages, run};
use crate::spec::node_count;

/// Runs plans one after the other, for `--repeat` and for the search.
#[derive(Default)]
pub struct Prefetch(Option<Box<PrefetchedClusters>>);

/// They keep running and are not paused, because their leases would expire during a pause.
pub struct PrefetchedClusters {
    env: Arc<Environment>,
    checkpoints: Checkpoints,
}

impl Prefetch {
    /// Runs `plan`, on the prefetched clusters if they fit. With `has_next`, it restores clusters for another run meanwhile.
    pub async fn run(&mut self, plan: &Plan, driver: &dyn Driver, context: &RunContext, has_next: bool) -> Outcome {
        let passed = CancellationToken::new();
        let source = match ClusterSource::of(plan) {
            ClusterSource::Snapshot { .. } => {
                ClusterSource::Snapshot { prefetched: self.0.take(), passed: passed.clone() }
            }
            other => return run(plan, other, driver, context).await,
        };
        // A boot would distort the timings of a measurement or a fleet.
        if !has_next || plan.needs.is_timed {
            return run(plan, source, driver, context).await;
        }
        let abandoned = CancellationToken::new();
        let this_run = async {
            let outcome = run(plan, source, driver, context).await;
            if !passed.is_cancelled() || !outcome.allows_further_runs() {
                abandoned.cancel();
            }
            outcome
        };
        let next_clusters = context.stop.unless_requested(async {
            passed.cancelled().await;
            Box::pin(PrefetchedClusters::restore(plan)).await
        });
        let (outcome, next) = tokio::join!(this_run, abandoned.run_until_cancelled(next_clusters));
        // The next run will meet the same error, and can report it.
        let next = next.transpose().inspect_err(|error| tracing::debug!("no clusters are prefetched: {error}"));
        self.0 = next.ok().flatten().flatten().map(Box::new);
        outcome
    }
}

impl PrefetchedClusters {
    /// `None` if there is no stored checkpoint, or no room on this machine.
    async fn restore(plan: &Plan) -> Result<Option<Self>> {
        let silent = Emitter::new(Redactor::default(), |_| {});
        let images = RunImages::gather(plan, &silent).await?;
        let Some(slots) = Slots::if_free(node_count(&plan.inputs.topology))? else { return Ok(None) };
        let env = images.create_environment_in(slots, plan).await?;
        let mut checkpoints = Checkpoints::new(plan, &images, CancellationToken::new())?;
        checkpoints.fetch_latest(&env).await?;
        if checkpoints.restored.is_none() {
            return Ok(None);
        }
        images.workloads.assign(&plan.needs, &env)?;
        checkpoints.boot(&env, &silent).await?;
        Ok(Some(Self { env, checkpoints }))
    }

    /// Gives the clusters to the run that has `wanted`. Removes them instead if an input has changed or a node has broken.
    pub async fn hand_over(self, wanted: &mut Checkpoints) -> Result<Option<Arc<Environment>>> {
        let has_same_keys =
            self.checkpoints.keyed.iter().map(|own| &own.key).eq(wanted.keyed.iter().map(|other| &other.key));
        if has_same_keys && self.env.check_health(HealthCheckDepth::Inside).await.is_ok() {
            (wanted.restored, wanted.is_prefetched) = (self.checkpoints.restored, true);
            return Ok(Some(self.env));
        }
        self.env.remove().await?;
        Ok(None)
    }
}
