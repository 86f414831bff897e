//! Turns the events of runs into terminal output, report.json, junit.xml, report.html and summary.md.
//!
//! Reports are derived from events alone, and never decide whether a run passed.

mod change_log;
mod charts;
pub mod compare;
mod cost_charts;
mod figures;
pub mod files;
mod html;
mod junit;
mod measurement_text;
pub mod merge;
mod rates;
mod record;
mod record_builder;
pub mod replay;
mod spinner;
pub mod stored;
mod terminal;
mod ticket;
mod timeline;
pub mod trend;
mod waiting;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;

pub use html::render_page;
pub use record::RunRecord;
pub use record_builder::RecordBuilder;
pub use terminal::headline;
pub use terminal::{Style, Terminal};

use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Redactor, TimedEvent};
use crate::host::lock;

/// The `format` of report.json.
const FORMAT: u32 = 1;
/// The name of the event log in a run's directory.
const EVENTS: &str = "events.jsonl";

/// Writes the reports for all the runs in one output directory.
pub struct Reporter {
    dir: PathBuf,
    records: Vec<RunRecord>,
    terminal: Arc<Terminal>,
    redactor: Redactor,
}

/// A run in progress, whose events are being recorded.
pub struct RunRecording {
    pub events: Emitter,
    pub dir: PathBuf,
    log: Arc<Mutex<EventLog>>,
    /// The index of the run in the reporter's records.
    index: usize,
}

/// Appends each event to events.jsonl, and adds it to the run's record.
struct EventLog {
    path: PathBuf,
    /// Unbuffered, so that no event is lost if the run is killed.
    file: File,
    builder: RecordBuilder,
    first_error: Option<Error>,
}

impl EventLog {
    fn add_event(&mut self, entry: &TimedEvent) {
        self.builder.add_event(entry);
        let written = self.file.write_all(format!("{}\n", json!(entry)).as_bytes());
        if self.first_error.is_none() {
            self.first_error = written.environment(format!("cannot write {}", self.path.display())).err();
        }
    }
}

impl Reporter {
    pub fn new(dir: &Path, terminal: Terminal) -> Result<Self> {
        std::fs::create_dir_all(dir).input(format!("--out: cannot create {}", dir.display()))?;
        files::check_no_user_file_is_replaced(dir)?;
        Ok(Self { dir: dir.into(), records: Vec::new(), terminal: Arc::new(terminal), redactor: Redactor::default() })
    }

    /// Shares `redactor` with this reporter's runs, which then redact the secrets that it knows and add their own.
    pub fn with_redactor(self, redactor: Redactor) -> Self {
        Self { redactor, ..self }
    }

    pub fn record_of(&self, recording: &RunRecording) -> &RunRecord {
        &self.records[recording.index]
    }

    /// The path of report.html.
    pub fn page(&self) -> PathBuf {
        self.dir.join("report.html")
    }

    /// Creates the directory for a new run, and starts recording its events.
    pub fn begin(&mut self, scenario: &str, variant: &str) -> Result<RunRecording> {
        let name = format!("{scenario}-{variant}-{}", hex::encode(rand::random::<[u8; 3]>()));
        let dir = self.dir.join(&name);
        let path = dir.join(EVENTS);
        let context = format!("cannot write {}", path.display());
        std::fs::create_dir(&dir).environment(&context)?;
        let file = File::create(&path).environment(&context)?;
        let mut builder = RecordBuilder::new(name);
        (builder.record.scenario, builder.record.variant) = (scenario.into(), variant.into());
        // Report the run as unfinished until it ends. If the process dies, the reports then do not show an earlier
        // pass.
        files::remove(&self.dir.join(files::TICKET))?;
        let index = self.records.len();
        self.add(vec![builder.clone().into_record()])?;
        let terminal = self.terminal.for_run(&format!("{} {variant}", index + 1));
        let log = Arc::new(Mutex::new(EventLog { path, file, builder, first_error: None }));
        let shared = log.clone();
        let events = Emitter::new(self.redactor.clone(), move |entry| {
            let mut log = lock(&shared);
            log.add_event(entry);
            terminal.show(&log.builder.record, entry);
        });
        Ok(RunRecording { events, dir, log, index })
    }

    /// Stores the finished run's record and rewrites the reports, so that they are complete after every run.
    pub fn end(&mut self, recording: &RunRecording) -> Result<()> {
        let log = lock(&recording.log);
        self.records[recording.index] = log.builder.clone().into_record();
        self.write_reports()?;
        log.first_error.clone().map_or(Ok(()), Err)
    }

    /// Adds the records of finished runs, and rewrites the reports.
    pub fn add(&mut self, records: Vec<RunRecord>) -> Result<()> {
        self.records.extend(records);
        self.write_reports()
    }

    fn write_reports(&self) -> Result<()> {
        let records = &self.records;
        let report = json!({"format": FORMAT, "runs": records, "rates": rates::rates(records)});
        self.write(stored::REPORT, &format!("{report:#}\n"))?;
        self.write("junit.xml", &junit::render(records)?)?;
        self.write("report.html", &html::render(records)?)?;
        self.write("summary.md", &ticket::summary(records))
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        files::write(&self.dir, name, |mut file| file.write_all(content.as_bytes()))
    }

    /// Packs ticket.tar.gz and prints the final summary.
    pub fn close(&self) -> Result<()> {
        if !self.records.is_empty() {
            ticket::pack(&self.dir, &self.records)?;
            self.terminal.summarize(&self.records, &self.page());
        }
        Ok(())
    }
}
