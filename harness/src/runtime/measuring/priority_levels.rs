//! Reads from the API server's metrics how long requests waited in the queues of API Priority and Fairness.

use std::collections::BTreeMap;

use crate::cluster::Api;
use crate::error::{Context, Error, Result};
use crate::events::PriorityLevelWait;
use crate::observe::series_named;

const WAIT_HISTOGRAM: &str = "apiserver_flowcontrol_request_wait_duration_seconds";
/// Unlike the histogram, it is there before any request has been queued.
const SEATS_GAUGE: &str = "apiserver_flowcontrol_nominal_limit_seats";

/// The counters since the API server started, by priority level.
pub struct WaitCounters {
    process_start: Option<f64>,
    is_enabled: bool,
    requests: BTreeMap<String, f64>,
    seconds: BTreeMap<String, f64>,
}

impl WaitCounters {
    pub async fn read(api: &Api) -> Result<Self> {
        Ok(Self::parse(&api.get_text("/metrics").await.inconclusive("cannot read the API server's metrics")?))
    }

    fn parse(page: &str) -> Self {
        let by_level = |suffix: &str| {
            let mut totals: BTreeMap<String, f64> = BTreeMap::new();
            for mut series in series_named(page, &format!("{WAIT_HISTOGRAM}_{suffix}")) {
                *totals.entry(series.labels.remove("priority_level").unwrap_or_default()).or_default() += series.value;
            }
            totals
        };
        let process_start = series_named(page, "process_start_time_seconds").first().map(|series| series.value);
        let is_enabled = !series_named(page, SEATS_GAUGE).is_empty();
        Self { process_start, is_enabled, requests: by_level("count"), seconds: by_level("sum") }
    }

    /// The levels that had a request between the two readings.
    pub fn until(&self, later: &Self) -> Result<Vec<PriorityLevelWait>> {
        if self.process_start != later.process_start {
            return Err(Error::inconclusive("the API server has restarted, or another replica answered"));
        }
        if later.requests.is_empty() && !later.is_enabled {
            return Err(Error::inconclusive(format!("the API server has no metric {WAIT_HISTOGRAM}")));
        }
        let level = |name: &String| {
            let total = |counters: &BTreeMap<String, f64>| counters.get(name).copied().unwrap_or(0.0);
            let requests = (total(&later.requests) - total(&self.requests)) as u64;
            PriorityLevelWait {
                name: name.clone(),
                requests,
                wait_seconds: total(&later.seconds) - total(&self.seconds),
            }
        };
        Ok(later.requests.keys().map(level).filter(|level| level.requests > 0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counters(started: u32, levels: &[(&str, u32, f64)]) -> WaitCounters {
        let mut page = format!("process_start_time_seconds {started}\n");
        for (level, count, sum) in levels {
            page += &format!("{WAIT_HISTOGRAM}_count{{priority_level=\"{level}\"}} {count}\n");
            page += &format!("{WAIT_HISTOGRAM}_sum{{priority_level=\"{level}\"}} {sum}\n");
        }
        WaitCounters::parse(&page)
    }

    #[test]
    fn waits_are_the_growth_of_one_process() {
        let first = counters(1, &[("low", 10, 1.0), ("idle", 5, 0.5)]);
        let later = [("low", 20, 2.0), ("low", 5, 1.5), ("idle", 5, 0.5)];
        let expected = PriorityLevelWait { name: "low".into(), requests: 15, wait_seconds: 2.5 };
        assert_eq!(first.until(&counters(1, &later)).unwrap(), [expected]);
        assert!(first.until(&counters(2, &later)).is_err() && first.until(&counters(1, &[])).is_err());
    }
}
