//! Stores checkpoints on this machine. Each key has a directory, which appears only when it is complete.
//!
//! There are no locks. A run works on its own copy, and a copy that turns out to be incomplete is a cache miss.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{Context, Result};
use crate::host::{self, sha256};

/// Holds the hash of every other file, by name. It is written last, and touched whenever the checkpoint is used.
const INDEX: &str = "index.json";
const KEY_DIGITS: usize = 64;
const CAP_VARIABLE: &str = "HUBSPOKE_CHECKPOINT_MIB";
const DEFAULT_CAP_MIB: u64 = 2048;
/// Checkpoints expire, because the tokens and certificates in them do.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct CheckpointStore {
    dir: PathBuf,
    cap_bytes: u64,
}

struct StoredCheckpoint {
    dir: PathBuf,
    bytes: u64,
    last_used: SystemTime,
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

    /// Moves the directory `staged` into the store. It has to be on the same file system.
    pub fn add(&self, key: &str, staged: &Path) -> Result<SaveResult> {
        let context = || format!("cannot store a checkpoint in {}", self.dir.display());
        write_index(staged).environment(context())?;
        let bytes = size_of(staged).environment(context())?;
        if bytes > self.cap_bytes {
            return Ok(SaveResult::TooLarge { bytes });
        }
        self.evict_down_to(self.cap_bytes - bytes);
        let target = self.dir.join(key);
        match fs::rename(staged, &target) {
            // Another run with the same inputs has already stored this checkpoint.
            Err(_) if target.join(INDEX).exists() => Ok(SaveResult::Saved { bytes }),
            renamed => renamed.map(|()| SaveResult::Saved { bytes }).environment(context()),
        }
    }

    /// Copies the checkpoint into the new directory `into`, and returns whether it exists. An expired or damaged
    /// checkpoint is removed.
    pub fn copy(&self, key: &str, into: &Path) -> Result<bool> {
        let dir = self.dir.join(key);
        let Some(files) = inspect(&dir).and_then(|_| read_verified(&dir)) else {
            self.remove(key);
            return Ok(false);
        };
        let context = || format!("cannot copy a checkpoint to {}", into.display());
        fs::create_dir(into).environment(context())?;
        for (name, content) in files {
            fs::write(into.join(name), content).environment(context())?;
        }
        let _ = File::open(dir.join(INDEX)).and_then(|index| index.set_modified(SystemTime::now()));
        Ok(true)
    }

    pub fn remove(&self, key: &str) {
        let _ = fs::remove_dir_all(self.dir.join(key));
    }

    /// Removes the checkpoints that have expired or exceed the size limit, and returns their number.
    pub fn prune(&self) -> usize {
        self.evict_down_to(self.cap_bytes)
    }

    /// Removes every checkpoint, and returns their number.
    pub fn remove_all(&self) -> usize {
        self.evict_down_to(0)
    }

    /// Removes checkpoints until the rest fit into `bytes`, the least recently used first.
    fn evict_down_to(&self, bytes: u64) -> usize {
        let (mut usable, mut evicted) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten().filter(is_checkpoint) {
            match inspect(&entry.path()) {
                Some(stored) => usable.push(stored),
                None => evicted.push(entry.path()),
            }
        }
        usable.sort_by_key(|stored| stored.last_used);
        let mut total = 0;
        for stored in usable.into_iter().rev() {
            total += stored.bytes;
            if total > bytes {
                evicted.push(stored.dir);
            }
        }
        evicted.iter().filter(|dir| fs::remove_dir_all(dir).is_ok()).count()
    }
}

/// Nothing else may be removed, because the cache may be in a directory that also has the user's files.
fn is_checkpoint(entry: &fs::DirEntry) -> bool {
    host::is_hex(&entry.file_name().to_string_lossy(), KEY_DIGITS) && entry.path().join(INDEX).is_file()
}

/// `None` if the checkpoint has expired or cannot be read.
fn inspect(dir: &Path) -> Option<StoredCheckpoint> {
    // The directory's modification time is its age, because nothing is added after the index.
    let age = fs::metadata(dir).ok()?.modified().ok()?.elapsed().ok()?;
    let last_used = fs::metadata(dir.join(INDEX)).ok()?.modified().ok()?;
    (age < LIFETIME).then_some(StoredCheckpoint { dir: dir.into(), bytes: size_of(dir).ok()?, last_used })
}

fn size_of(dir: &Path) -> io::Result<u64> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
}

fn write_index(dir: &Path) -> io::Result<()> {
    let mut hashes = BTreeMap::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        hashes.insert(entry.file_name().display().to_string(), sha256(fs::read(entry.path())?));
    }
    fs::write(dir.join(INDEX), serde_json::to_vec(&hashes)?)
}

/// The content of each file by name, or `None` if a file does not match the index.
fn read_verified(dir: &Path) -> Option<BTreeMap<String, Vec<u8>>> {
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
