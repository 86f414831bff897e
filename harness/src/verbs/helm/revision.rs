//! A chart as it was at one revision of its git repository.

use std::path::Path;
use std::process::{Command, Stdio};

/// A tar of `dir` at `revision`. The work tree stays as it is.
pub fn archive(dir: &Path, revision: &str) -> Result<Vec<u8>, String> {
    let mut git = Command::new("git");
    git.arg("-C").arg(dir).args(["archive", "--end-of-options", revision, "."]).stdin(Stdio::null());
    let output = git.output().map_err(|error| format!("`revision` needs git, which cannot be run: {error}"))?;
    if !output.status.success() {
        let printed = String::from_utf8_lossy(&output.stderr);
        return Err(format!(
            "git has no chart at {} in revision {revision} ({}); use a clone that has it, or run `git fetch --tags` there",
            dir.display(),
            printed.trim()
        ));
    }
    Ok(output.stdout)
}
