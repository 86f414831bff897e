//! A step as the walk leaves it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Leaves;
use super::vars::{Hole, Known, Vars};
use crate::error::Result;
use crate::events::StepId;
use crate::spec::Located;
use crate::verbs::Action;

pub struct Step {
    pub id: StepId,
    pub source: Located,
    pub position: Position,
    pub name: Option<String>,
    /// The name, or else a description.
    pub title: String,
    /// Those that it acts on or looks at. Its images are loaded into the first.
    pub clusters: Vec<String>,
    /// The keys of those that it names.
    pub images: BTreeSet<String>,
    pub is_fault: bool,
    /// Not counting the steps inside it.
    pub leaves: Leaves,
    pub makes_a_claim: bool,
    pub work: Work,
}

pub enum Work {
    /// Its `when` is false.
    Skip,
    /// The action of a `repeat`, a `parallel` or a call to a stack holds steps in its turn.
    Ready(Box<dyn Action>),
    Draft(Draft),
}

/// A step with holes. It was checked with stand-ins in their place, and cannot be carried out as it is.
pub struct Draft {
    pub(super) vars: Arc<Vars>,
    pub holes: BTreeSet<Hole>,
}

/// What is around a step.
#[derive(Clone, Copy, Default)]
pub struct Position {
    /// How many calls to a stack.
    pub(super) calls: usize,
    /// A step that has a `when`, within the innermost call.
    pub(super) is_conditional: bool,
    /// The highest round, from 0, of any `repeat` within the innermost call.
    pub round: Option<u32>,
}

impl Position {
    /// A stack's author knows what its steps may rightly find nothing of, so only a scenario's give warnings.
    pub fn is_in_scenario(self) -> bool {
        self.calls == 0
    }

    pub fn is_repeating(self) -> bool {
        self.round > Some(0)
    }
}

/// A part of a file that is read at a moment of the run other than its step's.
#[derive(Clone)]
pub struct Late {
    pub(super) source: Located,
    pub(super) vars: Arc<Vars>,
}

impl Late {
    /// All that can make a difference to it.
    pub fn inputs(&self) -> Value {
        json!([self.source.value(), self.vars.values()])
    }

    /// What is not known yet keeps its stand-in.
    pub fn read<T: DeserializeOwned>(&self, known: &Known) -> Result<T> {
        self.source.decode(self.vars.with_known(known).expander().expand(&self.source)?)
    }
}
