//! Reads the reports of each night, and names the images that changed between two nights.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::json::{items, text};
use crate::report::stored::{self, REPORT};
use crate::spec::reader;

pub struct Night {
    /// The date, if the report has one, and the path.
    pub name: String,
    pub report: Value,
}

/// Returns the nights by their dates. If a report has none, they keep the order of `paths`.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Night>> {
    let mut nights = paths.iter().map(|path| read_night(path)).collect::<Result<Vec<_>>>()?;
    if nights.iter().all(|(started, _)| started.is_some()) {
        nights.sort_by_key(|(started, _)| *started);
    }
    Ok(nights.into_iter().map(|(_, night)| night).collect())
}

fn read_night(path: &Path) -> Result<(Option<Timestamp>, Night)> {
    let mut runs = Vec::new();
    for file in report_files(path)? {
        runs.extend_from_slice(items(&stored::read(&file)?["runs"]));
    }
    if runs.is_empty() {
        return Err(Error::input(format!(
            "{} has no run in a {REPORT}, and neither has any directory in it",
            path.display()
        )));
    }
    let started = runs.iter().filter_map(|run| text(&run["startedAt"]).parse::<Timestamp>().ok()).min();
    let name = match started {
        Some(time) => format!("{} ({})", time.strftime("%Y-%m-%d"), path.display()),
        None => path.display().to_string(),
    };
    Ok((started, Night { name, report: json!({"runs": runs}) }))
}

/// A night is a report.json, a directory with one, or a directory of such directories.
fn report_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    if path.join(REPORT).is_file() {
        return Ok(vec![path.join(REPORT)]);
    }
    Ok(reader::entries(path)?.iter().map(|dir| dir.join(REPORT)).filter(|file| file.is_file()).collect())
}

/// Returns `NAME DIGEST` for each image that the `later` runs have, and the `earlier` ones did not.
pub fn changed_images(earlier: &[&Value], later: &[&Value]) -> Vec<String> {
    let (earlier, mut later) = (digests(earlier), digests(later));
    later.retain(|name, digests| earlier.get(name) != Some(digests));
    later.into_iter().map(|(name, digests)| format!("{name} {}", Vec::from_iter(digests).join(" "))).collect()
}

fn digests<'a>(runs: &[&'a Value]) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    let mut digests: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for image in runs.iter().flat_map(|run| items(&run["images"])) {
        digests.entry(text(&image["name"])).or_default().insert(text(&image["digest"]));
    }
    digests
}
