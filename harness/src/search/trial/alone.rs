//! Runs one trial with no other fault, and decides its result.

use super::fault_driver::{FaultDriver, FaultObservations, RunFaults};
use super::recorder::Recorded;
use super::runs::Start;
use super::{Job, summary_of};
use crate::error::{Error, Result};
use crate::events::Status;
use crate::report::RunRecord;
use crate::search::Searcher;
use crate::search::oracles::{FailedStep, Symptom};
use crate::search::record::{Finding, RunPurpose, TrialResult};
use crate::search::schedule::{FaultKind, Trial};
use crate::search::timeline::{self, Timelines};
use crate::spec::SEARCH_RULE;

const HIDDEN_DAMAGE: &str = "the client did not make all writes of the clean runs, and the scenario changed the clusters \
    again before a comparison; make that change a top-level step after a check, outside the scenario's own faults";

impl Job<'_> {
    /// Returns the trial's result, and a note that explains it. The run ends at the first comparison after its
    /// fault that is not before the step `runs_until`.
    pub async fn run_alone(&self, trial: &Trial, runs_until: usize) -> Result<(TrialResult, String)> {
        let Searcher { target, record, .. } = self.search;
        let scenario = target.generator.with_fault(trial);
        let setup = self.search.setup(&scenario, self.clusters, Start::AtOrBefore(trial.step_index()));
        let driver = FaultDriver::new(self, &setup, RunFaults::Alone(trial), runs_until)?;
        let (run, seconds) = self.search.run_generated(&trial.id, &setup, &driver).await?;
        let (recorded, mut observed) = driver.into_observations();
        let has_fired = run.firings.iter().any(|firing| firing.rule == SEARCH_RULE);
        let position = record.borrow().runs.len();
        record.borrow_mut().runs.push(summary_of(&trial.id, RunPurpose::Alone, has_fired.into(), &run, seconds));
        self.discount_timers(&trial.id, &mut observed, seconds, recorded.time).await?;
        if observed.was_cut_short_before(runs_until.min(target.step_count())) {
            return Box::pin(self.run_alone(trial, runs_until)).await;
        }

        let has_passed_its_step = observed.matched.iter().any(|(step, _)| *step > trial.step_index());
        let compared = self.baseline.comparison_after(trial.step_index());
        let failure = run.message.clone().unwrap_or_default();
        let result = match self.symptom_of(failed_step(&run, &scenario.origins), &observed) {
            None if !has_fired && has_passed_its_step => (TrialResult::Unreached, failure),
            None if has_fired
                && has_passed_its_step
                && self.baseline.may_hide_damage(trial, compared, &recorded.trace) =>
            {
                (TrialResult::Inconclusive, HIDDEN_DAMAGE.into())
            }
            None if is_known_to_be_harmless(trial, &run, &recorded, &observed) => {
                (TrialResult::Harmless, String::new())
            }
            None => (TrialResult::Inconclusive, failure),
            Some(symptom)
                if !has_fired || symptom.failed_step.is_some() && !matches!(run.error, Some(Error::Failed(_))) =>
            {
                (TrialResult::Inconclusive, failure)
            }
            Some(symptom) => {
                // The symptom stays on record even if its confirmation is interrupted, and a later run is harmless.
                record.borrow_mut().runs[position].symptom = Some(symptom.headline());
                self.search.save()?;
                let idle = run.images.iter().filter(|image| image.overridden && !image.ran);
                let idle = Vec::from_iter(idle.map(|image| image.name.clone()));
                self.confirm(self.finding(trial, symptom, &run, &recorded), &idle).await?
            }
        };
        if matches!(result.0, TrialResult::Harmless | TrialResult::Unreached) {
            self.search.output.remove_run(&trial.id)?;
        }
        Ok(result)
    }

    fn symptom_of(&self, failed_step: Option<FailedStep>, observed: &FaultObservations) -> Option<Symptom> {
        if failed_step.is_some() {
            let (differences, is_uncompared) =
                (observed.at_failure.clone().unwrap_or_default(), observed.at_failure.is_none());
            return Some(Symptom { failed_step, differences, is_uncompared, ..Symptom::default() });
        }
        let (step, differences) = observed.lasting.clone()?;
        let before_step = (step < self.search.target.step_count()).then_some(step + 1);
        Some(Symptom { before_step, differences, has_fired_late: observed.has_fired_late, ..Symptom::default() })
    }

    /// The index of the comparison at or before which `symptom` showed.
    pub(super) fn comparison_of(&self, symptom: &Symptom) -> usize {
        match (&symptom.failed_step, symptom.before_step) {
            (Some(failed), _) => self.baseline.comparison_after(failed.number - 1),
            (None, number) => number.map_or(self.search.target.step_count(), |number| number - 1),
        }
    }

    /// The finding has no command until it is confirmed.
    fn finding(&self, trial: &Trial, symptom: Symptom, run: &RunRecord, recorded: &Recorded) -> Finding {
        let end = self.comparison_of(&symptom);
        let own = timeline::entries_of(&recorded.trace, &self.baseline.requests.names);
        let fault = (&trial.point.series, recorded.fired.get(SEARCH_RULE));
        let timelines = Timelines::new(
            [&self.baseline.timeline, &own],
            &(trial.step_index()..end),
            fault,
            &self.search.target.redactor,
        );
        let images = run.images.iter().filter(|image| image.ran);
        let images = images.map(|image| format!("{}: {} ({})", image.name, image.source, image.digest)).collect();
        Finding { trial: trial.clone(), symptom, command: String::new(), images, timelines }
    }
}

fn is_known_to_be_harmless(trial: &Trial, run: &RunRecord, recorded: &Recorded, observed: &FaultObservations) -> bool {
    let Some(fault) = recorded.fired.get(SEARCH_RULE) else { return false };
    let was_only_a_kill = trial.fault == FaultKind::StaleRestart && fault.reacted_at.is_none();
    // What fails only at the end of a run, such as a watch that never fired, needs the steps that were left out.
    let has_failed = run.error.is_some() && !observed.has_ended_early;
    !was_only_a_kill && !has_failed && observed.matched.iter().any(|(_, time)| *time > fault.time)
}

/// Returns `None` if no step has failed, or if the failed step is one that the search has added.
fn failed_step(run: &RunRecord, origins: &[Option<usize>]) -> Option<FailedStep> {
    let step = run.steps.iter().find(|step| step.status == Status::Failed)?;
    let number = origins[step.id.top() - 1]? + 1;
    Some(FailedStep { number, title: step.name.clone(), message: step.message.clone() })
}
