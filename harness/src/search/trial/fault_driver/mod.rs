//! Drives a run with one fault or with a sweep, and compares it with the clean runs between its steps.

mod overdue;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::time::{sleep, sleep_until};

pub use overdue::STEP_TIME;

use super::Job;
use super::recorder::{self, Recorded, Recorder};
use super::runs::RunSetup;
use super::sweep_rules::SweepRules;
use crate::cluster::proxy::FiredFault;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::plan::Plan;
use crate::provision::{Driver, LiveExecutor};
use crate::search::Times;
use crate::search::baseline::{Baseline, Observation};
use crate::search::oracles::{Containers, QUIET_PERIOD, StateDifference};
use crate::search::record::{Finding, subject_before};
use crate::search::schedule::Trial;
use crate::search::sweeps::why_suspect;
use crate::spec::SEARCH_RULE;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// After a fault has closed, the comparison waits this many seconds for the client's next writes.
const REACTION_SECONDS: f64 = 1.0;
/// Differences that a known finding or a suspect explains are not given the whole heal time, but only this long.
const SHORT_HEAL: Duration = Duration::from_secs(5);

pub struct FaultDriver<'a> {
    setup: &'a RunSetup<'a>,
    baseline: &'a Baseline,
    times: Times,
    ignore: &'a [regex::Regex],
    /// What earlier runs have shown not to be a symptom.
    ignored: BTreeSet<String>,
    /// The run's last comparison begins no earlier than this long after its first step.
    lasts: Duration,
    /// The trials, by the names of their rules.
    trials: BTreeMap<String, &'a Trial>,
    /// `None` if a trial runs alone.
    sweep: Option<SweepRules<'a>>,
    /// The run goes on until the comparison before the step with this index, even if its faults have ended earlier.
    runs_until: usize,
    /// The headlines of the findings that this run could duplicate.
    known_headlines: Vec<String>,
    recorder: Recorder,
    observed: Mutex<FaultObservations>,
}

#[derive(Clone, Copy)]
pub enum RunFaults<'a> {
    /// The scenario itself injects this trial's rule.
    Alone(&'a Trial),
    Sweep(&'a [Trial]),
    None {
        lasts: Duration,
    },
}

#[derive(Default)]
pub struct FaultObservations {
    /// The steps before which the state matched that of the clean runs, each with the time.
    pub matched: Vec<(usize, f64)>,
    /// The differences that lasted before the step with this index.
    pub lasting: Option<(usize, Vec<StateDifference>)>,
    /// The index of the comparison at which the run ended, if its differences have turned out to come from a timer.
    pub ended_at_a_timer: Option<usize>,
    /// Whether the first fault fired only during the comparison that found the `lasting` differences.
    pub has_fired_late: bool,
    /// The index of the comparison that the run has reached, or was heading for.
    pub reached: usize,
    /// Set if a step has failed, unless the clusters could not be read.
    pub at_failure: Option<Vec<StateDifference>>,
    /// The differences that have lasted before any fault, each with the index of its comparison.
    pub without_a_fault: Vec<(usize, StateDifference)>,
    /// Whether a step was given up before its time limit.
    pub is_overdue: bool,
    /// Whether steps were left out at the end.
    pub has_ended_early: bool,
    first_containers: Option<Containers>,
    /// The index of the first step that the run has not skipped.
    pub first_step: usize,
}

impl FaultObservations {
    /// Whether a timer has ended the run before the comparison with this index. The next run will pass that timer.
    pub fn was_cut_short_before(&self, comparison: usize) -> bool {
        self.ended_at_a_timer.is_some_and(|step| step < comparison)
    }
}

#[derive(PartialEq)]
enum Next {
    GoOn,
    End,
}

#[async_trait]
impl Driver for FaultDriver<'_> {
    async fn drive(&self, executor: &LiveExecutor, plan: &Plan) -> Result<()> {
        match &self.sweep {
            None => self.run_steps(executor, plan).await,
            Some(sweep) => tokio::select! {
                result = self.run_steps(executor, plan) => result,
                error = sweep.kill_clients(executor.backend().env()) => error,
            },
        }
    }
}

impl<'a> FaultDriver<'a> {
    pub fn new(job: &Job<'a>, setup: &'a RunSetup<'a>, faults: RunFaults<'a>, runs_until: usize) -> Result<Self> {
        let (settings, record) = (job.search.settings, job.search.record.borrow());
        let (trials, sweep, known): (_, _, Vec<&Finding>) = match faults {
            RunFaults::Alone(trial) => {
                ([(SEARCH_RULE.into(), trial)].into(), None, record.findings_of_client(trial).collect())
            }
            RunFaults::Sweep(trials) => (
                trials.iter().map(|trial| (trial.sweep_rule_name(), trial)).collect(),
                Some(SweepRules::new(trials, settings.times)?),
                record.findings.iter().collect(),
            ),
            RunFaults::None { .. } => Default::default(),
        };
        Ok(Self {
            setup,
            baseline: job.baseline,
            times: settings.times,
            ignore: &settings.ignore,
            ignored: record.ignored.iter().chain(record.seen_without_a_fault()).cloned().collect(),
            lasts: if let RunFaults::None { lasts } = faults { lasts } else { Duration::ZERO },
            trials,
            sweep,
            runs_until,
            known_headlines: known.iter().map(|finding| finding.symptom.headline()).collect(),
            recorder: Recorder::default(),
            observed: Mutex::default(),
        })
    }

