//! Lets several runs of one process use the same clusters. Each run rewinds them to the latest step that it can start
//! from, or replaces them if there is none.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::{fit, rewind};
use crate::cluster::{Environment, RecordedState, Slots};
use crate::error::Result;
use crate::events::{Emitter, Event};
use crate::executor::{StartPoint, StepHistory};
use crate::host::lock;
use crate::plan::Plan;
use crate::provision::images::ImageUsage;
use crate::provision::{LiveExecutor, ProvidedClusters, RunImages};

/// The runs must have the same topology and images, and take turns.
pub struct SharedClusters {
    /// Held between the runs too, so that replacing the clusters never waits for another process.
    _slots: Slots,
    env: Mutex<Option<Arc<Environment>>>,
    /// By [`PossibleStart::key`].
    states: Mutex<BTreeMap<usize, SavedState>>,
}

#[derive(Clone)]
struct SavedState {
    history: StepHistory,
    ran: ImageUsage,
    clusters: RecordedState,
}

/// A step from which a run may start.
#[derive(Clone, Copy)]
pub struct PossibleStart {
    /// Identifies the state before that step in all plans, which may number their steps differently.
    pub key: usize,
    /// The number of the plan's top-level steps before it.
    pub skipped: usize,
}

impl SharedClusters {
    /// `slots` must be enough for the nodes of one run.
    pub fn new(slots: Slots) -> Self {
        Self { _slots: slots, env: Mutex::default(), states: Mutex::default() }
    }

    /// The clusters that the previous run has left.
    pub fn env(&self) -> Option<Arc<Environment>> {
        lock(&self.env).clone()
    }

    /// Records the current state of the run, unless a state is known for `key`.
    pub async fn record(&self, key: usize, executor: &LiveExecutor) {
        if lock(&self.states).contains_key(&key) {
            return;
        }
        if let Some(clusters) = executor.backend().env().record_state().await {
            let (history, ran) = (executor.completed_steps(), executor.backend().images_that_ran());
            lock(&self.states).insert(key, SavedState { history, ran, clusters });
        }
    }

    pub async fn remove(&self) -> Result<()> {
        lock(&self.states).clear();
        let env = lock(&self.env).take();
        match env {
            Some(env) => env.remove().await,
            None => Ok(()),
        }
    }

    /// `starts` are in the order of their steps.
    pub(in crate::provision) async fn provide(
        self: Arc<Self>,
        plan: &Plan,
        starts: &[PossibleStart],
        events: &Emitter,
    ) -> Result<ProvidedClusters> {
        let images = RunImages::gather(plan, events).await?;
        let latest = starts.iter().rev().find_map(|start| Some((*start, self.state_for(plan, *start)?)));
        if let (Some(env), Some((PossibleStart { key, skipped }, state))) = (self.env(), latest) {
            let later: Vec<RecordedState> =
                lock(&self.states).range(key + 1..).map(|(_, later)| later.clusters.clone()).collect();
            match Box::pin(env.rewind(&state.clusters, &Vec::from_iter(&later))).await {
                Ok(()) => {
                    events.emit(Event::Reused {
                        run: env.id().into(),
                        from: plan.steps[skipped].id.clone(),
                        rewound: true,
                    });
                    images.workloads.add_earlier_usage(state.ran);
                    let start = StartPoint { skipped, history: state.history, ..StartPoint::default() };
                    let clusters = ProvidedClusters::new(env, images.workloads);
                    return Ok(ProvidedClusters { start, is_shared: true, is_reused: true, ..clusters });
                }
                Err(reason) => events.emit(Event::Note { message: format!("cannot rewind the clusters: {reason}") }),
            }
        }
        self.remove().await?;
        let env = images.create_environment_in(Slots::default(), plan).await?;
        *lock(&self.env) = Some(env.clone());
        Ok(ProvidedClusters { is_shared: true, ..ProvidedClusters::new(env, images.workloads) })
    }

    fn state_for(&self, plan: &Plan, PossibleStart { key, skipped }: PossibleStart) -> Option<SavedState> {
        let mut state = lock(&self.states).get(&key)?.clone();
        rewind::check_skipped_steps_survive(plan, skipped).ok()?;
        fit::align(&mut state.history, plan, skipped).ok()?;
        state.history.leftovers.is_empty().then_some(state)
    }
}
