//! Runs or skips one step of the tree, whatever its kind. The steps that contain other steps are in `blocks`.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;

use super::abandoned_faults::AbandonedFaults;
use super::judgments::Judgments;
use super::open_steps::OpenSteps;
use super::{Backend, StepHistory, blocks};
use crate::actions::{Changes, Output};
use crate::error::{Error, Result};
use crate::events::{Emitter, Event, Status};
use crate::host::lock;
use crate::plan::{Cleanup, DeferredStep, PlanInputs, Step, StepKind};
use crate::runtime::{CurrentWait, RunningStep, Scope};

pub const CANCELLED: &str = "cut short, because a step in another branch failed";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Run,
    /// An earlier run has completed the step. This run only restores its saved values and its background work.
    Skip,
}

pub struct Interpreter<B> {
    pub backend: B,
    pub inputs: Arc<PlanInputs>,
    pub events: Emitter,
    pub open_steps: OpenSteps,
    pub history: Mutex<StepHistory>,
    pub judgments: Judgments,
    pub abandoned_faults: AbandonedFaults,
    /// The pending clean-ups, each with the scope of the call that it belongs to.
    pub cleanups: Mutex<Vec<(Cleanup, Arc<Scope>)>>,
}

impl<B: Backend> Interpreter<B> {
    pub fn new(backend: B, inputs: Arc<PlanInputs>, events: Emitter, history: StepHistory) -> Self {
        let (open_steps, judgments, abandoned_faults, cleanups) = Default::default();
        Self {
            backend,
            inputs,
            events,
            open_steps,
            history: Mutex::new(history),
            judgments,
            abandoned_faults,
            cleanups,
        }
    }

    /// Runs the steps in order, up to the first that fails.
    pub async fn steps(&self, steps: &[Step], scope: &Scope, mode: Mode) -> Result<()> {
        for step in steps {
            if self.open_steps.is_halted(&step.id) {
                return Err(Error::inconclusive(CANCELLED));
            }
            self.step(step, scope, mode).await?;
        }
        Ok(())
    }

