//! What happens around every step, whatever its verb.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use serde_json::{Map, Value};

use super::{BranchStart, Runner, Turn};
use crate::env::Power;
use crate::error::{Error, Result};
use crate::events::{Event, Status};
use crate::host::lock;
use crate::observe::NameScope;
use crate::plan::{Draft, Known, Leaves, Step, Work};
use crate::verbs::Action;

const PODS_SHOWN: usize = 5;
pub const CUT_SHORT: &str = "cut short, because a step beside it failed";

/// What the steps of one list share: the scenario's, or those of one call to a stack.
#[derive(Default)]
pub struct Scope {
    pub names: NameScope,
    saved: Mutex<Map<String, Value>>,
    /// Set in a branch of a `parallel`.
    pub branch: Option<Arc<BranchStart>>,
}

impl Scope {
    /// For a branch of a `parallel`: the same names, and values that go their own way from here.
    pub fn fork(&self, branch: Arc<BranchStart>) -> Self {
        Self { names: self.names.clone(), saved: Mutex::new(lock(&self.saved).clone()), branch: Some(branch) }
    }

    pub fn save(&self, name: &str, value: Value) {
        lock(&self.saved).insert(name.into(), value);
    }

    pub fn saved(&self, name: &str) -> Option<Value> {
        lock(&self.saved).get(name).cloned()
    }
}

impl Runner {
    /// In turn, up to the first that fails.
    pub(super) async fn steps(&self, steps: &[Step], scope: &Scope) -> Result<()> {
        for step in steps {
            if self.open_steps.is_halted(&step.id) {
                return Err(Error::Inconclusive(CUT_SHORT.into()));
            }
            self.step(step, scope).await?;
        }
        Ok(())
    }

    /// Boxed, because a step may hold steps.
    pub fn step<'a>(&'a self, step: &'a Step, scope: &'a Scope) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if self.was_played_earlier(step) {
                return self.recall(step, scope).await;
            }
            let turn = Turn { runner: self, step, scope, events: self.events.for_step(&step.id) };
            match &step.work {
                Work::Skip => {
                    self.open_steps.note_inner_step(&step.id);
                    self.mark_start(&turn).await;
                    let (name, message) = (step.title.clone(), "its `when` is false".into());
                    turn.events.emit(Event::StepFinished { name, status: Status::Skipped, seconds: 0.0, message });
                    Ok(())
                }
                Work::Ready(action) => {
                    self.open_steps.open(step, &turn.events);
                    let result = self.perform(&**action, &turn).await;
                    self.end(step, result)
                }
                Work::Draft(draft) => match self.complete(draft, step, scope).await {
                    Ok(completed) => self.step(&completed, scope).await,
                    Err(error) => {
                        self.open_steps.open(step, &turn.events);
                        self.end(step, Err(error))
                    }
                },
            }
        })
    }

    pub(super) fn known_in(&self, scope: &Scope) -> Known {
        let run_id = lock(&self.past).first_run.clone().unwrap_or_else(|| self.env.id().into());
        Known { run_id, images: self.images.references(), saved: lock(&scope.saved).clone() }
    }

    pub(super) async fn complete(&self, draft: &Draft, step: &Step, scope: &Scope) -> Result<Step> {
        let complete = || draft.complete(step, &self.basis, &self.known_in(scope));
        let mut completed = complete()?;
        if !self.images.has_all(&completed.needs) {
            // A saved value has turned on a step that the plan took to be off. Its images had no references yet.
            self.provide_images(&completed.needs).await?;
            completed = complete()?;
        }
        self.provide(&completed.needs).await?;
        Ok(completed.step)
    }

    async fn perform(&self, action: &dyn Action, turn: &Turn<'_>) -> Result<String> {
        self.mark_start(turn).await;
        if let Some(cluster) = turn.step.clusters.first() {
            let cluster = self.env.cluster(cluster)?;
            if cluster.kind_node().is_some_and(|node| node.power() == Power::Running) {
                cluster.load(&self.images.archives(&turn.step.images)).await?;
            }
        }
        if let (Leaves::Changes, Some(branch)) = (turn.step.leaves, &turn.scope.branch) {
            branch.wait_for_all().await;
        }
        action.run(turn).await
    }

    /// Follows the logs that later checks will count from here.
    async fn mark_start(&self, turn: &Turn<'_>) {
        let Some(name) = &turn.step.name else { return };
        if turn.is_in_scenario() {
            lock(&self.past).starts.insert(name.clone(), jiff::Timestamp::now());
        }
        let checks = lock(&self.logs_since).get(&turn.step.id).cloned().unwrap_or_default();
        let known = self.known_in(turn.scope);
        let logs = checks.iter().filter_map(|check| check.read(&known).ok()).collect();
        self.observer.mark(name, logs, turn.author()).await;
    }

    fn end(&self, step: &Step, result: Result<String>) -> Result<()> {
        let error = match result {
            Ok(message) => {
                self.open_steps.close(&step.id, Status::Passed, message);
                return Ok(());
            }
            Err(error) if step.id.is_top() => self.with_context(error),
            Err(error) => error,
        };
        self.open_steps.close(&step.id, Status::Failed, error.to_string());
        if step.id.is_top() {
            Err(error.within(format!("step `{}` ({})", step.title, step.source.place())))
        } else {
            Err(error.within(&step.title))
        }
    }

    /// Adds to a failure what one would look up next.
    pub(super) fn with_context(&self, error: Error) -> Error {
        if !matches!(error, Error::Failed(_) | Error::Inconclusive(_)) {
            return error;
        }
        let mut message = String::new();
        for checks in self.open_steps.explain_waits() {
            message += &format!("\nthe checks at that point:\n{checks}");
        }
        for vantage in self.observer.vantages() {
            let obstacles = lock(&vantage.pods).obstacles();
            if !obstacles.is_empty() {
                message +=
                    &format!("\npods on {} that cannot pull or start ({}):", vantage.cluster.name, obstacles.len());
            }
            for line in obstacles.iter().take(PODS_SHOWN) {
                message += &format!("\n  {line}");
            }
        }
        error.followed_by(message)
    }
}
