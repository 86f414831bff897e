//! Collects the data of a running `measure` step: when each subject reached each stage, and which requests the API
//! server received meanwhile.

mod summary;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::cluster::{Cluster, audit};
use crate::error::Result;
use crate::events::{Measurement, RequestRate};
use crate::host::lock;
use crate::spec::Capability;

const MAX_REQUEST_ROWS: usize = 100;

pub struct ActiveMeasurement {
    name: String,
    pub cluster: String,
    stages: Vec<String>,
    began: Instant,
    /// The start as wall-clock time, for comparison with the audit log.
    began_at: Timestamp,
    /// For each stage, the arrival time of each subject in seconds from the start.
    arrivals: Mutex<Vec<HashMap<String, f64>>>,
    notes: Mutex<BTreeSet<String>>,
    pub ended: CancellationToken,
}

impl ActiveMeasurement {
    pub fn new(name: &str, cluster: &str, stages: Vec<String>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            cluster: cluster.into(),
            arrivals: Mutex::new(vec![HashMap::new(); stages.len()]),
            stages,
            began: Instant::now(),
            began_at: Timestamp::now(),
            notes: Mutex::default(),
            ended: CancellationToken::new(),
        })
    }

    pub fn elapsed(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    /// Only a subject's first arrival counts.
    pub fn record_arrival(&self, stage: usize, subject: String, at: f64) {
        lock(&self.arrivals)[stage].entry(subject).or_insert(at);
    }

    pub fn note(&self, note: String) {
        lock(&self.notes).insert(note);
    }

    /// Ends the measurement and summarizes it. [`Self::count_requests`] adds the requests afterwards.
    pub(super) fn end(&self) -> Measurement {
        self.ended.cancel();
        let names: Vec<&str> = self.stages.iter().map(String::as_str).collect();
        Measurement {
            name: self.name.clone(),
            cluster: self.cluster.clone(),
            notes: lock(&self.notes).iter().cloned().collect(),
            ..summary::summarize(&names, &lock(&self.arrivals), self.elapsed())
        }
    }

    pub(super) async fn count_requests(&self, cluster: &Cluster, measurement: &mut Measurement) -> Result<()> {
        let Ok(node) = cluster.control_plane_for(Capability::NodeLogs) else {
            measurement.notes.push("requests are not counted: an existing cluster's audit log cannot be read".into());
            return Ok(());
        };
        let (seconds, interval) = (measurement.seconds, measurement.interval_seconds);
        let empty = RequestCounts { began: self.began_at, seconds, interval, rates: BTreeMap::new() };
        let mut requests: Vec<RequestRate> =
            audit::fold(node, "", empty, RequestCounts::add).await?.rates.into_values().collect();
        measurement.throttled = requests.iter().map(|rate| rate.throttled).sum();
        requests.sort_by_key(|rate| std::cmp::Reverse(rate.total));
        requests.truncate(MAX_REQUEST_ROWS);
        measurement.requests = requests;
        Ok(())
    }
}

struct RequestCounts {
    began: Timestamp,
    seconds: f64,
    interval: f64,
    /// By client, verb and resource.
    rates: BTreeMap<[String; 3], RequestRate>,
}

impl RequestCounts {
    fn add(&mut self, request: audit::AuditEvent) {
        let at = request.request_received_timestamp.duration_since(self.began).as_secs_f64();
        if !(0.0..self.seconds).contains(&at) || request.is_from_the_cluster_itself() {
            return;
        }
        let key = [request.client().to_owned(), request.verb.clone(), request.resource()];
        let rate = self.rates.entry(key).or_insert_with_key(|key| {
            let [client, verb, resource] = key.clone();
            let series = vec![0; (self.seconds / self.interval).ceil() as usize];
            RequestRate { client, verb, resource, series, ..Default::default() }
        });
        if let Some(count) = rate.series.get_mut((at / self.interval) as usize) {
            *count += 1;
        }
        rate.total += 1;
        rate.per_second = rate.total as f64 / self.seconds;
        if request.response_status.code == 429 {
            rate.throttled += 1;
        }
    }
}
