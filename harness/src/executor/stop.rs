//! Carries a request from outside, such as a signal, to end the run.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// Ctrl-C. The user is waiting, so no evidence is collected.
    Interrupt,
    /// SIGTERM. A CI job has probably timed out, so evidence is collected quickly: nothing else will remain of the run.
    Terminate,
}

/// A handle to request a stop and to wait for one. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    token: CancellationToken,
    reason: Arc<OnceLock<StopReason>>,
}

impl Stop {
    pub fn request(&self, reason: StopReason) {
        let _ = self.reason.set(reason);
        self.token.cancel();
    }

    pub fn reason(&self) -> Option<StopReason> {
        self.reason.get().copied()
    }

    /// Runs `work`, and cancels it with [`Error::Interrupted`] if a stop is requested.
    pub async fn unless_requested<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.token.run_until_cancelled(work).await.unwrap_or(Err(Error::Interrupted))
    }
}
