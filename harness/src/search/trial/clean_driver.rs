//! Drives a clean run. It records the trace, and the settled state wherever trials will be compared with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::recorder::{self, Recorded, Recorder};
use super::runs::RunSetup;
use crate::error::Result;
use crate::host::lock;
use crate::plan::{Plan, TopLevelStep};
use crate::provision::{Driver, LiveExecutor};
use crate::search::baseline::Comparison;
use crate::search::oracles::{ContainerName, Containers, ObservedState, QUIET_PERIOD};

/// The first clean runs have waited for [`QUIET_PERIOD`], so whatever changes later than this is seen to vary.
const SHORT_QUIET_PERIOD: Duration = Duration::from_secs(3);
/// A clean run waits at most this many quiet periods. Fields that keep changing are then left out of the comparison.
const MAX_QUIET_PERIODS: u32 = 6;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct CleanDriver<'a> {
    pub setup: &'a RunSetup<'a>,
    /// The comparisons of the first clean runs, or `None` in those runs.
    pub known: Option<&'a BTreeMap<usize, Comparison>>,
    pub recorder: Recorder,
    pub observed: Mutex<CleanObservations>,
}

#[derive(Default)]
pub struct CleanObservations {
    pub comparisons: BTreeMap<usize, Comparison>,
    /// The time of each comparison in the trace.
    pub settled_at: Vec<f64>,
    pub troubled_containers: BTreeSet<ContainerName>,
    first_containers: Option<Containers>,
    /// How long the steps since the previous comparison have taken.
    seconds: f64,
}

#[async_trait]
impl Driver for CleanDriver<'_> {
    async fn drive(&self, executor: &LiveExecutor, plan: &Plan) -> Result<()> {
        let RunSetup { target, .. } = self.setup;
        for step in executor.remaining(plan) {
            let Some(own) = self.setup.searched_step_at(step) else {
                executor.step(step).await?;
                continue;
            };
            self.setup.clock.compare(self.before_step(own, executor)).await?;
            let began = Instant::now();
            if self.known.is_none() && target.generator.is_a_wait(own) && target.may_pause_before(own) {
                self.wait_and_compare_if_slow(own, step, executor).await?;
            } else {
                executor.step(step).await?;
            }
            lock(&self.observed).seconds += began.elapsed().as_secs_f64();
        }
        self.setup.clock.compare(self.record_comparison(target.step_count(), executor)).await
    }
}

impl CleanDriver<'_> {
    pub fn into_observations(self) -> (Recorded, CleanObservations) {
        (std::mem::take(&mut self.recorder.recorded()), std::mem::take(&mut lock(&self.observed)))
    }

    async fn before_step(&self, step: usize, executor: &LiveExecutor) -> Result<()> {
        let (target, env) = (self.setup.target, executor.backend().env());
        let is_compared = self.known.map_or(target.is_compared_before(step), |known| known.contains_key(&step));
        if step == target.generator.from {
            let containers = recorder::containers(env).await?;
            lock(&self.observed).first_containers = Some(containers);
        } else if is_compared {
            self.record_comparison(step, executor).await?;
        }
        if target.can_start_at(step, is_compared) {
            self.setup.record_state(step, executor).await;
        }
        // The requests during a check are caused by the step before it.
        self.recorder.begin_step(step, is_compared || target.changes_clusters(step), env).await
    }

    /// If the clusters settle while the step still waits, then it waits for a controller's timer. A comparison before
    /// such a step lets a trial end without that wait.
    async fn wait_and_compare_if_slow(&self, own: usize, step: &TopLevelStep, executor: &LiveExecutor) -> Result<()> {
        // The comparison is not dropped when the step ends, because a journal that is being read would be lost.
        let has_ended = CancellationToken::new();
        let wait = async {
            let _guard = has_ended.clone().drop_guard();
            executor.step(step).await
        };
        let compare = async {
            if has_ended.run_until_cancelled(sleep(POLL_INTERVAL)).await.is_some()
                && let Some(state) = self.settled_state(executor, &has_ended).await?
            {
                self.add_comparison(own, state, executor).await?;
                self.recorder.begin_step(own, true, executor.backend().env()).await?;
            }
            Ok(())
        };
        let (waited, compared) = tokio::join!(wait, compare);
        waited.and(compared)
    }

    async fn record_comparison(&self, step: usize, executor: &LiveExecutor) -> Result<()> {
        let state = self.settled_state(executor, &CancellationToken::new()).await?;
        self.add_comparison(step, state.unwrap_or_default(), executor).await
    }

    async fn add_comparison(&self, step: usize, state: ObservedState, executor: &LiveExecutor) -> Result<()> {
        let containers = recorder::containers(executor.backend().env()).await?;
        let target = self.setup.target;
        let mut observed = lock(&self.observed);
        let troubled = containers.troubled_since(observed.first_containers.get_or_insert_default());
        observed.troubled_containers.extend(troubled);
        observed.settled_at.push(self.recorder.recorded().time);
        let (seconds, precedes_a_change) =
            (std::mem::take(&mut observed.seconds), step < target.step_count() && target.changes_clusters(step));
        observed.comparisons.insert(step, Comparison { state, seconds, precedes_a_change });
        Ok(())
    }

    /// Returns `None` if it is `abandoned` first.
    async fn settled_state(
        &self,
        executor: &LiveExecutor,
        abandoned: &CancellationToken,
    ) -> Result<Option<ObservedState>> {
        let observe = || self.recorder.state(executor.backend().env(), &executor.events().redactor);
        let quiet = if self.known.is_none() { QUIET_PERIOD } else { SHORT_QUIET_PERIOD };
        let (began, mut changed) = (Instant::now(), Instant::now());
        let mut state = observe().await?;
        let mut second_half: Option<ObservedState> = None;
        while changed.elapsed() < quiet {
            if abandoned.run_until_cancelled(sleep(POLL_INTERVAL)).await.is_none() {
                return Ok(None);
            }
            let now = observe().await?;
            if now != state {
                (state, changed) = (now, Instant::now());
            }
            if began.elapsed() >= quiet * MAX_QUIET_PERIODS / 2 {
                second_half.get_or_insert_with(|| state.clone()).merge(&state);
            }
            if began.elapsed() >= quiet * MAX_QUIET_PERIODS {
                return Ok(second_half.or(Some(state)));
            }
        }
        Ok(Some(state))
    }
}
