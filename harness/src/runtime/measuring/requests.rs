//! Counts the requests of a measured period, and computes their latency, from the API server's audit log.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::summary::percentile;
use crate::cluster::{Node, audit};
use crate::error::{Error, Result};
use crate::events::{Measurement, RequestLatency, RequestRate};

/// Adds the requests since `began`, and their latency, to `measurement`.
pub async fn add_from_audit_log(node: &Node, began: Timestamp, measurement: &mut Measurement) -> Result<()> {
    let empty = RequestLog::new(began, measurement.seconds, measurement.interval_seconds);
    let mut log = audit::fold(node, "", empty, RequestLog::add).await?;
    audit::blocked_requests(node).await?.into_iter().for_each(|request| log.add(request));
    log.add_to(measurement)
}

struct RequestLog {
    began: Timestamp,
    seconds: f64,
    interval: f64,
    /// False if the log has been rotated since the measurement began.
    has_earlier_request: bool,
    /// By client, verb and resource.
    rates: BTreeMap<[String; 3], RequestRate>,
    /// In seconds, by verb and resource.
    durations: BTreeMap<[String; 2], Vec<f64>>,
    durations_by_interval: Vec<Vec<f64>>,
}

impl RequestLog {
    fn new(began: Timestamp, seconds: f64, interval: f64) -> Self {
        let durations_by_interval = vec![Vec::new(); (seconds / interval).ceil() as usize];
        let (rates, durations) = Default::default();
        Self { began, seconds, interval, has_earlier_request: false, rates, durations, durations_by_interval }
    }

    fn add(&mut self, request: audit::AuditEvent) {
        let at = request.request_received_timestamp.duration_since(self.began).as_secs_f64();
        self.has_earlier_request |= !request.is_blocked() && request.stage_timestamp < self.began;
        if !(0.0..self.seconds).contains(&at) || request.is_from_the_cluster_itself() {
            return;
        }
        let interval = (at / self.interval) as usize;
        let key = [request.client().to_owned(), request.verb.clone(), request.resource()];
        let rate = self.rates.entry(key).or_insert_with_key(|key| {
            let [client, verb, resource] = key.clone();
            let series = vec![0; self.durations_by_interval.len()];
            RequestRate { client, verb, resource, series, ..Default::default() }
        });
        if let Some(count) = rate.series.get_mut(interval) {
            *count += 1;
        }
        rate.total += 1;
        rate.per_second = rate.total as f64 / self.seconds;
        rate.throttled += u64::from(request.response_status.code == 429);
        if let Some(seconds) = request.latency_seconds() {
            self.durations.entry([request.verb.clone(), request.resource()]).or_default().push(seconds);
            if let Some(durations) = self.durations_by_interval.get_mut(interval) {
                durations.push(seconds);
            }
        }
    }

    fn add_to(self, measurement: &mut Measurement) -> Result<()> {
        if !self.has_earlier_request {
            return Err(Error::inconclusive("the audit log has been rotated since the measurement began"));
        }
        measurement.requests = self.rates.into_values().collect();
        measurement.requests.sort_by_key(|rate| Reverse(rate.total));
        measurement.throttled = measurement.requests.iter().map(|rate| rate.throttled).sum();
        let latency = |([verb, resource], durations): ([String; 2], Vec<f64>)| {
            let sorted = sorted(durations);
            let (p50, p99) = (percentile(&sorted, 50)?, percentile(&sorted, 99)?);
            Some(RequestLatency { verb, resource, count: sorted.len(), p50, p99 })
        };
        let mut latencies = Vec::from_iter(self.durations.into_iter().filter_map(latency));
        latencies.sort_by_key(|latency| Reverse(latency.count));
        measurement.latency.requests = Some(latencies);
        measurement.latency.p99_series =
            self.durations_by_interval.into_iter().map(|durations| percentile(&sorted(durations), 99)).collect();
        Ok(())
    }
}

fn sorted(mut durations: Vec<f64>) -> Vec<f64> {
    durations.sort_by(f64::total_cmp);
    durations
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn request(verb: &str, subresource: &str, at_millis: i64, millis: i64) -> audit::AuditEvent {
        let time = |millis| Timestamp::from_millisecond(millis).unwrap();
        serde_json::from_value(json!({
            "requestReceivedTimestamp": time(at_millis), "stageTimestamp": time(at_millis + millis), "stage": "ResponseComplete",
            "verb": verb, "requestURI": "/", "userAgent": "manager", "objectRef": {"resource": "pods", "subresource": subresource},
        }))
        .unwrap()
    }

    fn measured(requests: impl IntoIterator<Item = audit::AuditEvent>) -> Result<Measurement> {
        let mut log = RequestLog::new(Timestamp::from_second(10).unwrap(), 4.0, 2.0);
        requests.into_iter().for_each(|request| log.add(request));
        let mut measurement = Measurement::default();
        log.add_to(&mut measurement).map(|()| measurement)
    }

    #[test]
    fn latency_leaves_out_streams_and_earlier_requests() {
        let others =
            [request("get", "", 0, 5000), request("watch", "", 10_000, 3000), request("get", "log", 10_000, 3000)];
        let gets = (1..=100).map(|millis| request("get", "", 10_500, millis));
        let Measurement { latency, requests, .. } = measured(others.into_iter().chain(gets)).unwrap();
        let [RequestLatency { count, p50, p99, .. }] = latency.requests.unwrap()[..] else { panic!("one row") };
        assert_eq!((count, p50, p99, requests.len()), (100, 0.05, 0.099, 3));
        assert_eq!(latency.p99_series, [Some(0.099), None]);
    }

    #[test]
    fn a_blocked_request_is_counted_and_has_no_latency() {
        let blocked = || {
            let mut blocked = request("get", "", 11_000, 0);
            (blocked.stage_timestamp, blocked.response_status.code) = (Timestamp::default(), 429);
            blocked
        };
        let Measurement { requests, throttled, latency, .. } = measured([request("get", "", 1, 1), blocked()]).unwrap();
        assert_eq!((requests[0].total, throttled, latency.requests.unwrap().len()), (1, 1, 0));
        assert!(measured([blocked()]).is_err());
    }

    #[test]
    fn a_rotated_log_gives_no_counts() {
        assert!(measured([request("get", "", 11_000, 1)]).unwrap_err().to_string().contains("rotated"));
    }
}
