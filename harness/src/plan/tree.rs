//! Defines the tree of steps in a plan. Every step that contains other steps exposes them here.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::StepInputs;
use crate::actions::{Action, Changes, Role, Waits};
use crate::cluster::faults::Faults;
use crate::events::StepId;
use crate::params::{DeferredValue, RuntimeValue, Vars};
use crate::runtime::StepPosition;
use crate::spec::{Located, Span, Topology};

pub struct Step {
    pub id: StepId,
    /// The step as it is written in its file.
    pub source: Located,
    pub position: StepPosition,
    pub name: Option<String>,
    /// The name, or else a description.
    pub title: String,
    /// The clusters that the step acts on or reads. Its images are loaded into the first.
    pub clusters: Vec<String>,
    /// The keys of the images that it names.
    pub images: BTreeSet<String>,
    pub role: Role,
    /// What the step itself changes, without the steps inside it.
    pub changes: Changes,
    pub waits: Waits,
    pub kind: StepKind,
}

pub enum StepKind {
    /// The step's `when` is false.
    Disabled,
    Action(Box<dyn Action>),
    Repeat(Repeat),
    Parallel(Vec<Branch>),
    Attempt(Vec<Step>),
    Include(Vec<Step>),
    Call(Call),
    Checkpoint,
    Deferred(DeferredStep),
}

pub struct Repeat {
    /// The param that holds the number of the round.
    pub counter: Option<String>,
    pub rounds: Vec<Vec<Step>>,
}

/// One list of steps in a `parallel`.
pub struct Branch {
    pub steps: Vec<Step>,
    /// The names of the values that its steps save.
    pub saves: Vec<String>,
}

/// The steps that a stack gives for an `install`, `import`, `detach` or `fleet`.
pub struct Call {
    pub steps: Vec<Step>,
    pub join: Option<Join>,
    pub cleanup: Option<Cleanup>,
}

/// What an `import` waits for after its steps.
pub struct Join {
    /// The stack's `joined` check.
    pub check: DeferredValue,
    /// If set, the steps are repeated until the check is true or this time is up, and neither outcome is a failure.
    pub try_for: Option<Span>,
}

/// Steps that remove something from an existing cluster at the end of the run, unless the run is kept.
#[derive(Clone)]
pub struct Cleanup {
    /// What they remove, for messages.
    pub what: &'static str,
    pub steps: Arc<[Step]>,
}

/// A step that needs values that only the run will know. It is planned again just before it runs.
pub struct DeferredStep {
    pub(super) vars: Arc<Vars>,
    pub runtime_values: BTreeSet<RuntimeValue>,
    /// The steps inside it, as they were planned with placeholders. They are never run.
    pub(super) preview: Vec<Step>,
}

/// A step in the scenario's own list. These are the steps that a run can skip, or start from.
pub struct TopLevelStep {
    pub step: Step,
    /// The inputs of the step and of all steps inside it.
    pub inputs: StepInputs,
    pub faults_before: Faults,
    /// With the Kubernetes versions that earlier upgrades have left.
    pub topology_before: Topology,
}

impl std::ops::Deref for TopLevelStep {
    type Target = Step;

    fn deref(&self) -> &Step {
        &self.step
    }
}

impl Step {
    /// The steps directly inside this one, in the order of their IDs.
    pub fn children(&self) -> Vec<&Step> {
        match &self.kind {
            StepKind::Disabled | StepKind::Action(_) | StepKind::Checkpoint => Vec::new(),
            StepKind::Repeat(repeat) => repeat.rounds.iter().flatten().collect(),
            StepKind::Parallel(branches) => branches.iter().flat_map(|branch| &branch.steps).collect(),
            StepKind::Attempt(steps)
            | StepKind::Include(steps)
            | StepKind::Deferred(DeferredStep { preview: steps, .. }) => steps.iter().collect(),
            StepKind::Call(Call { steps, cleanup, .. }) => {
                steps.iter().chain(cleanup.iter().flat_map(|cleanup| cleanup.steps.iter())).collect()
            }
        }
    }

    /// This step and every step inside it, each before its children.
    pub fn walk(&self) -> impl Iterator<Item = &Step> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let step = pending.pop()?;
            pending.extend(step.children().into_iter().rev());
            Some(step)
        })
    }

    /// Whether it is or contains a check of the scenario. A stack's checks only wait for what the stack installs.
    pub fn has_check(&self) -> bool {
        self.walk().any(|step| step.role.is_check() && step.position.is_in_scenario())
    }

    pub fn has_judge(&self) -> bool {
        self.walk().any(|step| step.role == Role::Judge)
    }
}

impl StepKind {
    pub(super) fn into_children(self) -> Vec<Step> {
        match self {
            Self::Disabled | Self::Action(_) | Self::Checkpoint => Vec::new(),
            Self::Repeat(repeat) => repeat.rounds.into_iter().flatten().collect(),
            Self::Parallel(branches) => branches.into_iter().flat_map(|branch| branch.steps).collect(),
            Self::Attempt(steps)
            | Self::Include(steps)
            | Self::Call(Call { steps, .. })
            | Self::Deferred(DeferredStep { preview: steps, .. }) => steps,
        }
    }
}
