//! Defines the result of a run, as the Rust API and the CLI receive it.

use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::events::{Emitter, Event};
use crate::plan::Plan;
use crate::spec::Verdict;

/// The result of running one variant. Later releases may add fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "a failed run is reported only through its outcome"]
pub struct Outcome {
    /// The scenario's name.
    pub scenario: String,
    /// The variant's name, which is `default` in a scenario that has none.
    pub variant: String,
    /// `None` if the scenario has no judge. A run that ends before its judge has given a verdict is inconclusive.
    pub verdict: Option<Verdict>,
    /// The variant's `expect`.
    pub expected: Option<Verdict>,
    /// Why the run did not pass.
    pub error: Option<Error>,
    /// Reasons to doubt a pass.
    pub warnings: Vec<String>,
    /// The directory with the run's events and evidence. The reports are in its parent directory.
    pub directory: PathBuf,
    /// The run skipped steps, because it started from a checkpoint or on kept clusters.
    pub partial: bool,
    /// Whether the run shows a bug in the build under test, for `git bisect`.
    pub(crate) shows_a_symptom: bool,
}

impl Outcome {
    /// The outcome of a run of `plan` before any judge has given a verdict.
    pub(crate) fn undecided(plan: &Plan, directory: PathBuf) -> Self {
        Self {
            scenario: plan.inputs.scenario.file.name.clone(),
            variant: plan.inputs.variant.clone(),
            verdict: plan.has_judge.then_some(Verdict::Inconclusive),
            expected: plan.expect,
            error: None,
            warnings: Vec::new(),
            directory,
            partial: plan.inputs.options.reuse.is_some(),
            shows_a_symptom: false,
        }
    }

    /// Adds the run's `result` and warnings, and emits the run's last event.
    pub(crate) fn announce(self, result: Result<()>, events: &Emitter) -> Self {
        let error = result.err().map(|error| events.clean_error(error));
        events.emit(Event::RunFinished {
            verdict: self.verdict,
            error: error.as_ref().map(ToString::to_string),
            error_kind: error.as_ref().map(Error::kind),
        });
        Self { error, warnings: events.warnings(), ..self }
    }

    /// Whether every step passed, and any verdict is the expected one.
    pub fn passed(&self) -> bool {
        self.error.is_none()
    }

    /// False after an error that would make the following runs fail in the same way.
    pub(crate) fn allows_further_runs(&self) -> bool {
        !matches!(self.error, Some(Error::Environment(_) | Error::Interrupted))
    }

    /// The verdict of a run that passed, or else its error.
    pub fn into_result(self) -> Result<Option<Verdict>> {
        match self.error {
            Some(error) => Err(error),
            None => Ok(self.verdict),
        }
    }
}
