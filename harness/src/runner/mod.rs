//! Executes a plan and emits events. It prints nothing.

mod checks;
mod evidence;
mod import;
mod measure;
mod objects;
mod observe;
mod programs;
mod script;
mod sieve;
mod steps;
mod world;
mod writes;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::events::Emitter;
pub use measure::{Measurement, RequestRate};
pub use world::World;

use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::spec::{Span, Verdict};

/// Whoever sent SIGTERM will send SIGKILL soon.
const EVIDENCE_ON_SIGTERM: Duration = Duration::from_secs(8);
const EVIDENCE_OTHERWISE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// `--image`: name, and reference or path.
    pub overrides: Vec<(String, String)>,
    pub node_image: Option<String>,
    pub timeout: Option<Span>,
    pub keep: Keep,
    /// A warning fails the run.
    pub strict: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keep {
    #[default]
    Never,
    IfPassed,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// Ctrl-C: someone is waiting, so nothing is collected.
    Interrupt,
    /// SIGTERM: a CI job is out of time, and its evidence is all that will be left.
    Terminate,
}

#[derive(Debug, Default)]
pub struct Stop {
    token: CancellationToken,
    reason: OnceLock<StopReason>,
}

impl Stop {
    pub fn request(&self, reason: StopReason) {
        let _ = self.reason.set(reason);
        self.token.cancel();
    }

    pub fn reason(&self) -> Option<StopReason> {
        self.reason.get().copied()
    }

    pub async fn unless_requested<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.token.run_until_cancelled(work).await.unwrap_or(Err(Error::Interrupted))
    }
}

/// Plays `plan` from boot to teardown. Evidence goes under `out`.
pub async fn play(plan: &Plan, settings: &Settings, events: &Emitter, out: PathBuf, stop: &Stop) {
    events.announce(plan);
    let world = match stop.unless_requested(World::prepare(plan, settings, events, out)).await {
        Ok(world) => world,
        Err(error) => return events.conclude(plan, None, Err(error)),
    };
    let steps = async {
        world.boot().await?;
        let mut vars = world.vars();
        for source in plan.steps() {
            world.step(&source, &mut vars).await?;
        }
        Ok(())
    };
    let result = stop.unless_requested(in_time(&world, world.while_healthy(steps))).await;
    let _ = finish(&world, result, settings.keep, stop).await;
}

async fn in_time(world: &World, work: impl Future<Output = Result<()>>) -> Result<()> {
    let Some(timeout) = world.settings.timeout else { return work.await };
    let late = || world.with_context(Error::Failed(format!("the run passed its timeout of {timeout}")));
    tokio::time::timeout(timeout.0, work).await.unwrap_or_else(|_| Err(late()))
}

/// Settles the verdict, collects evidence, and tears down or keeps. `result` is that of the steps.
pub async fn finish(world: &World, mut result: Result<()>, keep: Keep, stop: &Stop) -> Result<()> {
    if let Err(error) = &result {
        world.fail_open_step(error);
    }
    if stop.reason().is_none() {
        if result.is_ok() {
            result = stop.unless_requested(world.conclude_checks()).await;
        }
        // A dead node or a full disk overrules whatever the steps made of it.
        result = world.check_health(true).await.and(result);
        let measured = stop.unless_requested(world.finish_measurements(None)).await;
        result = result.and(measured).and_then(|()| world.images.check_overrides_ran());
    }
    let verdict = result.as_ref().ok().and(world.verdict());
    if let Some(verdict) = verdict {
        result = world.check_expectation(verdict);
    }
    let check_warnings = || world.events.check_warnings(world.settings.strict);
    result = result.and_then(|()| check_warnings());
    let evidence = world.collect_evidence("final");
    match stop.reason() {
        Some(StopReason::Terminate) => drop(tokio::time::timeout(EVIDENCE_ON_SIGTERM, evidence).await),
        None if result.is_err() || verdict == Some(Verdict::Reproduced) => {
            stop.token.run_until_cancelled(tokio::time::timeout(EVIDENCE_OTHERWISE, evidence)).await;
        }
        _ => {}
    }
    let keeping = keep == Keep::Always || keep == Keep::IfPassed && result.is_ok();
    // The teardown runs steps too, and they can warn.
    let closed = world.close(keeping).await.and_then(|()| check_warnings());
    result = if stop.reason().is_some() { Err(Error::Interrupted) } else { result.and(closed) };
    world.events.conclude(&world.plan, verdict, result.clone());
    result.map_err(|error| world.events.clean_error(error))
}
