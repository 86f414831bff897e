//! Confirms a symptom by running its finding, from the same file that the user gets, with and without the fault.

use std::path::Path;

use super::fault_driver::STEP_TIME;
use super::runs::Start;
use super::{Job, JobClusters, summary_of};
use crate::error::Result;
use crate::options::Options;
use crate::plan::Plan;
use crate::provision::AllSteps;
use crate::search::Searcher;
use crate::search::generate::{CONTROL, FAULTY, GeneratedScenario, MAX_CHECKS};
use crate::search::oracles::Symptom;
use crate::search::output_dir::CANDIDATE;
use crate::search::record::{Finding, RunPurpose, TrialResult};
use crate::search::schedule::Trial;
use crate::spec::{Scenario, Verdict};

enum VariantResult {
    AsExpected,
    OtherVerdict(String),
    Unknown(String),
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
        say(format!("  {}: {headline}; running it again, and without the fault", trial.id));
        let settles_first = self.baseline.comparisons.contains_key(&trial.step_index());
        let scenario = target.generator.finding(trial, &finding.symptom, idle_images, settles_first);
        target.write(&scenario.document, &output.run(&trial.id).join(CANDIDATE), "")?;
        for (variant, result) in self.run_variants(trial, &scenario).await? {
            let (result, cause) = match result {
                VariantResult::AsExpected => continue,
                VariantResult::OtherVerdict(cause) => (TrialResult::Unconfirmed, cause),
                VariantResult::Unknown(cause) => (TrialResult::Inconclusive, cause),
            };
            if result == TrialResult::Unconfirmed {
                self.note_unconfirmed(&finding.symptom, variant);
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

    fn note_unconfirmed(&self, symptom: &Symptom, variant: &str) {
        // The finding has checked only the first differences, so nothing is known about the others.
        let subjects = symptom.differences.iter().take(MAX_CHECKS).map(|one| one.subject.clone()).collect();
        let step = self.comparison_of(symptom);
        match symptom.failed_step {
            Some(_) => self.search.note_unexplained(step, &[STEP_TIME.into()].into()),
            None if variant == CONTROL => self.search.ignore(subjects),
            None => self.search.note_unexplained(step, &subjects),
        }
    }

    /// Leaves out a result that cannot change the trial's.
    async fn run_variants(&self, trial: &Trial, scenario: &GeneratedScenario) -> Result<Vec<(&str, VariantResult)>> {
        let control = || self.run_variant(trial, scenario, CONTROL, self.clusters);
        let Some(new_clusters) = self.clusters.temporary() else {
            return Ok(match self.run_variant(trial, scenario, FAULTY, self.clusters).await? {
                VariantResult::AsExpected => vec![(CONTROL, control().await?)],
                other => vec![(FAULTY, other)],
            });
        };
        // Both runs mostly wait, and they share no cluster.
        let (repeat, control) = tokio::join!(self.run_variant(trial, scenario, FAULTY, &new_clusters), control());
        new_clusters.remove().await?;
        Ok(vec![(FAULTY, repeat?), (CONTROL, control?)])
    }

    async fn run_variant(
        &self,
        trial: &Trial,
        scenario: &GeneratedScenario,
        variant: &str,
        clusters: &JobClusters,
    ) -> Result<VariantResult> {
        let Searcher { target, output, record, stop, .. } = self.search;
        let (purpose, start) = if variant == FAULTY {
            (RunPurpose::Repeat, Start::New)
        } else {
            (RunPurpose::Control, Start::AtOrBefore(trial.step_index()))
        };
        let setup = self.search.setup(scenario, clusters, start);
        let options =
            Options { variant: Some(variant.into()), ..target.options_with_proxies(setup.uses_checkpoints()) };
        let plan = match plan_file(&output.run(&trial.id).join(CANDIDATE), &options) {
            Ok(plan) => plan,
            Err(error) => return Ok(VariantResult::Unknown(target.redactor.text(&error.to_string()))),
        };
        let name = format!("{}/{variant}", trial.id);
        let (run, seconds) = Box::pin(setup.run(&plan, &output.run(&name), &AllSteps, stop)).await?;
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
