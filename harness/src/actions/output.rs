//! Defines what a successful action returns to the executor.

use serde_json::Value;

use crate::spec::Verdict;

#[derive(Default)]
pub struct Output {
    /// Shown under the step in the terminal and in the reports.
    pub message: String,
    /// The name and the value of a param for later steps. The action's effects have to declare the name.
    pub saved: Option<(String, Value)>,
    pub judgment: Option<Judgment>,
}

/// The verdict of one `judge` or `attempt`.
pub struct Judgment {
    pub verdict: Verdict,
    /// The verdict in words, with the observations that it rests on.
    pub explanation: String,
}

impl Output {
    pub fn saving(name: &str, value: Value) -> Self {
        Self { saved: Some((name.into(), value)), ..Self::default() }
    }

    pub fn judging(verdict: Verdict, explanation: String) -> Self {
        Self { message: explanation.clone(), judgment: Some(Judgment { verdict, explanation }), saved: None }
    }
}

impl From<String> for Output {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}
