//! Performs a whole run on real clusters: provides them, opens the executor, lets a driver run the steps, and finishes.

use async_trait::async_trait;
use serde_json::Value;

use super::{ClusterSource, LiveBackend, LiveExecutor, ProvidedClusters};
use crate::error::Result;
use crate::events::{Emitter, Event, NO_STACK, Redactor, RunStart};
use crate::executor::{Executor, Outcome, RunContext};
use crate::plan::Plan;

/// Runs the steps of a plan on an open executor, and may do other work between them.
#[async_trait]
pub trait Driver: Sync {
    async fn drive(&self, executor: &LiveExecutor, plan: &Plan) -> Result<()>;
}

/// The driver that only runs the steps.
pub struct AllSteps;

#[async_trait]
impl Driver for AllSteps {
    async fn drive(&self, executor: &LiveExecutor, plan: &Plan) -> Result<()> {
        executor.all_steps(plan).await
    }
}

pub async fn run(plan: &Plan, source: ClusterSource, driver: &dyn Driver, context: &RunContext) -> Outcome {
    announce(plan, &plan.command(), &context.events);
    // Unoptimised builds copy a future on the stack at each level, and a test thread has only 2 MiB.
    match Box::pin(open(plan, Box::pin(source.provide(plan, &context.events)), context)).await {
        Ok(executor) => {
            let steps = executor.supervise(driver.drive(&executor, plan)).await;
            Box::pin(executor.finish(steps)).await
        }
        Err(outcome) => *outcome,
    }
}

/// Opens an executor on `clusters`. A failure is the outcome of the run, whose last event has then been emitted.
pub async fn open(
    plan: &Plan,
    clusters: impl Future<Output = Result<ProvidedClusters>>,
    context: &RunContext,
) -> Result<LiveExecutor, Box<Outcome>> {
    let connect = async { LiveBackend::new(plan, clusters.await?, context).await };
    match context.stop.unless_requested(connect).await {
        Ok((backend, start)) => Box::pin(Executor::open(plan, backend, start, context.clone())).await,
        Err(error) => {
            Err(Box::new(Outcome::undecided(plan, context.out.clone()).announce(Err(error), &context.events)))
        }
    }
}

/// Emits a run's first event. `command` is the command line that repeats the run.
pub fn announce(plan: &Plan, command: &[String], events: &Emitter) {
    let (inputs, redactor) = (&plan.inputs, &events.redactor);
    learn_secrets(plan, redactor);
    let mut params = Value::Object(inputs.params_as_written());
    redactor.value(&mut params);
    // Word by word, because quoting could hide a secret from the redactor.
    let words: Vec<String> = command.iter().map(|word| redactor.text(word)).collect();
    let file = &inputs.scenario.file;
    events.emit(Event::RunStarted(Box::new(RunStart {
        scenario: file.name.clone(),
        about: file.about.clone(),
        source: file.source.clone(),
        variant: inputs.variant.clone(),
        stack: if plan.needs.uses_stack { inputs.stacks.label() } else { NO_STACK.into() },
        params: params.as_object().cloned().unwrap_or_default(),
        expected: plan.expect,
        has_judge: plan.has_judge,
        steps: plan.steps.iter().map(|step| step.title.clone()).collect(),
        command: shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        time: Some(jiff::Timestamp::now()),
    })));
    for warning in &plan.needs.warnings {
        events.warn(warning.clone());
    }
}

/// Tells the redactor about the secrets in the file, the flags and the environment, before any cluster boots.
pub fn learn_secrets(plan: &Plan, redactor: &Redactor) {
    plan.inputs.topology.keys().for_each(|cluster| redactor.keep_readable(cluster));
    for object in &plan.needs.objects {
        redactor.learn(object);
    }
    for params in plan.inputs.all_params() {
        redactor.learn(&params.into());
    }
    redactor.learn(&inherited_environment());
}

/// The program of a `run` step inherits these variables, and CI jobs keep their credentials in them.
fn inherited_environment() -> Value {
    std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string())).collect()
}
