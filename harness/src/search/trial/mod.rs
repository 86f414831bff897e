//! Runs generated scenarios on real clusters: the clean runs, each trial, and the two runs that confirm a finding.

mod clean_runs;
mod driver;

use std::path::Path;

pub use driver::Baseline;

use super::Searcher;
use super::generate::{CONTROL, FAULTY, GeneratedScenario};
use super::oracles::{FailedStep, Symptom};
use super::output_dir::{CANDIDATE, SCENARIO};
use super::record::{Finding, TrialResult};
use super::schedule::{RULE_NAME, Trial};
use crate::error::{Error, Result};
use crate::events::Status;
use crate::executor::RunContext;
use crate::options::Options;
use crate::plan::Plan;
use crate::provision::{self, AllSteps, ClusterSource, Driver};
use crate::report::{self, Reporter, Style, Terminal};
use crate::spec::Scenario;
use driver::{RunObservations, SearchDriver};

impl Searcher<'_> {
    /// Returns the trial's result, and a note that explains it.
    pub async fn run_trial(&mut self, trial: &Trial, baseline: &Baseline) -> Result<(TrialResult, String)> {
        let scenario = self.target.generator.with_fault(trial);
        let origins = scenario.origins.clone();
        let (run, observed) = self.run_observed(&trial.id, scenario, false, Some(baseline.clone())).await?;
        let failure = run.message.clone().unwrap_or_default();
        let failed_step = failed_step(&run, &origins);
        let differences =
            if failed_step.is_some() { observed.differences_at_failure } else { Some(observed.differences) };
        let is_uncompared = differences.is_none();
        let symptom = Symptom { failed_step, differences: differences.unwrap_or_default(), is_uncompared };
        let result = if !run.firings.iter().any(|firing| firing.rule == RULE_NAME) {
            (TrialResult::Unreached, failure)
        } else if failed_without_symptom(&run, &symptom) {
            (TrialResult::Inconclusive, failure)
        } else if symptom.failed_step.is_none() && symptom.differences.is_empty() {
            (TrialResult::Harmless, failure)
        } else if let Some(original) = self.record.original_of(trial, &symptom) {
            (TrialResult::Duplicate, original.trial.id.clone())
        } else {
            let idle = run.images.iter().filter(|image| image.overridden && !image.ran);
            self.confirm(trial, symptom, &Vec::from_iter(idle.map(|image| image.name.clone()))).await?
        };
        if matches!(result.0, TrialResult::Harmless | TrialResult::Unreached) {
            self.output.remove_run(&trial.id)?;
        }
        Ok(result)
    }

    /// Writes the finding as a candidate, and runs both its variants from that file. The `faulty` variant runs on new
    /// clusters, as it will for anyone who receives the finding.
    async fn confirm(
        &mut self,
        trial: &Trial,
        symptom: Symptom,
        idle_images: &[String],
    ) -> Result<(TrialResult, String)> {
        let (headline, dir) = (symptom.headline(), self.output.run(&trial.id));
        (self.say)(format!("  {headline}; running it again, and then without the fault"));
        let (finding, candidate) = (self.target.generator.finding(trial, &symptom, idle_images), dir.join(CANDIDATE));
        self.target.write(&finding, &candidate, "")?;
        for variant in [FAULTY, CONTROL] {
            let options = Options {
                variant: Some(variant.into()),
                checkpoints: variant == CONTROL,
                ..self.target.options.clone()
            };
            let failure = match plan_file(&candidate, &options) {
                Ok(plan) => self.run_plan(&plan, &dir.join(variant), &AllSteps, false).await?.message,
                Err(error) => Some(error.to_string()),
            };
            if let Some(cause) = failure {
                return Ok((TrialResult::Unconfirmed, format!("{headline}, but as `{variant}`: {cause}")));
            }
        }
        let path = self.output.finding(&trial.id);
        let command = self.target.command_for(&path);
        self.target.write(&finding, &path, &format!("With the fault, {headline}.\n{command}"))?;
        self.record.findings.push(Finding { trial: trial.clone(), symptom, command });
        Ok((TrialResult::Finding, path.display().to_string()))
    }

    /// Runs a clean run or a trial in the directory `name`, and returns what the search's driver has observed.
    async fn run_observed(
        &mut self,
        name: &str,
        scenario: GeneratedScenario,
        fresh: bool,
        baseline: Option<Baseline>,
    ) -> Result<(report::RunRecord, RunObservations)> {
        let dir = self.output.run(name);
        let plan = self.target.plan(&scenario.document, &dir.join(SCENARIO), fresh)?;
        let driver = SearchDriver::new(scenario.origins.clone(), self.target.generator.from, baseline);
        let run = self.run_plan(&plan, &dir, &driver, true).await;
        // The file is written after the run, which may have discovered more secrets in it.
        self.target.write(&scenario.document, &dir.join(SCENARIO), "")?;
        Ok((run?, driver.take_observations()))
    }

    /// A failed step is reported in the returned record. Any other error ends the search.
    async fn run_plan(
        &mut self,
        plan: &Plan,
        dir: &Path,
        driver: &dyn Driver,
        prefetches: bool,
    ) -> Result<report::RunRecord> {
        let mut reporter = Reporter::new(dir, Terminal::new(Style::Mute))?.with_redactor(self.target.redactor.clone());
        let recording = reporter.begin(&plan.inputs.scenario.file.name, &plan.inputs.variant)?;
        let context =
            RunContext { events: recording.events.clone(), out: recording.dir.clone(), stop: self.stop.clone() };
        // A run that confirms a finding has other inputs, so it leaves the prefetched clusters to the next trial.
        let outcome = if prefetches {
            self.prefetch.run(plan, driver, &context, true).await
        } else {
            provision::run(plan, ClusterSource::of(plan), driver, &context).await
        };
        reporter.end(&recording)?;
        let record = reporter.record_of(&recording).clone();
        match outcome.error {
            None | Some(Error::Failed(_) | Error::Inconclusive(_)) => Ok(record),
            Some(Error::Input(_)) if record.steps.iter().any(|step| step.status == Status::Failed) => Ok(record),
            Some(Error::Interrupted) => Err(Error::Interrupted),
            Some(error) => {
                Err(error.within(format!("the search can be resumed once this is fixed (see {})", dir.display())))
            }
        }
    }
}

fn plan_file(file: &Path, options: &Options) -> Result<Plan> {
    Ok(Plan::of(&Scenario::find(file)?, options)?.remove(0))
}

/// Whether the run has failed without showing a bug, that is, without a false claim or a lasting difference.
fn failed_without_symptom(run: &report::RunRecord, symptom: &Symptom) -> bool {
    match (&run.error, &symptom.failed_step) {
        (None, _) | (Some(Error::Failed(_)), Some(_)) => false,
        (Some(_), Some(_)) => true,
        (Some(_), None) => symptom.differences.is_empty(),
    }
}

/// Returns `None` if no step has failed, or if the failed step is one that the search has added.
fn failed_step(run: &report::RunRecord, origins: &[Option<usize>]) -> Option<FailedStep> {
    let step = run.steps.iter().find(|step| step.status == Status::Failed)?;
    let number = origins[step.id.top() - 1]? + 1;
    Some(FailedStep { number, title: step.name.clone(), message: step.message.clone() })
}
