//! What a cluster's clock showed at an instant here. The host's own time of day plays no part: it may be far off.

use std::sync::Mutex;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use crate::cluster::Api;
use crate::cluster::api::ApiResult;
use crate::host::lock;

const POLL: Duration = Duration::from_millis(25);
const MOST_POLLS: usize = 80;

#[derive(Default)]
pub struct Clock {
    bounds: OnceCell<Mutex<Bounds>>,
}

/// At `instant`, the cluster's clock showed a time between `earliest` and `latest`.
struct Bounds {
    instant: Instant,
    earliest: Timestamp,
    latest: Timestamp,
}

impl Clock {
    /// Takes up to a second, once. The server gives whole seconds, so this waits for one to turn.
    pub async fn set(&self, api: &Api) -> ApiResult<()> {
        self.bounds.get_or_try_init(|| async { Bounds::measure(api).await.map(Mutex::new) }).await?;
        Ok(())
    }

    /// The earliest time that it can have been, so that a window never opens late. `None` until it is set.
    pub fn at(&self, instant: Instant) -> Option<Timestamp> {
        let bounds = lock(self.bounds.get()?);
        Some(moved(bounds.earliest, bounds.instant, instant))
    }

    /// A line that has been read is in the past, and must not fall into a window that opens later.
    pub fn has_passed(&self, time: Timestamp) {
        if let Some(bounds) = self.bounds.get() {
            lock(bounds).raise(time, Instant::now());
        }
    }
}

impl Bounds {
    async fn measure(api: &Api) -> ApiResult<Self> {
        let instant = Instant::now();
        let first = api.date().await?;
        let mut bounds = Self::around(instant, Instant::now(), first);
        for _ in 0..MOST_POLLS {
            sleep(POLL).await;
            let asked = Instant::now();
            let date = api.date().await?;
            bounds.narrow(&Self::around(asked, Instant::now(), date));
            if date != first {
                break;
            }
        }
        Ok(bounds)
    }

    /// From an answer that was dated at some point between the two instants.
    fn around(asked: Instant, answered: Instant, date: Timestamp) -> Self {
        let latest = date.checked_add(SignedDuration::from_secs(1)).unwrap_or(date);
        Self { instant: asked, earliest: moved(date, answered, asked), latest }
    }

    fn narrow(&mut self, other: &Self) {
        self.latest = self.latest.min(moved(other.latest, other.instant, self.instant));
        self.raise(other.earliest, other.instant);
    }

    /// Never past `latest`: one node whose clock is ahead must not hide the lines of the others.
    fn raise(&mut self, time: Timestamp, instant: Instant) {
        self.earliest = self.earliest.max(moved(time, instant, self.instant)).min(self.latest);
    }
}

/// The time at `to`, if it was `time` at `from`.
fn moved(time: Timestamp, from: Instant, to: Instant) -> Timestamp {
    let moved = if to >= from { time.checked_add(to - from) } else { time.checked_sub(from - to) };
    moved.unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turning_second_pins_a_clock_that_is_years_off() {
        let start = Instant::now();
        let at = |millis: u64| start + Duration::from_millis(millis);
        let time = |text: &str| format!("2001-01-01T00:00:{text}Z").parse::<Timestamp>().unwrap();
        let mut bounds = Bounds::around(at(0), at(5), time("10"));
        bounds.narrow(&Bounds::around(at(400), at(405), time("10")));
        bounds.narrow(&Bounds::around(at(430), at(435), time("11")));
        assert_eq!((bounds.earliest, bounds.latest), (time("10.565"), time("10.6")));

        bounds.raise(time("12.58"), at(2000));
        assert_eq!(bounds.earliest, time("10.58"));
        bounds.raise(time("59"), at(2000));
        assert_eq!(bounds.earliest, time("10.6"));
    }
}
