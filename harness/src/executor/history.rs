//! Records the steps that have run on a set of clusters. A later run needs this record to skip them.
//!
//! It holds saved values, which may be secret, so it is stored only in private files.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::check_results::{CheckOutcome, CheckResults, StepIdentity};
use crate::actions::Changes;
use crate::events::StepId;
use crate::host_inputs::Fingerprint;
use crate::plan::{Step, TopLevelStep};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct StepHistory {
    /// The top-level steps that have passed and have changed something, in order.
    pub steps: Vec<CompletedStep>,
    in_progress: Option<CompletedStep>,
    /// Steps that changed the clusters, and that a later run did not skip. New clusters would not have their effects.
    pub leftovers: Vec<CompletedStep>,
    pub checks: CheckResults,
    /// When each named step of the scenario started.
    starts: BTreeMap<String, Timestamp>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct CompletedStep {
    /// Its number in the file as the file is now.
    pub number: usize,
    pub title: String,
    pub effect_hash: String,
    /// The state of its inputs on this machine when it started.
    pub host: Fingerprint,
    changes_clusters: bool,
    started: Timestamp,
    /// The saved values, by the position of the inner step that saved them.
    saved: BTreeMap<String, Map<String, Value>>,
}

impl StepHistory {
    /// Only the completed steps, because a run that restores a checkpoint gets new clusters.
    pub(super) fn for_checkpoint(&self) -> Self {
        Self { steps: self.steps.clone(), ..Self::default() }
    }

    pub(super) fn begin(&mut self, step: &TopLevelStep, host: Fingerprint) {
        self.in_progress = (step.inputs.changes != Changes::Nothing).then(|| CompletedStep {
            number: step.id.top(),
            title: step.title.clone(),
            effect_hash: step.inputs.effect_hash(),
            host,
            changes_clusters: step.inputs.changes == Changes::Clusters,
            started: Timestamp::now(),
            saved: BTreeMap::new(),
        });
    }

    /// `images` are the references that the run uses, by key.
    pub(super) fn end(&mut self, step: &TopLevelStep, outcome: CheckOutcome, images: BTreeMap<String, String>) {
        if outcome != CheckOutcome::Failed {
            self.steps.extend(self.in_progress.take());
        }
        if step.has_check() {
            self.checks.record(StepIdentity::of(step), &step.title, outcome, images);
        } else {
            self.checks.replace(step.id.top());
        }
    }

    /// Keeps the first `count` steps as completed. The later ones become leftovers.
    pub fn truncate(&mut self, count: usize) {
        let later = self.steps.drain(count..).chain(self.in_progress.take());
        self.leftovers.extend(later.filter(|step| step.changes_clusters));
    }

    pub(super) fn note_start(&mut self, step: &Step) {
        if let Some(name) = step.name.as_ref().filter(|_| step.position.is_in_scenario()) {
            self.starts.insert(name.clone(), Timestamp::now());
        }
    }

    pub(super) fn note_value(&mut self, id: &StepId, name: &str, value: &Value) {
        if let Some(step) = &mut self.in_progress {
            step.saved.entry(id.below_top().into()).or_default().insert(name.into(), value.clone());
        }
    }

    pub(super) fn start_of(&self, step: &Step) -> Option<Instant> {
        // A top-level step is found by its number if possible, since its name may be new.
        let start = match self.containing(&step.id) {
            Some(completed) if step.id.is_top() => completed.started,
            _ => *self.starts.get(step.name.as_ref()?)?,
        };
        Instant::now().checked_sub(Timestamp::now().duration_since(start).try_into().ok()?)
    }

    pub(super) fn values_of(&self, id: &StepId) -> Map<String, Value> {
        self.containing(id).and_then(|step| step.saved.get(&id.below_top().to_string())).cloned().unwrap_or_default()
    }

    fn containing(&self, id: &StepId) -> Option<&CompletedStep> {
        self.steps.iter().find(|step| step.number == id.top())
    }
}
