//! The one stream that every report is made from.

mod redact;

pub use redact::Redactor;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::host::lock;
use crate::plan::Plan;
use crate::runner::Measurement;
use crate::spec::Verdict;

/// In characters. A longer line keeps `LINE_START` of its start, and fills the rest with its end.
const MAX_LINE: usize = 1000;
const LINE_START: usize = 400;
const CUT: &str = " […] ";

/// Stands for the stack of a run that uses none.
pub const NO_STACK: &str = "none";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageRecord {
    pub name: String,
    /// The reference, archive or binary that it came from.
    pub source: String,
    pub digest: String,
    /// Whether a container was seen to start from it.
    pub ran: bool,
    pub ran_in: Vec<Workload>,
    /// Whether it came from `--image`.
    pub overridden: bool,
}

/// What a container belonged to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Workload {
    pub cluster: String,
    /// Such as `Deployment shop/cart`.
    #[serde(rename = "workload")]
    pub name: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    RunStarted {
        scenario: String,
        about: String,
        source: Option<String>,
        variant: String,
        stack: String,
        params: Map<String, Value>,
        expected: Option<Verdict>,
        steps: Vec<String>,
    },
    /// A step of a Rust test uses the stack, which nothing could tell at the start.
    StackUsed {
        stack: String,
    },
    Progress {
        message: String,
    },
    /// A reason to doubt a pass.
    Warning {
        message: String,
    },
    /// Images and a slot are there; the run's own time starts.
    Booting {
        run: String,
        clusters: Vec<String>,
    },
    ClusterReady {
        cluster: String,
        seconds: f64,
    },
    StepStarted {
        name: String,
        clusters: Vec<String>,
        fault: bool,
    },
    StepFinished {
        name: String,
        status: Status,
        seconds: f64,
        message: String,
    },
    ConditionChanged {
        cluster: String,
        object: String,
        condition: String,
        status: String,
        reason: String,
    },
    LogMatched {
        cluster: String,
        line: String,
    },
    Measured(Box<Measurement>),
    Images {
        images: Vec<ImageRecord>,
    },
    /// Paths are relative to the run's directory.
    Evidence {
        files: Vec<String>,
    },
    /// Each cluster's name and kubeconfig.
    Kept {
        run: String,
        clusters: Vec<(String, String)>,
    },
    RunFinished {
        verdict: Option<Verdict>,
        #[serde(serialize_with = "as_text")]
        error: Option<Error>,
    },
}

fn as_text<S: serde::Serializer>(error: &Option<Error>, serializer: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(ToString::to_string).serialize(serializer)
}

/// Cuts out the middle: a server's error quotes the object first, and gives the cause last.
fn shorten(line: &str) -> String {
    let length = line.chars().count();
    if length <= MAX_LINE {
        return line.into();
    }
    let end_length = MAX_LINE - LINE_START - CUT.chars().count();
    let start: String = line.chars().take(LINE_START).collect();
    let end: String = line.chars().skip(length - end_length).collect();
    format!("{start}{CUT}{end}")
}

type Sink = dyn Fn(f64, &Event) + Send + Sync;

/// Every event passes through here, so no consumer ever sees a secret or a control character.
#[derive(Clone)]
pub struct Emitter {
    sink: Arc<Sink>,
    began: Instant,
    warnings: Arc<Mutex<IndexSet<String>>>,
    pub redactor: Redactor,
}

impl Emitter {
    /// `sink` gets the seconds since now with each event.
    pub fn new(redactor: Redactor, sink: impl Fn(f64, &Event) + Send + Sync + 'static) -> Self {
        Self { sink: Arc::new(sink), began: Instant::now(), warnings: Arc::default(), redactor }
    }

    pub fn emit(&self, mut event: Event) {
        let texts: Vec<&mut String> = match &mut event {
            Event::RunStarted { about, source, steps, .. } => steps.iter_mut().chain([about]).chain(source).collect(),
            Event::Progress { message: text }
            | Event::Warning { message: text }
            | Event::StepStarted { name: text, .. }
            | Event::LogMatched { line: text, .. } => vec![text],
            Event::StepFinished { name, message, .. } => vec![name, message],
            Event::ConditionChanged { object, condition, status, reason, .. } => {
                vec![object, condition, status, reason]
            }
            Event::Images { images } => {
                images.iter_mut().flat_map(|image| &mut image.ran_in).map(|workload| &mut workload.name).collect()
            }
            Event::Measured(measurement) => measurement.texts(),
            Event::RunFinished {
                error: Some(Error::Input(text) | Error::Environment(text) | Error::Failed(text)),
                ..
            } => vec![text],
            _ => Vec::new(),
        };
        for text in texts {
            *text = self.clean(text);
        }
        // A step in a `repeat` gives the same warning in each round.
        if let Event::Warning { message } = &event
            && !lock(&self.warnings).insert(message.clone())
        {
            return;
        }
        (self.sink)(self.began.elapsed().as_secs_f64(), &event);
    }

