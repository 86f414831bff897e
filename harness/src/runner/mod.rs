//! Plays a plan in an environment, emits events, and returns an [`Outcome`]. It prints nothing.

mod background;
mod checkpoints;
mod dispatch;
mod ending;
mod evidence;
mod fingerprint;
mod footprint;
mod history;
mod images;
mod lifecycle;
mod lookouts;
mod measuring;
mod open_steps;
mod outcome;
mod pod_secrets;
mod program;
mod reuse;
mod rules;
mod start_gate;
mod stop;
mod supplies;
mod turn;
mod witness;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use checkpoints::{Ready, Store};
pub use dispatch::Scope;
pub use ending::{Cleanup, Ruling};
pub use fingerprint::Fingerprint;
pub use images::Images;
pub use lifecycle::{Relay, announce, close, learn_secrets, play_relayed, play_whole};
pub use measuring::Measuring;
pub use outcome::Outcome;
pub use program::{Program, ProgramError};
pub use start_gate::BranchStart;
pub use stop::{Stop, StopReason};
pub use supplies::Supplies;
pub use turn::Turn;
pub use witness::Witness;

use crate::env::{Environment, Scrutiny};
use crate::error::{Error, Result};
use crate::events::{Emitter, Event, StepId};
use crate::host::lock;
use crate::observe::Observer;
use crate::plan::{Basis, Late, Needs, Plan};
use crate::spec::Verdict;
use background::Background;
use checkpoints::Checkpoints;
use ending::Loose;
use evidence::Evidence;
use open_steps::OpenSteps;
use reuse::Past;
use rules::Rules;

const HEALTH_PERIOD: Duration = Duration::from_secs(2);

/// What a run brings along to its environment.
pub struct Outfit {
    pub events: Emitter,
    /// Those that it has already. It gets the others as it needs them.
    pub images: Images,
    /// Where evidence goes.
    pub out: PathBuf,
    pub start: Start,
}

/// Where in a plan a run starts, and what came before.
#[derive(Default)]
pub struct Start {
    /// How many of the scenario's own steps an earlier run has played for it.
    after: usize,
    past: Past,
    checkpoints: Checkpoints,
    witness: Option<Arc<dyn Witness>>,
    /// Why a pass on reused clusters would prove nothing.
    reuse_doubt: Option<String>,
}

/// Plays all of `plan`. The clusters stay, and another plan can be played in them.
pub async fn play(env: &Arc<Environment>, plan: &Plan, outfit: Outfit, stop: &Stop) -> Outcome {
    let runner = Runner::new(env.clone(), plan, outfit);
    let steps = runner.supervised(async {
        runner.start(&plan.needs).await?;
        runner.play_scenario(plan).await
    });
    let result = stop.unless_requested(runner.in_time(steps)).await;
    runner.finish(result, stop).await
}

/// One run. Dropping it ends all that it has started, and leaves the environment alone.
pub struct Runner {
    /// First, so that its programs have ended before the environment may go.
    background: Background,
    env: Arc<Environment>,
    basis: Arc<Basis>,
    expect: Option<Verdict>,
    has_judge: bool,
    pub events: Emitter,
    pub images: Images,
    /// That of the scenario's own steps.
    pub scenario: Scope,
    observer: Observer,
    evidence: Evidence,
    open_steps: OpenSteps,
    /// The log checks that count from each step.
    logs_since: Mutex<HashMap<StepId, Vec<Late>>>,
    loose: Mutex<Loose>,
    rules: Rules,
    /// How many of the scenario's own steps an earlier run has played.
    starts_after: usize,
    past: Mutex<Past>,
    checkpoints: Checkpoints,
    witness: Option<Arc<dyn Witness>>,
    reuse_doubt: Option<String>,
}

impl Runner {
    pub fn new(env: Arc<Environment>, plan: &Plan, Outfit { events, images, out, start }: Outfit) -> Self {
        let evidence = Evidence::new(out, events.clone(), &env);
        Self {
            background: Background::default(),
            env,
            basis: plan.basis.clone(),
            expect: plan.expect,
            has_judge: plan.needs.has_judge,
            evidence,
            events,
            images,
            scenario: Scope::default(),
            observer: Observer::default(),
            open_steps: OpenSteps::default(),
            logs_since: Mutex::default(),
            loose: Mutex::default(),
            rules: Rules::default(),
            starts_after: start.after,
            past: Mutex::new(start.past),
            checkpoints: start.checkpoints,
            witness: start.witness,
            reuse_doubt: start.reuse_doubt,
        }
    }

    pub fn env(&self) -> &Environment {
        &self.env
    }

    /// Boots what is not up yet, and begins to watch it.
    pub async fn start(&self, needs: &Needs) -> Result<()> {
        let clusters = self.env.clusters().map(|cluster| cluster.name.clone()).collect();
        self.events.emit(Event::Booting { run: self.env.id().into(), clusters });
        self.read_secrets()?;
        self.provide_images(needs).await?;
        self.report_images();
        self.checkpoints.boot(&self.env, &self.events).await?;
        for cluster in self.env.clusters() {
            self.events.redactor.keep_readable(&cluster.endpoint().server);
            self.post_lookouts(&self.observer.add(cluster));
        }
        self.take_over_rules().await?;
        self.provide(needs).await
    }

    /// Gets ready for some steps.
    pub async fn provide(&self, needs: &Needs) -> Result<()> {
        for object in &needs.objects {
            self.events.redactor.learn(object);
        }
        self.check_proxies(needs)?;

        self.provide_images(needs).await?;
        for (cluster, named) in &needs.named {
            self.extend_lookouts(cluster, named).await?;
        }
        for log in &needs.logs {
            lock(&self.logs_since).entry(log.step.clone()).or_default().push(log.check.clone());
        }
        for checked in &needs.checked {
            self.evidence.history.follow(&checked.cluster, &checked.partial, &self.observer, &self.background)?;
        }
        Ok(())
    }

    /// For a Rust test, which may never come to the end of its run: fails on a check that is doubtful so far.
    pub fn take_doubts(&self) -> Result<()> {
        self.observer.take_doubts()
    }

    async fn provide_images(&self, needs: &Needs) -> Result<()> {
        self.images.obtain(needs, &self.basis, &self.env.sandbox.engine, &self.events).await?;
        self.images.assign(needs, &self.env)
    }

    /// Runs `work`, and ends it early if a node dies or background work fails.
    pub async fn supervised(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let trouble = async {
            loop {
                tokio::time::sleep(HEALTH_PERIOD).await;
                if let Err(error) = self.check_health(Scrutiny::InsideIfDue).await {
                    return error;
                }
            }
        };
        let error = tokio::select! {
            result = work => return result,
            error = trouble => error,
        };
        self.open_steps.fail_inside(&StepId::ROOT, &error.to_string());
        Err(error)
    }

    pub async fn check_health(&self, scrutiny: Scrutiny) -> Result<()> {
        self.env.check_health(scrutiny).await?;
        self.background.check()
    }

    async fn in_time(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(limit) = self.basis.options.timeout else { return work.await };
        match tokio::time::timeout(limit.0, work).await {
            Ok(result) => result,
            Err(_) => Err(self.with_context(Error::Inconclusive(format!("the run passed its timeout of {limit}")))),
        }
    }

    fn report_images(&self) {
        let mut images = self.images.note_nodes(&self.env, &self.basis.options);
        images.extend(self.images.records());
        self.events.emit(Event::Images { images });
    }
}
