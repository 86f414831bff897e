//! Tells a symptom from the effect of a controller's timer. Faults make a run slower than the clean runs, so a timer may
//! fire in it that never fired in them.

use std::time::Duration;

use super::fault_driver::{FaultDriver, FaultObservations, RunFaults};
use super::runs::Start;
use super::{Job, summary_of};
use crate::error::Result;
use crate::search::Searcher;
use crate::search::oracles::StateDifference;
use crate::search::record::{RunPurpose, RunSeconds, subject_before};

impl Job<'_> {
    /// Takes the lasting differences out of `observed` if a run without faults has them after the same `seconds`. The
    /// state then counts as having matched at the time `now` of the trace.
    pub async fn discount_timers(
        &self,
        run: &str,
        observed: &mut FaultObservations,
        seconds: RunSeconds,
        now: f64,
    ) -> Result<()> {
        let record = &self.search.record;
        self.search.ignore(observed.without_a_fault.iter().map(|(_, difference)| difference.subject.clone()).collect());
        let Some((step, differences)) = &mut observed.lasting else { return Ok(()) };
        let name_of = |difference: &StateDifference| subject_before(*step, &difference.with_value());
        let is_unknown =
            |difference: &StateDifference| !record.borrow().without_a_fault.contains_key(&name_of(difference));
        if StateDifference::may_come_from_a_timer(differences) && differences.iter().any(is_unknown) {
            let lasts = Duration::from_secs_f64(seconds.steps + seconds.compare);
            let seen = self.run_slowly(&format!("{run}-without-faults"), observed.first_step, *step, lasts).await?;
            for name in differences.iter().map(name_of) {
                let was_seen = seen.contains(&name);
                if was_seen {
                    (self.search.say)(format!("also seen without a fault: {name}"));
                }
                *record.borrow_mut().without_a_fault.entry(name).or_default() |= was_seen;
            }
        }
        differences.retain(|difference| record.borrow().without_a_fault.get(&name_of(difference)) != Some(&true));
        if differences.is_empty() {
            observed.matched.push((*step, now));
            (observed.ended_at_a_timer, observed.lasting) = (Some(*step), None);
        }
        Ok(())
    }

    /// Returns the run's differences, as keys of the record's `without_a_fault`.
    async fn run_slowly(
        &self,
        name: &str,
        first_step: usize,
        comparison: usize,
        lasts: Duration,
    ) -> Result<Vec<String>> {
        let Searcher { target, output, record, say, .. } = self.search;
        say(format!("{name}: a run without faults that takes as long"));
        let scenario = target.generator.for_sweep();
        let setup = self.search.setup(&scenario, self.clusters, Start::AtOrBefore(first_step));
        let driver = FaultDriver::new(self, &setup, RunFaults::None { lasts }, comparison)?;
        let (run, seconds) = self.search.run_generated(name, &setup, &driver).await?;
        record.borrow_mut().runs.push(summary_of(name, RunPurpose::Slow, 0, &run, seconds));
        output.remove_run(name)?;
        let seen = driver.into_observations().1.without_a_fault;
        Ok(seen.iter().map(|(step, difference)| subject_before(*step, &difference.with_value())).collect())
    }
}
