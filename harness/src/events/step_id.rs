//! Defines [`StepId`], which identifies a step by its position in the plan.

use serde::{Deserialize, Serialize};

/// The step's number at each level of nesting, counted from 1. `4.2` is the second step of the component that step 4
/// installs. An iteration of a `repeat` and a branch of a `parallel` each add a level.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct StepId(Vec<usize>);

impl StepId {
    /// The ID of the scenario itself, which contains every step.
    pub const ROOT: Self = Self(Vec::new());

    pub fn child(&self, number: usize) -> Self {
        Self([&self.0[..], &[number]].concat())
    }

    /// Whether this is a top-level step of the scenario.
    pub fn is_top(&self) -> bool {
        self.0.len() == 1
    }

    /// The number of the top-level step that is or contains this step.
    pub fn top(&self) -> usize {
        self.0.first().copied().unwrap_or_default()
    }

    /// The ID relative to the top-level step. It stays the same when that step moves in the scenario.
    pub fn below_top(&self) -> Self {
        Self(self.0.iter().skip(1).copied().collect())
    }

    pub fn is_inside(&self, outer: &Self) -> bool {
        self.0.len() > outer.0.len() && self.0.starts_with(&outer.0)
    }
}

impl std::fmt::Display for StepId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let numbers: Vec<String> = self.0.iter().map(ToString::to_string).collect();
        out.write_str(&numbers.join("."))
    }
}

impl From<StepId> for String {
    fn from(id: StepId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for StepId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(text.split('.').map(str::parse).collect::<Result<_, _>>()?))
    }
}
