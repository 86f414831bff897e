//! The steps that have begun and not ended. Whatever cuts one short ends it here, so every start has its finish.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use tokio::sync::watch;

use crate::events::{Emitter, Event, Status, StepId};
use crate::host::lock;
use crate::observe::SharedBoard;
use crate::plan::Step;
use crate::verdict::Board;

#[derive(Default)]
pub struct OpenSteps {
    steps: Mutex<BTreeMap<StepId, OpenStep>>,
    /// Told whenever a step ends.
    endings: watch::Sender<()>,
}

struct OpenStep {
    title: String,
    is_fault: bool,
    began: Instant,
    events: Emitter,
    waits_on: Option<Waiting>,
    /// No further step inside it may begin.
    is_halted: bool,
    /// A step that holds others leaves the claims to them.
    makes_a_claim: bool,
    /// Some step inside it that makes a claim has been played.
    has_played_a_step: bool,
}

/// The checks that a step is waiting on.
pub struct Waiting {
    pub board: SharedBoard,
    pub explain: fn(&Board) -> String,
}

impl OpenSteps {
    pub fn open(&self, step: &Step, events: &Emitter) {
        self.note_inner_step(&step.id);
        let mut clusters = step.clusters.clone();
        clusters.sort();
        clusters.dedup();
        let (title, is_fault) = (step.title.clone(), step.is_fault);
        events.emit(Event::StepStarted { name: title.clone(), clusters, fault: is_fault });
        let open = OpenStep {
            title,
            is_fault,
            began: Instant::now(),
            events: events.clone(),
            waits_on: None,
            is_halted: false,
            makes_a_claim: step.makes_a_claim,
            has_played_a_step: false,
        };
        lock(&self.steps).insert(step.id.clone(), open);
    }

    pub fn close(&self, id: &StepId, status: Status, message: String) {
        let Some(step) = lock(&self.steps).remove(id) else { return };
        if step.makes_a_claim {
            self.for_each_around(id, |outer| outer.has_played_a_step = true);
        }
        let seconds = step.began.elapsed().as_secs_f64();
        step.events.emit(Event::StepFinished { name: step.title, status, seconds, message });
        self.endings.send_replace(());
    }

    /// For a step that starts, or is skipped.
    pub fn note_inner_step(&self, id: &StepId) {
        self.for_each_around(id, |outer| outer.makes_a_claim = false);
    }

    fn for_each_around(&self, id: &StepId, each: impl Fn(&mut OpenStep)) {
        lock(&self.steps).iter_mut().filter(|(outer, _)| id.is_inside(outer)).for_each(|(_, outer)| each(outer));
    }

    pub fn has_played_a_step(&self, id: &StepId) -> bool {
        lock(&self.steps).get(id).is_some_and(|step| step.has_played_a_step)
    }

    /// The innermost first.
    pub fn fail_inside(&self, outer: &StepId, message: &str) {
        let inside: Vec<StepId> = lock(&self.steps).keys().filter(|id| id.is_inside(outer)).cloned().collect();
        for id in inside.iter().rev() {
            self.close(id, Status::Failed, message.into());
        }
    }

    pub fn is_halted(&self, id: &StepId) -> bool {
        lock(&self.steps).iter().any(|(outer, step)| step.is_halted && id.is_inside(outer))
    }

    /// Lets no further step inside `outer` begin, and returns once no fault there is under way.
    pub async fn halt(&self, outer: &StepId) {
        if let Some(step) = lock(&self.steps).get_mut(outer) {
            step.is_halted = true;
        }
        let mut endings = self.endings.subscribe();
        while lock(&self.steps).iter().any(|(id, step)| step.is_fault && id.is_inside(outer)) {
            let _ = endings.changed().await;
        }
    }

    pub fn set_waiting(&self, id: &StepId, waiting: Option<Waiting>) {
        if let Some(step) = lock(&self.steps).get_mut(id) {
            step.waits_on = waiting;
        }
    }

    /// The last state of each check that is being waited on.
    pub fn explain_waits(&self) -> Vec<String> {
        let steps = lock(&self.steps);
        let waits = steps.values().filter_map(|step| step.waits_on.as_ref());
        waits.map(|waiting| (waiting.explain)(&lock(&waiting.board))).collect()
    }
}
