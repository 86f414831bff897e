//! Combines the output directories of several `run` commands, such as the jobs of a CI matrix, into one.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::stored::{self, REPORT};
use super::{RunRecord, files, replay};
use crate::error::{Context, Error, Result};
use crate::json::{items, text};

/// Copies the runs of each directory's report into `out`, and returns their records.
pub fn copy_runs(dirs: &[PathBuf], out: &Path) -> Result<Vec<RunRecord>> {
    let is_out = |dir: &&PathBuf| dir.canonicalize().is_ok_and(|dir| out.canonicalize().is_ok_and(|out| out == dir));
    if let Some(dir) = dirs.iter().find(is_out) {
        return Err(Error::input(format!("--out: {} is being merged; name another directory", dir.display())));
    }
    files::check_no_user_file_is_replaced(out)?;
    files::remove_reports(out)?;
    let (mut runs, mut names) = (Vec::new(), HashSet::new());
    for dir in dirs {
        for record in reported_runs(dir)? {
            if !names.insert(record.directory.clone()) {
                return Err(Error::input(format!("the run {} in {} is given twice", record.directory, dir.display())));
            }
            runs.push((dir, record));
        }
    }
    for (dir, record) in &runs {
        copy_directory(&dir.join(&record.directory), &out.join(&record.directory))?;
    }
    Ok(runs.into_iter().map(|(_, record)| record).collect())
}

/// The directory may also hold the events of earlier commands. A job that failed before its first run has no report,
/// and must not look like a job without failures.
fn reported_runs(dir: &Path) -> Result<Vec<RunRecord>> {
    let report =
        stored::read(&dir.join(REPORT)).map_err(|error| error.followed_by("; give the --out directory of each job"))?;
    if items(&report["runs"]).is_empty() {
        return Err(Error::input(format!("the report in {} has no run", dir.display())));
    }
    let mut records = replay::records(dir)?;
    let mut take = |run| {
        let name = text(run);
        let lacks = || Error::input(format!("{} lacks the events of its run {name}", dir.display()));
        records.iter().position(|record| record.directory == name).map(|index| records.remove(index)).ok_or_else(lacks)
    };
    items(&report["runs"]).iter().map(|run| take(&run["directory"])).collect()
}

fn copy_directory(from: &Path, to: &Path) -> Result<()> {
    let cannot = format!("cannot copy {} to {}", from.display(), to.display());
    // `to` may be inside `from`, so all entries are listed first.
    for entry in WalkDir::new(from).into_iter().collect::<Result<Vec<_>, _>>().input(&cannot)? {
        let target = to.join(entry.path().strip_prefix(from).input(&cannot)?);
        if entry.path().is_dir() {
            std::fs::create_dir_all(target).environment(&cannot)?;
        } else if let Some(dir) = target.parent().filter(|_| entry.file_type().is_file()) {
            // The target may be a link to this very file, which a plain copy would empty.
            let copy = |mut file: &File| std::io::copy(&mut File::open(entry.path())?, &mut file).map(drop);
            files::write(dir, &entry.file_name().to_string_lossy(), copy)?;
        }
    }
    Ok(())
}