    pub fn into_observations(self) -> (Recorded, FaultObservations) {
        let mut recorded = std::mem::take(&mut *self.recorder.recorded());
        // If no process was killed, the client's next request does not show a restart.
        for rule in self.sweep.iter().flat_map(|sweep| lock(&sweep.failed_kills).clone()) {
            recorded.fired.entry(rule).and_modify(|fault| fault.reacted_at = None);
        }
        (recorded, std::mem::take(&mut lock(&self.observed)))
    }

    async fn run_steps(&self, executor: &LiveExecutor, plan: &Plan) -> Result<()> {
        let RunSetup { target, clock, .. } = self.setup;
        let began = Instant::now();
        let mut next_comparison = self.baseline.comparison_after(target.generator.from);
        for step in executor.remaining(plan) {
            if let Some(own) = self.setup.searched_step_at(step) {
                next_comparison = self.baseline.comparison_after(own);
                if own == self.runs_until {
                    clock.compare(sleep_until((began + self.lasts).into())).await;
                }
                if clock.compare(self.before_step(own, executor)).await? == Next::End {
                    lock(&self.observed).has_ended_early = true;
                    return Ok(());
                }
            }
            lock(&self.observed).reached = next_comparison;
            let result = self.run_unless_overdue(step, next_comparison, executor).await;
            if let Err(Error::Failed(_) | Error::Inconclusive(_)) = result {
                match self.differences(next_comparison, executor).await {
                    Ok(differences) => lock(&self.observed).at_failure = Some(differences),
                    // The step's failure is a symptom even without the comparison.
                    Err(error) => executor.events().warn(format!("cannot compare with the clean runs: {error}")),
                }
            }
            result?;
        }
        clock.compare(sleep_until((began + self.lasts).into())).await;
        clock.compare(self.compare(target.step_count(), executor)).await.map(drop)
    }

    async fn before_step(&self, step: usize, executor: &LiveExecutor) -> Result<Next> {
        let (target, env) = (self.setup.target, executor.backend().env());
        let is_compared = self.baseline.comparisons.contains_key(&step);
        if lock(&self.observed).first_containers.is_none() {
            let containers = recorder::containers(env).await?;
            let mut observed = lock(&self.observed);
            (observed.first_containers, observed.first_step) = (Some(containers), step);
        } else if is_compared && self.compare(step, executor).await? == Next::End {
            return Ok(Next::End);
        }
        let is_clean = self.trials.values().all(|trial| trial.step_index() >= step);
        if is_clean && target.can_start_at(step, is_compared) {
            self.setup.record_state(step, executor).await;
        }
        // The scenario's own timing stays as it is wherever nothing has to be read or injected.
        let counts_anew = is_compared || target.changes_clusters(step);
        if counts_anew || self.trials.values().any(|trial| trial.step_index() == step) {
            self.recorder.begin_step(step, counts_anew, env).await?;
        }
        if let Some(sweep) = &self.sweep {
            sweep.before_step(step, &target.generator, env).await?;
        }
        Ok(Next::GoOn)
    }

    /// Waits until the state is that of the clean runs before `step`, or until the heal time has passed.
    async fn compare(&self, step: usize, executor: &LiveExecutor) -> Result<Next> {
        let env = executor.backend().env();
        self.recorder.read_journals(env).await?;
        // A watch that is held, or a client that is down, may race with the next step. Waiting would hide that bug.
        let precedes_a_change = self.baseline.comparisons.get(&step).is_some_and(|one| one.precedes_a_change);
        let ends_a_rule = |trial: &&Trial| self.setup.target.generator.ends_rules(step, &trial.point.series.cluster);
        if precedes_a_change
            && !self.trials.values().any(ends_a_rule)
            && self.any_fault(|trial, fault| fault.closed_at.is_none() && !trial.fault.fails_a_request())
        {
            return Ok(Next::GoOn);
        }
        let had_fired = self.any_fault(|_, _| true);
        let differences = self.lasting_differences(step, executor).await?;
        let has_fired = self.any_fault(|_, _| true);
        if !differences.is_empty() && self.baseline.are_pending(step, &differences) {
            return Ok(Next::GoOn);
        }
        if has_fired && !differences.is_empty() {
            let mut observed = lock(&self.observed);
            (observed.lasting, observed.has_fired_late) = (Some((step, differences)), !had_fired);
            return Ok(Next::End);
        }
        if let Some(sweep) = &self.sweep {
            sweep.drop_unfired(env).await?;
        }
        let mut observed = lock(&self.observed);
        observed.without_a_fault.extend(differences.into_iter().map(|difference| (step, difference)));
        observed.matched.push((step, self.recorder.recorded().time));
        let is_over = self.trials.values().all(|trial| trial.step_index() < step)
            && (has_fired || !self.trials.contains_key(SEARCH_RULE));
        Ok(if is_over && step >= self.runs_until { Next::End } else { Next::GoOn })
    }

