//! The [`Executor`] takes one run from the boot of its clusters to its outcome.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use super::check_results::CheckOutcome;
use super::interpreter::{Interpreter, Mode};
use super::judgments::check_expectation;
use super::{Backend, Outcome, StepHistory, Stop, StopReason};
use crate::actions::Judgment;
use crate::cluster::HealthCheckDepth;
use crate::error::{Error, Result};
use crate::events::{Emitter, StepId};
use crate::host::lock;
use crate::host_inputs::Fingerprint;
use crate::options::{EvidenceRule, Options};
use crate::plan::{Plan, PlanInputs, TopLevelStep};
use crate::runtime::Scope;
use crate::spec::Verdict;
use crate::time_limits::Limit;

const HEALTH_CHECK_PERIOD: Duration = Duration::from_secs(2);
/// Whoever sent SIGTERM will send SIGKILL soon, often after 10 s. Removing the clusters needs some of that time.
const EVIDENCE_TIME_ON_SIGTERM: Duration = Duration::from_secs(6);
const EVIDENCE_TIME: Limit = Limit::seconds(120);

/// How a run is connected to its caller.
#[derive(Clone)]
pub struct RunContext {
    pub events: Emitter,
    /// The directory for the run's evidence.
    pub out: PathBuf,
    pub stop: Stop,
}

/// Where in its plan a run starts. By default it starts at the first step, and records no history.
#[derive(Default)]
pub struct StartPoint {
    /// The number of top-level steps that an earlier run has completed on these clusters.
    pub skipped: usize,
    pub history: StepHistory,
    /// Whether a later run may start from this one, and so needs its history.
    pub records_history: bool,
    /// Why a pass on these clusters would prove nothing.
    pub doubt: Option<String>,
}

/// Dropping it without [`finish`](Self::finish) ends the background work, and writes no outcome.
pub struct Executor<B> {
    interpreter: Interpreter<B>,
    /// The scope of the top-level steps.
    scope: Scope,
    stop: Stop,
    deadline: Option<Instant>,
    skipped: usize,
    records_history: bool,
    doubt: Option<String>,
    /// What the outcome is until the run has finished.
    outcome: Outcome,
}

impl<B: Backend> Executor<B> {
    /// Boots the clusters, and restores what the skipped steps left. If that fails, the run is finished at once.
    pub async fn open(plan: &Plan, backend: B, start: StartPoint, context: RunContext) -> Result<Self, Box<Outcome>> {
        let StartPoint { skipped, history, records_history, doubt } = start;
        let mut outcome = Outcome::undecided(plan, context.out);
        outcome.partial |= skipped > 0;
        let executor = Self {
            interpreter: Interpreter::new(backend, plan.inputs.clone(), context.events, history),
            scope: Scope::default(),
            stop: context.stop,
            deadline: plan.inputs.options.timeout.and_then(|limit| Instant::now().checked_add(limit.0)),
            skipped,
            records_history,
            doubt,
            outcome,
        };
        match executor.supervise(executor.start(plan)).await {
            Ok(()) => Ok(executor),
            Err(error) => Err(Box::new(executor.finish(Err(error)).await)),
        }
    }

    async fn start(&self, plan: &Plan) -> Result<()> {
        self.backend().start(&plan.needs).await?;
        for step in &plan.steps[..self.skipped] {
            self.interpreter.step(step, &self.scope, Mode::Skip).await?;
        }
        self.backend().resume(&plan.needs).await.map_err(|error| self.interpreter.with_details(error))
    }

