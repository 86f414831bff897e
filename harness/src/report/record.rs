//! A run as report.json has it.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::error::Error;
use crate::events::{Event, ImageRecord, Status};
use crate::runner::Measurement;
use crate::spec::Verdict;

const MAX_CONDITIONS: usize = 1000;
/// Of one image in one line; report.json has them all.
const WORKLOADS_SHOWN: usize = 8;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub scenario: String,
    pub variant: String,
    pub stack: String,
    pub about: String,
    pub source: Option<String>,
    pub params: Map<String, Value>,
    pub images: Vec<ImageRecord>,
    pub passed: bool,
    pub verdict: Option<Verdict>,
    pub expected: Option<Verdict>,
    pub message: Option<String>,
    /// Reasons to doubt a pass.
    pub warnings: Vec<String>,
    /// From the start of the boot; the wait for images and for a slot is left out.
    pub seconds: f64,
    pub clusters: Vec<ClusterRecord>,
    pub steps: Vec<StepRecord>,
    pub conditions: Vec<ConditionRecord>,
    pub log_lines: Vec<LogLine>,
    pub measurements: Vec<Measurement>,
    pub command: String,
    /// Of its events and evidence, beside the report.
    pub directory: String,
    pub evidence: Vec<String>,
    #[serde(skip)]
    pub error: Option<Error>,
    #[serde(skip)]
    planned: Vec<String>,
    #[serde(skip)]
    booted_at: Option<f64>,
    #[serde(skip)]
    current: (Vec<String>, bool),
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRecord {
    pub name: String,
    pub ready_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepRecord {
    pub name: String,
    pub status: Status,
    pub seconds: f64,
    pub message: String,
    pub at: f64,
    pub clusters: Vec<String>,
    pub fault: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct ConditionRecord {
    pub at: f64,
    pub cluster: String,
    pub object: String,
    pub condition: String,
    pub status: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LogLine {
    pub cluster: String,
    pub line: String,
}

fn rounded(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

impl Record {
    pub fn new(directory: String, command: String) -> Self {
        Self { directory, command, ..Default::default() }
    }

    pub fn title(&self) -> String {
        format!("{}/{}", self.scenario, self.variant)
    }

    /// The verdict, or for a run without a judge whether it passed.
    pub fn outcome(&self) -> String {
        self.verdict.map_or_else(|| if self.passed { "passed" } else { "failed" }.into(), |verdict| verdict.to_string())
    }

    /// A line for each override, which says where it ran.
    pub fn overrides(&self) -> Vec<String> {
        let line = |image: &ImageRecord| {
            let shown = image.ran_in.iter().take(WORKLOADS_SHOWN);
            let shown: Vec<String> =
                shown.map(|workload| format!("{} on {}", workload.name, workload.cluster)).collect();
            let places = match image.ran_in.len() - shown.len() {
                _ if shown.is_empty() => "never ran".into(),
                0 => format!("ran in {}", shown.join(", ")),
                more => format!("ran in {} and {more} more", shown.join(", ")),
            };
            format!("image {}={} {places}", image.name, image.source)
        };
        self.images.iter().filter(|image| image.overridden).map(line).collect()
    }

    pub fn take(&mut self, at: f64, event: &Event) {
        let since_boot = rounded(self.booted_at.map_or(0.0, |booted| at - booted));
        match event.clone() {
            Event::RunStarted { scenario, about, source, variant, stack, params, expected, steps } => {
                *self = Self {
                    scenario,
                    about,
                    source,
                    variant,
                    stack,
                    params,
                    expected,
                    planned: steps,
                    ..std::mem::take(self)
                };
            }
            Event::StackUsed { stack } => self.stack = stack,
            Event::Booting { clusters, .. } => {
                self.booted_at = Some(at);
                self.clusters = clusters.into_iter().map(|name| ClusterRecord { name, ready_seconds: None }).collect();
            }
            Event::ClusterReady { cluster, seconds } => {
                self.clusters
                    .iter_mut()
                    .filter(|one| one.name == cluster)
                    .for_each(|one| one.ready_seconds = Some(rounded(seconds)));
            }
            Event::StepStarted { clusters, fault, .. } => self.current = (clusters, fault),
            Event::StepFinished { name, status, seconds, message } => {
                let (clusters, fault) = std::mem::take(&mut self.current);
                let at = rounded(since_boot - seconds);
                self.steps.push(StepRecord { name, status, seconds: rounded(seconds), message, at, clusters, fault });
            }
            Event::ConditionChanged { cluster, object, condition, status, reason }
                if self.conditions.len() < MAX_CONDITIONS =>
            {
                self.conditions.push(ConditionRecord { at: since_boot, cluster, object, condition, status, reason });
            }
            Event::LogMatched { cluster, line } => {
                let line = LogLine { cluster, line };
                if !self.log_lines.contains(&line) {
                    self.log_lines.push(line);
                }
            }
            Event::Warning { message } => self.warnings.push(message),
            Event::Measured(measurement) => self.measurements.push(*measurement),
            Event::Images { images } => self.images = images,
            Event::Evidence { files } => self.evidence.extend(files),
            Event::RunFinished { verdict, error } => {
                for name in std::mem::take(&mut self.planned).into_iter().skip(self.steps.len()) {
                    let (status, message) = (Status::Skipped, "the run ended before it".into());
                    self.steps.push(StepRecord {
                        name,
                        status,
                        message,
                        seconds: 0.0,
                        at: since_boot,
                        clusters: Vec::new(),
                        fault: false,
                    });
                }
                (self.passed, self.verdict, self.seconds) = (error.is_none(), verdict, since_boot);
                (self.message, self.error) = (error.as_ref().map(ToString::to_string), error);
            }
            Event::ConditionChanged { .. } | Event::Progress { .. } | Event::Kept { .. } => {}
        }
    }
}

/// How the repeats of one variant came out.
#[derive(Default, Serialize)]
pub struct Rate {
    pub scenario: String,
    pub variant: String,
    pub runs: usize,
    pub passed: usize,
    pub reproduced: usize,
    pub healthy: usize,
    pub inconclusive: usize,
}

pub fn rates(records: &[Record]) -> Vec<Rate> {
    let mut rates: IndexMap<String, Rate> = IndexMap::new();
    for record in records {
        let new = || Rate { scenario: record.scenario.clone(), variant: record.variant.clone(), ..Default::default() };
        let rate = rates.entry(record.title()).or_insert_with(new);
        rate.runs += 1;
        rate.passed += usize::from(record.passed);
        match record.verdict {
            Some(Verdict::Reproduced) => rate.reproduced += 1,
            Some(Verdict::Healthy) => rate.healthy += 1,
            Some(Verdict::Inconclusive) => rate.inconclusive += 1,
            None => {}
        }
    }
    rates.into_values().collect()
}

impl std::fmt::Display for Rate {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { scenario, variant, runs, passed, reproduced, healthy, inconclusive } = self;
        write!(out, "{scenario}/{variant}: {passed} of {runs} passed")?;
        if reproduced + healthy + inconclusive == 0 {
            return Ok(());
        }
        let percent = 100 * reproduced / runs;
        write!(out, "; reproduced {reproduced} of {runs} ({percent}%), healthy {healthy}, inconclusive {inconclusive}")
    }
}
