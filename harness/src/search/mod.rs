//! Implements `hubspoke search`, which runs a passing scenario many times, each time with one fault, and saves the
//! faults that break it.
//!
//! - `schedule` finds the points in the clean runs, and orders the trials.
//! - `generate` edits the user's scenario for each run. The result is planned directly, without YAML.
//! - `trial` drives the executor through each run.
//! - `oracles` compares a trial's final state with that of the clean runs.
//! - `export` writes scenarios as YAML. A finding is confirmed by running the same YAML that the user gets.

mod export;
mod generate;
mod oracles;
mod output_dir;
mod record;
mod schedule;
mod summary;
mod target;
#[cfg(test)]
mod tests;
mod trial;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

pub use schedule::Shard;
pub use schedule::points::Clients;

use crate::error::{Error, Result};
use crate::executor::Stop;
use crate::options::Options;
use crate::provision::Prefetch;
use crate::spec::Scenario;
use output_dir::SearchOutputDir;
use record::{SearchRecord, TrialRecord, TrialResult};
use target::SearchTarget;
use trial::Baseline;

pub struct Settings {
    pub out: PathBuf,
    /// The name or number of the first step that gets faults.
    pub from: Option<String>,
    pub clients: Clients,
    pub shard: Option<Shard>,
    pub times: Times,
    /// No trial starts after this much time.
    pub budget: Option<Duration>,
    /// At most this many trials run.
    pub limit: Option<usize>,
    /// Whether an earlier search in `out` is replaced.
    pub anew: bool,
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
    prefetch: Prefetch,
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
    let mut search =
        Searcher { target, settings, output, record, prefetch: Prefetch::default(), last_saved: began, stop, say };
    search.save()?;
    let searched = search.run(began).await;
    if search.record.points.is_some() {
        say(format!("{}\nreport: {}", summary::counts(&search.record), search.output.summary().display()));
    }
    searched.map(|()| search.record.coverage())
}

impl Searcher<'_> {
    async fn run(&mut self, began: Instant) -> Result<()> {
        if self.record.points.is_none() {
            self.do_clean_runs().await?;
        }
        let baseline = Baseline { clean: Arc::new(self.output.clean()?), heal: self.settings.times.heal };
        let all = self.record.trials.len();
        let with_result =
            |result: TrialResult| Vec::from_iter((0..all).filter(|index| self.record.trials[*index].result == result));
        for index in [with_result(TrialResult::Untried), with_result(TrialResult::Inconclusive)]
            .concat()
            .into_iter()
            .take(self.settings.limit.unwrap_or(all))
        {
            if self.settings.budget.is_some_and(|budget| began.elapsed() >= budget) {
                break;
            }
            let trial = self.record.trials[index].trial.clone();
            (self.say)(format!("[{}/{all}] {trial}", index + 1));
            let (result, note) = self.run_trial(&trial, &baseline).await?;
            let first_line = note.lines().next().unwrap_or_default();
            (self.say)(format!(
                "  {} in {:.0?} {first_line}",
                format!("{result:?}").to_lowercase(),
                self.last_saved.elapsed()
            ));
            self.record.trials[index] = TrialRecord { trial, result, note };
            self.save()?;
        }

        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        self.record.seconds += std::mem::replace(&mut self.last_saved, Instant::now()).elapsed().as_secs_f64();
        self.output.save(&self.record)
    }
}
