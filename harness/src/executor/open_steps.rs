//! Tracks the steps that have started and not finished. A cancelled step is closed here, so every start event has a
//! finish event.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::actions::Role;
use crate::events::{Emitter, Event, Status, StepId};
use crate::host::lock;
use crate::plan::{Step, StepKind};
use crate::runtime::{CurrentWait, RunningStep};

#[derive(Default)]
pub struct OpenSteps {
    steps: Mutex<BTreeMap<StepId, OpenStep>>,
    /// Notified whenever a step finishes.
    finishes: watch::Sender<()>,
}

struct OpenStep {
    title: String,
    is_fault: bool,
    started: Instant,
    events: Emitter,
    wait: CurrentWait,
    /// No further step inside this one may start.
    is_halted: bool,
    /// An action that can show a bug has run inside this step.
    has_tested_something: bool,
}

impl OpenSteps {
    pub fn open(&self, step: &Step, running: &RunningStep) {
        let mut clusters = step.clusters.clone();
        clusters.sort();
        clusters.dedup();
        let (title, is_fault) = (step.title.clone(), step.role == Role::Fault);
        running.events.emit(Event::StepStarted { name: title.clone(), clusters, fault: is_fault });

        let mut steps = lock(&self.steps);
        if matches!(step.kind, StepKind::Action(_)) && step.role.can_show_a_bug() {
            for (_, outer) in steps.iter_mut().filter(|(outer, _)| step.id.is_inside(outer)) {
                outer.has_tested_something = true;
            }
        }
        let (started, events, wait) = (Instant::now(), running.events.clone(), running.wait.clone());
        let open = OpenStep { title, is_fault, started, events, wait, is_halted: false, has_tested_something: false };
        steps.insert(step.id.clone(), open);
    }

    pub fn close(&self, id: &StepId, status: Status, message: String) {
        let Some(step) = lock(&self.steps).remove(id) else { return };
        let seconds = step.started.elapsed().as_secs_f64();
        step.events.emit(Event::StepFinished { name: step.title, status, seconds, message });
        self.finishes.send_replace(());
    }

    pub fn has_tested_something(&self, id: &StepId) -> bool {
        lock(&self.steps).get(id).is_some_and(|step| step.has_tested_something)
    }

    /// Closes every open step inside `outer` as failed, the innermost first.
    pub fn fail_inside(&self, outer: &StepId, message: &str) {
        let inside: Vec<StepId> = lock(&self.steps).keys().filter(|id| id.is_inside(outer)).cloned().collect();
        for id in inside.iter().rev() {
            self.close(id, Status::Failed, message.into());
        }
    }

    pub fn is_halted(&self, id: &StepId) -> bool {
        lock(&self.steps).iter().any(|(outer, step)| step.is_halted && id.is_inside(outer))
    }

    /// Lets no further step inside `outer` start, and returns once no fault inside it is running.
    pub async fn halt(&self, outer: &StepId) {
        if let Some(step) = lock(&self.steps).get_mut(outer) {
            step.is_halted = true;
        }
        let mut finishes = self.finishes.subscribe();
        while lock(&self.steps).iter().any(|(id, step)| step.is_fault && id.is_inside(outer)) {
            let _ = finishes.changed().await;
        }
    }

    /// The latest state of the checks that open steps are waiting for.
    pub fn describe_waits(&self) -> Vec<String> {
        lock(&self.steps).values().filter_map(|step| step.wait.describe()).collect()
    }
}
