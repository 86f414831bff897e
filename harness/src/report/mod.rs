//! Terminal, JUnit, JSON and HTML. All of them are a fold over the run's events, and decide nothing.

mod charts;
pub mod compare;
pub mod files;
mod html;
mod junit;
mod rates;
mod record;
mod record_builder;
pub mod replay;
mod spinner;
mod terminal;
mod ticket;
mod timeline;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;

pub use record::RunRecord;
pub use record_builder::RecordBuilder;
pub use terminal::headline;
pub use terminal::{Style, Terminal};

use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Redactor, TimedEvent};
use crate::host::lock;

/// The `format` of report.json.
const FORMAT: u32 = 1;
/// In a run's directory.
const EVENTS: &str = "events.jsonl";

/// One output directory, and the runs that have gone into it.
pub struct Reporter {
    dir: PathBuf,
    records: Vec<RunRecord>,
    terminal: Arc<Terminal>,
    redactor: Redactor,
}

/// A run that is under way.
pub struct RunRecording {
    pub events: Emitter,
    pub dir: PathBuf,
    journal: Arc<Mutex<Journal>>,
    /// Its place among the reporter's records.
    index: usize,
}

/// Takes each event to the file and to the record.
struct Journal {
    path: PathBuf,
    /// Unbuffered, so that a killed run leaves all of it.
    file: File,
    fold: RecordBuilder,
    first_error: Option<Error>,
}

impl Journal {
    fn take(&mut self, entry: &TimedEvent) {
        self.fold.take(entry);
        let written = self.file.write_all(format!("{}\n", json!(entry)).as_bytes());
        if self.first_error.is_none() {
            self.first_error = written.environment(format!("cannot write {}", self.path.display())).err();
        }
    }
}

impl Reporter {
    pub fn new(dir: &Path, terminal: Terminal) -> Result<Self> {
        std::fs::create_dir_all(dir).input(format!("--out: cannot create {}", dir.display()))?;
        files::check_all_are_ours(dir)?;
        Ok(Self { dir: dir.into(), records: Vec::new(), terminal: Arc::new(terminal), redactor: Redactor::default() })
    }

    /// Its runs then hide all that `redactor` knows, and add to it.
    pub fn with_redactor(self, redactor: Redactor) -> Self {
        Self { redactor, ..self }
    }

    pub fn record_of(&self, recording: &RunRecording) -> &RunRecord {
        &self.records[recording.index]
    }

    pub fn page(&self) -> PathBuf {
        self.dir.join("report.html")
    }

    pub fn begin(&mut self, scenario: &str, variant: &str) -> Result<RunRecording> {
        let name = format!("{scenario}-{variant}-{}", hex::encode(rand::random::<[u8; 3]>()));
        let dir = self.dir.join(&name);
        let path = dir.join(EVENTS);
        let cannot = format!("cannot write {}", path.display());
        std::fs::create_dir(&dir).environment(&cannot)?;
        let file = File::create(&path).environment(&cannot)?;
        let mut fold = RecordBuilder::new(name);
        (fold.record.scenario, fold.record.variant) = (scenario.into(), variant.into());
        // Until it ends, the reports show it as cut short. If it dies, no earlier pass stands in its place.
        files::remove(&self.dir.join(files::TICKET))?;
        let index = self.records.len();
        self.add(vec![fold.clone().into_record()])?;
        let terminal = self.terminal.for_run(&format!("{} {variant}", index + 1));
        let journal = Arc::new(Mutex::new(Journal { path, file, fold, first_error: None }));
        let shared = journal.clone();
        let events = Emitter::new(self.redactor.clone(), move |entry| {
            let mut journal = lock(&shared);
            journal.take(entry);
            terminal.show(&journal.fold.record, entry);
        });
        Ok(RunRecording { events, dir, journal, index })
    }

    /// Writes the reports anew, so that they are whole after every run.
    pub fn end(&mut self, recording: &RunRecording) -> Result<()> {
        let journal = lock(&recording.journal);
        self.records[recording.index] = journal.fold.clone().into_record();
        self.write_reports()?;
        journal.first_error.clone().map_or(Ok(()), Err)
    }

    /// The same, for runs that are over.
    pub fn add(&mut self, records: Vec<RunRecord>) -> Result<()> {
        self.records.extend(records);
        self.write_reports()
    }

    fn write_reports(&self) -> Result<()> {
        let records = &self.records;
        let report = json!({"format": FORMAT, "runs": records, "rates": rates::rates(records)});
        self.write("report.json", &format!("{report:#}\n"))?;
        self.write("junit.xml", &junit::render(records)?)?;
        self.write("report.html", &html::render(records)?)?;
        self.write("summary.md", &ticket::summary(records))
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        files::write(&self.dir, name, |mut file| file.write_all(content.as_bytes()))
    }

    /// Packs the ticket and prints the closing lines.
    pub fn close(&self) -> Result<()> {
        if !self.records.is_empty() {
            ticket::pack(&self.dir, &self.records)?;
            self.terminal.summarize(&self.records, &self.page());
        }
        Ok(())
    }
}