    async fn lasting_differences(&self, step: usize, executor: &LiveExecutor) -> Result<Vec<StateDifference>> {
        let (began, mut calm_since) = (Instant::now(), Instant::now());
        loop {
            if self.has_an_open_or_recent_fault() {
                sleep(POLL_INTERVAL).await;
                self.recorder.read_journals(executor.backend().env()).await?;
                calm_since = Instant::now();
                continue;
            }
            let differences = self.differences(step, executor).await?;
            let is_short = self.any_fault(|_, _| true) && self.are_explained(&differences);
            let heal = if is_short { SHORT_HEAL.min(self.times.heal) } else { self.times.heal };
            let is_decided =
                if differences.is_empty() { !self.may_still_fire(step, began) } else { calm_since.elapsed() >= heal };
            // Another fault of the sweep may have fired while the objects were listed.
            if is_decided && !self.has_an_open_or_recent_fault() {
                return Ok(differences);
            }
            sleep((calm_since.elapsed() / 10).min(heal.saturating_sub(calm_since.elapsed())).max(POLL_INTERVAL)).await;
        }
    }

    async fn differences(&self, step: usize, executor: &LiveExecutor) -> Result<Vec<StateDifference>> {
        let env = executor.backend().env();
        let (containers, mut state) =
            tokio::try_join!(recorder::containers(env), self.recorder.state(env, &executor.events().redactor))?;
        let (recorded, observed) = (self.recorder.recorded(), lock(&self.observed));
        if let Some(start) = self.baseline.comparisons.get(&observed.first_step) {
            state.add_creations_of(&start.state);
        }
        let kills = self.faults(&recorded).filter(|(trial, _)| trial.fault.kills()).count() as u64;
        let first_containers = observed.first_containers.as_ref().unwrap_or(&containers).clone();
        let seen =
            Observation { state, containers, first_containers, kills, trace: &recorded.trace, time: recorded.time };
        let mut differences = self.baseline.differences(step, &seen, self.times.heal);
        differences.retain(|difference| {
            let (subject, value) = (&difference.subject, difference.with_value());
            let names = [subject.clone(), subject_before(step, subject), subject_before(step, &value)];
            !names.iter().any(|name| self.ignored.contains(name))
                && !self.ignore.iter().any(|pattern| pattern.is_match(subject))
                && (self.trials.is_empty()
                    || !observed.without_a_fault.iter().any(|(_, earlier)| earlier.with_value() == value))
        });
        Ok(differences)
    }

    fn faults<'r>(&'r self, recorded: &'r Recorded) -> impl Iterator<Item = (&'r Trial, &'r FiredFault)> {
        self.trials.iter().filter_map(|(rule, trial)| Some((*trial, recorded.fired.get(rule)?)))
    }

    fn any_fault(&self, is_wanted: impl Fn(&Trial, &FiredFault) -> bool) -> bool {
        self.faults(&self.recorder.recorded()).any(|(trial, fault)| is_wanted(trial, fault))
    }

    fn has_an_open_or_recent_fault(&self) -> bool {
        let now = self.recorder.recorded().time;
        self.any_fault(|_, fault| fault.closed_at.is_none_or(|closed| now < closed + REACTION_SECONDS))
    }

    /// A point may come after the last change, for as long as the clean runs waited. That is only worth waiting for
    /// if the steps since the previous comparison have had no fault.
    fn may_still_fire(&self, step: usize, waiting_since: Instant) -> bool {
        let is_due = |trial: &Trial| self.baseline.comparison_after(trial.step_index()) == step;
        let limit = if self.sweep.is_none() { QUIET_PERIOD } else { QUIET_PERIOD / 3 };
        self.trials.values().any(|trial| is_due(trial))
            && !self.any_fault(|trial, _| is_due(trial))
            && waiting_since.elapsed() < limit
    }

    fn are_explained(&self, differences: &[StateDifference]) -> bool {
        let recorded = self.recorder.recorded();
        let since = lock(&self.observed).matched.last().map_or(0.0, |(_, time)| *time);
        let is_a_suspect = |(trial, fault): (&Trial, &FiredFault)| {
            fault.time > since && why_suspect(trial, fault, &recorded.fired, &recorded.trace, self.baseline).is_some()
        };
        differences.first().is_some_and(|first| self.known_headlines.contains(&first.headline()))
            || self.sweep.is_some() && self.faults(&recorded).any(is_a_suspect)
    }
}
