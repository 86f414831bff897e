//! Adds a commit to a git bundle. Neither the time nor the user's configuration affects the commit's ID.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::{Context, Error, Result};
use crate::typo::is_typo;

pub const DEFAULT_BRANCH: &str = "main";
const COMMITTER: &str = "hubspoke <hubspoke@example.invalid> 1700000000 +0000";
const BUNDLE: &str = "repository.bundle";
const CANNOT: &str = "cannot make the commit";

#[derive(Clone)]
pub struct NewCommit {
    pub branch: String,
    pub tag: Option<String>,
    pub message: String,
    pub files: BTreeMap<String, Vec<u8>>,
    pub remove: Vec<String>,
}

pub struct Committed {
    pub id: String,
    /// The whole repository.
    pub bundle: Vec<u8>,
}

impl NewCommit {
    /// `None` stands for a new repository. A new branch starts at the default branch.
    pub fn add_to(&self, bundle: Option<&[u8]>) -> Result<Committed> {
        let work = tempfile::tempdir().environment(CANNOT)?;
        let git = BareRepository(work.path());
        git.run(&["init", "--bare"])?;
        if let Some(bundle) = bundle {
            std::fs::write(work.path().join(BUNDLE), bundle).environment(CANNOT)?;
            git.run(&["fetch", BUNDLE, "refs/*:refs/*"])?;
        }
        let branches = git.run(&["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"])?;
        reject_typo("branch", &self.branch, branches.lines())?;
        let branch = format!("refs/heads/{}", self.branch);
        let parent = git.id_of(&branch).or_else(|| git.id_of(&format!("refs/heads/{DEFAULT_BRANCH}")));
        let is_in_parent = |path: &str| parent.as_ref().is_some_and(|id| git.id_of(&format!("{id}:{path}")).is_some());
        if let Some(path) = self.remove.iter().find(|path| !is_in_parent(path)) {
            return Err(Error::input(format!("`remove`: branch {} has no `{path}`", self.branch)));
        }

        let existing =
            parent.as_ref().map(|id| git.run(&["ls-tree", "-rz", "--name-only", id])).transpose()?.unwrap_or_default();
        self.check_no_file_is_a_directory(existing.split_terminator('\0'))?;

        let input = work.path().join("commands");
        std::fs::write(&input, self.fast_import_commands(&branch, parent.as_deref())).environment(CANNOT)?;
        git.run_with(&["fast-import", "--quiet"], File::open(input).environment(CANNOT)?.into())?;
        let tree_of = |commit: &str| git.id_of(&format!("{commit}^{{tree}}"));
        if parent.is_some_and(|parent| tree_of(&parent) == tree_of(&branch)) {
            return Err(Error::input(format!(
                "the commit changes nothing: branch {} has these files already",
                self.branch
            )));
        }
        if let Some(tag) = &self.tag {
            git.run(&["tag", "--force", "--", tag, &branch])?;
        }
        git.run(&["bundle", "create", BUNDLE, "--branches", "--tags"])?;
        Ok(Committed {
            id: git.run(&["rev-parse", &branch])?,
            bundle: std::fs::read(work.path().join(BUNDLE)).environment(CANNOT)?,
        })
    }

    /// Git would silently replace the one with the other.
    fn check_no_file_is_a_directory<'a>(&'a self, existing: impl Iterator<Item = &'a str>) -> Result<()> {
        let kept = existing.filter(|path| !self.remove.iter().any(|removed| Path::new(path).starts_with(removed)));
        let files: BTreeSet<&Path> = kept.chain(self.files.keys().map(String::as_str)).map(Path::new).collect();
        match files.iter().flat_map(|file| file.ancestors().skip(1)).find(|dir| files.contains(dir)) {
            Some(path) => {
                Err(Error::input(format!("`{}` would be both a file and a directory; `remove` one", path.display())))
            }
            None => Ok(()),
        }
    }

    fn fast_import_commands(&self, branch: &str, parent: Option<&str>) -> Vec<u8> {
        let data = |content: &[u8]| [format!("data {}\n", content.len()).as_bytes(), content, b"\n"].concat();
        let mut commands = format!("commit {branch}\ncommitter {COMMITTER}\n").into_bytes();
        commands.extend(data(format!("{}\n", self.message).as_bytes()));
        commands.extend(parent.map(|id| format!("from {id}\n")).unwrap_or_default().bytes());
        for path in &self.remove {
            commands.extend(format!("D {path}\n").bytes());
        }
        for (path, content) in &self.files {
            commands.extend(format!("M 100644 inline {path}\n").bytes().chain(data(content)));
        }
        commands
    }
}

