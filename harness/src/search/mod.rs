//! `hubspoke search`: plays a scenario that passes again and again, each time with one fault, and keeps what breaks it.
//!
//! Every run is a scenario file that is made from the user's. So a finding is confirmed by the very file that it gives.

mod derived;
mod learning;
mod points;
mod record;
mod script;
mod secrets;
mod steps;
mod subject;
mod summary;
#[cfg(test)]
mod tests;
mod tree;
mod trial;
mod trying;
mod witness;
mod world;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

pub use points::Clients;
pub use trial::Shard;

use crate::error::{Error, Result};
use crate::events::Status;
use crate::executor::{RunContext, Stop};
use crate::options::Options;
use crate::plan::Plan;
use crate::provision::{self, ClusterSource, Driver, Prefetch};
use crate::report::{self, Reporter, Style, Terminal};
use crate::spec::Scenario;
use derived::Derived;
use record::{Entry, Folder, Record, Tried};
use subject::{SCENARIO, Subject};
use witness::{Baseline, Notes, Onlooker};

pub struct Settings {
    pub out: PathBuf,
    /// A step's name or number.
    pub from: Option<String>,
    pub clients: Clients,
    pub shard: Option<Shard>,
    pub times: Times,
    /// No trial starts after this long, or after this many.
    pub budget: Option<Duration>,
    pub limit: Option<usize>,
    /// Whether an earlier search in `out` is replaced.
    pub anew: bool,
}

#[derive(Clone, Copy, Serialize)]
pub struct Times {
    /// How long a watch is held.
    pub hold: Duration,
    /// How long a difference may take to go.
    pub heal: Duration,
}

/// What a search has come to, with its earlier sittings.
#[derive(Debug, PartialEq)]
pub enum Coverage {
    HasFindings,
    /// Every trial of its shard has a result, and none is a finding.
    Complete,
    /// There is no finding, but some trial is untried or inconclusive, or no fault has fired.
    Incomplete,
}

struct Search<'a> {
    subject: Subject,
    settings: &'a Settings,
    folder: Folder,
    record: Record,
    prefetch: Prefetch,
    last_saved: Instant,
    stop: &'a Stop,
    say: &'a dyn Fn(String),
}

/// Progress goes to `say`.
pub async fn search(
    scenario: &Scenario,
    options: &Options,
    settings: &Settings,
    stop: &Stop,
    say: &dyn Fn(String),
) -> Result<Coverage> {
    let began = Instant::now();
    let subject = Subject::new(scenario, options, settings.from.as_deref(), settings.times)?;
    let inputs = stop.unless_requested(subject.inputs(settings)).await?;
    let folder = Folder::open(&settings.out)?;
    let new = Record::new(inputs, scenario.file.name.clone(), subject.variant().into(), settings.shard);
    let record = folder.resume_or(new, settings.anew)?;
    if let (Some(advice), Some(_)) = (subject.step_inputs().unknown, record.points) {
        return Err(Error::input(format!(
            "--out: the earlier search cannot go on, because the inputs of a step are unknown ({advice}); replace it with --anew"
        )));
    }
    say(format!("searching {}/{} from step {}", record.scenario, record.variant, subject.script.from + 1));
    let mut search =
        Search { subject, settings, folder, record, prefetch: Prefetch::default(), last_saved: began, stop, say };
    search.save()?;
    let searched = search.run(began).await;
    if search.record.points.is_some() {
        say(format!("{}\nreport: {}", summary::counts(&search.record), search.folder.summary().display()));
    }
    searched.map(|()| search.record.coverage())
}

impl Search<'_> {
    async fn run(&mut self, began: Instant) -> Result<()> {
        if self.record.points.is_none() {
            self.learn().await?;
        }
        let standard = Baseline { clean: Arc::new(self.folder.clean()?), heal: self.settings.times.heal };
        let all = self.record.trials.len();
        let with = |result: Tried| Vec::from_iter((0..all).filter(|index| self.record.trials[*index].result == result));
        for index in [with(Tried::Untried), with(Tried::Inconclusive)]
            .concat()
            .into_iter()
            .take(self.settings.limit.unwrap_or(all))
        {
            if self.settings.budget.is_some_and(|budget| began.elapsed() >= budget) {
                break;
            }
            let trial = self.record.trials[index].trial.clone();
            (self.say)(format!("[{}/{all}] {trial}", index + 1));
            let (result, note) = self.try_one(&trial, &standard).await?;
            let first_line = note.lines().next().unwrap_or_default();
            (self.say)(format!(
                "  {} in {:.0?} {first_line}",
                format!("{result:?}").to_lowercase(),
                self.last_saved.elapsed()
            ));
            self.record.trials[index] = Entry { trial, result, note };
            self.save()?;
        }

        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        self.record.seconds += std::mem::replace(&mut self.last_saved, Instant::now()).elapsed().as_secs_f64();
        self.folder.save(&self.record)
    }

    async fn play_watched(
        &mut self,
        name: &str,
        derived: Derived,
        fresh: bool,
        standard: Option<Baseline>,
    ) -> Result<(report::RunRecord, Notes)> {
        let dir = self.folder.run(name);
        let plan = self.subject.plan(&derived, &dir, fresh)?;
        let onlooker = Onlooker::new(derived.origins.clone(), self.subject.script.from, standard);
        let played = self.play(&plan, &dir, &onlooker, true).await;
        // After the run, which may have shown more of the file to be secret.
        self.subject.write(&derived, &dir.join(SCENARIO), "")?;
        Ok((played?, onlooker.take_notes()))
    }

    /// A failed step is in the record. Any other trouble ends the search.
    async fn play(
        &mut self,
        plan: &Plan,
        dir: &Path,
        driver: &dyn Driver,
        prefetches: bool,
    ) -> Result<report::RunRecord> {
        let mut reporter = Reporter::new(dir, Terminal::new(Style::Mute))?.with_redactor(self.subject.redactor.clone());
        let recording = reporter.begin(&plan.inputs.scenario.file.name, &plan.inputs.variant)?;
        let context =
            RunContext { events: recording.events.clone(), out: recording.dir.clone(), stop: self.stop.clone() };
        // A run that confirms a finding has other inputs, so it leaves the prefetched clusters to the next trial.
        let outcome = if prefetches {
            self.prefetch.run(plan, driver, &context, true).await
        } else {
            provision::run(plan, ClusterSource::of(plan), driver, &context).await
        };
        reporter.end(&recording)?;
        let record = reporter.record_of(&recording).clone();
        match outcome.error {
            None | Some(Error::Failed(_) | Error::Inconclusive(_)) => Ok(record),
            Some(Error::Input(_)) if record.steps.iter().any(|step| step.status == Status::Failed) => Ok(record),
            Some(Error::Interrupted) => Err(Error::Interrupted),
            Some(trouble) => {
                Err(trouble.within(format!("the search can go on once this is mended (see {})", dir.display())))
            }
        }
    }
}

fn plan_of(file: &Path, options: &Options) -> Result<Plan> {
    Ok(Plan::of(&Scenario::find(file)?, options)?.remove(0))
}
