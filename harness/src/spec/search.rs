//! Finds the scenarios and stacks in a directory, and skips the manifests and charts that are stored next to them.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::Located;
use crate::error::{Context, Result};

#[derive(Default)]
pub struct DiscoveredFiles {
    pub scenarios: Vec<PathBuf>,
    /// The directories that contain a `stack.yaml`.
    pub stacks: Vec<PathBuf>,
}

/// Searches `dir` recursively, in the order of the file names.
pub fn search(dir: &Path) -> Result<DiscoveredFiles> {
    let mut found = DiscoveredFiles::default();
    let walk = WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_ignored(entry)) {
        let entry = entry.input(format!("cannot read {}", dir.display()))?;
        let path = entry.path();
        let is_yaml =
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"));
        if !entry.file_type().is_file() || !is_yaml {
            continue;
        }
        if path.ends_with("stack.yaml") {
            found.stacks.extend(path.parent().map(Path::to_owned));
        } else if may_be_scenario(path) {
            found.scenarios.push(path.into());
        }
    }
    Ok(found)
}

/// True for hidden files, for Helm charts, whose templates are not valid YAML, and for build output.
fn is_ignored(entry: &DirEntry) -> bool {
    let has = |name: &str| entry.path().join(name).is_file();
    entry.file_name().as_encoded_bytes().starts_with(b".") || has("Chart.yaml") || has("CACHEDIR.TAG")
}

/// A file that cannot be parsed counts as a scenario, so that a broken scenario is reported instead of skipped.
fn may_be_scenario(path: &Path) -> bool {
    let Ok(documents) = Located::read_manifests(path) else { return true };
    documents.iter().any(|document| {
        let has = |key: &str| document.value().get(key).is_some();
        // A file for `include` has steps too, but no name.
        !has("apiVersion") && (has("steps") && has("name") || has("clusters"))
    })
}
