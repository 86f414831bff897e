//! Confirms a symptom by running its finding, from the same file that the user gets, with and without the fault.

use std::path::Path;

use async_trait::async_trait;

use super::runs::{RunSetup, Start};
use super::{Job, summary_of};
use crate::error::Result;
use crate::options::Options;
use crate::plan::Plan;
use crate::provision::{Driver, LiveExecutor};
use crate::search::Searcher;
use crate::search::generate::{CONTROL, FAULTY, GeneratedScenario};
use crate::search::output_dir::CANDIDATE;
use crate::search::record::{Finding, RunPurpose, TrialResult};
use crate::search::schedule::Trial;
use crate::spec::{Scenario, Verdict};

enum VariantResult {
    AsExpected,
    OtherVerdict(String),
    Unknown(String),
}

/// Only runs the steps, and lets later runs rewind to those of the user's steps that are in `recorded`.
struct RecordingDriver<'a> {
    setup: &'a RunSetup<'a>,
    recorded: &'a [usize],
}

#[async_trait]
impl Driver for RecordingDriver<'_> {
    async fn drive(&self, executor: &LiveExecutor, plan: &Plan) -> Result<()> {
        for step in executor.remaining(plan) {
            let own = self.setup.searched_step_at(step);
            if let Some(own) = own.filter(|own| self.recorded.contains(own)) {
                self.setup.record_state(own, executor).await;
            }
            executor.step(step).await?;
        }
        Ok(())
    }
}

impl Job<'_> {
    /// The `faulty` variant runs on new clusters, as it will for anyone who receives the finding. `idle_images` are the
    /// overridden images that the fault has kept from running.
    pub(super) async fn confirm(&self, mut finding: Finding, idle_images: &[String]) -> Result<(TrialResult, String)> {
        let Searcher { target, output, record, say, .. } = self.search;
        let as_duplicate = |finding: &Finding| {
            record.borrow().original_of(finding).map(|original| (TrialResult::Duplicate, original.trial.id.clone()))
        };
        if let Some(duplicate) = as_duplicate(&finding) {
            return Ok(duplicate);
        }
        let (trial, headline) = (&finding.trial, finding.symptom.headline());
        say(format!("  {}: {headline}; running it again, and then without the fault", trial.id));
        let settles_first = self.baseline.comparisons.contains_key(&trial.step_index());
        let scenario = target.generator.finding(trial, &finding.symptom, idle_images, settles_first);
        target.write(&scenario.document, &output.run(&trial.id).join(CANDIDATE), "")?;
        for variant in [FAULTY, CONTROL] {
            let (result, cause) = match self.run_variant(trial, &scenario, variant).await? {
                VariantResult::AsExpected => continue,
                VariantResult::OtherVerdict(cause) => (TrialResult::Unconfirmed, cause),
                VariantResult::Unknown(cause) => (TrialResult::Inconclusive, cause),
            };
            if result == TrialResult::Unconfirmed && finding.symptom.failed_step.is_none() {
                let subjects = finding.symptom.differences.iter().map(|one| one.subject.clone()).collect();
                let step = finding.symptom.before_step.map_or(target.step_count(), |number| number - 1);
                if variant == CONTROL {
                    self.search.ignore(subjects)
                } else {
                    self.search.note_unexplained(step, &subjects)
                }
            }
            return Ok((result, format!("{headline}, but as `{variant}`: {cause}")));
        }
        // Another job may have confirmed the same symptom meanwhile.
        if let Some(duplicate) = as_duplicate(&finding) {
            return Ok(duplicate);
        }
        let path = output.finding(&trial.id);
        finding.command = target.command_for(&path);
        target.write(&scenario.document, &path, &format!("With the fault, {headline}.\n{}", finding.command))?;
        record.borrow_mut().findings.push(finding);
        Ok((TrialResult::Finding, path.display().to_string()))
    }

    async fn run_variant(&self, trial: &Trial, scenario: &GeneratedScenario, variant: &str) -> Result<VariantResult> {
        let Searcher { target, output, record, stop, .. } = self.search;
        let step = trial.step_index();
        let (purpose, start) = if variant == FAULTY {
            (RunPurpose::Repeat, Start::New)
        } else {
            (RunPurpose::Control, Start::AtOrBefore(step))
        };
        let setup = self.search.setup(scenario, self.clusters, start);
        let options =
            Options { variant: Some(variant.into()), ..target.options_with_proxies(setup.uses_checkpoints()) };
        let plan = match plan_file(&output.run(&trial.id).join(CANDIDATE), &options) {
            Ok(plan) => plan,
            Err(error) => return Ok(VariantResult::Unknown(target.redactor.text(&error.to_string()))),
        };
        let mut recorded = vec![target.generator.from];
        recorded.extend(self.baseline.comparisons.get(&step).filter(|one| one.precedes_a_change).map(|_| step));
        let (name, driver) =
            (format!("{}/{variant}", trial.id), RecordingDriver { setup: &setup, recorded: &recorded });
        let (run, seconds) = Box::pin(setup.run(&plan, &output.run(&name), &driver, stop)).await?;
        record.borrow_mut().runs.push(summary_of(&name, purpose, (variant == FAULTY).into(), &run, seconds));
        Ok(match (run.message, run.verdict) {
            (None, _) => VariantResult::AsExpected,
            (Some(cause), Some(Verdict::Healthy | Verdict::Reproduced)) => VariantResult::OtherVerdict(cause),
            (Some(cause), _) => VariantResult::Unknown(cause),
        })
    }
}

fn plan_file(file: &Path, options: &Options) -> Result<Plan> {
    Ok(Plan::of(&Scenario::find(file)?, options)?.remove(0))
}
