//! Runs the steps that contain other steps: `repeat`, `parallel`, `attempt`, and a call to a stack.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use super::Backend;
use super::interpreter::{CANCELLED, Interpreter, Mode};
use crate::actions::{Output, UnmetCheck};
use crate::cluster::HealthCheckDepth;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::plan::{Branch, Call, EMPTY_ATTEMPT, Join, Repeat, Step};
use crate::runtime::{BranchStart, RunningStep, Scope};
use crate::spec::{Span, Verdict};
use crate::time_limits::Limit;

const JOIN_TIMEOUT: Limit = Limit::seconds(180);
/// With `tryFor`, how long an `import` waits for the join before it runs its steps again.
const JOIN_RETRY_PERIOD: Duration = Duration::from_secs(8);

pub async fn repeat(
    run: &Interpreter<impl Backend>,
    repeat: &Repeat,
    step: &RunningStep<'_>,
    mode: Mode,
) -> Result<Output> {
    for (round, steps) in repeat.rounds.iter().enumerate() {
        if let Some(counter) = &repeat.counter {
            step.scope.save(counter, round.into());
        }
        run.steps(steps, step.scope, mode).await.map_err(|error| error.within(format!("round {round}")))?;
    }
    Ok(Output::default())
}

pub async fn parallel(
    run: &Interpreter<impl Backend>,
    branches: &[Branch],
    step: &RunningStep<'_>,
    mode: Mode,
) -> Result<Output> {
    let mut running = FuturesUnordered::new();
    let starts = BranchStart::for_branches(branches.len(), step.scope.branch.clone());
    for ((number, branch), start) in (1..).zip(branches).zip(starts) {
        // Every scope is forked before any branch starts, so no branch reads a value that another one has replaced.
        let scope = step.scope.fork(start.clone());
        running.push(async move {
            let result = run.steps(&branch.steps, &scope, mode).await;
            start.mark_ready();
            for name in &branch.saves {
                if let Some(value) = scope.saved(name) {
                    step.scope.save(name, value);
                }
            }
            result.map_err(|error| error.within(format!("branch {number}")))
        });
    }
    let mut error = loop {
        match running.next().await {
            Some(Ok(())) => {}
            Some(Err(error)) => break error,
            None => return Ok(Output::default()),
        }
    };
    // The other branches may be waiting for something that will never happen, so they are cancelled. Only a fault gets to
    // finish, because half of a fault would leave its cluster in an unknown state.
    let finish_faults = async {
        while let Some(result) = running.next().await {
            // A fault that did not work makes the first failure meaningless as a symptom.
            if let (Error::Failed(_), Err(other)) = (&error, result)
                && !matches!(other, Error::Failed(_))
                && !other.to_string().ends_with(CANCELLED)
            {
                error = other;
            }
        }
    };
    tokio::select! {
        biased;
        () = run.open_steps.halt(step.id) => {}
        () = finish_faults => {}
    }
    run.open_steps.fail_inside(step.id, CANCELLED);
    Err(error)
}

/// Only a false claim is a symptom. Any other failure of the steps is a failure of the `attempt` itself.
pub async fn attempt(
    run: &Interpreter<impl Backend>,
    steps: &[Step],
    step: &RunningStep<'_>,
    mode: Mode,
) -> Result<Output> {
    let result = run.steps(steps, step.scope, mode).await;
    if mode == Mode::Skip {
        return result.map(|()| Output::default());
    }
    let output = match result {
        Ok(()) if !run.open_steps.has_tested_something(step.id) => return Err(Error::input(EMPTY_ATTEMPT)),
        Ok(()) => Output::judging(Verdict::Healthy, "healthy: its steps have passed".into()),
        Err(Error::Failed(cause)) => {
            run.abandoned_faults.note(steps, step.source.place(), |fault| run.backend.is_active(fault));
            Output::judging(Verdict::Reproduced, format!("reproduced: {cause}"))
        }
        Err(other) => return Err(other),
    };
    // A broken node makes steps fail too.
    run.backend.check_health(HealthCheckDepth::Inside).await?;
    Ok(output)
}

pub async fn call(run: &Interpreter<impl Backend>, call: &Call, step: &RunningStep<'_>, mode: Mode) -> Result<Output> {
    let scope = Arc::new(Scope::default());
    // Registered first, because steps that fail halfway leave objects too.
    lock(&run.cleanups).extend(call.cleanup.clone().map(|cleanup| (cleanup, scope.clone())));
    let step = &RunningStep { scope: &scope, ..step.clone() };
    let join = call.join.as_ref().filter(|_| mode == Mode::Run);
    if let Some(join @ Join { try_for: Some(try_for), .. }) = join {
        return try_to_join(run, &call.steps, join, *try_for, step).await;
    }
    run.steps(&call.steps, &scope, mode).await?;
    if let Some(join) = join
        && let Some(unmet) = wait_for_join(run, join, JOIN_TIMEOUT.get(), step).await?
    {
        return Err(unmet.error.within("not joined"));
    }
    Ok(Output::default())
}

async fn try_to_join(
    run: &Interpreter<impl Backend>,
    steps: &[Step],
    join: &Join,
    try_for: Span,
    step: &RunningStep<'_>,
) -> Result<Output> {
    let deadline = Instant::now() + try_for.0;
    let mut steps_ever_passed = false;
    loop {
        // Some tries may be refused, for example while a namespace is terminating, but not all of them.
        let refusal = match run.steps(steps, step.scope, Mode::Run).await {
            Ok(()) => None,
            Err(refusal @ (Error::Failed(_) | Error::Inconclusive(_))) => Some(refusal),
            Err(error) => return Err(error),
        };
        steps_ever_passed |= refusal.is_none();
        let limit = JOIN_RETRY_PERIOD.min(deadline.saturating_duration_since(Instant::now()));
        let unmet = wait_for_join(run, join, limit, step).await?;
        match (refusal, unmet) {
            (None, None) => return Ok(String::from("joined").into()),
            _ if Instant::now() < deadline => {}
            (Some(refusal), _) if !steps_ever_passed => return Err(refusal),
            (_, Some(unmet)) => return Ok(format!("not joined after {try_for}\n{}", unmet.last_state).into()),
            (Some(refusal), None) => return Ok(format!("not joined after {try_for}\n{refusal}").into()),
        }
    }
}

async fn wait_for_join(
    run: &Interpreter<impl Backend>,
    join: &Join,
    limit: Duration,
    step: &RunningStep<'_>,
) -> Result<Option<UnmetCheck>> {
    let check = join.check.read_check(&run.backend.known_values(step.scope))?;
    run.backend.wait_for(check, Span(limit), step).await
}
