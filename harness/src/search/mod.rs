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

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures::future::join_all;
use serde::Serialize;

pub use merge::merge;
pub use output_dir::is_in;
pub use schedule::Shard;
pub use schedule::points::Clients;

use crate::error::{Error, Result};
use crate::executor::Stop;
use crate::options::Options;
use crate::spec::Scenario;
use output_dir::SearchOutputDir;
use record::{IGNORE_FLAG, SearchRecord};
use target::SearchTarget;
use trial::JobClusters;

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
    /// Differences whose subjects match are no symptoms.
    pub ignore: Vec<regex::Regex>,
    /// At most this many runs go on at the same time. By default, as many as this machine has slots for.
    pub jobs: Option<usize>,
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
    /// There is no finding, but some trial or recheck has no result, a symptom is unexplained, or no fault has fired.
    Incomplete,
}

struct Searcher<'a> {
    target: SearchTarget,
    settings: &'a Settings,
    output: SearchOutputDir,
    /// The jobs share it. They take turns on one task, and none holds it across an `await`.
    record: RefCell<SearchRecord>,
    last_saved: Cell<Instant>,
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
    settings.ignore.iter().try_for_each(|ignore| target.check_is_selective(ignore))?;
    let inputs = stop.unless_requested(target.input_hash(settings)).await?;
    let output = SearchOutputDir::open(&settings.out)?;
    let new = SearchRecord::new(inputs, scenario.file.name.clone(), target.variant().into(), settings.shard);
    let mut record = output.resume_or(new, settings.anew)?;
    record.rechecks = settings.recheck;
    record.ignored.extend(settings.ignore.iter().map(|pattern| format!("{IGNORE_FLAG}{pattern}")));
    if let (Some(advice), Some(_)) = (&target.unknown_inputs, record.points) {
        return Err(Error::input(format!(
            "--out: the earlier search cannot be resumed, because the inputs of a step are unknown ({advice}); replace it with --anew"
        )));
    }
    say(format!("searching {}/{} from step {}", record.scenario, record.variant, target.generator.from + 1));
    let search = Searcher { target, settings, output, record: record.into(), last_saved: began.into(), stop, say };
    search.save()?;
    let mut jobs = stop.unless_requested(search.reserve_jobs()).await?;
    let searched = Box::pin(search.run(&mut jobs, began)).await;
    let removed = remove_all(&jobs).await;
    let record = search.record.into_inner();
    if record.points.is_some() {
        say(format!("{}\nreport: {}", summary::counts(&record), search.output.page().display()));
    }
    searched.and(removed)?;
    Ok(match (record.coverage(), &settings.points) {
        (Coverage::Incomplete, PointSource::OnlyCleanRuns) => Coverage::Complete,
        (coverage, _) => coverage,
    })
}

impl Searcher<'_> {
    async fn reserve_jobs(&self) -> Result<Vec<JobClusters>> {
        let default = if self.target.can_share_a_machine() { usize::MAX } else { 1 };
        let waiting = || (self.say)("waiting for a slot (HUBSPOKE_SLOTS)".into());
        JobClusters::reserve(self.target.node_count(), self.settings.jobs.unwrap_or(default), waiting).await
    }

    async fn run(&self, jobs: &mut Vec<JobClusters>, began: Instant) -> Result<()> {
        let has_points = self.record.borrow().points.is_some();
        let baseline = match &self.settings.points {
            _ if has_points => self.output.baseline()?,
            PointSource::Learned(dir) => self.take_points(dir, &jobs[0]).await?,
            PointSource::CleanRuns | PointSource::OnlyCleanRuns => self.learn_points(jobs).await?,
        };
        if matches!(self.settings.points, PointSource::OnlyCleanRuns) {
            return Ok(());
        }
        if !baseline.can_rewind {
            (self.say)("this scenario cannot be rewound, so each run gets its own clusters".into());
            remove_all(jobs).await?;
            *jobs = vec![JobClusters::Restored(Default::default())];
        }
        (self.say)(format!("{}; jobs: {}", summary::counts(&self.record.borrow()), jobs.len()));
        self.try_trials(&baseline, jobs, began).await
    }

    fn save(&self) -> Result<()> {
        self.record.borrow_mut().seconds += self.last_saved.replace(Instant::now()).elapsed().as_secs_f64();
        self.output.save(&self.record.borrow())
    }
}

async fn remove_all(jobs: &[JobClusters]) -> Result<()> {
    join_all(jobs.iter().map(JobClusters::remove)).await.into_iter().collect()
}
