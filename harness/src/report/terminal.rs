//! Prints the progress of a run, one line per result, with a spinner if the output is a terminal.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::RunRecord;
use super::measurement_text::measurement_lines;
use super::rates::rates;
use super::spinner::Spinner;
use super::waiting::{PrintedStates, one_line};
use crate::error::Error;
use crate::events::{Event, NO_STACK, Status, TimedEvent};
use crate::host::lock;

/// Where progress is printed, and how much of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Prints to stdout. Used by `hubspoke run`.
    Live,
    /// Prints to stdout for parallel runs: there is no spinner, and each line starts with its run's name.
    Interleaved,
    /// Prints to stderr, for a command whose stdout is read by a program.
    Stderr,
    /// Prints with `println!`, which Rust's test runner captures.
    Captured,
    /// Prints only warnings.
    WarningsOnly,
    /// Prints nothing.
    Mute,
}

pub struct Terminal {
    style: Style,
    spinner: Spinner,
    is_live: bool,
    prefix: String,
    printed_states: Mutex<PrintedStates>,
}

impl Terminal {
    pub fn new(style: Style) -> Self {
        let live = matches!(style, Style::Live | Style::Stderr)
            && std::io::stdout().is_terminal()
            && std::io::stderr().is_terminal();
        let (prefix, printed_states) = Default::default();
        Self { style, spinner: Spinner::new(live), is_live: live, prefix, printed_states }
    }

    pub fn for_run(self: &Arc<Self>, name: &str) -> Arc<Self> {
        match self.style {
            Style::Interleaved => Arc::new(Self { prefix: format!("[{name}] "), ..Self::new(self.style) }),
            _ => self.clone(),
        }
    }

    fn line(&self, text: &str) {
        let text = format!("{}{text}", self.prefix);
        self.spinner.suspend(|| {
            // A closed pipe must not end a run that has clusters to remove.
            let _ = match self.style {
                Style::Live | Style::Interleaved => writeln!(std::io::stdout(), "{text}"),
                Style::Stderr => writeln!(std::io::stderr(), "{text}"),
                Style::Captured => {
                    println!("{text}");
                    Ok(())
                }
                Style::WarningsOnly | Style::Mute => Ok(()),
            };
        });
    }

    fn warn(&self, record: &RunRecord, message: &str) {
        match self.style {
            Style::Live | Style::Interleaved | Style::Stderr => self.line(&format!("  warning: {message}")),
            Style::Mute => {}
            // Bypass the test runner's capture, which would hide the warning precisely when the test passes.
            Style::Captured | Style::WarningsOnly => {
                // Use a single write, because tests run in parallel.
                let line = format!("warning: {}: {message}\n", record.title());
                let _ = std::io::stderr().write_all(line.as_bytes());
            }
        }
    }

    /// Prints an event. `record` must already include it.
    pub fn show(&self, record: &RunRecord, entry: &TimedEvent) {
        let inner_step = entry.step.as_ref().filter(|id| !id.is_top());
        match &entry.event {
            Event::RunStarted(start) if start.stack == NO_STACK => self.line(&record.title()),
            Event::RunStarted(start) => self.line(&format!("{} on stack {}", record.title(), start.stack)),
            Event::Progress { message } => {
                self.line(&format!("  {message}"));
                self.spinner.set_activity(message);
            }
            Event::Warning { message } => self.warn(record, message),
            Event::Note { message } => self.line(&format!("  note: {message}")),
            Event::Problem { cluster, message } => self.line(&format!("  problem on {cluster}: {}", one_line(message))),
            Event::Waiting { state } if self.is_live => self.spinner.set_detail(&one_line(state)),
            Event::Waiting { state } => {
                if let Some(changes) = lock(&self.printed_states).changes(entry.step.as_ref(), state, entry.at) {
                    let step = entry.step.as_ref().map(|id| format!(" in step {id}")).unwrap_or_default();
                    self.line(&format!("  waiting{step}: {changes}"));
                }
            }
            Event::Booting { clusters, .. } => self.spinner.set_activity(&format!("booting {}", clusters.join(", "))),
            Event::ClusterReady { cluster, seconds } => {
                self.line(&format!("  ok   {seconds:6.1}s  cluster {cluster} is ready"));
            }
            Event::StepStarted { name, .. } => self.spinner.set_activity(name),
            Event::StepFinished { name, status, seconds, message } => match inner_step {
                None => self.step(name, *status, *seconds, message),
                // Print a nested step only if it injects a fault. The enclosing step reports any failure.
                Some(id) if record.inner_steps.last().is_some_and(|step| step.id == *id && step.fault) => {
                    self.step(&format!("  {id} {name}"), *status, *seconds, "");
                }
                Some(_) => {}
            },
            Event::Measured(measurement) => {
                for line in measurement_lines(measurement) {
                    self.line(&format!("  {line}"));
                }
            }
            Event::Kept { run, clusters, rewindable } => {
                self.line(&format!("  kept run {run}; remove it with: hubspoke down {run}"));
                if let Some(failed) = record.steps.iter().find(|step| step.status == Status::Failed) {
                    let rewind = if *rewindable { " --rewind" } else { "" };
                    self.line(&format!(
                        "    to retry from the failed step, add: --reuse {run} --from {}{rewind}",
                        failed.id
                    ));
                }
                for (name, kubeconfig) in clusters {
                    let kubeconfig = shlex::try_quote(kubeconfig).unwrap_or_default();
                    self.line(&format!("    {name}: kubectl --kubeconfig {kubeconfig} get pods -A"));
                }
            }
            Event::RunFinished { .. } => self.print_result(record),
            _ => {}
        }
    }

    fn step(&self, name: &str, status: Status, seconds: f64, message: &str) {
        let mark = match status {
            Status::Skipped => return self.line(&format!("  skip          {name}")),
            Status::Passed => "ok  ",
            Status::Failed => "FAIL",
        };
        self.line(&format!("  {mark} {seconds:6.1}s  {name}"));
        for line in message.lines() {
            self.line(&format!("                  {line}"));
        }
    }

    fn print_result(&self, record: &RunRecord) {
        self.spinner.clear();
        lock(&self.printed_states).clear();
        for line in record.overrides() {
            self.line(&format!("  {line}"));
        }
        let step_printed_the_error = record.steps.iter().any(|step| step.status == Status::Failed);
        match &record.error {
            None => {}
            Some(Error::Failed(_) | Error::Inconclusive(_)) if step_printed_the_error => {}
            Some(Error::Inconclusive(message)) => message.lines().for_each(|line| self.line(&format!("  {line}"))),
            Some(Error::Failed(message)) => self.line(&format!("  {}", message.lines().next().unwrap_or_default())),
            Some(error) if self.style == Style::Live => {
                let _ = writeln!(std::io::stderr(), "error: {error}");
            }
            Some(error) => self.line(&format!("error: {error}")),
        }
        self.line(&format!("{}\n", headline(record)));
    }

    pub fn summarize(&self, records: &[RunRecord], page: &Path) {
        if records.len() > 1 {
            for rate in rates(records) {
                self.line(&rate.to_string());
            }
        }
        self.line(&format!("report: {}", page.display()));
    }
}

pub fn headline(record: &RunRecord) -> String {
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
    let origin = record.origin().map(|origin| format!(", partial: {origin}")).unwrap_or_default();
    format!("{mark} {title}: {outcome}{expected} (stack {}, {:.0}s{origin}){warnings}", record.stack, record.seconds)
}
