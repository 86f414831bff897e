//! Converts a local instant to the time on a cluster's clock. The host's wall clock is not used, as it may be far off.

use std::sync::Mutex;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use crate::cluster::Api;
use crate::cluster::api::ApiResult;
use crate::host::lock;

const POLL: Duration = Duration::from_millis(25);
const MAX_POLLS: usize = 80;

#[derive(Default)]
pub struct ClusterClock {
    bounds: OnceCell<Mutex<ClockBounds>>,
}

/// At `instant`, the cluster's clock showed a time between `earliest` and `latest`.
struct ClockBounds {
    instant: Instant,
    earliest: Timestamp,
    latest: Timestamp,
}

impl ClusterClock {
    /// Measures the clock on the first call, which takes up to a second. The server reports whole seconds, so this
    /// waits for the next second to begin.
    pub async fn set(&self, api: &Api) -> ApiResult<()> {
        self.bounds.get_or_try_init(|| async { ClockBounds::measure(api).await.map(Mutex::new) }).await?;
        Ok(())
    }

    /// The earliest time that the cluster's clock can have shown at `instant`, so that a window never opens late.
    /// Returns `None` until the clock has been measured.
    pub fn at(&self, instant: Instant) -> Option<Timestamp> {
        let bounds = lock(self.bounds.get()?);
        Some(shifted(bounds.earliest, bounds.instant, instant))
    }

    /// Records the time of a log line that was read. That time is in the past, so the line must not fall into a window
    /// that opens later.
    pub fn note_past_time(&self, time: Timestamp) {
        if let Some(bounds) = self.bounds.get() {
            lock(bounds).raise(time, Instant::now());
        }
    }
}

impl ClockBounds {
    async fn measure(api: &Api) -> ApiResult<Self> {
        let instant = Instant::now();
        let first = api.date().await?;
        let mut bounds = Self::around(instant, Instant::now(), first);
        for _ in 0..MAX_POLLS {
            sleep(POLL).await;
            let sent = Instant::now();
            let date = api.date().await?;
            bounds.narrow(&Self::around(sent, Instant::now(), date));
            if date != first {
                break;
            }
        }
        Ok(bounds)
    }

    /// The bounds from a response that the server dated at some point between the two instants.
    fn around(sent: Instant, received: Instant, date: Timestamp) -> Self {
        let latest = date.checked_add(SignedDuration::from_secs(1)).unwrap_or(date);
        Self { instant: sent, earliest: shifted(date, received, sent), latest }
    }

    fn narrow(&mut self, other: &Self) {
        self.latest = self.latest.min(shifted(other.latest, other.instant, self.instant));
        self.raise(other.earliest, other.instant);
    }

    /// Raises `earliest`, but never past `latest`: a node whose clock is ahead must not hide the other nodes' lines.
    fn raise(&mut self, time: Timestamp, instant: Instant) {
        self.earliest = self.earliest.max(shifted(time, instant, self.instant)).min(self.latest);
    }
}

/// The time at `to`, if it was `time` at `from`.
fn shifted(time: Timestamp, from: Instant, to: Instant) -> Timestamp {
    let shifted = if to >= from { time.checked_add(to - from) } else { time.checked_sub(from - to) };
    shifted.unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_of_a_second_pins_down_a_clock_that_is_years_off() {
        let start = Instant::now();
        let at = |millis: u64| start + Duration::from_millis(millis);
        let time = |text: &str| format!("2001-01-01T00:00:{text}Z").parse::<Timestamp>().unwrap();
        let mut bounds = ClockBounds::around(at(0), at(5), time("10"));
        bounds.narrow(&ClockBounds::around(at(400), at(405), time("10")));
        bounds.narrow(&ClockBounds::around(at(430), at(435), time("11")));
        assert_eq!((bounds.earliest, bounds.latest), (time("10.565"), time("10.6")));

        bounds.raise(time("12.58"), at(2000));
        assert_eq!(bounds.earliest, time("10.58"));
        bounds.raise(time("59"), at(2000));
        assert_eq!(bounds.earliest, time("10.6"));
    }
}
