//! Runs one sweep, and records the result of each of its faults.

use std::cell::RefCell;

use super::fault_driver::{FaultDriver, FaultObservations, RunFaults, STEP_TIME};
use super::runs::Start;
use super::{Job, summary_of};
use crate::error::Result;
use crate::events::Status;
use crate::report::RunRecord;
use crate::search::Searcher;
use crate::search::oracles::StateDifference;
use crate::search::record::{RunPurpose, RunSummary, TrialResult};
use crate::search::sweeps::{SweepPlanner, SweepSymptom, SweepTrace};

impl Job<'_> {
    /// `chosen` are indexes of trials with the same kind of fault.
    pub async fn run_sweep(&self, chosen: &[usize], planner: &RefCell<SweepPlanner>) -> Result<()> {
        let Searcher { target, record, say, .. } = self.search;
        let name = record.borrow_mut().name_a_sweep();
        let trials = Vec::from_iter(chosen.iter().map(|index| record.borrow().trials[*index].trial.clone()));
        let runs_until =
            chosen.iter().map(|index| record.borrow().trials[*index].sweeps.runs_until).max().unwrap_or_default();
        let first_step = trials.iter().map(|trial| trial.step_index()).min().unwrap_or_default();
        say(format!("{name}: {} at {} points, from step {}", trials[0].fault.label(), trials.len(), first_step + 1));

        let scenario = target.generator.for_sweep();
        let setup = self.search.setup(&scenario, self.clusters, Start::AtOrBefore(first_step));
        let driver = FaultDriver::new(self, &setup, RunFaults::Sweep(&trials), runs_until)?;
        let (run, seconds) = self.search.run_generated(&name, &setup, &driver).await?;
        let (mut recorded, mut observed) = driver.into_observations();
        recorded.fired.retain(|rule, _| trials.iter().any(|trial| trial.sweep_rule_name() == *rule));
        self.discount_timers(&name, &mut observed, seconds, recorded.time).await?;
        let summary = summary_of(&name, RunPurpose::Sweep, recorded.fired.len(), &run, seconds);
        if observed.was_cut_short_before(runs_until.min(target.step_count())) {
            record.borrow_mut().runs.push(summary);
            return Box::pin(self.run_sweep(chosen, planner)).await;
        }
        let symptom = symptom_of(&run, &observed);

        let mut record = record.borrow_mut();
        let sweep = SweepTrace { trace: &recorded.trace, fired: &recorded.fired, matched: &observed.matched, symptom };
        sweep.judge(&name, chosen, &mut record.trials, self.baseline, &mut planner.borrow_mut());
        let count = |result: TrialResult| chosen.iter().filter(|index| record.trials[**index].result == result).count();
        let (fired, recovered, suspects) =
            (recorded.fired.len(), count(TrialResult::Recovered), count(TrialResult::Suspect));
        let symptom = sweep.symptom.map(|symptom| symptom.text);
        let ending = symptom.as_ref().map(|symptom| format!("; {symptom}")).unwrap_or_default();
        say(format!(
            "  {name}: fired: {fired}, recovered: {recovered}, suspects: {suspects}, in {:.0}s{ending}",
            seconds.total()
        ));
        if symptom.is_none() {
            self.search.output.remove_run(&name)?;
        }
        record.runs.push(RunSummary { symptom, ..summary });
        Ok(())
    }
}

fn symptom_of(run: &RunRecord, observed: &FaultObservations) -> Option<SweepSymptom> {
    let differences = observed.lasting.iter().flat_map(|(_, differences)| differences);
    let failed_step = run.steps.iter().find(|step| step.status == Status::Failed);
    // What fails only at the end of a run, such as a watch that never fired, needs the steps that were left out.
    let failure = run.message.clone().filter(|_| !observed.has_ended_early);
    let failed_step = failed_step.map(|step| format!("`{}` fails", step.name));
    let text = differences.clone().next().map(StateDifference::headline).or(failed_step).or(failure)?;
    let subjects = differences.map(|difference| difference.subject.clone());
    let subjects = subjects.chain(observed.is_overdue.then(|| STEP_TIME.into())).collect();
    Some(SweepSymptom { text, comparison: observed.reached, subjects })
}
