//! A whole run: what comes before `play`, and what comes after it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Checkpoints, Images, Outcome, Outfit, Ready, Start, Stop, Supplies, Witness, play, reuse};
use crate::env::{Endpoint, Environment};
use crate::error::{Error, Result};
use crate::events::{Emitter, Event, NO_STACK, Redactor, RunStart};
use crate::host::{Lock, sha256};
use crate::options::Keep;
use crate::plan::Plan;
use crate::spec::Verdict;

/// Plays `plan` from boot to teardown, or in the clusters of `--reuse`. Evidence goes under `out`.
pub async fn play_whole(plan: &Plan, events: &Emitter, out: PathBuf, stop: &Stop) -> Outcome {
    play_relayed(plan, Relay::default(), events, out, stop).await.0
}

/// What passes between runs that start from the same checkpoint.
#[derive(Default)]
pub struct Relay {
    pub ready: Option<Ready>,
    /// Whether it prepares the clusters for the run after it.
    pub looks_ahead: bool,
    pub witness: Option<Arc<dyn Witness>>,
}

/// Takes the clusters that are ready for it, and returns those for the next run.
pub async fn play_relayed(
    plan: &Plan,
    relay: Relay,
    events: &Emitter,
    out: PathBuf,
    stop: &Stop,
) -> (Outcome, Option<Ready>) {
    let (past_checkpoints, given_up) = (CancellationToken::new(), CancellationToken::new());
    let looks_ahead = relay.looks_ahead && Ready::suits(plan);
    let this_run = async {
        let outcome = play_one(plan, relay, &past_checkpoints, events, out, stop).await;
        if !past_checkpoints.is_cancelled() || !outcome.lets_others_start() {
            given_up.cancel();
        }
        outcome
    };
    let next_clusters = async {
        if !looks_ahead {
            return Ok(None);
        }
        past_checkpoints.cancelled().await;
        Ok(Ready::prepare(plan).await)
    };
    let (outcome, next) = tokio::join!(this_run, given_up.run_until_cancelled(stop.unless_requested(next_clusters)));
    (outcome, next.and_then(Result::ok).flatten())
}

/// It sets `past_checkpoints` when the next run has a checkpoint to start from.
async fn play_one(
    plan: &Plan,
    relay: Relay,
    past_checkpoints: &CancellationToken,
    events: &Emitter,
    out: PathBuf,
    stop: &Stop,
) -> Outcome {
    announce(plan, &plan.command(), events);
    let setting_up = async {
        let (env, images, start) = set_up(plan, relay.ready, past_checkpoints, events).await?;
        Ok((wait_for_existing_clusters(&env, events).await?, env, images, start))
    };
    match stop.unless_requested(setting_up).await {
        Ok((_locks, env, images, start)) => {
            let start = Start { witness: relay.witness, ..start };
            let outcome = play(&env, plan, Outfit { events: events.clone(), images, out, start }, stop).await;
            close(&env, outcome, plan.basis.options.keep, events, stop).await
        }
        Err(error) => {
            let outcome = Outcome {
                scenario: plan.basis.scenario.file.name.clone(),
                variant: plan.basis.variant.clone(),
                verdict: plan.needs.has_judge.then_some(Verdict::Inconclusive),
                expected: plan.expect,
                error: Some(error),
                warnings: events.warnings(),
                directory: out,
                partial: plan.basis.options.reuse.is_some(),
                shows_a_symptom: false,
            };
            conclude(outcome, events)
        }
    }
}

async fn set_up(
    plan: &Plan,
    ready: Option<Ready>,
    past_checkpoints: &CancellationToken,
    events: &Emitter,
) -> Result<(Arc<Environment>, Images, Start)> {
    if let Some(reuse) = &plan.basis.options.reuse {
        return reuse::attach(plan, reuse, events).await;
    }
    let supplies = Supplies::gather(plan, events).await?;
    let images = supplies.images.clone();
    let ready = match ready {
        Some(ready) => ready.take(plan, &supplies).await?,
        None => None,
    };
    let (env, mut checkpoints) = match ready {
        Some(ready) => ready,
        None => {
            let (env, _) = supplies.into_environment(plan, events).await?;
            let checkpoints = Checkpoints::find(plan, &env, &images).await?;
            (env, checkpoints)
        }
    };
    checkpoints.passed = past_checkpoints.clone();
    let start = checkpoints.into_start(&images, events);
    Ok((env, images, start))
}