    /// Redacts first: a secret that is cut in two is no longer recognised.
    fn clean(&self, text: &str) -> String {
        let line = |line: &str| {
            let visible = |c: char| match c.is_control() && c != '\t' || matches!(c, '\u{fffe}' | '\u{ffff}') {
                true => c.escape_default().to_string(),
                false => c.to_string(),
            };
            shorten(line).chars().map(visible).collect::<String>()
        };
        self.redactor.text(text).split('\n').map(line).collect::<Vec<_>>().join("\n")
    }

    pub fn clean_error(&self, error: Error) -> Error {
        match error {
            Error::Input(text) => Error::Input(self.clean(&text)),
            Error::Environment(text) => Error::Environment(self.clean(&text)),
            Error::Failed(text) => Error::Failed(self.clean(&text)),
            Error::Interrupted => Error::Interrupted,
        }
    }

    pub fn progress(&self, message: String) {
        self.emit(Event::Progress { message });
    }

    pub fn warn(&self, message: String) {
        self.emit(Event::Warning { message });
    }

    /// With `strict`, fails if there has been a warning.
    pub fn check_warnings(&self, strict: bool) -> Result<()> {
        let warnings = Vec::from_iter(lock(&self.warnings).clone());
        if !strict || warnings.is_empty() {
            return Ok(());
        }
        let advice = "--strict makes a warning fail the run; remove its cause, or run without --strict";
        Err(Error::Failed(format!("{advice}\n{}", warnings.join("\n"))))
    }

    pub fn announce(&self, plan: &Plan) {
        self.redactor.learn_plan(plan);
        let mut params = Value::Object(plan.params_as_written());
        self.redactor.value(&mut params);
        self.emit(Event::RunStarted {
            scenario: plan.scenario.file.name.clone(),
            about: plan.scenario.file.about.clone(),
            source: plan.scenario.file.source.clone(),
            variant: plan.variant.clone(),
            stack: if plan.needs.uses_stack { plan.stack_label() } else { NO_STACK.into() },
            params: params.as_object().cloned().unwrap_or_default(),
            expected: plan.expect,
            steps: plan.needs.titles.clone(),
        });
        for warning in &plan.needs.warnings {
            self.warn(warning.clone());
        }
    }

    /// A run that has a judge and did not get through it is inconclusive.
    pub fn conclude(&self, plan: &Plan, verdict: Option<Verdict>, result: Result<()>) {
        let verdict = verdict.or(plan.needs.has_judge.then_some(Verdict::Inconclusive));
        self.emit(Event::RunFinished { verdict, error: result.err() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn emitter() -> Emitter {
        Emitter::new(Redactor::default(), |_, _| {})
    }

    #[test]
    fn a_long_line_keeps_its_start_and_its_end() {
        let cleaned = emitter().clean(&format!("cannot apply {}: field is immutable\nnext", "é".repeat(5000)));
        let (first, second) = cleaned.split_once('\n').unwrap();
        assert!(first.starts_with("cannot apply é") && first.ends_with("é: field is immutable"), "{first}");
        assert_eq!((first.chars().count(), first.matches(CUT).count(), second), (MAX_LINE, 1, "next"));
        assert_eq!(emitter().clean(&cleaned), cleaned, "what fits is left alone");
    }

    #[test]
    fn a_warning_is_given_once_and_fails_only_a_strict_run() {
        let (sender, given) = std::sync::mpsc::channel();
        let events = Emitter::new(Redactor::default(), move |at, _| sender.send(at).unwrap());
        assert_eq!(events.check_warnings(true), Ok(()));
        for message in ["one", "other", "one"] {
            events.clone().warn(message.into());
        }
        assert_eq!(given.try_iter().count(), 2);
        assert_eq!(events.check_warnings(false), Ok(()));
        assert!(matches!(events.check_warnings(true), Err(Error::Failed(text)) if text.ends_with("\none\nother")));
    }

    #[test]
    fn a_cut_leaves_no_part_of_a_secret() {
        let (events, secret) = (emitter(), "ZZ".repeat(20));
        events.redactor.learn(&serde_json::json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"a": secret}}));
        let padding = |length: usize| ".".repeat(length);
        let across_both_cuts =
            [padding(LINE_START - 20), padding(2000), padding(MAX_LINE - LINE_START - 20)].join(&secret);
        let cleaned = events.clean(&across_both_cuts);
        assert!(cleaned.contains(CUT) && !cleaned.contains('Z'), "{cleaned}");
    }
}
