//! Runs one sweep, and records the result of each of its faults.

use std::collections::BTreeSet;

use super::fault_driver::FaultDriver;
use super::sweep_rules::SweepRules;
use crate::error::Result;
use crate::events::Status;
use crate::search::Searcher;
use crate::search::record::{RunPurpose, TrialResult};
use crate::search::sweeps::{SweepEnd, SweepPlanner, SweepTrace};

impl Searcher<'_> {
    /// `chosen` are indexes of trials with the same kind of fault.
    pub async fn run_sweep(&mut self, chosen: &[usize], planner: &mut SweepPlanner) -> Result<()> {
        let name =
            format!("sweep-{}", self.record.runs.iter().filter(|run| run.purpose == RunPurpose::Sweep).count() + 1);
        let trials = Vec::from_iter(chosen.iter().map(|index| &self.record.trials[*index].trial));
        let first_step = trials.iter().map(|trial| trial.step_index()).min().unwrap_or_default();
        (self.say)(format!(
            "{name}: {} at {} points, from step {}",
            trials[0].fault.label(),
            trials.len(),
            first_step + 1
        ));

        let scenario = self.target.generator.for_sweep();
        let setup = self.setup(&scenario, self.start_for(first_step));
        let driver = FaultDriver {
            setup: &setup,
            baseline: &self.baseline,
            times: self.settings.times,
            trials: trials.iter().map(|trial| (trial.sweep_rule_name(), *trial)).collect(),
            sweep: Some(SweepRules::new(&trials, self.settings.times)?),
            runs_all_steps: false,
            known_headlines: self.record.findings.iter().map(|finding| finding.symptom.headline()).collect(),
            recorder: Default::default(),
            observed: Default::default(),
        };
        let (run, seconds) = self.run_generated(&name, &setup, &driver).await?;
        let (mut recorded, observed) = driver.into_observations();
        recorded.fired.retain(|rule, _| trials.iter().any(|trial| trial.sweep_rule_name() == *rule));

        let failed_step = run.steps.iter().find(|step| step.status == Status::Failed);
        // What fails only at the end of a run, such as a watch that never fired, needs the steps that were left out.
        let failure = failed_step
            .map(|step| format!("`{}` fails", step.name))
            .or(run.message.clone().filter(|_| !observed.has_ended_early));
        let symptom = observed.lasting.as_ref().map(|(_, differences)| differences[0].headline()).or(failure);
        let end = symptom.clone().map_or(SweepEnd::Matched, SweepEnd::Symptom);
        let sweep = SweepTrace { trace: &recorded.trace, fired: &recorded.fired, matched: &observed.matched, end };
        sweep.judge(&name, chosen, &mut self.record.trials, &self.baseline, planner);

        self.add_run(&name, RunPurpose::Sweep, recorded.fired.len(), &run, seconds);
        self.ignore(observed.noise);
        let count =
            |result: TrialResult| chosen.iter().filter(|index| self.record.trials[**index].result == result).count();
        let (fired, recovered, suspects) =
            (recorded.fired.len(), count(TrialResult::Recovered), count(TrialResult::Suspect));
        let ending = symptom.as_ref().map(|symptom| format!("; {symptom}")).unwrap_or_default();
        (self.say)(format!(
            "  fired: {fired}, recovered: {recovered}, suspects: {suspects}, in {:.0}s{ending}",
            seconds.total()
        ));
        match (symptom, self.record.runs.last_mut()) {
            (Some(symptom), Some(summary)) => summary.symptom = Some(symptom),
            _ => self.output.remove_run(&name)?,
        }
        Ok(())
    }

    /// Leaves `subjects` out of later comparisons, because they have differed without a fault.
    pub(super) fn ignore(&mut self, subjects: BTreeSet<String>) {
        for subject in &subjects {
            (self.say)(format!("  no longer compared, because it differs without a fault: {subject}"));
        }
        self.record.ignored.extend(subjects.iter().cloned());
        self.baseline.ignored.extend(subjects);
    }
}
