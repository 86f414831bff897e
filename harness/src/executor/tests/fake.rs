//! A backend with fake clusters, which runs in virtual time and logs what the executor asks of it.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use crate::actions::{Action, ClusterChange, Output, Role, RunCommand, UnmetCheck};
use crate::cluster::HealthCheckDepth;
use crate::cluster::faults::{Fault, Faults};
use crate::error::{Error, ErrorKind, Result};
use crate::events::StepId;
use crate::executor::{Backend, StepHistory, Stop};
use crate::host::lock;
use crate::params::KnownValues;
use crate::plan::{Needs, Step};
use crate::runtime::{RunningStep, Scope};
use crate::spec::{Check, Span};

pub const FAULT_SECONDS: u64 = 10;

/// `run: {command: [LABEL, SECONDS, ERROR]}` takes that long, and then fails with that kind of error. Both are optional.
/// A fault takes [`FAULT_SECONDS`], and every other action no time. A step that saves a value saves its own ID.
#[derive(Clone)]
pub struct FakeClusters {
    began: Instant,
    /// Each line is `SECONDS WHAT`.
    pub log: Arc<Mutex<Vec<String>>>,
    pub stored_history: Arc<Mutex<StepHistory>>,
    faults: Arc<Mutex<Faults>>,
    pub fails_to_inject: bool,
    pub fails_to_boot: bool,
    pub node_dies_at: Option<u64>,
    pub joins_at: u64,
}

impl FakeClusters {
    pub fn new() -> Self {
        let (log, stored_history, faults) = Default::default();
        Self {
            began: Instant::now(),
            log,
            stored_history,
            faults,
            fails_to_inject: false,
            fails_to_boot: false,
            node_dies_at: None,
            joins_at: 0,
        }
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_secs()
    }

    fn note(&self, what: &str) {
        lock(&self.log).push(format!("{} {what}", self.now()));
    }

    async fn run_command(&self, words: Vec<&str>) -> Result<()> {
        sleep(Duration::from_secs(words.get(1).map_or(0, |seconds| seconds.parse().unwrap()))).await;
        self.note(words[0]);
        match words.get(2) {
            Some(kind) => Err(Error::new(serde_json::from_value::<ErrorKind>((*kind).into()).unwrap(), words[0])),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Backend for FakeClusters {
    async fn start(&self, _: &Needs) -> Result<()> {
        if self.fails_to_boot { Err(Error::environment("no boot")) } else { Ok(()) }
    }

    async fn resume(&self, _: &Needs) -> Result<()> {
        Ok(())
    }

    async fn provide(&self, _: &Needs) -> Result<bool> {
        Ok(false)
    }

    fn is_active(&self, fault: &Fault) -> bool {
        lock(&self.faults).has(fault.clone())
    }

    fn known_values(&self, scope: &Scope) -> KnownValues {
        KnownValues { run_id: "run".into(), saved: scope.all_saved(), ..KnownValues::default() }
    }

    async fn begin_step(&self, _: &Step, _: &RunningStep<'_>) -> Result<()> {
        Ok(())
    }

    fn restore_step_start(&self, _: &str, _: Instant, _: &RunningStep<'_>) {}

    async fn run_action(&self, action: &dyn Action, running: &RunningStep<'_>) -> Result<Output> {
        if let Some(run) = (action as &dyn Any).downcast_ref::<RunCommand>() {
            self.run_command(run.command.iter().map(|word| word.0.as_str()).collect()).await?;
            return Ok(Output::default());
        }
        let effects = action.effects();
        match effects.role {
            Role::Fault => sleep(Duration::from_secs(FAULT_SECONDS)).await,
            // Starting a watch is not instant, and the other branches must not act meanwhile.
            _ if effects.watch.is_some() => sleep(Duration::from_secs(1)).await,
            _ => {}
        }
        for change in &effects.cluster_changes {
            match change {
                ClusterChange::Inject(_) if self.fails_to_inject => return Err(Error::inconclusive("no effect")),
                ClusterChange::Inject(fault) => lock(&self.faults).add(fault),
                ClusterChange::Lift(fault) => lock(&self.faults).remove(fault),
                _ => {}
            }
        }
        self.note(running.title);
        Ok(effects.saves.map(|name| Output::saving(&name, running.id.to_string().into())).unwrap_or_default())
    }

    async fn wait_for(&self, _: Check, within: Span, _: &RunningStep<'_>) -> Result<Option<UnmetCheck>> {
        sleep(within.0.min(Duration::from_secs(self.joins_at.saturating_sub(self.now())))).await;
        Ok((self.now() < self.joins_at).then(|| UnmetCheck { error: Error::failed("late"), last_state: "late".into() }))
    }

    async fn checkpoint(&self, _: &StepId, _: StepHistory) -> Result<String> {
        self.note("checkpoint");
        Ok(String::new())
    }

    fn save_history(&self, history: &StepHistory) -> Result<()> {
        *lock(&self.stored_history) = history.clone();
        Ok(())
    }

    async fn check_health(&self, _: HealthCheckDepth) -> Result<()> {
        if self.node_dies_at.is_some_and(|time| time <= self.now()) {
            Err(Error::environment("a node died"))
        } else {
            Ok(())
        }
    }

    fn describe_problems(&self) -> String {
        String::new()
    }

    fn doubtful_steps(&self) -> Vec<usize> {
        Vec::new()
    }

    async fn conclude(&self, steps: Result<()>, _: &Stop) -> Result<()> {
        steps
    }

    fn chosen_images_ran(&self) -> bool {
        true
    }

    async fn record_state(&self, _: usize, _: StepHistory) -> Result<()> {
        Ok(())
    }

    async fn report_changes(&self, _: Duration) {}

    async fn collect_evidence(&self, _: Duration) {
        self.note("evidence");
    }

    fn end_background_work(&self) -> Result<()> {
        Ok(())
    }

    async fn release(&self, keep: bool) -> Result<()> {
        self.note(if keep { "kept" } else { "removed" });
        Ok(())
    }
}
