//! Runs one trial with no other fault, and decides its result.

use super::fault_driver::FaultDriver;
use crate::cluster::proxy::FiredFault;
use crate::error::{Error, Result};
use crate::events::Status;
use crate::report::RunRecord;
use crate::search::Searcher;
use crate::search::oracles::{FailedStep, Symptom};
use crate::search::record::{Finding, RunPurpose, TrialResult};
use crate::search::schedule::{FaultKind, Trial};
use crate::search::timeline::{self, Timelines};
use crate::spec::SEARCH_RULE;

impl Searcher<'_> {
    /// Returns the trial's result, and a note that explains it. Unless it `runs_all_steps`, the run ends at the first
    /// comparison after its fault.
    pub async fn run_alone(&mut self, trial: &Trial, runs_all_steps: bool) -> Result<(TrialResult, String)> {
        let scenario = self.target.generator.with_fault(trial);
        let setup = self.setup(&scenario, self.start_for(trial.step_index()));
        let of_client =
            self.record.findings.iter().filter(|known| known.trial.point.series.client == trial.point.series.client);
        let driver = FaultDriver {
            setup: &setup,
            baseline: &self.baseline,
            times: self.settings.times,
            trials: [(SEARCH_RULE.into(), trial)].into(),
            sweep: None,
            runs_all_steps,
            known_headlines: of_client.map(|known| known.symptom.headline()).collect(),
            recorder: Default::default(),
            observed: Default::default(),
        };
        let (run, seconds) = self.run_generated(&trial.id, &setup, &driver).await?;
        let (recorded, observed) = driver.into_observations();
        let has_fired = run.firings.iter().any(|firing| firing.rule == SEARCH_RULE);
        self.add_run(&trial.id, RunPurpose::Alone, has_fired.into(), &run, seconds);
        self.ignore(observed.noise);

        let (last_step, symptom) = match (failed_step(&run, &scenario.origins), observed.lasting) {
            (Some(failed), _) => {
                let (last_step, is_uncompared) =
                    (self.baseline.comparison_after(failed.number - 1), observed.at_failure.is_none());
                let differences = observed.at_failure.unwrap_or_default();
                (last_step, Symptom { failed_step: Some(failed), before_step: None, differences, is_uncompared })
            }
            (None, Some((step, differences))) => {
                let before_step = (step < self.target.step_count()).then_some(step + 1);
                (step, Symptom { before_step, differences, ..Symptom::default() })
            }
            (None, None) => (0, Symptom::default()),
        };
        let has_symptom = symptom.failed_step.is_some() || !symptom.differences.is_empty();
        let fault = recorded.fired.get(SEARCH_RULE);
        let is_compared = fault.is_some_and(|fault| observed.matched.iter().any(|(_, time)| *time > fault.time));
        let failure = run.message.clone().unwrap_or_default();
        let result = if !has_fired {
            (if symptom.failed_step.is_some() { TrialResult::Inconclusive } else { TrialResult::Unreached }, failure)
        } else if symptom.failed_step.is_some() && !matches!(run.error, Some(Error::Failed(_))) {
            (TrialResult::Inconclusive, failure)
        } else if !has_symptom {
            // What fails only at the end of a run, such as a watch that never fired, needs the steps that were left out.
            let is_known =
                is_compared && (run.error.is_none() || observed.has_ended_early) && was_complete(trial, fault);
            if is_known { (TrialResult::Harmless, String::new()) } else { (TrialResult::Inconclusive, failure) }
        } else if let Some(original) = self.record.original_of(trial, &symptom) {
            (TrialResult::Duplicate, original.trial.id.clone())
        } else {
            let own = timeline::entries_of(&recorded.trace, &self.baseline.requests.names);
            let (sides, steps) = ([&self.baseline.timeline[..], &own], trial.step_index()..last_step);
            let timelines = Timelines::new(sides, &steps, (&trial.point.series, fault), &self.target.redactor);
            let images = run
                .images
                .iter()
                .filter(|image| image.ran)
                .map(|image| format!("{}: {} ({})", image.name, image.source, image.digest));
            let finding =
                Finding { trial: trial.clone(), symptom, command: String::new(), images: images.collect(), timelines };
            let idle = run.images.iter().filter(|image| image.overridden && !image.ran);
            self.confirm(finding, &Vec::from_iter(idle.map(|image| image.name.clone()))).await?
        };
        if matches!(result.0, TrialResult::Harmless | TrialResult::Unreached) {
            self.output.remove_run(&trial.id)?;
        }
        Ok(result)
    }
}

/// A restart whose client got no stale list was only a kill.
fn was_complete(trial: &Trial, fault: Option<&FiredFault>) -> bool {
    trial.fault != FaultKind::StaleRestart || fault.is_some_and(|fault| fault.reacted_at.is_some())
}

/// Returns `None` if no step has failed, or if the failed step is one that the search has added.
fn failed_step(run: &RunRecord, origins: &[Option<usize>]) -> Option<FailedStep> {
    let step = run.steps.iter().find(|step| step.status == Status::Failed)?;
    let number = origins[step.id.top() - 1]? + 1;
    Some(FailedStep { number, title: step.name.clone(), message: step.message.clone() })
}
