//! Writes summary.md, to paste into a bug report, and ticket.tar.gz, to attach to it.

use std::path::Path;

use super::measurement_text::measurement_lines;
use super::terminal::headline;
use super::{RunRecord, files};
use crate::error::Result;
use crate::events::Status;

/// Formats an indented Markdown code block. A fenced block could be closed by text from a cluster.
fn block(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect::<String>() + "\n"
}

pub fn summary(records: &[RunRecord]) -> String {
    records.iter().map(summary_of).collect()
}

fn summary_of(record: &RunRecord) -> String {
    let mut text = format!("# {}\n\n", headline(record));
    text += &format!("{}\n\n", [record.about.as_str(), record.source.as_deref().unwrap_or_default()].join(" ").trim());
    if !record.warnings.is_empty() {
        text += &format!("Warnings:\n\n{}", block(&record.warnings.join("\n")));
    }
    if !record.notes.is_empty() {
        text += &format!("Notes:\n\n{}", block(&record.notes.join("\n")));
    }
    text += &format!("Run it again:\n\n{}", block(&record.command));
    text += &format!("Params and images:\n\n{}", block(&inputs(record)));
    if !record.overrides().is_empty() {
        text += &format!("Overrides:\n\n{}", block(&record.overrides().join("\n")));
    }
    text += "Findings:\n\n";
    for step in record.steps.iter().filter(|step| step.status == Status::Passed && !step.message.is_empty()) {
        text += &block(&format!("{}:\n{}", step.name, step.message));
    }
    for measurement in &record.measurements {
        text += &block(&measurement_lines(measurement).join("\n"));
    }
    if let Some(message) = &record.message {
        text += &block(message);
    }
    text + &format!("Events and evidence are in `{}/`.\n\n", record.directory)
}

fn inputs(record: &RunRecord) -> String {
    let mut text = format!("{}\n", serde_json::Value::from(record.params.clone()));
    for image in &record.images {
        text += &format!("{} {} ({})\n", image.name, image.digest, image.source);
    }
    text
}

/// Archives only the files of these runs, because the directory may also hold earlier runs or the user's own files.
pub fn pack(dir: &Path, records: &[RunRecord]) -> Result<()> {
    files::write(dir, files::TICKET, |file| {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(file, flate2::Compression::fast()));
        for name in ["summary.md", "report.html", "report.json", "junit.xml"] {
            archive.append_path_with_name(dir.join(name), Path::new("hubspoke").join(name))?;
        }
        for record in records {
            archive.append_dir_all(Path::new("hubspoke").join(&record.directory), dir.join(&record.directory))?;
        }
        archive.into_inner()?.finish()?;
        Ok(())
    })
}
