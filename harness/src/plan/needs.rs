//! What a run has to have ready for some steps, or wants to know ahead.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use serde_json::Value;

use crate::events::StepId;
use crate::params::DeferredValue;
use crate::runtime::ReadTarget;
use crate::spec::{Kubernetes, PartialObject};

#[derive(Clone, Default)]
pub struct Needs {
    /// The keys of images, by cluster.
    pub images: BTreeMap<String, BTreeSet<String>>,
    /// The versions that clusters are upgraded to.
    pub upgrades: BTreeSet<Kubernetes>,
    /// The clusters that need the proxy.
    pub proxied: BTreeSet<String>,
    pub programs: BTreeSet<&'static str>,
    /// Whether a step measures, or starts a fleet.
    pub is_timed: bool,
    /// Whether a step calls the stack, or names one of its images.
    pub uses_stack: bool,
    /// Whether the walk could not look into some call to the stack.
    pub has_unopened_call: bool,
    /// Of virtual spokes on kind hubs.
    pub memory_kib: u64,
    pub descriptors: u64,
    /// What the scenario's checks select: their history is evidence.
    pub checked: Vec<CheckedObjects>,
    pub logs: Vec<LogSince>,
    /// Everything that is sent or compared, in which secrets are looked for.
    pub objects: IndexSet<Value>,
    /// What the file alone shows to be doubtful.
    pub warnings: Vec<String>,
    pub checkpoints: Vec<PlannedCheckpoint>,
    /// By existing cluster. Nothing else there is the run's to read.
    pub targets: BTreeMap<String, IndexSet<ReadTarget>>,
}

#[derive(Clone)]
pub struct PlannedCheckpoint {
    pub name: String,
    pub step: StepId,
}

#[derive(Clone)]
pub struct CheckedObjects {
    pub cluster: String,
    pub partial: PartialObject,
}

/// A log that a check will count from the start of an earlier step, and that has to be followed from there.
#[derive(Clone)]
pub struct LogSince {
    pub step: StepId,
    pub check: DeferredValue,
}

impl Needs {
    /// One that several clusters need comes once for each.
    pub fn image_keys(&self) -> impl Iterator<Item = &String> {
        self.images.values().flatten()
    }
}
