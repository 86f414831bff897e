//! What has been played on a run's clusters. It is kept with them, and holds saved values, which may be secret.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::checks::CheckResults;
use crate::env::Environment;
use crate::error::{Context, Result};
use crate::events::StepId;
use crate::host;
use crate::plan::{Leaves, Outline, Step};
use crate::runner::Fingerprint;

/// In the run's private directory.
const FILE: &str = "past.json";

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Past {
    /// The scenario's own steps that have passed and have left something, in order.
    pub steps: Vec<Played>,
    under_way: Option<Played>,
    /// Steps that have changed the clusters, and that a later run has gone back behind.
    pub leftovers: Vec<Played>,
    pub checks: CheckResults,
    /// By the step's name.
    pub starts: BTreeMap<String, Timestamp>,
    /// How often each watch has fired.
    pub watches: BTreeMap<String, usize>,
    /// By key, the reference that workloads have.
    pub images: BTreeMap<String, String>,
    /// By key, those that they have had.
    pub former_images: BTreeMap<String, BTreeSet<String>>,
    /// In restored clusters, the id of the run that booted them. Their objects may be named after it.
    pub first_run: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Played {
    /// In the file as it is now.
    pub number: usize,
    pub title: String,
    pub trace: String,
    /// Of what it took from this machine, as it began.
    pub host: Fingerprint,
    changes_clusters: bool,
    pub started: Timestamp,
    /// By the place of the step inside it that saved them.
    saved: BTreeMap<String, Map<String, Value>>,
}

impl Past {
    /// Clusters that a Rust test has kept have none.
    pub fn read(env: &Environment) -> Result<Self> {
        let path = env.sandbox.dir.join(FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let cannot = format!("cannot read {}, which another release may have written", path.display());
        serde_json::from_slice(&std::fs::read(&path).input(&cannot)?).input(&cannot)
    }

    pub fn write(&self, env: &Environment) -> Result<()> {
        let text = serde_json::to_vec(self).environment("cannot write down what was played")?;
        host::write_private(&env.sandbox.dir.join(FILE), &text)
    }

    /// The steps alone: the images and the watches of a restored run are its own.
    pub fn for_checkpoint(&self, run: &str) -> Self {
        let first_run = self.first_run.clone().or_else(|| Some(run.into()));
        Self { steps: self.steps.clone(), first_run, ..Self::default() }
    }

    pub fn begin(&mut self, step: &Step, outline: &Outline, host: Fingerprint) {
        self.under_way = (outline.leaves != Leaves::Nothing).then(|| Played {
            number: step.id.top(),
            title: step.title.clone(),
            trace: outline.trace.clone(),
            host,
            changes_clusters: outline.leaves == Leaves::Changes,
            started: Timestamp::now(),
            saved: BTreeMap::new(),
        });
    }

    pub fn pass(&mut self) {
        self.steps.extend(self.under_way.take());
    }

    /// Keeps the first `count` steps as played.
    pub fn go_back(&mut self, count: usize) {
        let undone = self.steps.drain(count..).chain(self.under_way.take());
        self.leftovers.extend(undone.filter(|played| played.changes_clusters));
    }

    pub fn note_value(&mut self, id: &StepId, name: &str, value: &Value) {
        if let Some(played) = &mut self.under_way {
            played.saved.entry(id.below_top().into()).or_default().insert(name.into(), value.clone());
        }
    }

    /// The scenario's own step that `id` is, or is in.
    pub fn around(&self, id: &StepId) -> Option<&Played> {
        self.steps.iter().find(|played| played.number == id.top())
    }

    pub fn values_of(&self, id: &StepId) -> Map<String, Value> {
        self.around(id).and_then(|played| played.saved.get(&id.below_top().to_string())).cloned().unwrap_or_default()
    }
}