    /// The steps of `plan` that the run does not skip.
    pub fn remaining<'a>(&self, plan: &'a Plan) -> &'a [TopLevelStep] {
        &plan.steps[self.skipped..]
    }

    /// Runs one top-level step. Call it inside [`supervise`](Self::supervise).
    pub async fn step(&self, step: &TopLevelStep) -> Result<()> {
        if !self.records_history {
            return self.interpreter.step(step, &self.scope, Mode::Run).await;
        }
        self.record_state(step.id.top()).await?;
        let host = Fingerprint::of(&step.inputs.host)?;
        lock(&self.interpreter.history).begin(step, host);
        self.save_history()?;
        let earlier_judgments = self.interpreter.judgments.count();
        let result = self.interpreter.step(step, &self.scope, Mode::Run).await;
        let verdict = self.interpreter.judgments.verdict_after(earlier_judgments);
        let outcome = if result.is_ok() { CheckOutcome::Passed(verdict) } else { CheckOutcome::Failed };
        let images = self.backend().known_values(&self.scope).images;
        lock(&self.interpreter.history).end(step, outcome, images);
        result.and(self.save_history())
    }

    /// Like [`Self::step`], but the step fails if `given_up` returns first.
    pub async fn step_unless(&self, step: &TopLevelStep, given_up: impl Future<Output = Error>) -> Result<()> {
        let error = tokio::select! {
            result = self.step(step) => return result,
            error = given_up => self.interpreter.with_details(error),
        };
        self.interpreter.open_steps.fail_inside(&StepId::ROOT, &error.to_string());
        Err(error)
    }

    /// Runs the remaining steps of `plan`, up to the first that fails.
    pub async fn all_steps(&self, plan: &Plan) -> Result<()> {
        for step in self.remaining(plan) {
            self.step(step).await?;
        }
        // A later run may start from a step that the user adds at the end.
        if self.records_history { self.record_state(plan.steps.len() + 1).await } else { Ok(()) }
    }

    async fn record_state(&self, number: usize) -> Result<()> {
        let history = lock(&self.interpreter.history).clone();
        self.backend().record_state(number, history).await
    }

    /// Runs `work`, and cancels it if a node breaks, background work fails, the timeout passes, or a stop is requested.
    pub async fn supervise(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let supervised = async {
            tokio::select! {
                result = work => Ok(result),
                error = self.first_health_problem() => Err(error),
                error = self.timeout() => Err(error),
            }
        };
        let cancelled = match self.stop.unless_requested(supervised).await {
            Ok(result) => return result,
            Err(error) => error,
        };
        self.interpreter.open_steps.fail_inside(&StepId::ROOT, &cancelled.to_string());
        Err(cancelled)
    }

    async fn first_health_problem(&self) -> Error {
        loop {
            sleep(HEALTH_CHECK_PERIOD).await;
            if let Err(error) = self.backend().check_health(HealthCheckDepth::InsideIfDue).await {
                return error;
            }
        }
    }

    async fn timeout(&self) -> Error {
        let (Some(deadline), Some(limit)) = (self.deadline, self.options().timeout) else {
            return std::future::pending().await;
        };
        sleep_until(deadline).await;
        self.interpreter.with_details(Error::inconclusive(format!("the run passed its timeout of {limit}")))
    }

    /// Decides the verdict, collects evidence, cleans up, and emits the run's last event. `steps` is how the steps ended.
    pub async fn finish(self, steps: Result<()>) -> Outcome {
        let mut result = if self.stop.reason().is_none() { self.conclude(steps).await } else { steps };
        let has_false_claim = matches!(result, Err(Error::Failed(_))) && self.backend().chosen_images_ran();
        let judgment = self.take_judgment().filter(|_| result.is_ok());
        if let Some(judgment) = &judgment {
            result = check_expectation(judgment, self.outcome.expected);
        }
        let verdict = judgment.map(|judgment| judgment.verdict);
        result = result.and_then(|()| self.check_warnings());
        self.collect_evidence(result.is_err() || verdict == Some(Verdict::Reproduced)).await;

        result = result.and(self.backend().end_background_work());
        if !self.options().keep.applies(result.is_ok()) {
            // The clean-up steps can give warnings too.
            result = result.and(self.interpreter.clean_up().await).and_then(|()| self.check_warnings());
        }
        let shows_a_symptom = has_false_claim || result.is_ok() && verdict == Some(Verdict::Reproduced);
        let released = self.backend().release(self.options().keep.applies(result.is_ok())).await;
        result = if self.stop.reason().is_some() { Err(Error::Interrupted) } else { result.and(released) };
        let outcome = Outcome { verdict: verdict.or(self.outcome.verdict), shows_a_symptom, ..self.outcome };
        outcome.announce(result, &self.interpreter.events)
    }

    async fn conclude(&self, steps: Result<()>) -> Result<()> {
        let concluded = self.backend().conclude(steps, &self.stop).await;
        // A dead node or a full disk overrules the result of the steps.
        self.backend().check_health(HealthCheckDepth::Inside).await.and(concluded)?;

        let images = self.backend().known_values(&self.scope).images;
        let predates_swap = lock(&self.interpreter.history).checks.predate(self.skipped, &images);
        let swap_doubt =
            "the checks gave the same result before the image was swapped, so the earlier image may have caused it";
        match self.doubt.as_deref().or(predates_swap.then_some(swap_doubt)) {
            Some(doubt) => Err(Error::inconclusive(format!(
                "the steps have passed, but {doubt}\nRun without --reuse to confirm it"
            ))),
            None => Ok(()),
        }
    }

    async fn collect_evidence(&self, has_something_to_explain: bool) {
        let backend = self.backend();
        match self.stop.reason() {
            Some(StopReason::Terminate) => {
                let limit = EVIDENCE_TIME_ON_SIGTERM;
                tokio::join!(backend.collect_evidence(limit), backend.report_changes(limit));
            }
            Some(StopReason::Interrupt) => {}
            None => {
                let collect = async {
                    backend.report_changes(EVIDENCE_TIME.get()).await;
                    if has_something_to_explain || self.options().evidence == EvidenceRule::Always {
                        backend.collect_evidence(EVIDENCE_TIME.get()).await;
                    }
                    Ok(())
                };
                let _ = self.stop.unless_requested(collect).await;
            }
        }
    }

    fn save_history(&self) -> Result<()> {
        let mut history = lock(&self.interpreter.history);
        history.checks.note_doubts(self.skipped, &self.backend().doubtful_steps());
        self.backend().save_history(&history)
    }

    fn check_warnings(&self) -> Result<()> {
        self.interpreter.events.check_warnings(self.options().strict)
    }

    fn options(&self) -> &Options {
        &self.inputs().options
    }

    pub fn inputs(&self) -> &Arc<PlanInputs> {
        &self.interpreter.inputs
    }

    pub fn events(&self) -> &Emitter {
        &self.interpreter.events
    }

    pub fn backend(&self) -> &B {
        &self.interpreter.backend
    }

    /// What a later run needs in order to skip the steps that have passed so far.
    pub fn completed_steps(&self) -> StepHistory {
        lock(&self.interpreter.history).for_checkpoint()
    }

    /// A value that a top-level step has saved.
    pub fn saved(&self, name: &str) -> Option<Value> {
        self.scope.saved(name)
    }

    /// The combined verdict of the judges that have run since the last call.
    pub fn take_judgment(&self) -> Option<Judgment> {
        self.interpreter.judgments.take_combined()
    }
}
