//! Everything that an action may use while its step runs. An action cannot reach the plan or any other step.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::background::Background;
use super::progress::report_changes;
use super::{ActiveMeasurement, RunningStep, Services};
use crate::cluster::{Environment, HealthCheckDepth};
use crate::error::{Error, Result};
use crate::events::{Emitter, Event};
use crate::host::lock;
use crate::observe::{CheckOrigin, ClusterObserver, Counter, Monitor, Recovery, RunObserver};
use crate::options::Options;
use crate::spec::{Check, Rule, Span};
use crate::verdict::{CheckState, Claim, LikelyMistake, NearMissTracking, SeenObjects, Window};

pub struct StepContext<'a> {
    services: &'a Services,
    step: &'a RunningStep<'a>,
}

// Facts about the step.
impl<'a> StepContext<'a> {
    pub fn new(services: &'a Services, step: &'a RunningStep<'a>) -> Self {
        Self { services, step }
    }

    /// Adds the step's ID to each event.
    pub fn events(&self) -> &Emitter {
        &self.step.events
    }

    pub fn title(&self) -> &str {
        self.step.title
    }

    /// The step's `file:line`.
    pub fn place(&self) -> String {
        self.step.source.place()
    }

    /// The directory that the step's relative paths start from.
    pub fn dir(&self) -> &Path {
        self.step.source.dir()
    }

    /// False for a step of a stack.
    pub fn is_in_scenario(&self) -> bool {
        self.step.position.is_in_scenario()
    }

    /// True if the step is skipped, and runs only to restart its background work.
    pub fn is_restarted(&self) -> bool {
        self.step.is_restarted
    }

    pub fn options(&self) -> &Options {
        &self.services.options
    }
}

// The clusters.
impl StepContext<'_> {
    pub fn env(&self) -> &Environment {
        &self.services.env
    }

    pub fn observer(&self) -> &RunObserver {
        &self.services.observer
    }

    pub fn cluster_observer(&self, cluster: &str) -> Result<Arc<ClusterObserver>> {
        self.observer().cluster_observer(cluster)
    }

    /// Inspects the processes in every node, and the background work.
    pub async fn check_health(&self) -> Result<()> {
        self.services.check_health(HealthCheckDepth::Inside).await
    }

    /// Makes a program's failure inconclusive if `cluster` is unreachable, because such a failure shows no bug.
    pub async fn unless_unreachable(&self, error: Error, cluster: Option<&str>) -> Error {
        let (Error::Failed(message), Some(Ok(cluster))) = (&error, cluster.map(|name| self.env().cluster(name))) else {
            return error;
        };
        match cluster.api.ping().await {
            Ok(()) => error,
            Err(cause) => Error::inconclusive(format!("{message}\ncluster {} is unreachable: {cause}", cluster.name)),
        }
    }

    /// Ends the cluster's measurements and saves its evidence. Call it before the cluster's data is destroyed.
    pub async fn save_evidence(&self, cluster: &str) -> Result<()> {
        self.services.finish_measurements(Some(cluster)).await;
        self.services.evidence.collect_before_destroy(self.env().cluster(cluster)?).await;
        Ok(())
    }
}

