//! Provides the cache directory and the file locks that all hubspoke processes on this machine share, and small
//! utilities for files, hashes and threads.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::error::{Context, Error, Result};

const LOCK_POLL: Duration = Duration::from_millis(100);

/// Returns a directory under the cache that only this user can read, and creates it if necessary.
pub fn cache(name: &str) -> Result<PathBuf> {
    let var = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let root = var("HUBSPOKE_CACHE")
        .or_else(|| var("XDG_CACHE_HOME").map(|dir| dir.join("hubspoke")))
        .or_else(|| var("HOME").map(|dir| dir.join(".cache/hubspoke")))
        .ok_or_else(|| Error::environment("no cache directory: set HUBSPOKE_CACHE or HOME"))?;
    let dir = root.join(name);
    let cannot = format!("cannot create {} (set HUBSPOKE_CACHE to a writable directory)", dir.display());
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).environment(&cannot)?;
    std::path::absolute(dir).environment(cannot)
}

/// A file lock between processes. It is held until it is dropped, or until the process exits in any way.
#[derive(Debug)]
pub struct Lock(File);

impl Drop for Lock {
    /// Closing the file is not enough while a child that another thread is starting still has a copy of it.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Lock {
    pub fn try_at(path: &Path) -> Result<Option<Self>> {
        let cannot = || format!("cannot lock {}", path.display());
        let file = File::options().create(true).append(true).open(path).environment(cannot())?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).environment(cannot()),
        }
    }

    pub fn try_named(name: &str) -> Result<Option<Self>> {
        Self::try_at(&cache("locks")?.join(name))
    }

    /// Waits for the lock. `on_wait` is called once if the lock is already held.
    pub async fn wait_for(name: &str, on_wait: impl FnOnce()) -> Result<Self> {
        let mut on_wait = Some(on_wait);
        loop {
            if let Some(lock) = Self::try_named(name)? {
                return Ok(lock);
            }
            if let Some(on_wait) = on_wait.take() {
                on_wait();
            }
            // Polled, because a blocking lock could not be interrupted.
            tokio::time::sleep(LOCK_POLL).await;
        }
    }
}

/// Writes a file atomically, and makes it readable only by its owner.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let cannot = || format!("cannot write {}", path.display());
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("."))).environment(cannot())?;
    file.write_all(content).environment(cannot())?;
    file.persist(path).environment(cannot())?;
    Ok(())
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// Every copy of a program that is next to the running one or on PATH, in that order.
pub fn installed_programs(name: &Path) -> Vec<PathBuf> {
    let own = std::env::current_exe().unwrap_or_default();
    // A test's executable is one level further down, in `deps`.
    let beside = own.ancestors().skip(1).take(2).map(Path::to_owned);
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let dirs = beside.chain(std::env::split_paths(&search_path));
    dirs.map(|dir| dir.join(name)).filter(|path| path.is_file()).collect()
}

pub fn is_on_loopback(url: &str) -> bool {
    let Ok(url) = url.parse::<http::Uri>() else { return false };
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

pub fn sha256(content: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(content))
}

/// Whether `name` has exactly `digits` hex digits, like the names that hubspoke gives to cache entries.
pub fn is_hex(name: &str, digits: usize) -> bool {
    name.len() == digits && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Locks a mutex and ignores poisoning, because teardown must still work after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs file or CPU work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.environment("a background task failed")?
}
