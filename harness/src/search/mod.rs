//! Implements `hubspoke search`, which injects faults into a passing scenario, and saves the faults that break it.
//!
//! - `trace` and `baseline` hold what the clean runs did.
//! - `schedule` finds the points in the clean runs, and orders and prunes the trials.
//! - `sweeps` puts many trials into one run, and judges each from the trace.
//! - `generate` edits the user's scenario for each run. The result is planned directly, without YAML.
//! - `trial` drives the executor through each run.
//! - `oracles` compares a run with the clean runs.
//! - `export` writes scenarios as YAML. A finding is confirmed by running the same YAML that the user gets.
//! - `record` is the result, which `summary` and `page` show and `merge` combines.

mod baseline;
mod export;
mod generate;
mod merge;
mod oracles;
mod output_dir;
mod page;
mod record;
mod schedule;
mod summary;
mod sweeps;
mod target;
#[cfg(test)]
mod tests;
mod timeline;
mod trace;
mod trial;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rand::seq::IteratorRandom;
use serde::Serialize;

pub use merge::merge;
pub use schedule::Shard;
pub use schedule::points::Clients;

use crate::error::{Error, Result};
use crate::executor::Stop;
use crate::options::Options;
use crate::spec::Scenario;
use baseline::Baseline;
use output_dir::SearchOutputDir;
use record::{SearchRecord, TrialResult};
use sweeps::{NextRun, SweepPlanner};
use target::SearchTarget;
use trial::SearchClusters;

pub struct Settings {
    pub out: PathBuf,
    /// The name or number of the first step that gets faults.
    pub from: Option<String>,
    pub clients: Clients,
    pub shard: Option<Shard>,
    pub times: Times,
    pub points: PointSource,
    /// No run starts after this much time.
    pub budget: Option<Duration>,
    /// At most this many trials are tried.
    pub limit: Option<usize>,
    /// This many of the pruned and recovered trials are run alone as well.
    pub recheck: usize,
    /// Whether an earlier search in `out` is replaced.
    pub anew: bool,
}

pub enum PointSource {
    CleanRuns,
    /// The search ends after its clean runs, so that shards can take its points.
    OnlyCleanRuns,
    /// The directory of such a search.
    Learned(PathBuf),
}

#[derive(Clone, Copy, Serialize)]
pub struct Times {
    /// How long a watch is held.
    pub hold: Duration,
    /// How long a difference may take to disappear.
    pub heal: Duration,
}

/// The overall result of a search, including the trials from before it was resumed.
#[derive(Debug, PartialEq)]
pub enum Coverage {
    HasFindings,
    /// Every trial of its shard has a result, and none is a finding.
    Complete,
    /// There is no finding, but some trial is untried or inconclusive, or no fault has fired.
    Incomplete,
}

struct Searcher<'a> {
    target: SearchTarget,
    settings: &'a Settings,
    output: SearchOutputDir,
    record: SearchRecord,
    baseline: Baseline,
    clusters: SearchClusters,
    last_saved: Instant,
    stop: &'a Stop,
    say: &'a dyn Fn(String),
}

/// Starts or resumes the search in `settings.out`, and calls `say` with each line of progress.
pub async fn search(
    scenario: &Scenario,
    options: &Options,
    settings: &Settings,
    stop: &Stop,
    say: &dyn Fn(String),
) -> Result<Coverage> {
    let began = Instant::now();
    let target = SearchTarget::new(scenario, options, settings.from.as_deref(), settings.times)?;
    let inputs = stop.unless_requested(target.input_hash(settings)).await?;
    let output = SearchOutputDir::open(&settings.out)?;
    let new = SearchRecord::new(inputs, scenario.file.name.clone(), target.variant().into(), settings.shard);
    let record = output.resume_or(new, settings.anew)?;
    if let (Some(advice), Some(_)) = (target.step_inputs().unknown, record.points) {
        return Err(Error::input(format!(
            "--out: the earlier search cannot be resumed, because the inputs of a step are unknown ({advice}); replace it with --anew"
        )));
    }
    say(format!("searching {}/{} from step {}", record.scenario, record.variant, target.generator.from + 1));
    let (baseline, clusters) = Default::default();
    let mut search = Searcher { target, settings, output, record, baseline, clusters, last_saved: began, stop, say };
    search.save()?;
    let searched = Box::pin(search.run(began)).await;
    let removed = search.clusters.shared.remove().await;
    if search.record.points.is_some() {
        say(format!("{}\nreport: {}", summary::counts(&search.record), search.output.page().display()));
    }
    let has_only_learned = matches!(settings.points, PointSource::OnlyCleanRuns);
    searched.and(removed).map(|()| if has_only_learned { Coverage::Complete } else { search.record.coverage() })
}

impl Searcher<'_> {
    async fn run(&mut self, began: Instant) -> Result<()> {
        match (self.record.points, &self.settings.points) {
            (Some(_), _) => {
                self.baseline = Baseline { ignored: self.record.ignored.clone(), ..self.output.baseline()? }
            }
            (None, PointSource::Learned(dir)) => self.take_points(dir).await?,
            (None, _) => self.learn_points().await?,
        }
        if matches!(self.settings.points, PointSource::OnlyCleanRuns) {
            return Ok(());
        }
        (self.say)(summary::counts(&self.record));
        let budget = self.settings.budget;
        let has_time = || budget.is_none_or(|budget| began.elapsed() < budget);
        let mut planner = SweepPlanner::new(&self.record.trials, self.settings.limit);
        while has_time()
            && let Some(next) = planner.next(&self.record.trials, &self.baseline)
        {
            match next {
                NextRun::Sweep(chosen) => self.run_sweep(&chosen, &mut planner).await?,
                NextRun::Alone(index) => self.try_alone(index, false).await?,
            }
            self.save()?;
        }
        let is_cleared =
            |index: &usize| matches!(self.record.trials[*index].result, TrialResult::Pruned | TrialResult::Recovered);
        let count = self.settings.recheck.min(self.record.trials.len());
        let sample = (0..self.record.trials.len()).filter(is_cleared).choose_multiple(&mut rand::rng(), count);
        for index in sample.into_iter().take_while(|_| has_time()) {
            let cleared_as = self.record.trials[index].result;
            self.try_alone(index, true).await?;
            self.record.trials[index].before_recheck = Some(cleared_as);
            self.save()?;
        }
        Ok(())
    }

    async fn try_alone(&mut self, index: usize, runs_all_steps: bool) -> Result<()> {
        let entry = &self.record.trials[index];
        let (trial, reason) = (entry.trial.clone(), entry.note.lines().next().map(|why| format!(" ({why})")));
        (self.say)(format!("alone: {trial}{}", reason.unwrap_or_default()));
        let (result, note) = self.run_alone(&trial, runs_all_steps).await?;
        let (word, first_line) = (format!("{result:?}").to_lowercase(), note.lines().next().unwrap_or_default());
        (self.say)(format!("  {word} in {:.0?} {first_line}", self.last_saved.elapsed()));
        self.record.trials[index].conclude(result, note, &trial.id);
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        self.record.seconds += std::mem::replace(&mut self.last_saved, Instant::now()).elapsed().as_secs_f64();
        self.output.save(&self.record)
    }
}
