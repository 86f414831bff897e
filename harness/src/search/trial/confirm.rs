//! Confirms a symptom by running its finding, from the same file that the user gets, with and without the fault.

use std::path::Path;

use async_trait::async_trait;

use super::runs::{RunSetup, Start};
use crate::error::Result;
use crate::options::Options;
use crate::plan::Plan;
use crate::provision::{Driver, LiveExecutor};
use crate::search::Searcher;
use crate::search::generate::{CONTROL, FAULTY};
use crate::search::output_dir::CANDIDATE;
use crate::search::record::{Finding, RunPurpose, TrialResult};
use crate::spec::Scenario;

/// Only runs the steps, and lets later runs rewind to those of the user's steps that are in `recorded`.
struct RecordingDriver<'a> {
    setup: &'a RunSetup<'a>,
    recorded: &'a [usize],
}

#[async_trait]
impl Driver for RecordingDriver<'_> {
    async fn drive(&self, executor: &LiveExecutor, plan: &Plan) -> Result<()> {
        for step in executor.remaining(plan) {
            let own = self.setup.scenario.step_beginning_at(step.id.top() - 1);
            if let Some(own) = own.filter(|own| self.recorded.contains(own)) {
                self.setup.record_state(own, executor).await;
            }
            executor.step(step).await?;
        }
        Ok(())
    }
}

impl Searcher<'_> {
    /// The `faulty` variant runs on new clusters, as it will for anyone who receives the finding. `idle_images` are the
    /// overridden images that the fault has kept from running.
    pub(super) async fn confirm(
        &mut self,
        mut finding: Finding,
        idle_images: &[String],
    ) -> Result<(TrialResult, String)> {
        let Finding { trial, symptom, .. } = &finding;
        let (headline, step) = (symptom.headline(), trial.step_index());
        (self.say)(format!("  {headline}; running it again, and then without the fault"));
        let comparison = self.baseline.comparisons.get(&step);
        let scenario = self.target.generator.finding(trial, symptom, idle_images, comparison.is_some());
        let mut recorded = vec![self.target.generator.from];
        recorded.extend(comparison.filter(|one| one.precedes_a_change).map(|_| step));
        let candidate = self.output.run(&trial.id).join(CANDIDATE);
        self.target.write(&scenario.document, &candidate, "")?;

        for (variant, purpose, start) in
            [(FAULTY, RunPurpose::Repeat, Start::New), (CONTROL, RunPurpose::Control, Start::Rewind(step))]
        {
            let start = if self.baseline.can_rewind { start } else { Start::AsPlanned { prefetch: false } };
            let options = self.target.options_with_proxies(variant == CONTROL && !self.baseline.can_rewind);
            let failure = match plan_file(&candidate, &Options { variant: Some(variant.into()), ..options }) {
                Ok(plan) => {
                    let (name, setup) = (format!("{}/{variant}", trial.id), self.setup(&scenario, start));
                    let driver = RecordingDriver { setup: &setup, recorded: &recorded };
                    let (run, seconds) =
                        Box::pin(setup.run(&plan, &self.output.run(&name), &driver, self.stop)).await?;
                    self.add_run(&name, purpose, (variant == FAULTY).into(), &run, seconds);
                    run.message
                }
                Err(error) => Some(error.to_string()),
            };
            if let Some(cause) = failure {
                return Ok((TrialResult::Unconfirmed, format!("{headline}, but as `{variant}`: {cause}")));
            }
        }
        let path = self.output.finding(&trial.id);
        finding.command = self.target.command_for(&path);
        self.target.write(&scenario.document, &path, &format!("With the fault, {headline}.\n{}", finding.command))?;
        self.record.findings.push(finding);
        Ok((TrialResult::Finding, path.display().to_string()))
    }
}

fn plan_file(file: &Path, options: &Options) -> Result<Plan> {
    Ok(Plan::of(&Scenario::find(file)?, options)?.remove(0))
}
