//! Runs the background task of a `watch` step, which counts how often its check turns true.

use std::sync::Arc;

use super::Monitor;
use super::counter::{CatchUpRequest, Counter, CounterSender};
use crate::error::Result;
use crate::host::lock;
use crate::verdict::{FiringTracker, MatchCount, UnknownReason};

/// Returns once the watch is established, so that it misses nothing that a later step does. `earlier_count` is set if
/// an earlier run began the watch, and is the count that it reached.
pub async fn record(mut monitor: Monitor, earlier_count: Option<usize>) -> Result<Arc<Counter>> {
    while !lock(&monitor.check_state).has_started() {
        monitor.advance().await?;
    }
    Ok(Counter::start(|sender| keep_recording(monitor, earlier_count, sender)))
}

async fn keep_recording(
    mut monitor: Monitor,
    earlier_count: Option<usize>,
    CounterSender { match_count, mut requests }: CounterSender,
) {
    let mut tracker = FiringTracker::default();
    let mut pending: Option<CatchUpRequest> = None;
    loop {
        tracker.evaluate(&lock(&monitor.check_state));
        let now = earlier_count
            .map_or_else(|| tracker.match_count.clone(), |count| merge_with_earlier_run(&tracker.match_count, count));
        if *match_count.borrow() != now {
            match_count.send_replace(now);
        }
        if monitor.is_caught_up() {
            // Dropping the request answers it.
            pending = None;
        }
        tokio::select! {
            biased;
            Some(request) = requests.recv(), if pending.is_none() => {
                monitor.raise_barrier();
                pending = Some(request);
            }
            advanced = monitor.advance() => {
                if let Err(error) = advanced {
                    match_count.send_replace(MatchCount { error: Some(error), ..tracker.match_count });
                    return;
                }
            }
        }
    }
}

/// Takes the larger count and not the sum, because a check that stayed true between the runs would count twice.
fn merge_with_earlier_run(match_count: &MatchCount, earlier_count: usize) -> MatchCount {
    let unknown_reason = Some(UnknownReason::Gap("nothing watched between the runs".into()));
    MatchCount { count: match_count.count.max(earlier_count), unknown_reason, ..match_count.clone() }
}
