//! Reads, writes and removes the files in a search's `--out` directory. It never removes a file that the user added.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::generate::{CONTROL, FAULTY};
use super::oracles::ObservedState;
use super::record::SearchRecord;
use super::schedule::CLEAN_RUNS;
use crate::error::{Context, Error, Result};
use crate::host::Lock;
use crate::report::files;
use crate::report::replay::remove_output;

const RECORD: &str = "search.json";
const SUMMARY: &str = "search.md";
const CLEAN: &str = "clean.json";
const FINDINGS: &str = "findings";
const RUNS: &str = "runs";
/// The scenario of a run, in that run's directory.
pub const SCENARIO: &str = "scenario.yaml";
/// A finding that is not confirmed yet, in the directory of its trial.
pub const CANDIDATE: &str = "candidate.yaml";

/// The name of a clean run's directory.
pub fn clean_run_name(number: usize) -> String {
    format!("clean-{number}")
}

/// The `--out` directory, locked against other processes.
pub struct SearchOutputDir {
    dir: PathBuf,
    _lock: Lock,
}

impl SearchOutputDir {
    pub fn open(dir: &Path) -> Result<Self> {
        std::fs::create_dir_all(dir).input(format!("--out: cannot create {}", dir.display()))?;
        let in_use = || Error::input(format!("--out: another search is using {}", dir.display()));
        Ok(Self { dir: dir.into(), _lock: Lock::try_at(&dir.join(".search.lock"))?.ok_or_else(in_use)? })
    }

    /// Returns the record of the earlier search in this directory, which must have the same inputs as `new`. Returns
    /// `new` if there is no earlier search, or if `anew` is set, which removes the earlier search.
    pub fn resume_or(&self, new: SearchRecord, anew: bool) -> Result<SearchRecord> {
        let (dir, own) = (self.dir.display(), [SUMMARY, CLEAN, FINDINGS, RUNS].map(|name| self.dir.join(name)));
        if !self.dir.join(RECORD).exists() {
            return match own.iter().find(|path| path.exists()) {
                Some(path) => {
                    Err(Error::input(format!("--out: no search wrote {}; name another directory", path.display())))
                }
                None => Ok(new),
            };
        }
        let earlier: SearchRecord = self.read(RECORD)?;
        if !anew && !earlier.can_be_resumed_as(&new) {
            return Err(Error::input(format!(
                "--out: {dir} holds a search of another scenario, build or flags; name another directory, or replace it with --anew"
            )));
        }
        if !anew {
            return Ok(earlier);
        }
        self.remove_search(&earlier)?;
        Ok(new)
    }

    /// Removes only the files that the search wrote, because the user may keep notes or edited copies beside them.
    fn remove_search(&self, earlier: &SearchRecord) -> Result<()> {
        let ids = || earlier.trials.iter().map(|entry| entry.trial.id.clone()).filter(|id| !id.contains('/'));
        for name in ids().chain((1..=CLEAN_RUNS).map(clean_run_name)) {
            self.remove_run(&name)?;
        }
        let own = ids().map(|id| self.finding(&id)).chain([SUMMARY, CLEAN].map(|name| self.dir.join(name)));
        own.into_iter().try_for_each(|path| files::remove(&path))
    }

    pub fn remove_run(&self, name: &str) -> Result<()> {
        let dir = self.run(name);
        [SCENARIO, CANDIDATE].iter().try_for_each(|file| files::remove(&dir.join(file)))?;
        [dir.join(FAULTY), dir.join(CONTROL), dir].iter().try_for_each(|output| remove_output(output))
    }

    pub fn summary(&self) -> PathBuf {
        self.dir.join(SUMMARY)
    }

    pub fn finding(&self, id: &str) -> PathBuf {
        self.dir.join(FINDINGS).join(format!("{id}.yaml"))
    }

    pub fn run(&self, name: &str) -> PathBuf {
        self.dir.join(RUNS).join(name)
    }

    pub fn save(&self, record: &SearchRecord) -> Result<()> {
        self.write(RECORD, record)?;
        files::write(&self.dir, SUMMARY, |mut file| file.write_all(super::summary::of(record).as_bytes()))
    }

    pub fn save_clean(&self, state: &ObservedState) -> Result<()> {
        self.write(CLEAN, state)
    }

    pub fn clean(&self) -> Result<ObservedState> {
        self.read(CLEAN)
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        files::write(&self.dir, name, |mut file| file.write_all(&serde_json::to_vec_pretty(value)?))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.dir.join(name);
        let context = format!("--out: cannot resume the search from {}; name another directory", path.display());
        serde_json::from_slice(&std::fs::read(&path).input(&context)?).input(&context)
    }
}
