//! Exports a chart as it was at one revision of its git repository.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(Debug, thiserror::Error)]
pub enum RevisionError {
    #[error("`revision` needs git, which cannot be run: {0}")]
    NoGit(#[source] std::io::Error),
    #[error(
        "git has no chart at {dir} in revision {revision} ({stderr}); use a clone that has it, or run `git fetch --tags` there"
    )]
    NotFound { dir: PathBuf, revision: String, stderr: String },
}

/// A tar archive of `dir` at `revision`. The working tree is not changed.
pub fn archive(dir: &Path, revision: &str) -> Result<Vec<u8>, RevisionError> {
    let mut git = Command::new("git");
    git.arg("-C").arg(dir).args(["archive", "--end-of-options", revision, "."]).stdin(Stdio::null());
    let output = git.output().map_err(RevisionError::NoGit)?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr).trim().into();
        return Err(RevisionError::NotFound { dir: dir.into(), revision: revision.into(), stderr });
    }
    Ok(output.stdout)
}
