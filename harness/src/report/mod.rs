//! Terminal, JUnit, JSON and HTML. All of them are made from the run's events and nothing else.

mod charts;
pub mod compare;
mod html;
mod junit;
mod record;
mod terminal;
mod ticket;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;

pub use record::Record;
pub use terminal::{Style, Terminal};

use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Redactor};
use crate::host::lock;
use crate::plan::Plan;

/// The `format` of report.json.
const FORMAT: u32 = 1;

/// One output directory, and the runs that have gone into it.
pub struct Reporter {
    pub dir: PathBuf,
    pub records: Vec<Record>,
    terminal: Arc<Terminal>,
    redactor: Redactor,
}

/// A run that is under way.
pub struct Recording {
    pub events: Emitter,
    pub dir: PathBuf,
    state: Arc<Mutex<(Record, Option<Error>)>>,
}

impl Reporter {
    pub fn new(dir: &Path, terminal: Terminal) -> Result<Self> {
        std::fs::create_dir_all(dir).input(format!("--out: cannot create {}", dir.display()))?;
        Ok(Self { dir: dir.into(), records: Vec::new(), terminal: Arc::new(terminal), redactor: Redactor::default() })
    }

    /// `command` is what reruns it.
    pub fn begin(&self, plan: &Plan, command: &[String]) -> Result<Recording> {
        let name = format!("{}-{}-{}", plan.scenario.file.name, plan.variant, hex::encode(rand::random::<[u8; 3]>()));
        let dir = self.dir.join(&name);
        let path = dir.join("events.jsonl");
        let log = std::fs::create_dir(&dir)
            .and_then(|()| File::create(&path))
            .environment(format!("cannot write {}", path.display()))?;
        self.redactor.learn_plan(plan);
        let words: Vec<String> = command.iter().map(|word| self.redactor.text(word)).collect();
        let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
        let state = Arc::new(Mutex::new((Record::new(name, command), None)));
        let (shared, terminal) = (state.clone(), self.terminal.clone());
        let events = Emitter::new(self.redactor.clone(), move |at, event| {
            let (record, write_error) = &mut *lock(&shared);
            record.take(at, event);
            terminal.show(record, event);
            let mut line = json!(event);
            line["at"] = json!((at * 1000.0).round() / 1000.0);
            // Unbuffered, so that a killed run leaves all of it.
            let written = (&log)
                .write_all(format!("{line}\n").as_bytes())
                .environment(format!("cannot write {}", path.display()));
            *write_error = write_error.take().or(written.err());
        });
        Ok(Recording { events, dir, state })
    }

    /// Writes the reports anew, so that they are whole after every run.
    pub fn end(&mut self, recording: &Recording) -> Result<()> {
        let (record, write_error) = lock(&recording.state).clone();
        self.records.push(record);
        let report = json!({"format": FORMAT, "runs": self.records, "rates": record::rates(&self.records)});
        let files = [
            ("report.json", format!("{report:#}\n")),
            ("junit.xml", junit::render(&self.records)?),
            ("report.html", html::render(&self.records)?),
            ("summary.md", ticket::summary(&self.records)),
        ];
        for (name, content) in &files {
            let path = self.dir.join(name);
            std::fs::write(&path, content).environment(format!("cannot write {}", path.display()))?;
        }
        write_error.map_or(Ok(()), Err)
    }

    /// Packs the ticket and prints the closing lines.
    pub fn close(&self) -> Result<()> {
        if !self.records.is_empty() {
            ticket::pack(&self.dir, &self.records)?;
            self.terminal.summarize(&self.records, &self.dir);
        }
        Ok(())
    }
}
