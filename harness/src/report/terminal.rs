//! Live progress: a spinner on a terminal, plain lines anywhere else.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::record::{Record, rates};
use crate::error::Error;
use crate::events::{Event, NO_STACK, Status};
use crate::runner::Measurement;

const ROWS_PER_CLIENT: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Standard output, for `run`.
    Live,
    /// Standard error, for a command whose output is for a program.
    Aside,
    /// Through `println!`, which Rust's test runner captures.
    Captured,
    Silent,
}

pub struct Terminal {
    style: Style,
    spinner: ProgressBar,
}

impl Terminal {
    pub fn new(style: Style) -> Self {
        let live = matches!(style, Style::Live | Style::Aside)
            && std::io::stdout().is_terminal()
            && std::io::stderr().is_terminal();
        let look = ProgressStyle::with_template("  {spinner}    {elapsed:>7}  {wide_msg}")
            .unwrap_or(ProgressStyle::default_spinner());
        Self { style, spinner: if live { ProgressBar::new_spinner().with_style(look) } else { ProgressBar::hidden() } }
    }

    fn line(&self, text: &str) {
        // A closed pipe must not end a run that has clusters to remove.
        self.spinner.suspend(|| match self.style {
            Style::Live => drop(writeln!(std::io::stdout(), "{text}")),
            Style::Aside => drop(writeln!(std::io::stderr(), "{text}")),
            Style::Captured => println!("{text}"),
            Style::Silent => {}
        });
    }

    fn warn(&self, record: &Record, message: &str) {
        match self.style {
            Style::Live | Style::Aside => self.line(&format!("  warning: {message}")),
            // Past the test runner's capture, which would hide it just when the test passes.
            Style::Captured | Style::Silent => {
                // In one write, because tests run side by side.
                let line = format!("warning: {}: {message}\n", record.title());
                let _ = std::io::stderr().write_all(line.as_bytes());
            }
        }
    }

    fn busy(&self, with: &str) {
        self.spinner.reset();
        self.spinner.set_message(with.to_owned());
        if !self.spinner.is_hidden() {
            self.spinner.enable_steady_tick(Duration::from_millis(120));
        }
    }

    /// `record` has already taken `event`.
    pub fn show(&self, record: &Record, event: &Event) {
        match event {
            Event::RunStarted { stack, .. } if stack == NO_STACK => self.line(&record.title()),
            Event::RunStarted { stack, .. } => self.line(&format!("{} on stack {stack}", record.title())),
            Event::Progress { message } => {
                self.line(&format!("  {message}"));
                self.busy(message);
            }
            Event::Warning { message } => self.warn(record, message),
            Event::Booting { clusters, .. } => self.busy(&format!("booting {}", clusters.join(", "))),
            Event::ClusterReady { cluster, seconds } => {
                self.line(&format!("  ok   {seconds:6.1}s  cluster {cluster} is ready"))
            }
            Event::StepStarted { name, .. } => self.busy(name),
            Event::StepFinished { name, status: Status::Skipped, .. } => self.line(&format!("  skip          {name}")),
            Event::StepFinished { name, status, seconds, message } => {
                let mark = if *status == Status::Passed { "ok  " } else { "FAIL" };
                self.line(&format!("  {mark} {seconds:6.1}s  {name}"));
                message.lines().for_each(|line| self.line(&format!("                  {line}")));
            }
            Event::Measured(measurement) => {
                measurement_lines(measurement).iter().for_each(|line| self.line(&format!("  {line}")))
            }
            Event::Kept { run, clusters } => {
                self.line(&format!("  kept run {run}; remove it with: hubspoke down {run}"));
                for (name, kubeconfig) in clusters {
                    self.line(&format!(
                        "    {name}: kubectl --kubeconfig {} get pods -A",
                        shlex::try_quote(kubeconfig).unwrap_or_default()
                    ));
                }
            }
            Event::RunFinished { error, .. } => {
                self.spinner.finish_and_clear();
                record.overrides().iter().for_each(|line| self.line(&format!("  {line}")));
                // A step that failed has said why already.
                let told = record.steps.iter().any(|step| step.status == Status::Failed)
                    && matches!(error, Some(Error::Failed(_)));
                match error.as_ref().filter(|_| !told) {
                    Some(Error::Failed(message)) => {
                        self.line(&format!("  {}", message.lines().next().unwrap_or_default()))
                    }
                    Some(error) if self.style == Style::Live => drop(writeln!(std::io::stderr(), "error: {error}")),
                    Some(error) => self.line(&format!("error: {error}")),
                    None => {}
                }
                self.line(&format!("{}\n", headline(record)));
            }
            _ => {}
        }
    }

    pub fn summarize(&self, records: &[Record], dir: &Path) {
        if records.len() > 1 {
            rates(records).iter().for_each(|rate| self.line(&rate.to_string()));
        }
        self.line(&format!("report: {}", dir.join("report.html").display()));
    }
}

pub fn headline(record: &Record) -> String {
    let mark = if record.passed { "PASS" } else { "FAIL" };
    let expected = record
        .expected
        .filter(|expected| Some(*expected) != record.verdict)
        .map(|expected| format!(", expected {expected}"));
    let (title, outcome, expected) = (record.title(), record.outcome(), expected.unwrap_or_default());
    let warnings = match record.warnings.len() {
        0 => String::new(),
        1 => ", with 1 warning".into(),
        count => format!(", with {count} warnings"),
    };
    format!("{mark} {title}: {outcome}{expected} (stack {}, {:.0}s){warnings}", record.stack, record.seconds)
}

pub fn measurement_lines(measurement: &Measurement) -> Vec<String> {
    let Measurement { name, subjects, seconds, stages, bottleneck, stragglers, requests, throttled, notes, .. } =
        measurement;
    let time = |seconds: Option<f64>| seconds.map_or("-".into(), |seconds| format!("{seconds:.1}s"));
    let mut lines = vec![format!("measured {name}: {subjects} subjects over {seconds:.0}s")];
    if !stages.is_empty() {
        lines.push(format!(
            "  {:<24}{:>8}{:>8}{:>9}{:>9}{:>9}{:>12}",
            "stage", "reached", "waiting", "p50", "p95", "max", "per minute"
        ));
    }
    for stage in stages {
        let [p50, p95, max] = [stage.p50, stage.p95, stage.max].map(time);
        let rate = stage.per_minute.map_or("-".into(), |rate| format!("{rate:.1}"));
        let note = if bottleneck.as_ref() == Some(&stage.name) { " <- bottleneck" } else { "" };
        lines.push(format!(
            "  {:<24}{:>8}{:>8}{p50:>9}{p95:>9}{max:>9}{rate:>12}{note}",
            stage.name, stage.reached, stage.waiting
        ));
    }
    for straggler in stragglers.iter().take(3) {
        lines.push(match &straggler.waiting_for {
            Some(stage) => {
                format!("  straggler {} has waited {:.0}s for {stage}", straggler.subject, straggler.seconds)
            }
            None => format!("  straggler {} finished at {:.0}s", straggler.subject, straggler.seconds),
        });
    }
    for rate in measurement.requests_by_client(ROWS_PER_CLIENT).into_iter().flat_map(|(_, rates)| rates) {
        lines.push(format!("  {:>7.1}/s  {} {} {}", rate.per_second, rate.client, rate.verb, rate.resource));
    }
    lines.extend((!requests.is_empty()).then(|| format!("  {throttled} requests were answered with 429")));
    lines.extend(notes.iter().map(|note| format!("  note: {note}")));
    lines
}
