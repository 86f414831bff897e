//! Exports files as they were at one revision of their git repository. The working tree is not changed.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

#[derive(Debug, thiserror::Error)]
pub enum RevisionError {
    #[error("`revision` needs git, which cannot be run: {0}")]
    NoGit(#[source] std::io::Error),
    #[error(
        "git has nothing at {path} in revision {revision} ({stderr}); use a clone that has it, or run `git fetch --tags` there"
    )]
    NotFound { path: PathBuf, revision: String, stderr: String },
    #[error("cannot unpack the files of that revision: {0}")]
    Unpack(#[source] std::io::Error),
}

/// What [`export`] copies.
#[derive(Clone, Copy)]
pub enum ExportScope {
    OnlyThePath,
    WholeRepository,
}

/// A copy of some files of a repository, which is removed when it is dropped.
pub struct Exported {
    /// The copy of the path that was asked for.
    pub path: PathBuf,
    _root: TempDir,
}

/// A tar archive of the content of `dir` at `revision`.
pub fn archive(dir: &Path, revision: &str) -> Result<Vec<u8>, RevisionError> {
    git(dir, &["archive", "--end-of-options", revision, "."], dir, revision)
}

/// `path` need not exist in the working tree.
pub fn export(path: &Path, revision: &str, scope: ExportScope) -> Result<Exported, RevisionError> {
    let dir = path.ancestors().find(|dir| dir.is_dir()).unwrap_or(path);
    let prefix = git(dir, &["rev-parse", "--show-prefix"], path, revision)?;
    let prefix = PathBuf::from(String::from_utf8_lossy(&prefix).trim_end_matches('\n'));
    let top = dir.join(PathBuf::from_iter(prefix.components().map(|_| "..")));
    let inside = Path::new(".").join(prefix).join(path.strip_prefix(dir).unwrap_or(path));
    let wanted = match scope {
        ExportScope::OnlyThePath => inside.to_string_lossy(),
        ExportScope::WholeRepository => ".".into(),
    };
    let files = git(&top, &["--literal-pathspecs", "archive", "--end-of-options", revision, &wanted], path, revision)?;
    let root = tempfile::tempdir().map_err(RevisionError::Unpack)?;
    tar::Archive::new(files.as_slice()).unpack(root.path()).map_err(RevisionError::Unpack)?;
    Ok(Exported { path: root.path().join(inside), _root: root })
}

/// Runs git in `dir`. An error says that `path` is not in `revision`.
fn git(dir: &Path, arguments: &[&str], path: &Path, revision: &str) -> Result<Vec<u8>, RevisionError> {
    let mut git = Command::new("git");
    // `git bisect run` and git's hooks set these for the user's own repository.
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE");
    let output = git.arg("-C").arg(dir).args(arguments).stdin(Stdio::null()).output().map_err(RevisionError::NoGit)?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr).trim().into();
        return Err(RevisionError::NotFound { path: path.into(), revision: revision.into(), stderr });
    }
    Ok(output.stdout)
}
