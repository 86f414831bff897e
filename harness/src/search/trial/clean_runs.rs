//! Runs the scenario without a fault, to discover the search's trials and the states that they should reach.

use std::path::Path;

use futures::StreamExt;

use super::clean_driver::{CleanDriver, CleanObservations};
use super::runs::Start;
use super::{JobClusters, summary_of};
use crate::error::{Error, Result};
use crate::host::sha256;
use crate::search::baseline::Baseline;
use crate::search::oracles::CleanRequests;
use crate::search::output_dir::{clean_run_name, read_points};
use crate::search::record::{RunPurpose, TrialRecord};
use crate::search::schedule::{self, CLEAN_RUNS, points};
use crate::search::trace::TraceEntry;
use crate::search::{Searcher, timeline};

const DISAGREE: &str = "the clean runs disagree, so a trial cannot be compared with them";

struct CleanRun {
    number: usize,
    trace: Vec<TraceEntry>,
    observed: CleanObservations,
    is_rewound: bool,
}

impl Searcher<'_> {
    pub async fn learn_points(&self, jobs: &[JobClusters]) -> Result<Baseline> {
        // A rewind keeps the random names and keys of the earlier steps. The first runs have new clusters, so that
        // those values are seen to vary.
        let on_new_clusters = (1..CLEAN_RUNS)
            .zip(jobs.iter().cycle())
            .map(|(number, job)| self.do_clean_run(number, job, Start::New, None));
        let (mut results, mut runs) = (futures::stream::iter(on_new_clusters).buffered(jobs.len()), Vec::new());
        let mut baseline = Baseline { uncompared_changes: self.target.uncompared_changes(), ..Baseline::default() };
        while let Some(run) = results.next().await.transpose()? {
            add_states(&mut baseline, &run)?;
            runs.push(run);
        }
        let start = Start::AtOrBefore(self.target.generator.from);
        let last = self.do_clean_run(CLEAN_RUNS, &jobs[0], start, Some(&baseline)).await?;
        add_states(&mut baseline, &last)?;
        baseline.can_rewind = last.is_rewound;
        runs.push(last);

        let settled_at = Vec::from_iter(runs.iter().map(|run| run.observed.settled_at.clone()));
        let traces = Vec::from_iter(runs.into_iter().map(|run| self.counted_as_in_trials(run.trace, &baseline)));
        baseline.requests = CleanRequests::of(&traces, &settled_at);
        baseline.timeline = timeline::entries_of(&traces[CLEAN_RUNS - 1], &baseline.requests.names);

        let mut discovered = points::discover(&traces, &baseline.requests.names, &self.settings.clients);
        discovered
            .points
            .retain(|one| !self.target.generator.may_upgrade(one.point.step - 1, &one.point.series.cluster));
        if discovered.points.is_empty() {
            return Err(Error::input(format!("there is no point for a fault: {}", points::why_none(&traces))));
        }
        let mut trials = schedule::in_order(&discovered.points, self.settings.times.hold);
        // An existing cluster has no proxy, so the traces lack the writes to it.
        for trial in trials.iter_mut().filter(|_| self.target.has_an_existing_cluster()) {
            trial.pruned_by.take_if(|rule| rule.needs_all_writes());
        }
        let trials = trials.into_iter().map(TrialRecord::new).collect();
        self.set_trials(trials, discovered.points.len(), discovered.unstable_series, baseline)
    }

    /// Takes the trials from the search in `dir`. One more clean run shows which values differ on this machine.
    pub async fn take_points(&self, dir: &Path, job: &JobClusters) -> Result<Baseline> {
        let (learned, mut baseline) = read_points(dir, &self.record.borrow())?;
        let run = self.do_clean_run(1, job, Start::New, Some(&baseline)).await?;
        add_states(&mut baseline, &run)?;
        let ids = Vec::from_iter(learned.trials.iter().map(|entry| entry.trial.id.as_str()));
        self.record.borrow_mut().learned_trials = Some(sha256(ids.join(" ")));
        self.set_trials(learned.trials, learned.points.unwrap_or_default(), learned.unstable_series, baseline)
    }

    fn set_trials(
        &self,
        mut trials: Vec<TrialRecord>,
        points: usize,
        unstable_series: usize,
        baseline: Baseline,
    ) -> Result<Baseline> {
        trials.retain(|entry| self.settings.shard.is_none_or(|shard| shard.has(&entry.trial)));
        self.output.save_baseline(&baseline)?;
        {
            let mut record = self.record.borrow_mut();
            (record.trials, record.points, record.unstable_series) = (trials, Some(points), unstable_series);
        }
        self.save()?;
        Ok(baseline)
    }

    /// A wait that was slow in only one clean run has no comparison, so its requests count from the change before it.
    fn counted_as_in_trials(&self, mut trace: Vec<TraceEntry>, baseline: &Baseline) -> Vec<TraceEntry> {
        let starts_a_count =
            |step: usize| self.target.changes_clusters(step) || baseline.comparisons.contains_key(&step);
        for entry in &mut trace {
            if self.target.generator.is_a_wait(entry.step) {
                let from = self.target.generator.from;
                entry.step = (from..=entry.step).rfind(|step| starts_a_count(*step)).unwrap_or(from);
            }
        }
        trace
    }

    async fn do_clean_run(
        &self,
        number: usize,
        job: &JobClusters,
        start: Start,
        known: Option<&Baseline>,
    ) -> Result<CleanRun> {
        let (name, scenario) = (clean_run_name(number), self.target.generator.clean());
        (self.say)(format!("{name}: a clean run"));
        let (setup, known) = (self.setup(&scenario, job, start), known.map(|baseline| &baseline.comparisons));
        let driver = CleanDriver { setup: &setup, known, recorder: Default::default(), observed: Default::default() };
        let (run, seconds) = self.run_generated(&name, &setup, &driver).await?;
        if let Some(cause) = run.message {
            let problem = if number == 1 { "the scenario does not pass without a fault" } else { DISAGREE };
            let dir = self.output.run(&name);
            return Err(Error::input(format!("{problem}. Run {number} failed (see {}): {cause}", dir.display())));
        }
        let (recorded, observed) = driver.into_observations();
        self.record.borrow_mut().runs.push(summary_of(&name, RunPurpose::Clean, 0, &run, seconds));
        Ok(CleanRun { number, trace: recorded.trace, observed, is_rewound: run.reused.is_some() })
    }
}

/// Keeps only what the run's states have in common with those of the earlier clean runs.
fn add_states(baseline: &mut Baseline, CleanRun { number, observed, .. }: &CleanRun) -> Result<()> {
    baseline.troubled_containers.extend(observed.troubled_containers.iter().cloned());
    let [earlier, own] = [&baseline.comparisons, &observed.comparisons].map(|all| all.values().next_back());
    let Some((earlier, own)) = earlier.zip(own) else {
        baseline.comparisons.clone_from(&observed.comparisons);
        return Ok(());
    };
    if let Some(difference) = earlier.state.disagreement(&own.state) {
        let cause =
            format!("{} ended as {}, and in run {number} as {}", difference.subject, difference.clean, difference.seen);
        return Err(Error::input(format!("{DISAGREE}: {cause}. Add a step that waits until it has settled")));
    }
    baseline.comparisons.retain(|step, merged| {
        let Some(own) = observed.comparisons.get(step) else { return false };
        merged.state.merge(&own.state);
        merged.seconds = own.seconds;
        true
    });
    Ok(())
}