/// Runs that share an existing cluster take turns, or one could pass on the other's objects.
async fn wait_for_existing_clusters(env: &Environment, events: &Emitter) -> Result<Vec<Lock>> {
    // Sorted, so that two runs never wait for each other.
    let mut identities = BTreeMap::new();
    for cluster in env.clusters().filter(|cluster| cluster.kind_node().is_none()) {
        // Two kubeconfigs may reach one cluster at different addresses, or with different CAs.
        let Endpoint { server, authority } = cluster.endpoint();
        identities.extend(
            [server, authority].iter().filter(|part| !part.is_empty()).map(|part| (sha256(part), &cluster.name)),
        );
    }
    let mut locks = Vec::new();
    for (identity, name) in identities {
        let on_wait = || events.progress(format!("waiting for another run on the existing cluster {name}"));
        locks.push(Lock::wait_for(&format!("cluster-{identity}"), on_wait).await?);
    }
    Ok(locks)
}

/// A run's first event. `command` is what runs it again.
pub fn announce(plan: &Plan, command: &[String], events: &Emitter) {
    let (basis, redactor) = (&plan.basis, &events.redactor);
    learn_secrets(plan, redactor);
    let mut params = Value::Object(basis.params_as_written());
    redactor.value(&mut params);
    // Word by word, because quoting could hide a secret from the redactor.
    let words: Vec<String> = command.iter().map(|word| redactor.text(word)).collect();
    let file = &basis.scenario.file;
    events.emit(Event::RunStarted(Box::new(RunStart {
        scenario: file.name.clone(),
        about: file.about.clone(),
        source: file.source.clone(),
        variant: basis.variant.clone(),
        stack: if plan.needs.uses_stack { basis.stacks.label() } else { NO_STACK.into() },
        params: params.as_object().cloned().unwrap_or_default(),
        expected: plan.expect,
        has_judge: plan.needs.has_judge,
        steps: plan.steps.iter().map(|step| step.title.clone()).collect(),
        command: shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        time: Some(jiff::Timestamp::now()),
    })));
    for warning in &plan.needs.warnings {
        events.warn(warning.clone());
    }
}

/// Those that the file, the flags and the environment show before any cluster has booted.
pub fn learn_secrets(plan: &Plan, redactor: &Redactor) {
    plan.basis.topology.keys().for_each(|cluster| redactor.keep_readable(cluster));
    for object in &plan.needs.objects {
        redactor.learn(object);
    }
    for params in plan.basis.all_params() {
        redactor.learn(&params.into());
    }
    redactor.learn(&inherited_environment());
}

/// A `run` step's program gets it, and a CI job keeps its credentials there.
fn inherited_environment() -> Value {
    std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string())).collect()
}

/// Keeps or removes the clusters, and emits the run's last event.
pub async fn close(env: &Environment, mut outcome: Outcome, keep: Keep, events: &Emitter, stop: &Stop) -> Outcome {
    let closed = if keep.applies(outcome.passed()) { keep_running(env, events) } else { env.remove().await };
    if stop.reason().is_some() {
        outcome.error = Some(Error::Interrupted);
    } else if outcome.passed() {
        outcome.error = closed.err();
    }
    conclude(outcome, events)
}

fn keep_running(env: &Environment, events: &Emitter) -> Result<()> {
    env.keep()?;
    let clusters = env.clusters().map(|cluster| (cluster.name.clone(), cluster.kubeconfig.display().to_string()));
    events.emit(Event::Kept { run: env.id().into(), clusters: clusters.collect() });
    Ok(())
}

fn conclude(mut outcome: Outcome, events: &Emitter) -> Outcome {
    outcome.error = outcome.error.map(|error| events.clean_error(error));
    events.emit(Event::RunFinished {
        verdict: outcome.verdict,
        error: outcome.error.as_ref().map(ToString::to_string),
        error_kind: outcome.error.as_ref().map(Error::kind),
    });
    outcome
}
