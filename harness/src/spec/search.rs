//! Finds the scenarios and stacks in a directory, among the manifests and charts that live beside them.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::Located;
use crate::error::{Context, Result};

#[derive(Default)]
pub struct Found {
    pub scenarios: Vec<PathBuf>,
    /// Their directories.
    pub stacks: Vec<PathBuf>,
}

/// At any depth, by name.
pub fn search(dir: &Path) -> Result<Found> {
    let mut found = Found::default();
    let walk = WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_left_out(entry)) {
        let entry = entry.input(format!("cannot read {}", dir.display()))?;
        let path = entry.path();
        let is_yaml =
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"));
        if !entry.file_type().is_file() || !is_yaml {
            continue;
        }
        if path.ends_with("stack.yaml") {
            found.stacks.extend(path.parent().map(Path::to_owned));
        } else if !is_something_else(path) {
            found.scenarios.push(path.into());
        }
    }
    Ok(found)
}

/// What is hidden, a Helm chart, whose templates are no YAML, and a build's output.
fn is_left_out(entry: &DirEntry) -> bool {
    let has = |name: &str| entry.path().join(name).is_file();
    entry.file_name().as_encoded_bytes().starts_with(b".") || has("Chart.yaml") || has("CACHEDIR.TAG")
}

/// Only a file that shows it. One that cannot be read may be a broken scenario, which must not pass unseen.
fn is_something_else(path: &Path) -> bool {
    let Ok(documents) = Located::read_manifests(path) else { return false };
    !documents.iter().any(|document| {
        let has = |key: &str| document.value().get(key).is_some();
        !has("apiVersion") && (has("steps") || has("clusters"))
    })
}
