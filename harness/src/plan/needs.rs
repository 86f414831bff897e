//! Lists what a run has to provide or know before some steps start, such as images, proxies and memory.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::actions::RequiredCharts;
use crate::events::StepId;
use crate::params::{DeferredValue, KnownValues};
use crate::runtime::ReadTarget;
use crate::spec::{Check, KubernetesVersion, PartialObject};

#[derive(Clone, Default)]
pub struct Needs {
    /// The keys of images, by cluster.
    pub images: BTreeMap<String, BTreeSet<String>>,
    /// The versions that clusters are upgraded to.
    pub upgrades: BTreeSet<KubernetesVersion>,
    /// The clusters that need the proxy.
    pub proxied: BTreeSet<String>,
    /// Whether a step shifts the clock of pods.
    pub shifts_clocks: bool,
    pub programs: BTreeSet<&'static str>,
    pub charts: RequiredCharts,
    /// Whether a step measures, or starts a fleet.
    pub is_timed: bool,
    /// Whether a step calls the stack, or names one of its images.
    pub uses_stack: bool,
    /// Whether the steps of some call to a stack were not planned, because the user has not configured that stack.
    pub has_unplanned_call: bool,
    /// The memory and the file descriptors that virtual spokes on kind hubs need.
    pub memory_kib: u64,
    pub descriptors: u64,
    /// The objects that the scenario's checks select. Their history is recorded as evidence.
    pub checked: Vec<CheckedObjects>,
    /// The checks that count from the start of a step, each with that step.
    pub since: Vec<(StepId, CheckSince)>,
    /// Every value that a step sends or compares. The redactor searches them for secrets.
    pub objects: IndexSet<Value>,
    /// Likely mistakes that are visible in the file itself.
    pub warnings: Vec<String>,
    pub checkpoints: Vec<PlannedCheckpoint>,
    /// What the steps name in each existing cluster. The run may read nothing else there.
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

/// A check that counts from the start of an earlier step, and so has to start reading there.
#[derive(Clone)]
pub struct CheckSince {
    /// The step that has the check.
    pub step: StepId,
    /// The key of the check's form, such as `log`.
    pub(super) form: String,
    pub(super) source: DeferredValue,
}

impl CheckSince {
    /// The check without its other keys, which say nothing about what it reads. `None` if it needs an unknown value.
    pub fn read(&self, known: &KnownValues) -> Option<Check> {
        let written: Value = self.source.read(known).ok()?;
        serde_json::from_value(json!({"cluster": written["cluster"], &self.form: written[&self.form]})).ok()
    }
}

impl Needs {
    /// An image that several clusters need is returned once for each cluster.
    pub fn image_keys(&self) -> impl Iterator<Item = &String> {
        self.images.values().flatten()
    }
}
