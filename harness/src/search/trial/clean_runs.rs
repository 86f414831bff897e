//! Runs the scenario without a fault, to discover the search's trials and the states that they should reach.

use super::clean_driver::{CleanDriver, CleanObservations};
use super::runs::Start;
use crate::error::{Error, Result};
use crate::search::oracles::CleanRequests;
use crate::search::output_dir::{clean_run_name, read_points};
use crate::search::record::{RunPurpose, TrialRecord};
use crate::search::schedule::{self, CLEAN_RUNS, points};
use crate::search::trace::TraceEntry;
use crate::search::{Searcher, timeline};

const DISAGREE: &str = "the clean runs disagree, so a trial cannot be compared with them";

impl Searcher<'_> {
    pub async fn learn_points(&mut self) -> Result<()> {
        let (mut runs, mut settled_at) = (Vec::new(), Vec::new());
        for number in 1..=CLEAN_RUNS {
            (self.say)(format!("clean run {number} of {CLEAN_RUNS}"));
            // A rewind keeps the random names and keys of the earlier steps. Two runs have new clusters, so that those
            // values are seen to vary.
            let start = if number < CLEAN_RUNS { Start::New } else { Start::Rewind(self.target.generator.from) };
            let (trace, times) = self.do_clean_run(number, start).await?;
            runs.push(trace);
            settled_at.push(times);
        }
        self.baseline.can_rewind = self.record.runs.last().is_some_and(|run| run.is_rewound);
        self.baseline.requests = CleanRequests::of(&runs, &settled_at);
        let names = &self.baseline.requests.names;
        self.baseline.timeline = timeline::entries_of(&runs[CLEAN_RUNS - 1], names);

        let mut discovered = points::discover(&runs, names, &self.settings.clients);
        discovered
            .points
            .retain(|one| !self.target.generator.may_upgrade(one.point.step - 1, &one.point.series.cluster));
        if discovered.points.is_empty() {
            return Err(Error::input(format!("there is no point for a fault: {}", points::why_none(&runs))));
        }
        let trials = schedule::in_order(&discovered.points, self.settings.times.hold);
        self.set_trials(
            trials.into_iter().map(TrialRecord::new).collect(),
            discovered.points.len(),
            discovered.unstable_series,
        )
    }

    /// Takes the trials from the search in `dir`. One more clean run shows which values differ on this machine.
    pub async fn take_points(&mut self, dir: &std::path::Path) -> Result<()> {
        let (learned, baseline) = read_points(dir, &self.record)?;
        self.baseline = baseline;
        (self.say)("a clean run on this machine".into());
        self.do_clean_run(1, Start::New).await?;
        self.set_trials(learned.trials, learned.points.unwrap_or_default(), learned.unstable_series)
    }

    fn set_trials(&mut self, mut trials: Vec<TrialRecord>, points: usize, unstable_series: usize) -> Result<()> {
        trials.retain(|entry| self.settings.shard.is_none_or(|shard| shard.has(&entry.trial)));
        (self.record.trials, self.record.points, self.record.unstable_series) = (trials, Some(points), unstable_series);
        self.output.save_baseline(&self.baseline)?;
        self.save()
    }

    /// Merges the run's states into the baseline. Returns its trace, and the times of its comparisons.
    async fn do_clean_run(&mut self, number: usize, start: Start) -> Result<(Vec<TraceEntry>, Vec<f64>)> {
        let (name, scenario) = (clean_run_name(number), self.target.generator.clean());
        let setup = self.setup(&scenario, start);
        let known = Some(&self.baseline.comparisons).filter(|known| !known.is_empty());
        let driver = CleanDriver { setup: &setup, known, recorder: Default::default(), observed: Default::default() };
        let (run, seconds) = self.run_generated(&name, &setup, &driver).await?;
        if let Some(cause) = run.message {
            let problem = if known.is_none() { "the scenario does not pass without a fault" } else { DISAGREE };
            let dir = self.output.run(&name);
            return Err(Error::input(format!("{problem}. Run {number} failed (see {}): {cause}", dir.display())));
        }
        let (recorded, observed) = driver.into_observations();
        self.add_run(&name, RunPurpose::Clean, 0, &run, seconds);

        let CleanObservations { comparisons, settled_at, troubled_containers, .. } = observed;
        let [earlier, own] = [&self.baseline.comparisons, &comparisons].map(|all| all.values().next_back());
        if let Some(difference) = earlier.zip(own).and_then(|(earlier, own)| earlier.state.disagreement(&own.state)) {
            let cause = format!(
                "{} ended as {}, and in run {number} as {}",
                difference.subject, difference.clean, difference.seen
            );
            return Err(Error::input(format!("{DISAGREE}: {cause}. Add a step that waits until it has settled")));
        }
        for (step, comparison) in comparisons {
            let merged = self.baseline.comparisons.entry(step).or_insert_with(|| comparison.clone());
            merged.state.merge(&comparison.state);
            merged.seconds = comparison.seconds;
        }
        self.baseline.troubled_containers.extend(troubled_containers);
        Ok((recorded.trace, settled_at))
    }
}