// Checks.
impl StepContext<'_> {
    pub fn monitor(&self, checks: &[Check], recovery: Recovery) -> Result<Monitor> {
        self.observer().monitor(checks, &self.step.scope.names, recovery)
    }

    pub async fn track_near_misses(&self, monitor: &mut Monitor, tracking: NearMissTracking) -> Result<()> {
        if self.is_in_scenario() { self.observer().track_near_misses(monitor, tracking).await } else { Ok(()) }
    }

    /// Runs `window` to its end. If the run is cancelled meanwhile, `describe` gives the last state of the checks.
    pub async fn wait<W: Window>(
        &self,
        monitor: &mut Monitor,
        window: W,
        describe: fn(&CheckState) -> String,
    ) -> Result<W::Outcome> {
        self.step.wait.begin(monitor.check_state.clone(), describe);
        if let Some(branch) = self.step.scope.branch.clone() {
            monitor.on_wait(move || branch.mark_ready());
        }
        let check_state = monitor.check_state.clone();
        let outcome = self.reporting(monitor.run(window), || describe(&lock(&check_state))).await;
        self.step.wait.end();
        let state = lock(&monitor.check_state);
        for (cluster, line) in state.matched_lines() {
            self.events().emit(Event::LogMatched { cluster, line });
        }
        // Other checks may have decided the outcome, but a check that can never be true is still a mistake.
        state.type_mismatch().map_or(outcome, |cause| Err(Error::input(cause)))
    }

    /// Awaits `work`, and meanwhile reports what `describe` says whenever that changes.
    pub async fn reporting<T>(&self, work: impl Future<Output = T>, describe: impl Fn() -> String) -> T {
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = report_changes(self.events(), describe) => match never {},
        }
    }

    /// Notes a wait that succeeded in the last tenth of its `limit`, and so may fail on a slower machine.
    pub fn note_if_late(&self, waited: Duration, limit: Span) {
        if !limit.0.is_zero() && waited >= limit.0.mul_f64(0.9) {
            let waited = waited.as_secs_f64();
            let message = format!("{}: it passed after {waited:.1}s, in the last tenth of its {limit}", self.place());
            self.events().emit(Event::Note { message });
        }
    }

    /// Call it before waiting for a cluster without [`Self::wait`]. In a `parallel`, another branch may have to act first.
    pub fn let_other_branches_act(&self) {
        if let Some(branch) = &self.step.scope.branch {
            branch.mark_ready();
        }
    }

    /// What a check claims if it shows a bug.
    pub fn symptom_claim(&self) -> Claim {
        self.services.symptom_claim
    }

    /// Fails now, or at the end of the run, if `find` sees a likely mistake in the checks of `monitor`.
    pub fn fail_on_likely_mistakes(
        &self,
        monitor: &Monitor,
        find: impl FnOnce(&CheckState, &SeenObjects) -> Vec<LikelyMistake>,
    ) -> Result<()> {
        self.origin().map_or(Ok(()), |origin| self.observer().check_for_mistakes(&origin, &monitor.check_state, find))
    }

    fn origin(&self) -> Option<CheckOrigin> {
        self.is_in_scenario().then(|| CheckOrigin { step: self.step.id.top(), place: self.place() })
    }
}

// Work that continues after the step.
impl StepContext<'_> {
    pub fn background(&self) -> &Background {
        &self.services.background
    }

    /// Counts how often the check of `monitor` turns true. With `is_as_written`, no likely mistake fails the run.
    pub async fn start_watch(&self, name: &str, monitor: Monitor, is_as_written: bool) -> Result<()> {
        let origin = self.origin().filter(|_| !is_as_written);
        let earlier_count = self.is_restarted().then(|| self.earlier_count(name));
        let watch = self.observer().watch(name, self.step.name_owner(), monitor, origin, earlier_count).await?;
        self.background().spawn(watch);
        Ok(())
    }

    /// The measurement continues until the run ends, or until its cluster is destroyed.
    pub fn start_measurement(&self, measurement: ActiveMeasurement) {
        lock(&self.services.measurements).push(measurement);
    }

    /// Lets `seen` count the firings of `rule`. For a restarted step, the previous run may have lifted the rule.
    pub fn follow_rule(&self, rule: &Rule) {
        let rules = &self.services.rules;
        let counter = if self.is_restarted() {
            rules.counter_of(rule).unwrap_or_else(|| Counter::at(self.earlier_count(&rule.id)).0)
        } else {
            rules.follow(rule, 0, self.events(), self.background())
        };
        self.observer().watch_rule(&rule.id, self.step.name_owner(), counter);
    }

    /// Stops following the `chosen` rules, and returns how often they fired. Fails if one of them never fired.
    pub async fn conclude_rules(&self, chosen: impl Fn(&Rule) -> bool) -> Result<usize> {
        self.services.rules.conclude(chosen).await
    }

    fn earlier_count(&self, name: &str) -> usize {
        self.services.earlier_counts.get(name).copied().unwrap_or_default()
    }
}
