//! Reads, writes and removes the files in a search's `--out` directory. It never removes a file that the user added.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::baseline::Baseline;
use super::generate::{CONTROL, FAULTY};
use super::record::{SearchRecord, TrialResult, sweep_name};
use super::schedule::CLEAN_RUNS;
use crate::error::{Context, Error, Result};
use crate::host::Lock;
use crate::report::files;
use crate::report::replay::remove_output;

const RECORD: &str = "search.json";
const SUMMARY: &str = "search.md";
const PAGE: &str = "search.html";
const BASELINE: &str = "clean-runs.json";
/// The final state of the clean runs, for people and their tools. The search itself reads [`BASELINE`].
const CLEAN: &str = "clean.json";
const FINDINGS: &str = "findings";
const RUNS: &str = "runs";
/// The scenario of a run, in that run's directory.
pub const SCENARIO: &str = "scenario.yaml";
/// A finding that is not confirmed yet, in the directory of its trial.
pub const CANDIDATE: &str = "candidate.yaml";

const RESUME: &str = "--out: cannot resume the search; name another directory";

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
        let dir = self.dir.display();
        let Some(earlier) = self.earlier_record()? else { return Ok(new) };
        if !anew && (!earlier.has_inputs_of(&new) || earlier.shard != new.shard) {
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

    pub fn check_holds_no_search_but_a_merge(&self) -> Result<()> {
        if self.earlier_record()?.is_some_and(|earlier| !earlier.is_merged()) {
            return Err(Error::input(format!("--out: {} holds a search; name another directory", self.dir.display())));
        }
        Ok(())
    }

    /// Fails if a file of the user has the name of one of a search's files.
    fn earlier_record(&self) -> Result<Option<SearchRecord>> {
        if self.dir.join(RECORD).exists() {
            return read_record(&self.dir, RESUME).map(Some);
        }
        let own = [SUMMARY, PAGE, BASELINE, CLEAN, FINDINGS, RUNS].map(|name| self.dir.join(name));
        match own.iter().find(|path| path.exists()) {
            Some(path) => {
                Err(Error::input(format!("--out: no search wrote {}; name another directory", path.display())))
            }
            None => Ok(None),
        }
    }

    /// Removes only the files that the search wrote, because the user may keep notes or edited copies beside them.
    fn remove_search(&self, earlier: &SearchRecord) -> Result<()> {
        let ids = || earlier.trials.iter().map(|entry| entry.trial.id.clone()).filter(|id| !id.contains('/'));
        let sweeps = (1..=earlier.sweeps).map(sweep_name);
        for name in ids().chain(sweeps).chain((1..=CLEAN_RUNS).map(clean_run_name)) {
            self.remove_run(&name)?;
        }
        let own =
            ids().map(|id| self.finding(&id)).chain([SUMMARY, PAGE, BASELINE, CLEAN].map(|name| self.dir.join(name)));
        own.into_iter().try_for_each(|path| files::remove(&path))
    }

    pub fn remove_run(&self, name: &str) -> Result<()> {
        let dir = self.run(name);
        [SCENARIO, CANDIDATE].iter().try_for_each(|file| files::remove(&dir.join(file)))?;
        [dir.join(FAULTY), dir.join(CONTROL), dir].iter().try_for_each(|output| remove_output(output))
    }

    pub fn page(&self) -> PathBuf {
        self.dir.join(PAGE)
    }

    pub fn finding(&self, id: &str) -> PathBuf {
        finding_in(&self.dir, id)
    }

    pub fn run(&self, name: &str) -> PathBuf {
        self.dir.join(RUNS).join(name)
    }

    pub fn save(&self, record: &SearchRecord) -> Result<()> {
        self.write(RECORD, record)?;
        for (name, text) in [(SUMMARY, super::summary::of(record)), (PAGE, super::page::render(record)?)] {
            files::write(&self.dir, name, |mut file| file.write_all(text.as_bytes()))?;
        }
        Ok(())
    }

    pub fn save_baseline(&self, baseline: &Baseline) -> Result<()> {
        self.write(CLEAN, &baseline.comparisons.values().next_back().map(|last| &last.state))?;
        files::write(&self.dir, BASELINE, |mut file| file.write_all(&serde_json::to_vec(baseline)?))
    }

    pub fn baseline(&self) -> Result<Baseline> {
        read(&self.dir, BASELINE, RESUME)
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        files::write(&self.dir, name, |mut file| file.write_all(&serde_json::to_vec_pretty(value)?))
    }
}

pub fn finding_in(dir: &Path, id: &str) -> PathBuf {
    dir.join(FINDINGS).join(format!("{id}.yaml"))
}

pub fn read_record(dir: &Path, context: &str) -> Result<SearchRecord> {
    read(dir, RECORD, context)
}

/// Whether `dir` holds a search.
pub fn is_in(dir: &Path) -> bool {
    dir.join(RECORD).is_file()
}

/// Reads what the search in `dir` has learned, for the search whose record is `own`.
pub fn read_points(dir: &Path, own: &SearchRecord) -> Result<(SearchRecord, Baseline)> {
    let context = "--points: name the --out of a search with --learn";
    let learned = read_record(dir, context)?;
    let has_tried =
        learned.trials.iter().any(|entry| ![TrialResult::Untried, TrialResult::Pruned].contains(&entry.result));
    let problem = if !learned.has_inputs_of(own) {
        "is of another scenario, build or flags"
    } else if learned.points.is_none() {
        "has not finished its clean runs"
    } else if learned.shard.is_some() || has_tried {
        "was not run with --learn"
    } else {
        return Ok((learned, read(dir, BASELINE, context)?));
    };
    Err(Error::input(format!("--points: the search in {} {problem}", dir.display())))
}

fn read<T: DeserializeOwned>(dir: &Path, name: &str, context: &str) -> Result<T> {
    let path = dir.join(name);
    let context = format!("{context}: cannot read {}", path.display());
    serde_json::from_slice(&std::fs::read(&path).input(&context)?).input(&context)
}
