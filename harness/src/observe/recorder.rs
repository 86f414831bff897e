//! The task behind a `watch`.

use std::sync::Arc;

use super::Monitor;
use super::counter::{CatchUpRequest, Counter, CounterSender};
use crate::error::Result;
use crate::host::lock;
use crate::verdict::{MatchCount, Recording, UnknownReason};

/// Returns once the watch stands, so that it misses nothing that a later step does.
/// `earlier_count` is that of the run which began the watch, if this one did not.
pub async fn record(mut monitor: Monitor, earlier_count: Option<usize>) -> Result<Arc<Counter>> {
    while !lock(&monitor.check_state).has_started() {
        monitor.advance().await?;
    }
    Ok(Counter::start(|counting| keep_recording(monitor, earlier_count, counting)))
}

async fn keep_recording(
    mut monitor: Monitor,
    earlier_count: Option<usize>,
    CounterSender { tally, mut asks }: CounterSender,
) {
    let mut recording = Recording::default();
    let mut open: Option<CatchUpRequest> = None;
    loop {
        recording.look(&lock(&monitor.check_state));
        let now = earlier_count.map_or_else(|| recording.tally.clone(), |count| after_a_break(&recording.tally, count));
        if *tally.borrow() != now {
            tally.send_replace(now);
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
                    tally.send_replace(MatchCount { error: Some(error), ..recording.tally });
                    return;
                }
            }
        }
    }
}

/// Not the sum, since a check that was true all through the break would count twice.
fn after_a_break(tally: &MatchCount, earlier_count: usize) -> MatchCount {
    let doubt = Some(UnknownReason::Gap("nothing watched between the runs".into()));
    MatchCount { count: tally.count.max(earlier_count), doubt, ..tally.clone() }
}
