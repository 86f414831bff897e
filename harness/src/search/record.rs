//! A search as search.json has it: all that it has learned and tried, so that it can go on from there.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Coverage;
use super::learning::{CLEAN_RUNS, clean_run};
use super::script::{CONTROL, FAULTY};
use super::subject::SCENARIO;
use super::trial::{Shard, Trial};
use super::world::{Difference, World};
use crate::error::{Context, Error, Result};
use crate::host::Lock;
use crate::report::files;
use crate::report::replay::remove_output;

const FORMAT: u32 = 1;
const RECORD: &str = "search.json";
const SUMMARY: &str = "search.md";
const CLEAN: &str = "clean.json";
const FINDINGS: &str = "findings";
const RUNS: &str = "runs";
/// A finding that is yet to be confirmed, in the directory of its trial.
pub const CANDIDATE: &str = "candidate.yaml";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    /// A hash of all that could change the points or their results.
    inputs: String,
    pub scenario: String,
    pub variant: String,
    pub shard: Option<Shard>,
    /// Over all its sittings.
    pub seconds: f64,
    /// `None` until the clean runs are over.
    pub points: Option<usize>,
    /// Kinds of requests that some clean run did not have.
    pub unsteady: usize,
    /// Of this shard, in the order in which they are tried.
    pub trials: Vec<Entry>,
    pub findings: Vec<Finding>,
}

#[derive(Deserialize, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub trial: Trial,
    pub result: Tried,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tried {
    Untried,
    /// The run did not come to the point.
    Unreached,
    /// The fault fired, and the run could not tell what came of it, as when a watch had a gap.
    Inconclusive,
    Harmless,
    /// It had a symptom, but its repeat did not, or its control did too.
    Unconfirmed,
    Finding,
    /// Of the finding in its note.
    Duplicate,
}

#[derive(Deserialize, Serialize)]
pub struct Finding {
    pub trial: Trial,
    #[serde(flatten)]
    pub symptom: Symptom,
    /// What reproduces it.
    pub command: String,
}

/// The differences from the clean runs, when a step failed or else at the end.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Symptom {
    pub failed_step: Option<FailedStep>,
    pub differences: Vec<Difference>,
    /// The clusters could not be read, so there may be differences that are not known.
    #[serde(default)]
    pub is_uncompared: bool,
}

#[derive(Deserialize, Serialize)]
pub struct FailedStep {
    pub number: usize,
    pub title: String,
    pub message: String,
}

impl Symptom {
    pub fn headline(&self) -> String {
        match (&self.failed_step, self.differences.first()) {
            (Some(FailedStep { number, title, .. }), _) => format!("step {number}, `{title}`, fails"),
            (None, first) => first.map(|first| format!("{} differs", first.subject)).unwrap_or_default(),
        }
    }

    /// Many bugs can fail one step. The conditions that they leave tell them apart.
    pub fn is_like(&self, other: &Self) -> bool {
        if self.is_uncompared || other.is_uncompared {
            return false;
        }
        self.headline() == other.headline() && (self.failed_step.is_none() || self.conditions() == other.conditions())
    }

    fn conditions(&self) -> Vec<(&str, &str)> {
        let of_conditions = self.differences.iter().filter(|one| one.is_of_a_condition());
        of_conditions.map(|one| (one.subject.as_str(), one.seen.as_str())).collect()
    }
}

impl Record {
    pub fn new(inputs: String, scenario: String, variant: String, shard: Option<Shard>) -> Self {
        let (trials, findings) = (Vec::new(), Vec::new());
        Self {
            format: FORMAT,
            inputs,
            scenario,
            variant,
            shard,
            seconds: 0.0,
            points: None,
            unsteady: 0,
            trials,
            findings,
        }
    }

    pub fn count(&self, result: Tried) -> usize {
        self.trials.iter().filter(|entry| entry.result == result).count()
    }

    pub fn coverage(&self) -> Coverage {
        let has_none_fired = !self.trials.is_empty() && self.count(Tried::Unreached) == self.trials.len();
        if !self.findings.is_empty() {
            Coverage::HasFindings
        } else if has_none_fired || self.count(Tried::Untried) + self.count(Tried::Inconclusive) > 0 {
            Coverage::Incomplete
        } else {
            Coverage::Complete
        }
    }

    /// The finding in which the same client had the same symptom.
    pub fn original_of(&self, trial: &Trial, symptom: &Symptom) -> Option<&Finding> {
        let client = &trial.point.series.client;
        let is_same = |known: &&Finding| known.trial.point.series.client == *client && known.symptom.is_like(symptom);
        self.findings.iter().find(is_same)
    }
}

/// The directory of `--out`. One process at a time has it.
pub struct Folder {
    dir: PathBuf,
    _lock: Lock,
}

impl Folder {
    pub fn open(dir: &Path) -> Result<Self> {
        std::fs::create_dir_all(dir).input(format!("--out: cannot create {}", dir.display()))?;
        let in_use = || Error::input(format!("--out: another search is using {}", dir.display()));
        Ok(Self { dir: dir.into(), _lock: Lock::try_at(&dir.join(".search.lock"))?.ok_or_else(in_use)? })
    }

    /// The earlier search with the inputs of `new`, or else `new`. With `anew`, any earlier one goes.
    pub fn resume_or(&self, new: Record, anew: bool) -> Result<Record> {
        let (dir, own) = (self.dir.display(), [SUMMARY, CLEAN, FINDINGS, RUNS].map(|name| self.dir.join(name)));
        if !self.dir.join(RECORD).exists() {
            return match own.iter().find(|path| path.exists()) {
                Some(path) => {
                    Err(Error::input(format!("--out: no search wrote {}; name another directory", path.display())))
                }
                None => Ok(new),
            };
        }
        let earlier: Record = self.read(RECORD)?;
        if !anew && (earlier.format != FORMAT || earlier.inputs != new.inputs) {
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

    /// Only the files that it wrote: the user may keep notes or edited copies beside them.
    fn remove_search(&self, earlier: &Record) -> Result<()> {
        let ids = || earlier.trials.iter().map(|entry| entry.trial.id.clone()).filter(|id| !id.contains('/'));
        for name in ids().chain((1..=CLEAN_RUNS).map(clean_run)) {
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

    pub fn save(&self, record: &Record) -> Result<()> {
        self.write(RECORD, record)?;
        files::write(&self.dir, SUMMARY, |mut file| file.write_all(super::summary::of(record).as_bytes()))
    }

    pub fn save_clean(&self, world: &World) -> Result<()> {
        self.write(CLEAN, world)
    }

    pub fn clean(&self) -> Result<World> {
        self.read(CLEAN)
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        files::write(&self.dir, name, |mut file| file.write_all(&serde_json::to_vec_pretty(value)?))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.dir.join(name);
        let cannot = format!("--out: cannot go on from {}; name another directory", path.display());
        serde_json::from_slice(&std::fs::read(&path).input(&cannot)?).input(&cannot)
    }
}