    /// The future is boxed because a step may contain steps.
    pub fn step<'a>(&'a self, step: &'a Step, scope: &'a Scope, mode: Mode) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let running = RunningStep {
                id: &step.id,
                title: &step.title,
                source: &step.source,
                position: step.position,
                scope,
                events: self.events.for_step(&step.id),
                wait: CurrentWait::default(),
                is_restarted: mode == Mode::Skip,
            };
            match (&step.kind, mode) {
                (StepKind::Deferred(deferred), _) => match self.resolve(deferred, step, scope).await {
                    Ok(resolved) => self.step(&resolved, scope, mode).await,
                    Err(error) => {
                        self.open_steps.open(step, &running);
                        self.end(step, Err(error))
                    }
                },
                (_, Mode::Skip) => self.skip(step, &running).await,
                (StepKind::Disabled, Mode::Run) => {
                    self.begin(step, &running).await?;
                    report_skipped(&running, "its `when` is false".into());
                    Ok(())
                }
                (_, Mode::Run) => {
                    self.open_steps.open(step, &running);
                    let result = self.run(step, &running).await;
                    self.end(step, result)
                }
            }
        })
    }

    async fn resolve(&self, deferred: &DeferredStep, step: &Step, scope: &Scope) -> Result<Step> {
        loop {
            let (resolved, needs) = deferred.resolve(step, &self.inputs, &self.backend.known_values(scope))?;
            // A saved value may enable a step that the plan took to be disabled. Its images had no references until now.
            if !self.backend.provide(&needs).await? {
                return Ok(resolved);
            }
        }
    }

    async fn begin(&self, step: &Step, running: &RunningStep<'_>) -> Result<()> {
        lock(&self.history).note_start(step);
        self.backend.begin_step(step, running).await
    }

    /// Returns the step's message.
    async fn run(&self, step: &Step, running: &RunningStep<'_>) -> Result<String> {
        self.begin(step, running).await?;
        if let (Changes::Clusters, Some(branch)) = (step.changes, &running.scope.branch) {
            branch.wait_for_all().await;
            // Another branch may have failed meanwhile.
            if self.open_steps.is_halted(&step.id) {
                return Err(Error::inconclusive(CANCELLED));
            }
        }
        if step.role.is_check() {
            self.abandoned_faults.check_none_is_active(|fault| self.backend.is_active(fault))?;
        }
        let Output { message, saved, judgment } = self.dispatch(step, running, Mode::Run).await?;
        if let Some((name, value)) = saved {
            // Only actions' values are recorded. A skipped block gets its values again from the steps inside it.
            lock(&self.history).note_value(&step.id, &name, &value);
            running.scope.save(&name, value);
        }
        if let Some(judgment) = judgment {
            self.judgments.add(judgment);
        }
        Ok(message)
    }

    async fn skip(&self, step: &Step, running: &RunningStep<'_>) -> Result<()> {
        let (start, values) = {
            let history = lock(&self.history);
            (history.start_of(step), history.values_of(&step.id))
        };
        if let (Some(name), Some(start)) = (&step.name, start) {
            self.backend.restore_step_start(name, start, running);
        }
        for (name, value) in values {
            running.scope.save(&name, value);
        }
        self.dispatch(step, running, Mode::Skip).await.map_err(|error| error.within(&step.title))?;
        if step.id.is_top() {
            let start = match (&self.inputs.options.reuse, self.inputs.options.checkpoints) {
                (Some(_), _) => "--from",
                (None, true) => "the restored checkpoint",
                (None, false) => "the step that the clusters were rewound to",
            };
            report_skipped(running, format!("it comes before {start}"));
        }
        Ok(())
    }

    async fn dispatch(&self, step: &Step, running: &RunningStep<'_>, mode: Mode) -> Result<Output> {
        match &step.kind {
            StepKind::Action(action) if mode == Mode::Run || action.effects().skip.restarts() => {
                self.backend.run_action(&**action, running).await
            }
            StepKind::Checkpoint if mode == Mode::Run => {
                let history = lock(&self.history).for_checkpoint();
                Ok(self.backend.checkpoint(&step.id, history).await?.into())
            }
            StepKind::Repeat(repeat) => blocks::repeat(self, repeat, running, mode).await,
            StepKind::Parallel(branches) => blocks::parallel(self, branches, running, mode).await,
            StepKind::Attempt(steps) => blocks::attempt(self, steps, running, mode).await,
            StepKind::Include(steps) => self.steps(steps, running.scope, mode).await.map(|()| Output::default()),
            StepKind::Call(call) => blocks::call(self, call, running, mode).await,
            StepKind::Action(_) | StepKind::Checkpoint | StepKind::Disabled | StepKind::Deferred(_) => {
                Ok(Output::default())
            }
        }
    }

    fn end(&self, step: &Step, result: Result<String>) -> Result<()> {
        let error = match result {
            Ok(message) => {
                self.open_steps.close(&step.id, Status::Passed, message);
                return Ok(());
            }
            Err(error) if step.id.is_top() => self.with_details(error),
            Err(error) => error,
        };
        self.open_steps.close(&step.id, Status::Failed, error.to_string());
        if step.id.is_top() {
            Err(error.within(format!("step `{}` ({})", step.title, step.source.place())))
        } else {
            Err(error.within(&step.title))
        }
    }

    /// Adds to a failure what the user would look up next: the checks being waited for, and pods that cannot start.
    pub fn with_details(&self, error: Error) -> Error {
        if !matches!(error, Error::Failed(_) | Error::Inconclusive(_)) {
            return error;
        }
        let mut details = String::new();
        for checks in self.open_steps.describe_waits() {
            details += &format!("\nthe checks at that point:\n{checks}");
        }
        error.followed_by(details + &self.backend.describe_problems())
    }

    /// Runs every clean-up, also after one has failed.
    pub async fn clean_up(&self) -> Result<()> {
        let cleanups = std::mem::take(&mut *lock(&self.cleanups));
        let mut result = Ok(());
        for (Cleanup { what, steps }, scope) in cleanups {
            self.events.progress(format!("removing {what}"));
            let cleaned = self.steps(&steps, &scope, Mode::Run).await;
            result = result.and(cleaned.map_err(|error| error.within(format!("cannot remove {what}"))));
        }
        result
    }
}

fn report_skipped(step: &RunningStep, message: String) {
    step.events.emit(Event::StepFinished { name: step.title.into(), status: Status::Skipped, seconds: 0.0, message });
}