/// A misspelt name would create a new repository or branch. The product would never see the commit, which looks like a bug.
pub fn reject_typo<'a>(what: &str, name: &str, mut existing: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
    let is_new = existing.clone().all(|other| other != name);
    match existing.find(|other| is_new && is_typo(name, other)) {
        Some(close) => Err(Error::input(format!(
            "there is no {what} `{name}`; did you mean `{close}`? To create a new {what}, choose a less similar name"
        ))),
        None => Ok(()),
    }
}

/// Whether `path` can be in a repository, and needs no quoting in git's commands.
pub fn is_valid_path(path: &str) -> bool {
    !path.starts_with('"')
        && !path.contains(char::is_control)
        && path.split('/').all(|part| !["", ".", "..", ".git"].contains(&part))
}

struct BareRepository<'a>(&'a Path);

impl BareRepository<'_> {
    fn id_of(&self, name: &str) -> Option<String> {
        self.run(&["rev-parse", "--verify", "--quiet", name]).ok()
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        self.run_with(arguments, Stdio::null())
    }

    fn run_with(&self, arguments: &[&str], input: Stdio) -> Result<String> {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("GIT_CONFIG_NOSYSTEM", "1");
        let output = git.args(arguments).current_dir(self.0).stdin(input).output().environment("cannot run git")?;
        if !output.status.success() {
            return Err(Error::input(format!("{CANNOT}: {}", String::from_utf8_lossy(&output.stderr).trim())));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commit(files: &[(&str, &str)], remove: &[&str]) -> NewCommit {
        let files = files.iter().map(|(path, text)| (path.to_string(), text.as_bytes().to_vec())).collect();
        let remove = remove.iter().map(ToString::to_string).collect();
        NewCommit { branch: DEFAULT_BRANCH.into(), tag: None, message: "m".into(), files, remove }
    }

    #[test]
    fn the_same_steps_give_the_same_ids() {
        let first = commit(&[("a b/c.yaml", "1"), ("d", "2")], &[]).add_to(None).unwrap();
        let second = commit(&[], &["a b"]).add_to(Some(&first.bundle)).unwrap();
        assert_eq!(
            [first.id, second.id],
            ["943f16905e595014043b32194d791711be7e9317", "34dd093557e136a5bcdf409671fc6b3e0ccc8764"]
        );
    }

    #[test]
    fn a_misspelt_branch_is_not_created() {
        let first = commit(&[("a", "1")], &[]).add_to(None).unwrap();
        let on = |branch: &str| {
            NewCommit { branch: branch.into(), ..commit(&[("a", "2")], &[]) }.add_to(Some(&first.bundle))
        };
        assert!(on("mian").map(drop).unwrap_err().to_string().contains("did you mean `main`"));
        assert!(on("next").is_ok());
    }

    #[test]
    fn a_commit_has_to_change_something() {
        let first = commit(&[("a", "1")], &[]).add_to(None).unwrap();
        let error = |commit: NewCommit| commit.add_to(Some(&first.bundle)).map(drop).unwrap_err().to_string();
        assert!(error(commit(&[("a", "1")], &[])).contains("changes nothing"));
        assert!(error(commit(&[("a", "2")], &["b"])).contains("has no `b`"));
        assert!(error(commit(&[("a/b", "2")], &[])).contains("both a file and a directory"));
        assert!(commit(&[("a/b", "2")], &["a"]).add_to(Some(&first.bundle)).is_ok());
    }
}
