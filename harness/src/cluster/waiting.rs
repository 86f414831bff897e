//! Waits for a node, for as long as it makes progress.

use std::time::Duration;

use tokio::time::Instant;

use super::Node;
use crate::error::{Error, Result};
use crate::time_limits::Limit;

const WITHOUT_PROGRESS: Limit = Limit::seconds(180);
/// ActiveMeasurement progress reads all logs, which a quick boot is spared.
const PROGRESS_PERIOD: Limit = Limit::seconds(30);
/// The node's container, and its kubelet, are looked at this often.
const HEALTH_PERIOD: Limit = Limit::seconds(3);
const POLL: Duration = Duration::from_millis(100);
const MAX_KUBELET_RESTARTS: u32 = 3;

/// Polls `probe`. These waits come before there is an API server to watch, or are for things that it does not show.
pub(super) async fn until<T, F: Future<Output = Result<T>>>(
    node: &Node,
    what: &str,
    probe: impl Fn() -> F,
) -> Result<()> {
    let mut patience = Patience::new();
    let mut looked = Instant::now();
    while let Err(cause) = probe().await {
        if patience.wants_a_reading() && !patience.lasts(progress(node).await?) {
            return Err(Error::environment(format!(
                "waited for {what}, with no progress for {WITHOUT_PROGRESS} (HUBSPOKE_TIME_SCALE stretches that): {cause}"
            )));
        }
        if looked.elapsed() >= HEALTH_PERIOD.get() {
            check_is_alive(node).await?;
            looked = Instant::now();
        }
        tokio::time::sleep(crate::time_limits::scaled(POLL)).await;
    }
    tracing::debug!(node = node.kind_name, "done waiting for {what}");
    Ok(())
}

async fn progress(node: &Node) -> Result<u64> {
    check_is_alive(node).await?;
    Ok(node.container.shell(include_str!("scripts/progress.sh"), &[]).await?.trim().parse().unwrap_or(0))
}

async fn check_is_alive(node: &Node) -> Result<()> {
    if let Some(trouble) = node.container.trouble().await? {
        return Err(Error::environment(format!("its container {trouble}")));
    }
    let restarts = node.container.shell("systemctl show kubelet --property NRestarts --value", &[]).await?;
    if restarts.trim().parse::<u32>().is_ok_and(|restarts| restarts > MAX_KUBELET_RESTARTS) {
        return Err(Error::environment("its kubelet keeps exiting"));
    }
    Ok(())
}

struct Patience {
    furthest: u64,
    advanced: Instant,
    read: Instant,
}

impl Patience {
    fn new() -> Self {
        Self { furthest: 0, advanced: Instant::now(), read: Instant::now() }
    }

    fn wants_a_reading(&self) -> bool {
        self.read.elapsed() >= PROGRESS_PERIOD.get()
    }

    fn lasts(&mut self, progress: u64) -> bool {
        self.read = Instant::now();
        if progress > self.furthest {
            self.furthest = progress;
            self.advanced = Instant::now();
        }
        self.advanced.elapsed() < WITHOUT_PROGRESS.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_lasts_while_there_is_progress_and_no_longer() {
        let mut patience = Patience::new();
        let slow_and_then_looping = (1..=40).map(|reading| reading / 4).chain([9, 10, 9, 10, 9, 10, 9]);
        let mut lasted = 0;
        for progress in slow_and_then_looping {
            tokio::time::advance(PROGRESS_PERIOD.get()).await;
            if !patience.lasts(progress) {
                break;
            }
            lasted += 1;
        }
        assert_eq!(lasted, 45);
    }
}
