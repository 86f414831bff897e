//! Plays one trial, and confirms what it finds.

use super::record::{CANDIDATE, FailedStep, Finding, Symptom, Tried};
use super::script::{CONTROL, FAULTY};
use super::trial::{RULE, Trial};
use super::witness::Baseline;
use super::{Search, plan_of};
use crate::error::{Error, Result};
use crate::events::Status;
use crate::options::Options;
use crate::provision::AllSteps;
use crate::report;

impl Search<'_> {
    /// Returns its result and its note.
    pub(super) async fn try_one(&mut self, trial: &Trial, standard: &Baseline) -> Result<(Tried, String)> {
        let derived = self.subject.script.with_fault(trial);
        let origins = derived.origins.clone();
        let (played, notes) = self.play_watched(&trial.id, derived, false, Some(standard.clone())).await?;
        let failure = played.message.clone().unwrap_or_default();
        let failed_step = failed_step(&played, &origins);
        let differences = if failed_step.is_some() { notes.differences_at_failure } else { Some(notes.differences) };
        let is_uncompared = differences.is_none();
        let symptom = Symptom { failed_step, differences: differences.unwrap_or_default(), is_uncompared };
        let result = if !played.firings.iter().any(|firing| firing.rule == RULE) {
            (Tried::Unreached, failure)
        } else if failure_is_no_symptom(&played, &symptom) {
            (Tried::Inconclusive, failure)
        } else if symptom.failed_step.is_none() && symptom.differences.is_empty() {
            (Tried::Harmless, failure)
        } else if let Some(original) = self.record.original_of(trial, &symptom) {
            (Tried::Duplicate, original.trial.id.clone())
        } else {
            let idle = played.images.iter().filter(|image| image.overridden && !image.ran);
            self.confirm(trial, symptom, &Vec::from_iter(idle.map(|image| image.name.clone()))).await?
        };
        if matches!(result.0, Tried::Harmless | Tried::Unreached) {
            self.folder.remove_run(&trial.id)?;
        }
        Ok(result)
    }

    /// On new clusters, as whoever gets the finding will first play it.
    async fn confirm(&mut self, trial: &Trial, symptom: Symptom, idle_images: &[String]) -> Result<(Tried, String)> {
        let (headline, dir) = (symptom.headline(), self.folder.run(&trial.id));
        (self.say)(format!("  {headline}; playing a repeat and a control"));
        let (finding, candidate) = (self.subject.script.finding(trial, &symptom, idle_images), dir.join(CANDIDATE));
        self.subject.write(&finding, &candidate, "")?;
        for variant in [FAULTY, CONTROL] {
            let options = Options {
                variant: Some(variant.into()),
                checkpoints: variant == CONTROL,
                ..self.subject.options.clone()
            };
            let failure = match plan_of(&candidate, &options) {
                Ok(plan) => self.play(&plan, &dir.join(variant), &AllSteps, false).await?.message,
                Err(unfit) => Some(unfit.to_string()),
            };
            if let Some(cause) = failure {
                return Ok((Tried::Unconfirmed, format!("{headline}, but as `{variant}`: {cause}")));
            }
        }
        let path = self.folder.finding(&trial.id);
        let command = self.subject.command_for(&path);
        self.subject.write(&finding, &path, &format!("With the fault, {headline}.\n{command}"))?;
        self.record.findings.push(Finding { trial: trial.clone(), symptom, command });
        Ok((Tried::Finding, path.display().to_string()))
    }
}

/// The run has failed, and neither a false claim nor a lasting difference shows a bug.
fn failure_is_no_symptom(played: &report::RunRecord, symptom: &Symptom) -> bool {
    match (&played.error, &symptom.failed_step) {
        (None, _) | (Some(Error::Failed(_)), Some(_)) => false,
        (Some(_), Some(_)) => true,
        (Some(_), None) => symptom.differences.is_empty(),
    }
}

/// `None` also for a step that the search has added.
fn failed_step(played: &report::RunRecord, origins: &[Option<usize>]) -> Option<FailedStep> {
    let step = played.steps.iter().find(|step| step.status == Status::Failed)?;
    let number = origins[step.id.top() - 1]? + 1;
    Some(FailedStep { number, title: step.name.clone(), message: step.message.clone() })
}
