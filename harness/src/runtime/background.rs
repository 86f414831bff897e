//! Owns the tasks and programs that run in the background until the run ends. An error in any of them ends the run.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::task::{AbortHandle, JoinSet};

use super::HostProgram;
use super::program::Watchdog;
use crate::error::{Error, Result};
use crate::host::lock;

#[derive(Default)]
pub struct Background {
    tasks: Mutex<JoinSet<Result<()>>>,
    by_purpose: Mutex<HashMap<String, AbortHandle>>,
    /// Dropping one kills a program's process group. They are kept here so that [`Self::end`] kills the programs at
    /// once: an aborted task is dropped only when its runtime is next polled.
    watchdogs: Mutex<Vec<Watchdog>>,
}

impl Background {
    pub fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        lock(&self.tasks).spawn(task);
    }

    /// Spawns `task`, and aborts any earlier task with the same `purpose`.
    pub fn replace(&self, purpose: String, task: impl Future<Output = Result<()>> + Send + 'static) {
        let handle = lock(&self.tasks).spawn(task);
        if let Some(earlier) = lock(&self.by_purpose).insert(purpose, handle) {
            earlier.abort();
        }
    }

    /// Keeps the program of the step `title` running, with its child processes. It may exit, but only successfully.
    pub fn supervise(&self, mut program: HostProgram, title: &str) {
        lock(&self.watchdogs).extend(program.take_watchdog());
        let context = format!("in the background, step `{title}`");
        self.spawn(
            async move { program.run_in_background().await.map_err(|error| Error::from(error).within(context)) },
        );
    }

    /// Returns the error of a task that has failed. Each error is returned only once.
    pub fn check(&self) -> Result<()> {
        while let Some(ended) = lock(&self.tasks).try_join_next() {
            match ended {
                Ok(result) => result?,
                Err(aborted) if aborted.is_cancelled() => {}
                Err(panic) => return Err(Error::environment(format!("background work ended: {panic}"))),
            }
        }
        Ok(())
    }

    pub fn end(&self) {
        lock(&self.tasks).abort_all();
        lock(&self.watchdogs).clear();
    }
}
