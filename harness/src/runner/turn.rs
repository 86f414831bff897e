//! What an action may ask of the runner, while its step has its turn.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::background::Background;
use super::dispatch::CUT_SHORT;
use super::open_steps::Waiting;
use super::{Cleanup, Measuring, Ruling, Runner, Scope};
use crate::env::{Environment, Scrutiny};
use crate::error::{Error, Result};
use crate::events::{Emitter, Event};
use crate::host::lock;
use crate::observe::{Author, CheckOrigin, Counter, Monitor, Observer, Recovery, Vantage};
use crate::plan::{Known, Step};
use crate::spec::{Check, Rule, Variant, Verdict};
use crate::verdict::{Board, Census, Claim, Suspicion, Tracking, Window};

pub struct Turn<'a> {
    /// They carry the step's id.
    pub events: Emitter,
    pub(super) runner: &'a Runner,
    pub(super) step: &'a Step,
    pub(super) scope: &'a Scope,
}

// The step itself.
impl Turn<'_> {
    pub fn title(&self) -> &str {
        &self.step.title
    }

    /// `file:line`.
    pub fn place(&self) -> String {
        self.step.source.place()
    }

    /// Where its relative paths start.
    pub fn dir(&self) -> &Path {
        self.step.source.dir()
    }

    pub fn is_in_scenario(&self) -> bool {
        self.step.position.is_in_scenario()
    }

    /// `None` for a step of a stack, whose author knows what its checks may rightly find nothing of.
    pub fn origin(&self) -> Option<CheckOrigin> {
        self.is_in_scenario().then(|| CheckOrigin { step: self.step.id.top(), place: self.place() })
    }

    /// For a name that it gives.
    pub fn author(&self) -> Author<'_> {
        let position = self.step.position;
        Author {
            scope: &self.scope.names,
            is_repeating: position.is_repeating(),
            is_in_repeat: position.round.is_some(),
        }
    }
}

// The clusters.
impl Turn<'_> {
    pub fn env(&self) -> &Environment {
        &self.runner.env
    }

    pub fn is_offline(&self) -> bool {
        self.runner.basis.options.offline
    }

    /// For a step that has given a node another image.
    pub fn report_images(&self) {
        self.runner.report_images();
    }

    pub fn observer(&self) -> &Observer {
        &self.runner.observer
    }

    pub fn vantage(&self, cluster: &str) -> Result<Arc<Vantage>> {
        self.observer().vantage(cluster)
    }

    pub fn monitor(&self, checks: &[Check], recovery: Recovery) -> Result<Monitor> {
        self.observer().monitor(checks, &self.scope.names, recovery)
    }

    pub async fn track_near_misses(&self, monitor: &mut Monitor, tracking: Tracking) -> Result<()> {
        if self.is_in_scenario() { self.observer().track_near_misses(monitor, tracking).await } else { Ok(()) }
    }

    /// What a check claims if it shows a bug.
    pub fn symptom_claim(&self) -> Claim {
        let basis = &self.runner.basis;
        let is_control =
            |(name, variant): (&String, &Variant)| *name != basis.variant && variant.expect == Some(Verdict::Healthy);
        if basis.scenario.file.variants.iter().any(is_control) { Claim::SymptomWithControl } else { Claim::Symptom }
    }

    /// Fails now, or at the end of the run, if `find` has a reason to doubt the result of `monitor`.
    pub fn suspect(&self, monitor: &Monitor, find: impl FnOnce(&Board, &Census) -> Vec<Suspicion>) -> Result<()> {
        self.origin().map_or(Ok(()), |origin| self.observer().suspect(&origin, &monitor.board, find))
    }

    /// For a step that is about to wait for the clusters. In a `parallel`, it may be waiting for another branch.
    pub fn let_other_branches_act(&self) {
        if let Some(branch) = &self.scope.branch {
            branch.mark_ready();
        }
    }

    /// Runs `window` to its end. If the run is cut short meanwhile, `explain` says how the checks stood.
    pub async fn look<W: Window>(
        &self,
        monitor: &mut Monitor,
        window: W,
        explain: fn(&Board) -> String,
    ) -> Result<W::Outcome> {
        self.runner.open_steps.set_waiting(&self.step.id, Some(Waiting { board: monitor.board.clone(), explain }));
        if let Some(branch) = self.scope.branch.clone() {
            monitor.on_wait(move || branch.mark_ready());
        }
        let outcome = monitor.run(window).await;
        self.runner.open_steps.set_waiting(&self.step.id, None);
        let board = lock(&monitor.board);
        for (cluster, line) in board.matched_lines() {
            self.events.emit(Event::LogMatched { cluster, line });
        }
        // The other leaves may have decided it, but one that can never be true is a mistake all the same.
        match board.misfit() {
            Some(cause) => Err(Error::Input(cause)),
            None => outcome,
        }
    }

    /// A program that has failed shows no bug if its `cluster` cannot be reached.
    pub async fn unless_unreachable(&self, error: Error, cluster: Option<&str>) -> Error {
        let (Error::Failed(message), Some(Ok(cluster))) = (&error, cluster.map(|name| self.env().cluster(name))) else {
            return error;
        };
        match cluster.api.ping().await {
            Ok(()) => error,
            Err(cause) => Error::Inconclusive(format!("{message}\ncluster {} is unreachable: {cause}", cluster.name)),
        }
    }

    /// Looks inside every node, and at the background work.
    pub async fn check_health(&self) -> Result<()> {
        self.runner.check_health(Scrutiny::Inside).await
    }

    /// Saves the clusters, unless the run has started from them. Returns what became of it.
    pub async fn pass_checkpoint(&self) -> Result<String> {
        self.runner.pass_checkpoint(&self.step.id).await
    }

    /// Ends the cluster's measurements and saves its evidence, before its data goes.
    pub async fn rescue_evidence(&self, cluster: &str) -> Result<()> {
        self.runner.finish_measurements(Some(cluster)).await?;
        self.runner.evidence.collect_before_destroy(self.env().cluster(cluster)?).await;
        Ok(())
    }
}

