//! The task behind a `watch`.

use std::sync::Arc;

use super::Monitor;
use super::counter::{Ask, Counter, Counting};
use crate::error::Result;
use crate::host::lock;
use crate::verdict::{Recording, Tally};

/// Returns once the watch stands, so that it misses nothing that a later step does.
pub async fn record(mut monitor: Monitor) -> Result<Arc<Counter>> {
    while !lock(&monitor.board).has_started() {
        monitor.advance().await?;
    }
    Ok(Counter::start(|counting| keep_recording(monitor, counting)))
}

async fn keep_recording(mut monitor: Monitor, Counting { tally, mut asks }: Counting) {
    let mut recording = Recording::default();
    let mut open: Option<Ask> = None;
    loop {
        recording.look(&lock(&monitor.board));
        if *tally.borrow() != recording.tally {
            tally.send_replace(recording.tally.clone());
        }
        if monitor.is_caught_up() {
            // Dropping the ask answers it.
            open = None;
        }
        tokio::select! {
            biased;
            Some(ask) = asks.recv(), if open.is_none() => {
                monitor.raise_barrier();
                open = Some(ask);
            }
            advanced = monitor.advance() => {
                if let Err(error) = advanced {
                    tally.send_replace(Tally { error: Some(error.to_string()), ..recording.tally });
                    return;
                }
            }
        }
    }
}
