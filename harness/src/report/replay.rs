//! Rebuilds the records of earlier runs from their events.jsonl, and removes their output.

use std::path::{Component, Path, PathBuf};

use super::{EVENTS, RecordBuilder, RunRecord, files};
use crate::error::{Context, Error, Result};
use crate::events::{Event, TimedEvent};
use crate::spec::reader;

/// Resolves `path` to an output directory. `path` may be that directory, a run's directory in it, or a run's
/// events.jsonl.
pub fn output_directory(path: &Path) -> Result<PathBuf> {
    let path = path.canonicalize().input(format!("cannot read {}", path.display()))?;
    let levels_up = if path.is_file() && path.ends_with(EVENTS) {
        2
    } else if path.join(EVENTS).is_file() {
        1
    } else {
        0
    };
    Ok(path.ancestors().nth(levels_up).unwrap_or(&path).into())
}

/// Returns the record of every run in `dir`, oldest first.
pub fn records(dir: &Path) -> Result<Vec<RunRecord>> {
    let mut runs = Vec::new();
    for run in reader::entries(dir)? {
        if run.join(EVENTS).is_file() {
            runs.extend(replay(&run)?);
        }
    }
    if runs.is_empty() {
        let advice = "name the directory that was given to --out";
        return Err(Error::input(format!("{} holds no run with events in an {EVENTS}; {advice}", dir.display())));
    }
    runs.sort_by_key(|run| run.started_at);
    Ok(runs)
}

/// Removes the reports in `dir`, and each run's events and evidence. Other files are kept, along with their
/// directories.
pub fn remove_output(dir: &Path) -> Result<()> {
    files::remove_reports(dir)?;
    for run in reader::entries(dir).unwrap_or_default() {
        let Ok(Some(record)) = replay(&run) else { continue };
        let is_inside = |name: &&String| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        for path in record.evidence.iter().filter(is_inside).map(|name| run.join(name)).chain([run.join(EVENTS)]) {
            files::remove(&path)?;
            // `remove_dir` removes only the directories that are now empty.
            path.ancestors()
                .skip(1)
                .take_while(|parent| *parent != dir)
                .for_each(|parent| drop(std::fs::remove_dir(parent)));
        }
    }
    let _ = std::fs::remove_dir(dir);
    Ok(())
}

/// Returns `None` for a run that was killed before its first event.
fn replay(run: &Path) -> Result<Option<RunRecord>> {
    let path = run.join(EVENTS);
    let entries = read_entries(&path)?;
    match entries.first().map(|entry| &entry.event) {
        None => return Ok(None),
        Some(Event::RunStarted(_)) => {}
        Some(_) => return Err(Error::input(format!("{}:1: the run's first event is missing", path.display()))),
    }
    let mut builder = RecordBuilder::new(run.file_name().unwrap_or_default().to_string_lossy().into_owned());
    for entry in &entries {
        builder.add_event(entry);
    }
    Ok(Some(builder.into_record()))
}

fn read_entries(path: &Path) -> Result<Vec<TimedEvent>> {
    let bytes = std::fs::read(path).input(format!("cannot read {}", path.display()))?;
    let mut entries = Vec::new();
    for entry in serde_json::Deserializer::from_slice(&bytes).into_iter() {
        match entry {
            Ok(entry) => entries.push(entry),
            // The last line may be truncated if the run was killed.
            Err(error) if error.is_eof() => break,
            Err(error) => {
                return Err(Error::input(format!("{}:{}: not an event: {error}", path.display(), error.line())));
            }
        }
    }
    Ok(entries)
}
