//! Polls for a condition on a node, and gives up only when the node stops making progress.

use std::time::Duration;

use tokio::time::Instant;

use super::Node;
use crate::error::{Error, Result};
use crate::time_limits::Limit;

const STALL_TIMEOUT: Limit = Limit::seconds(180);
/// Measuring progress reads all logs, so it is done too rarely to slow down a quick boot.
const PROGRESS_PERIOD: Limit = Limit::seconds(30);
/// How often the node's container and kubelet are checked.
const HEALTH_PERIOD: Limit = Limit::seconds(3);
pub(super) const POLL: Duration = Duration::from_millis(100);
const MAX_KUBELET_RESTARTS: u32 = 3;

/// Polls `probe` until it succeeds. A watch is no option here: either there is no API server yet, or it does not show
/// the condition.
pub(super) async fn until<T, F: Future<Output = Result<T>>>(
    node: &Node,
    what: &str,
    probe: impl Fn() -> F,
) -> Result<()> {
    let mut tracker = ProgressTracker::new();
    let mut last_health_check = Instant::now();
    while let Err(cause) = probe().await {
        if tracker.is_measurement_due() && !tracker.keeps_waiting(progress(node).await?) {
            return Err(Error::environment(format!(
                "waited for {what}, with no progress for {STALL_TIMEOUT} (HUBSPOKE_TIME_SCALE stretches that): {cause}"
            )));
        }
        if last_health_check.elapsed() >= HEALTH_PERIOD.get() {
            check_is_alive(node).await?;
            last_health_check = Instant::now();
        }
        tokio::time::sleep(crate::time_limits::scaled(POLL)).await;
    }
    tracing::debug!(node = node.container.name, "done waiting for {what}");
    Ok(())
}

async fn progress(node: &Node) -> Result<u64> {
    check_is_alive(node).await?;
    Ok(node.container.shell(include_str!("scripts/progress.sh"), &[]).await?.trim().parse().unwrap_or(0))
}

async fn check_is_alive(node: &Node) -> Result<()> {
    if let Some(reason) = node.container.down_reason().await? {
        return Err(Error::environment(format!("its container {reason}")));
    }
    node.check_flags_are_accepted().await?;
    let restarts = node.container.shell("systemctl show kubelet --property NRestarts --value", &[]).await?;
    if restarts.trim().parse::<u32>().is_ok_and(|restarts| restarts > MAX_KUBELET_RESTARTS) {
        return Err(Error::environment("its kubelet keeps exiting"));
    }
    Ok(())
}

/// Tracks when a node's progress number last grew.
struct ProgressTracker {
    highest: u64,
    last_advance: Instant,
    last_measurement: Instant,
}

impl ProgressTracker {
    fn new() -> Self {
        Self { highest: 0, last_advance: Instant::now(), last_measurement: Instant::now() }
    }

    fn is_measurement_due(&self) -> bool {
        self.last_measurement.elapsed() >= PROGRESS_PERIOD.get()
    }

    /// Records a measurement, and returns whether to keep waiting.
    fn keeps_waiting(&mut self, progress: u64) -> bool {
        self.last_measurement = Instant::now();
        if progress > self.highest {
            self.highest = progress;
            self.last_advance = Instant::now();
        }
        self.last_advance.elapsed() < STALL_TIMEOUT.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_ends_when_progress_stops() {
        let mut tracker = ProgressTracker::new();
        let slow_and_then_looping = (1..=40).map(|reading| reading / 4).chain([9, 10, 9, 10, 9, 10, 9]);
        let mut periods = 0;
        for progress in slow_and_then_looping {
            tokio::time::advance(PROGRESS_PERIOD.get()).await;
            if !tracker.keeps_waiting(progress) {
                break;
            }
            periods += 1;
        }
        assert_eq!(periods, 45);
    }
}
