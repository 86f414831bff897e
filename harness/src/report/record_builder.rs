//! Builds a run's record from its events, whether they arrive live or are read from events.jsonl.

use std::collections::BTreeMap;

use super::record::{
    ClusterRecord, ConditionRecord, FiringRecord, LogLine, ProblemRecord, Restored, Reused, RunRecord, StepRecord,
};
use crate::error::{Error, ErrorKind};
use crate::events::{Event, RunStart, Status, StepId, TimedEvent, to_millis};
use crate::spec::Verdict;

const MAX_CONDITIONS: usize = 1000;
const MAX_PROBLEMS: usize = 500;
const MAX_FIRINGS_PER_RULE: usize = 500;
/// Beyond this many nested steps, only faults and failures are recorded. events.jsonl has all of them.
const MAX_INNER_STEPS: usize = 2000;
const UNFINISHED: &str = "the run's events end here: it was killed, or it is still running";

#[derive(Clone, Default)]
pub struct RecordBuilder {
    pub record: RunRecord,
    /// The titles of the top-level steps.
    planned: Vec<String>,
    has_judge: bool,
    booted_at: Option<f64>,
    /// Seconds from the boot to the latest event.
    now: f64,
    open_steps: BTreeMap<StepId, StepRecord>,
    firings_by_rule: BTreeMap<String, usize>,
    has_finished: bool,
}

impl RecordBuilder {
    /// `directory` is the name of the run's directory, which is next to the report.
    pub fn new(directory: String) -> Self {
        Self { record: RunRecord { directory, ..RunRecord::default() }, ..Self::default() }
    }

    pub fn add_event(&mut self, entry: &TimedEvent) {
        self.now = self.booted_at.map_or(0.0, |booted| to_millis(entry.at - booted));
        // The first release wrote no step IDs, and had events only for top-level steps.
        let id = entry.step.clone().unwrap_or_else(|| StepId::ROOT.child(self.record.steps.len() + 1));
        let (record, at) = (&mut self.record, self.now);
        match entry.event.clone() {
            Event::RunStarted(start) => self.start(*start),
            Event::StackUsed { stack } => record.stack = stack,
            Event::Reused { run, from, rewound } => record.reused = Some(Reused { run, from, rewound }),
            Event::Restored { checkpoint, saved_at } => record.restored = Some(Restored { checkpoint, saved_at }),
            Event::Booting { clusters, .. } => {
                self.booted_at.get_or_insert(entry.at);
                record.clusters =
                    clusters.into_iter().map(|name| ClusterRecord { name, ready_seconds: None }).collect();
            }
            Event::ClusterReady { cluster, seconds } => {
                if let Some(ready) = record.clusters.iter_mut().find(|one| one.name == cluster) {
                    ready.ready_seconds = Some(to_millis(seconds));
                }
            }
            Event::StepStarted { name, clusters, fault } => {
                self.open_steps.insert(id.clone(), StepRecord { clusters, fault, ..skipped_step(id, name, at) });
            }
            Event::StepFinished { name, status, seconds, message } => {
                let begun = self.open_steps.remove(&id).unwrap_or_else(|| skipped_step(id, name, at));
                self.add_step(StepRecord { status, seconds: to_millis(seconds), message, ..begun });
            }
            Event::ConditionChanged { cluster, object, condition, status, reason } => {
                if record.conditions.len() < MAX_CONDITIONS {
                    record.conditions.push(ConditionRecord { at, cluster, object, condition, status, reason });
                }
            }
            Event::RuleFired { rule, cluster, seconds_ago, request } => {
                let count = self.firings_by_rule.entry(rule.clone()).or_default();
                *count += 1;
                if *count <= MAX_FIRINGS_PER_RULE {
                    record.firings.push(FiringRecord { at: to_millis(at - seconds_ago), rule, cluster, request });
                }
            }
            Event::LogMatched { cluster, line } => {
                let line = LogLine { cluster, line };
                if !record.log_lines.contains(&line) {
                    record.log_lines.push(line);
                }
            }
            Event::Warning { message } => record.warnings.push(message),
            Event::Note { message } => record.notes.push(message),
            Event::Problem { cluster, message } => {
                if record.problems.len() < MAX_PROBLEMS {
                    record.problems.push(ProblemRecord { at, cluster, message });
                }
            }
            Event::ObjectChanged(change) => record.changes.push((to_millis(at - change.seconds_ago), *change)),
            Event::Measured(measurement) => record.measurements.push(*measurement),
            Event::Images { images } => record.images = images,
            Event::Evidence { files } => record.evidence.extend(files),
            Event::RunFinished { verdict, error, error_kind } => {
                self.finish(verdict, error.map(|message| Error::new(error_kind.unwrap_or(ErrorKind::Failed), message)));
            }
            Event::Progress { .. } | Event::Waiting { .. } | Event::Kept { .. } | Event::Unknown => {}
        }
    }

    /// Returns the record. A run without a final event has failed, whatever its judge decided.
    pub fn into_record(mut self) -> RunRecord {
        if !self.has_finished {
            for step in std::mem::take(&mut self.open_steps).into_values() {
                let seconds = to_millis(self.now - step.at);
                self.add_step(StepRecord { status: Status::Failed, seconds, message: UNFINISHED.into(), ..step });
            }
            let verdict = self.has_judge.then_some(Verdict::Inconclusive);
            self.finish(verdict, Some(Error::environment(UNFINISHED)));
        }
        self.record
    }

    fn start(&mut self, start: RunStart) {
        self.planned = start.steps;
        self.has_judge = start.has_judge || start.expected.is_some();
        self.record = RunRecord {
            scenario: start.scenario,
            about: start.about,
            source: start.source,
            variant: start.variant,
            stack: start.stack,
            started_at: start.time,
            params: start.params,
            expected: start.expected,
            command: start.command,
            ..std::mem::take(&mut self.record)
        };
    }

    fn add_step(&mut self, step: StepRecord) {
        let record = &mut self.record;
        if step.id.is_top() {
            record.steps.push(step);
        } else if record.inner_steps.len() < MAX_INNER_STEPS || step.fault || step.status == Status::Failed {
            record.inner_steps.push(step);
        } else {
            record.inner_steps_left_out += 1;
        }
    }

    fn finish(&mut self, verdict: Option<Verdict>, error: Option<Error>) {
        self.has_finished = true;
        let record = &mut self.record;
        for (number, name) in (1..).zip(std::mem::take(&mut self.planned)).skip(record.steps.len()) {
            let message = "the run ended before this step".into();
            record.steps.push(StepRecord { message, ..skipped_step(StepId::ROOT.child(number), name, self.now) });
        }
        record.inner_steps.sort_by(|one, other| one.at.total_cmp(&other.at).then_with(|| one.id.cmp(&other.id)));
        record.firings.sort_by(|one, other| one.at.total_cmp(&other.at));
        record.passed = error.is_none();
        record.verdict = verdict;
        record.seconds = self.now;
        record.message = error.as_ref().map(ToString::to_string);
        record.partial = record.origin().is_some();
        record.error_kind = error.as_ref().map(Error::kind);
        record.error = error;
    }
}

fn skipped_step(id: StepId, name: String, at: f64) -> StepRecord {
    let message = String::new();
    StepRecord { id, name, status: Status::Skipped, seconds: 0.0, message, at, clusters: Vec::new(), fault: false }
}
