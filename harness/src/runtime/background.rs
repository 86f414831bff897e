//! Work that goes on beside the steps until the run ends. An error in any of it ends the run.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::task::{AbortHandle, JoinSet};

use super::HostProgram;
use super::program::Lease;
use crate::error::{Error, Result};
use crate::host::lock;

#[derive(Default)]
pub struct Background {
    tasks: Mutex<JoinSet<Result<()>>>,
    by_purpose: Mutex<HashMap<String, AbortHandle>>,
    /// Held here and not by their tasks, because an aborted task is dropped only when its runtime next turns.
    leases: Mutex<Vec<Lease>>,
}

impl Background {
    pub fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        lock(&self.tasks).spawn(task);
    }

    /// Ends an earlier task with the same `purpose`.
    pub fn replace(&self, purpose: String, task: impl Future<Output = Result<()>> + Send + 'static) {
        let handle = lock(&self.tasks).spawn(task);
        if let Some(earlier) = lock(&self.by_purpose).insert(purpose, handle) {
            earlier.abort();
        }
    }

    /// Lets the program of the step `title` live, with all that it starts. It may end by itself, but not fail.
    pub fn supervise(&self, mut program: HostProgram, title: &str) {
        lock(&self.leases).extend(program.take_lease());
        let context = format!("in the background, step `{title}`");
        self.spawn(async move { program.live().await.map_err(|error| Error::from(error).within(context)) });
    }

    /// Gives the error of a task that has ended, once.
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
        lock(&self.leases).clear();
    }
}
