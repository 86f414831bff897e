//! The checkpoints on this machine: a directory for each key, which appears only when it is whole.
//!
//! There are no locks. A run works on a copy of its own, and a copy that turns out incomplete is a miss.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{Context, Result};
use crate::host::{self, sha256};

/// Each other file's hash, by its name. It is written last, and touched whenever the checkpoint is used.
const INDEX: &str = "index.json";
const KEY_DIGITS: usize = 64;
const CAP_VARIABLE: &str = "HUBSPOKE_CHECKPOINT_MIB";
const DEFAULT_CAP_MIB: u64 = 2048;
/// Tokens and certificates in a checkpoint grow old on disk.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct CheckpointStore {
    dir: PathBuf,
    cap_bytes: u64,
}

struct Stored {
    dir: PathBuf,
    bytes: u64,
    used: SystemTime,
}

#[derive(Debug, PartialEq)]
pub enum SaveResult {
    Saved { bytes: u64 },
    TooLarge { bytes: u64 },
}

impl std::fmt::Display for SaveResult {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Saved { bytes } => write!(out, "saved, in {} MiB", bytes.div_ceil(1 << 20)),
            Self::TooLarge { bytes } => {
                write!(out, "not saved: its {} MiB are more than {CAP_VARIABLE} allows", bytes.div_ceil(1 << 20))
            }
        }
    }
}

impl CheckpointStore {
    pub fn open() -> Result<Self> {
        let cap_mib: u64 = match std::env::var(CAP_VARIABLE) {
            Ok(text) if !text.is_empty() => text.trim().parse().input(format!("{CAP_VARIABLE} is a number of MiB"))?,
            _ => DEFAULT_CAP_MIB,
        };
        Ok(Self { dir: host::cache("checkpoints")?, cap_bytes: cap_mib.saturating_mul(1 << 20) })
    }

    /// Takes over `staged`, a directory of files in the same cache.
    pub fn add(&self, key: &str, staged: &Path) -> Result<SaveResult> {
        let cannot = || format!("cannot store a checkpoint in {}", self.dir.display());
        seal(staged).environment(cannot())?;
        let bytes = size_of(staged).environment(cannot())?;
        if bytes > self.cap_bytes {
            return Ok(SaveResult::TooLarge { bytes });
        }
        self.evict_down_to(self.cap_bytes - bytes);
        let target = self.dir.join(key);
        match fs::rename(staged, &target) {
            // Another run was first, with the same inputs.
            Err(_) if target.join(INDEX).exists() => Ok(SaveResult::Saved { bytes }),
            renamed => renamed.map(|()| SaveResult::Saved { bytes }).environment(cannot()),
        }
    }

    /// Fills the new directory `into`, if there is such a checkpoint. One that is too old or damaged is removed.
    pub fn copy(&self, key: &str, into: &Path) -> Result<bool> {
        let dir = self.dir.join(key);
        let Some(files) = inspect(&dir).and_then(|_| read_whole(&dir)) else {
            self.remove(key);
            return Ok(false);
        };
        let cannot = || format!("cannot copy a checkpoint to {}", into.display());
        fs::create_dir(into).environment(cannot())?;
        for (name, content) in files {
            fs::write(into.join(name), content).environment(cannot())?;
        }
        let _ = File::open(dir.join(INDEX)).and_then(|index| index.set_modified(SystemTime::now()));
        Ok(true)
    }

    pub fn remove(&self, key: &str) {
        let _ = fs::remove_dir_all(self.dir.join(key));
    }

    /// Removes those that are too old or over the cap, and returns their number.
    pub fn prune(&self) -> usize {
        self.evict_down_to(self.cap_bytes)
    }

    /// Returns their number.
    pub fn remove_all(&self) -> usize {
        self.evict_down_to(0)
    }

    /// The one that was used longest ago goes first.
    fn evict_down_to(&self, bytes: u64) -> usize {
        let (mut good, mut evicted) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten().filter(is_checkpoint) {
            match inspect(&entry.path()) {
                Some(stored) => good.push(stored),
                None => evicted.push(entry.path()),
            }
        }
        good.sort_by_key(|stored| stored.used);
        let mut total = 0;
        for stored in good.into_iter().rev() {
            total += stored.bytes;
            if total > bytes {
                evicted.push(stored.dir);
            }
        }
        evicted.iter().filter(|dir| fs::remove_dir_all(dir).is_ok()).count()
    }
}

/// The cache may be in a directory where the user has files too.
fn is_checkpoint(entry: &fs::DirEntry) -> bool {
    host::is_hex(&entry.file_name().to_string_lossy(), KEY_DIGITS) && entry.path().join(INDEX).is_file()
}

/// `None` for one that is of no use.
fn inspect(dir: &Path) -> Option<Stored> {
    // Nothing is added to the directory after it is sealed.
    let age = fs::metadata(dir).ok()?.modified().ok()?.elapsed().ok()?;
    let used = fs::metadata(dir.join(INDEX)).ok()?.modified().ok()?;
    (age < LIFETIME).then_some(Stored { dir: dir.into(), bytes: size_of(dir).ok()?, used })
}

fn size_of(dir: &Path) -> io::Result<u64> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
}

fn seal(dir: &Path) -> io::Result<()> {
    let mut hashes = BTreeMap::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        hashes.insert(entry.file_name().display().to_string(), sha256(fs::read(entry.path())?));
    }
    fs::write(dir.join(INDEX), serde_json::to_vec(&hashes)?)
}

/// Contents by name, unless one is not what was sealed.
fn read_whole(dir: &Path) -> Option<BTreeMap<String, Vec<u8>>> {
    let hashes: BTreeMap<String, String> = serde_json::from_slice(&fs::read(dir.join(INDEX)).ok()?).ok()?;
    let mut files = BTreeMap::new();
    for (name, hash) in hashes {
        let content = fs::read(dir.join(&name)).ok().filter(|content| sha256(content) == hash)?;
        files.insert(name, content);
    }
    Some(files)
}

#[cfg(test)]
#[path = "store_tests.rs"]
mod tests;
