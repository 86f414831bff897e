//! Gives each run of a search its clusters and its report, and measures where its time goes.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::sweep_rules::end_sweeps;
use crate::cluster::Slots;
use crate::error::{Error, Result};
use crate::events::{Emitter, Redactor, Status, to_millis};
use crate::executor::{RunContext, Stop};
use crate::host::lock;
use crate::plan::{Plan, TopLevelStep};
use crate::provision::{self, ClusterSource, Driver, LiveExecutor, Prefetch, SharedClusters};
use crate::report::{Reporter, RunRecord, Style, Terminal};
use crate::search::generate::GeneratedScenario;
use crate::search::record::RunSeconds;
use crate::search::target::SearchTarget;

/// Where a job gets the clusters for its runs.
pub enum JobClusters {
    /// It keeps them from one run to the next.
    Rewound(Arc<SharedClusters>),
    /// The scenario cannot be rewound, so each run restores a checkpoint if it has one.
    Restored(tokio::sync::Mutex<Prefetch>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// On new clusters.
    New,
    /// From the latest step that is possible, up to the one with this index.
    AtOrBefore(usize),
}

impl JobClusters {
    /// Waits for room on this machine for one job. Returns up to `limit` jobs, if it has room for them now.
    pub async fn reserve(nodes: usize, limit: usize, on_wait: impl FnOnce()) -> Result<Vec<Self>> {
        let mut slots = Vec::from_iter(Slots::if_free(nodes)?);
        if slots.is_empty() {
            on_wait();
            slots.push(Slots::for_nodes(nodes, &Emitter::new(Redactor::default(), |_| {})).await?);
        }
        while slots.len() < limit
            && let Some(free) = Slots::if_free(nodes)?
        {
            slots.push(free);
        }
        Ok(slots.into_iter().map(|slots| Self::Rewound(Arc::new(SharedClusters::new(slots)))).collect())
    }

    /// For a run that needs new clusters. The job's own stay idle meanwhile, because it takes many steps to record their
    /// states again. `None` if the job keeps no clusters.
    pub fn temporary(&self) -> Option<Self> {
        matches!(self, Self::Rewound(_)).then(|| Self::Rewound(Arc::new(SharedClusters::new(Slots::default()))))
    }

    pub async fn remove(&self) -> Result<()> {
        if let Self::Rewound(shared) = self { shared.remove().await } else { Ok(()) }
    }
}

/// What the drivers need to know about their run.
pub struct RunSetup<'a> {
    pub target: &'a SearchTarget,
    pub scenario: &'a GeneratedScenario,
    pub start: Start,
    pub clusters: &'a JobClusters,
    pub clock: RunClock,
}

#[derive(Default)]
pub struct RunClock(Mutex<RunTimes>);

#[derive(Default)]
struct RunTimes {
    steps: Option<(Instant, Instant)>,
    compare: Duration,
}

impl RunClock {
    /// Counts the time of `work` as waiting and comparing.
    pub async fn compare<T>(&self, work: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let output = work.await;
        lock(&self.0).compare += began.elapsed();
        output
    }

    fn seconds_since(&self, began: Instant) -> RunSeconds {
        let (times, now) = (lock(&self.0), Instant::now());
        let (first, last) = times.steps.unwrap_or((now, now));
        let [start, steps, compare, finish] =
            [first - began, (last - first).saturating_sub(times.compare), times.compare, now - last]
                .map(|time| to_millis(time.as_secs_f64()));
        RunSeconds { start, steps, compare, finish }
    }
}

struct TimedDriver<'a>(&'a dyn Driver, &'a RunClock);

#[async_trait]
impl Driver for TimedDriver<'_> {
    async fn drive(&self, executor: &LiveExecutor, plan: &Plan) -> Result<()> {
        let began = Instant::now();
        let result = self.0.drive(executor, plan).await;
        lock(&self.1.0).steps = Some((began, Instant::now()));
        result
    }
}

impl RunSetup<'_> {
    /// The index of the user's step that begins at `step`, if that step may get a fault.
    pub fn searched_step_at(&self, step: &TopLevelStep) -> Option<usize> {
        self.scenario.step_beginning_at(step.id.top() - 1).filter(|own| *own >= self.target.generator.from)
    }

    /// Lets later runs rewind to the user's step with the index `step`, which is about to begin.
    pub async fn record_state(&self, step: usize, executor: &LiveExecutor) {
        if let JobClusters::Rewound(shared) = self.clusters {
            shared.record(step, executor).await;
        }
    }

    pub fn uses_checkpoints(&self) -> bool {
        matches!(self.clusters, JobClusters::Restored(_)) && self.start != Start::New
    }

    /// Runs `plan` with its report in `dir`. A failed step is in the returned record. Any other error ends the search.
    pub async fn run(
        &self,
        plan: &Plan,
        dir: &Path,
        driver: &dyn Driver,
        stop: &Stop,
    ) -> Result<(RunRecord, RunSeconds)> {
        let (began, driver) = (Instant::now(), TimedDriver(driver, &self.clock));
        let mut reporter = Reporter::new(dir, Terminal::new(Style::Mute))?.with_redactor(self.target.redactor.clone());
        let recording = reporter.begin(&plan.inputs.scenario.file.name, &plan.inputs.variant)?;
        let context = RunContext { events: recording.events.clone(), out: recording.dir.clone(), stop: stop.clone() };
        let outcome = match self.clusters {
            JobClusters::Rewound(shared) => provision::run(plan, self.rewinding(shared).await, &driver, &context).await,
            JobClusters::Restored(prefetch) => prefetch.lock().await.run(plan, &driver, &context, true).await,
        };
        reporter.end(&recording)?;
        let record = reporter.record_of(&recording).clone();
        match outcome.error {
            None | Some(Error::Failed(_) | Error::Inconclusive(_)) => {}
            Some(Error::Input(_)) if record.steps.iter().any(|step| step.status == Status::Failed) => {}
            Some(Error::Interrupted) => return Err(Error::Interrupted),
            Some(error) => {
                return Err(
                    error.within(format!("the search can be resumed once this is fixed (see {})", dir.display()))
                );
            }
        }
        Ok((record, self.clock.seconds_since(began)))
    }

    async fn rewinding(&self, shared: &Arc<SharedClusters>) -> ClusterSource {
        let mut starts = Vec::new();
        if let (Start::AtOrBefore(latest), Some(env)) = (self.start, shared.env())
            && end_sweeps(&env).await.is_ok()
        {
            starts = self.scenario.possible_starts(self.target.generator.from..=latest);
        }
        ClusterSource::Shared { clusters: shared.clone(), starts }
    }
}
