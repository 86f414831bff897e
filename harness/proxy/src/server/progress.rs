//! Follows one fault from its firing until it closes, which is when its client is free to work as usual again.

use std::time::Duration;

use tokio::time::Instant;

/// How long a killed client may take to send a request again.
const RESTART_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
pub struct FaultProgress {
    opened_at: Option<Instant>,
    closes_at: Option<Instant>,
    /// When the client repeated the failed request, came back after a kill, or got a stale list.
    pub reacted_at: Option<Instant>,
    /// Whether the client of a `kill-client` rule has closed its connection.
    pub is_killed: bool,
}

impl FaultProgress {
    /// Keeps the fault open for at least `time` from now.
    pub fn keep_open(&mut self, time: Duration) {
        let now = Instant::now();
        self.opened_at.get_or_insert(now);
        self.closes_at = self.closes_at.max(Some(now + time));
    }

    pub fn await_restart(&mut self) {
        self.keep_open(RESTART_LIMIT);
    }

    pub fn is_restarting(&self) -> bool {
        self.opened_at.is_some_and(|opened| opened.elapsed() < RESTART_LIMIT)
    }

    /// Closes the fault after `delay`.
    pub fn note_reaction(&mut self, delay: Duration) {
        let now = Instant::now();
        (self.reacted_at, self.closes_at) = (Some(now), Some(now + delay));
    }

    pub fn close(&mut self) {
        self.closes_at = self.closes_at.min(Some(Instant::now()));
    }

    /// When the fault closed, or will close unless the client reacts first.
    pub fn closes_at(&self) -> Option<Instant> {
        self.closes_at
    }

    pub fn is_open(&self) -> bool {
        self.closes_at.is_some_and(|end| Instant::now() < end)
    }

    pub fn duration(&self) -> Duration {
        self.opened_at.zip(self.closes_at).map(|(start, end)| end - start).unwrap_or_default()
    }
}