// What it leaves for later.
impl Turn<'_> {
    /// Gives later steps the param `name`.
    pub fn save(&self, name: &str, value: Value) {
        lock(&self.runner.past).note_value(&self.step.id, name, &value);
        self.scope.save(name, value);
    }

    /// How often the watch had fired when the run before this one ended.
    pub fn earlier_count_of(&self, watch: &str) -> usize {
        lock(&self.runner.past).watches.get(watch).copied().unwrap_or_default()
    }

    pub fn background(&self) -> &Background {
        &self.runner.background
    }

    pub fn rule(&self, ruling: Ruling) {
        lock(&self.runner.loose).rulings.push(ruling);
    }

    /// It goes on until the run ends, or its cluster is destroyed.
    pub fn measure(&self, measuring: Arc<Measuring>) {
        lock(&self.runner.loose).measurements.push(measuring);
    }

    /// For a rule that has just been injected.
    pub fn follow_rule(&self, rule: &Rule) {
        self.observer().watch_rule(&rule.id, self.author(), self.runner.follow_rule(rule, 0, &self.events));
    }

    /// For one that the run before has injected, and may have lifted.
    pub fn recall_rule(&self, rule: &Rule) {
        let lifted = || Counter::at(self.earlier_count_of(&rule.id)).0;
        self.observer().watch_rule(&rule.id, self.author(), self.runner.rules.counter_of(rule).unwrap_or_else(lifted));
    }

    /// Fails if one of the `chosen` has never fired. Returns how often they have.
    pub async fn conclude_rules(&self, chosen: impl Fn(&Rule) -> bool) -> Result<usize> {
        self.runner.conclude_rules(chosen).await
    }

    pub fn defer(&self, cleanup: Cleanup) {
        lock(&self.runner.loose).cleanups.push(cleanup);
    }
}

// The steps inside it.
impl Turn<'_> {
    pub async fn play(&self, steps: &[Step]) -> Result<()> {
        self.play_in(self.scope, steps).await
    }

    /// False if no step inside it that could show a bug has run, as when `when` has turned all off.
    pub fn has_played_a_step(&self) -> bool {
        self.runner.open_steps.has_played_a_step(&self.step.id)
    }

    /// A stack's steps have a scope of their own.
    pub async fn play_in(&self, scope: &Scope, steps: &[Step]) -> Result<()> {
        self.runner.steps(steps, scope).await
    }

    pub fn scope(&self) -> &Scope {
        self.scope
    }

    pub fn known_in(&self, scope: &Scope) -> Known {
        self.runner.known_in(scope)
    }

    /// Ends those that are under way, which `running` drives. Only a fault gets to finish, because half of one would
    /// leave its cluster in no known state.
    pub async fn cut_short(&self, running: impl Future) {
        let open_steps = &self.runner.open_steps;
        tokio::select! {
            biased;
            () = open_steps.halt(&self.step.id) => {}
            _ = running => {}
        }
        open_steps.fail_inside(&self.step.id, CUT_SHORT);
    }
}
