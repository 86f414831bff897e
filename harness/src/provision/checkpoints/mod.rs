//! With `--checkpoints`, a run saves its clusters at each `checkpoint` step, and a later run with the same inputs
//! starts from there.

mod prefetch;
mod saved;
mod store;

use tokio_util::sync::CancellationToken;

pub use prefetch::{Prefetch, PrefetchedClusters};
pub use store::CheckpointStore;

use super::kept_state::KeptState;
use super::{RunImages, input_hash};
use crate::cluster::{Environment, HealthCheckDepth};
use crate::error::Result;
use crate::events::{Emitter, Event, StepId};
use crate::executor::{StartPoint, StepHistory};
use crate::plan::{Plan, PlanInputs, PlannedCheckpoint, StepInputs};
use crate::runtime::Services;
use crate::spec::Capability;
use saved::{FetchedCheckpoint, RunState};

/// The checkpoints of one run. By default it has none to save or to start from.
#[derive(Default)]
pub struct Checkpoints {
    keyed: Vec<KeyedCheckpoint>,
    images: Option<RunImages>,
    restored: Option<FetchedCheckpoint>,
    /// Whether the clusters were restored while the previous run was still going.
    is_prefetched: bool,
    /// Cancelled once the run is past its last checkpoint.
    passed: CancellationToken,
    /// How many of the run's warnings are about the file, and not from a step.
    warnings_of_plan: usize,
}

struct KeyedCheckpoint {
    checkpoint: PlannedCheckpoint,
    steps: StepInputs,
    /// The hash of its inputs when the run began.
    key: String,
}

/// `None` if a run with these inputs uses its checkpoints.
fn why_unused(inputs: &PlanInputs) -> Option<&'static str> {
    if !inputs.options.checkpoints {
        Some("the run has no --checkpoints")
    } else if inputs.options.reuse.is_some() {
        Some("the clusters are reused")
    } else if !inputs.all_support(Capability::Snapshots) {
        Some("an existing cluster cannot be saved")
    } else {
        None
    }
}

pub fn are_used_by(plan: &Plan) -> bool {
    !plan.needs.checkpoints.is_empty() && why_unused(&plan.inputs).is_none()
}

impl Checkpoints {
    pub fn new(plan: &Plan, images: &RunImages, passed: CancellationToken) -> Result<Self> {
        let mut keyed = Vec::new();
        for checkpoint in &plan.needs.checkpoints {
            let steps = plan.inputs_of_steps(checkpoint.step.top());
            let key = input_hash(&plan.inputs, &steps, images)?;
            keyed.push(KeyedCheckpoint { checkpoint: checkpoint.clone(), steps, key });
        }
        Ok(Self { keyed, images: Some(images.clone()), passed, ..Self::default() })
    }

    pub fn are_in_use(&self) -> bool {
        !self.keyed.is_empty()
    }

    /// Copies the latest stored checkpoint, if there is one, into the directory of `env`, which has not booted yet.
    pub async fn fetch_latest(&mut self, env: &Environment) -> Result<()> {
        for KeyedCheckpoint { checkpoint, key, .. } in self.keyed.iter().rev() {
            self.restored = FetchedCheckpoint::fetch(checkpoint, key, env).await?;
            if self.restored.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Boots the clusters from the fetched checkpoint, or as new clusters if there is none.
    pub async fn boot(&self, env: &Environment, events: &Emitter) -> Result<()> {
        match &self.restored {
            Some(restored) if !self.is_prefetched => restored.boot(env, events).await,
            _ => env.boot(events).await,
        }
    }

    /// Takes over what the run that saved the fetched checkpoint knew at that point.
    pub fn start_point(&mut self, events: &Emitter) -> (StartPoint, KeptState) {
        self.warnings_of_plan = events.warnings().len();
        let (Some(restored), Some(images)) = (&self.restored, &self.images) else { return Default::default() };
        let RunState { history, first_run, ran, warnings, secrets } = restored.run_state();
        events.redactor.learn_all(secrets);
        events.emit(Event::Restored { checkpoint: restored.checkpoint.name.clone(), saved_at: restored.saved_at() });
        for warning in warnings {
            events.warn(warning.clone());
        }
        images.workloads.add_earlier_usage(ran.clone());
        let skipped = restored.checkpoint.step.top() - 1;
        (
            StartPoint { skipped, history: history.clone(), ..StartPoint::default() },
            KeptState { first_run: Some(first_run.clone()), ..KeptState::default() },
        )
    }

    /// Runs the `checkpoint` step `id`, and returns its message. `first_run` is the ID of the run that booted the clusters.
    pub async fn pass(
        &self,
        id: &StepId,
        history: StepHistory,
        first_run: String,
        inputs: &PlanInputs,
        services: &Services,
    ) -> Result<String> {
        let (Some(keyed), Some(images)) = (self.keyed.iter().find(|keyed| keyed.checkpoint.step == *id), &self.images)
        else {
            return Ok(format!("not saved: {}", why_unused(inputs).unwrap_or("only a scenario file is restored")));
        };
        let message = if let Some(restored) = self.restored.as_ref().filter(|restored| restored.checkpoint.step == *id)
        {
            let when = if self.is_prefetched { " during the run before," } else { "" };
            format!("restored{when} as it was at {:.0}", restored.saved_at())
        } else if input_hash(inputs, &keyed.steps, images)? != keyed.key {
            "not saved: a file that it depends on has changed during this run".into()
        } else if let Err(doubt) = services.observer.fail_on_likely_mistake() {
            format!("not saved: a restored run would forget that an earlier check is doubtful: {doubt}")
        } else {
            services.check_health(HealthCheckDepth::Inside).await?;
            let run_state = || RunState {
                history,
                first_run,
                ran: images.workloads.ran(),
                warnings: services.events.warnings().split_off(self.warnings_of_plan),
                secrets: services.events.redactor.secrets(),
            };
            saved::save(&keyed.key, &services.env, run_state).await?.to_string()
        };
        if self.keyed.last().is_some_and(|last| last.checkpoint.step == *id) {
            self.passed.cancel();
        }
        Ok(message)
    }
}
