//! The `measure` verb: when each subject reached each stage, and who asked the API server for what meanwhile.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;
use serde::Serialize;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::World;
use super::sieve::Sieve;
use crate::env::Node;
use crate::env::audit;
use crate::error::{Error, Result};
use crate::events::Event;
use crate::host::lock;
use crate::json::as_text;
use crate::spec::{Measure, Stage};
use crate::verdict::{Change, Doubt};

const CURVE_POINTS: usize = 120;
const STRAGGLERS: usize = 10;
const REQUEST_ROWS: usize = 100;
const CLIENTS_SHOWN: usize = 4;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measurement {
    pub name: String,
    pub cluster: String,
    pub seconds: f64,
    pub subjects: usize,
    pub stages: Vec<StageTimes>,
    /// The stage with the lowest rate.
    pub bottleneck: Option<String>,
    pub stragglers: Vec<Straggler>,
    /// The length of one step of every `curve` and `series`.
    pub interval_seconds: f64,
    pub requests: Vec<RequestRate>,
    /// Answers with status 429, to all clients.
    pub throttled: u64,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StageTimes {
    pub name: String,
    pub reached: usize,
    /// Subjects that had passed every stage before this one, and not this one, at the end.
    pub waiting: usize,
    /// Seconds from the stage before, of those that reached it.
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub max: Option<f64>,
    /// Subjects that reached it, per minute in which some subject was waiting for it. Waiting times alone would
    /// blame the first slow stage, though a later one is slower still.
    pub per_minute: Option<f64>,
    /// How many had reached it, at the start and after each interval.
    pub curve: Vec<usize>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Straggler {
    pub subject: String,
    /// `None` if it finished, though among the last.
    pub waiting_for: Option<String>,
    /// How long it has waited, or else when it finished.
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestRate {
    pub client: String,
    pub verb: String,
    pub resource: String,
    pub total: u64,
    pub per_second: f64,
    pub throttled: u64,
    /// Requests in each interval.
    pub series: Vec<u64>,
}

impl Measurement {
    /// The busiest clients, each with its commonest `rows` requests. In one ranking, a fleet's traffic would
    /// crowd out the one controller that is held at its limit.
    pub(crate) fn requests_by_client(&self, rows: usize) -> Vec<(&str, Vec<&RequestRate>)> {
        let mut clients: BTreeMap<&str, Vec<&RequestRate>> = BTreeMap::new();
        self.requests.iter().for_each(|rate| clients.entry(&rate.client).or_default().push(rate));
        let mut clients = Vec::from_iter(clients);
        clients.sort_by_key(|(_, rates)| std::cmp::Reverse(rates.iter().map(|rate| rate.total).sum::<u64>()));
        clients.truncate(CLIENTS_SHOWN);
        clients.iter_mut().for_each(|(_, rates)| rates.truncate(rows));
        clients
    }

    /// The text in it that came from a cluster.
    pub fn texts(&mut self) -> Vec<&mut String> {
        let requests = self.requests.iter_mut().flat_map(|rate| [&mut rate.client, &mut rate.verb, &mut rate.resource]);
        self.stragglers
            .iter_mut()
            .map(|straggler| &mut straggler.subject)
            .chain(requests)
            .chain(&mut self.notes)
            .collect()
    }
}

#[derive(Default)]
struct Arrivals {
    /// For each stage, by subject: seconds from the start.
    times: Vec<HashMap<String, f64>>,
    gaps: BTreeSet<String>,
}

pub(super) struct Measuring {
    spec: Measure,
    began: (Instant, Timestamp),
    arrivals: Arc<Mutex<Arrivals>>,
    _stop_on_drop: DropGuard,
}

fn take(
    stage: &Stage,
    sieve: &Sieve,
    index: usize,
    change: Change,
    at: f64,
    arrivals: &Mutex<Arrivals>,
) -> Result<(), String> {
    match change {
        Change::Listed(_) | Change::Changed(_) => {}
        Change::Doubt(Doubt::Gap(_)) => {
            let note = format!("the watch for `{}` had a gap, so some of its times may be late", stage.name);
            lock(arrivals).gaps.insert(note);
        }
        _ => return Ok(()),
    }
    for object in change.objects() {
        if let Some(subject) = sieve.value(object)? {
            lock(arrivals).times[index].entry(as_text(&subject)).or_insert(at);
        }
    }
    Ok(())
}

impl World {
    pub(super) async fn start_measuring(&self, spec: &Measure) -> Result<()> {
        let arrivals =
            Arc::new(Mutex::new(Arrivals { times: vec![HashMap::new(); spec.stages.len()], ..Default::default() }));
        let (began, stop) = ((Instant::now(), Timestamp::now()), CancellationToken::new());
        for (index, stage) in spec.stages.iter().cloned().enumerate() {
            let vantage = self.observer.vantage(&spec.cluster)?;
            let mut sieve = Sieve::new(&vantage, &stage.object, stage.filter.as_ref(), Some(&stage.by));
            let (arrivals, stop) = (arrivals.clone(), stop.clone());
            let note = move |sieve: &Sieve, change: Result<Change, String>| {
                let at = began.0.elapsed().as_secs_f64();
                let noted = change.and_then(|change| take(&stage, sieve, index, change, at, &arrivals));
                noted.map_err(|cause| Error::Failed(format!("measured stage `{}`: {cause}", stage.name)))
            };
            // The watch has to stand before the next step causes what it measures.
            let first = sieve.next().await;
            note(&sieve, first)?;
            self.spawn(async move {
                while let Some(change) = stop.run_until_cancelled(sieve.next()).await {
                    note(&sieve, change)?;
                }
                Ok(())
            });
        }
        lock(&self.progress).measurements.push(Measuring {
            spec: spec.clone(),
            began,
            arrivals,
            _stop_on_drop: stop.drop_guard(),
        });
        Ok(())
    }

    /// Ends the measurements on one cluster, or on all.
    pub(super) async fn finish_measurements(&self, cluster: Option<&str>) -> Result<()> {
        let on_cluster = |measuring: &mut Measuring| cluster.is_none_or(|name| name == measuring.spec.cluster);
        let ended: Vec<Measuring> = lock(&self.progress).measurements.extract_if(.., on_cluster).collect();
        let summarize = |Measuring { spec, began, arrivals, .. }: Measuring| {
            let names: Vec<&str> = spec.stages.iter().map(|stage| stage.name.as_str()).collect();
            let arrivals = lock(&arrivals);
            let stages = summarize(&names, &arrivals.times, began.0.elapsed().as_secs_f64());
            (
                Measurement {
                    name: spec.name,
                    cluster: spec.cluster,
                    notes: arrivals.gaps.iter().cloned().collect(),
                    ..stages
                },
                began.1,
            )
        };
        for (mut measurement, began) in ended.into_iter().map(summarize).collect::<Vec<_>>() {
            match self.cluster(&measurement.cluster)?.kind_node() {
                Some(node) => count_requests(node, began, &mut measurement).await?,
                None => measurement
                    .notes
                    .push("requests are not counted: an existing cluster's audit log is out of reach".into()),
            }
            self.events.emit(Event::Measured(Box::new(measurement)));
        }
        Ok(())
    }
}

fn summarize(names: &[&str], times: &[HashMap<String, f64>], seconds: f64) -> Measurement {
    let subjects: BTreeSet<&String> = times.iter().flat_map(HashMap::keys).collect();
    let interval_seconds = (seconds / CURVE_POINTS as f64).max(2.0).ceil();
    let mut waits = vec![Vec::new(); names.len()];
    let (mut waiting, mut waited) = (vec![0; names.len()], vec![Vec::new(); names.len()]);
    let mut stragglers = Vec::new();
    for subject in &subjects {
        // Stages may overlap, so each is timed from the latest of those before it.
        let (mut latest, mut stuck) = (0.0_f64, None);
        for (index, stage) in times.iter().enumerate() {
            let Some(reached) = stage.get(*subject) else {
                waiting[index] += 1;
                waited[index].push((latest, seconds));
                stuck = Some(names[index].to_owned());
                break;
            };
            waits[index].push((reached - latest).max(0.0));
            waited[index].push((latest, *reached));
            latest = latest.max(*reached);
        }
        let seconds = if stuck.is_some() { seconds - latest } else { latest };
        stragglers.push(Straggler { subject: subject.to_string(), waiting_for: stuck, seconds });
    }
    stragglers.sort_by(|one, other| {
        other.waiting_for.is_some().cmp(&one.waiting_for.is_some()).then(other.seconds.total_cmp(&one.seconds))
    });
    stragglers.truncate(STRAGGLERS);

    let stage = |(index, mut waits): (usize, Vec<f64>)| {
        waits.sort_by(f64::total_cmp);
        let percentile = |percent: usize| waits.get((waits.len() * percent).div_ceil(100).checked_sub(1)?).copied();
        let reached_by =
            |step: u32| times[index].values().filter(|at| **at <= f64::from(step) * interval_seconds).count();
        StageTimes {
            name: names[index].into(),
            reached: times[index].len(),
            waiting: waiting[index],
            p50: percentile(50),
            p95: percentile(95),
            max: percentile(100),
            per_minute: Some(covered(&waited[index]))
                .filter(|busy| *busy > 0.0)
                .map(|busy| times[index].len() as f64 * 60.0 / busy),
            curve: (0..=(seconds / interval_seconds).ceil() as u32).map(reached_by).collect(),
        }
    };
    let stages: Vec<StageTimes> = waits.into_iter().enumerate().map(stage).collect();
    let slowest = stages
        .iter()
        .filter_map(|stage| Some((stage.per_minute?, &stage.name)))
        .min_by(|one, other| one.0.total_cmp(&other.0));
    let bottleneck = slowest.map(|(_, name)| name.clone());
    Measurement {
        seconds,
        subjects: subjects.len(),
        stages,
        bottleneck,
        stragglers,
        interval_seconds,
        ..Default::default()
    }
}

/// The length of the union of some intervals.
fn covered(intervals: &[(f64, f64)]) -> f64 {
    let mut intervals = intervals.to_vec();
    intervals.sort_by(|one, other| one.0.total_cmp(&other.0));
    let extend = |(length, reached): (f64, f64), (from, to): (f64, f64)| {
        (length + (to - from.max(reached)).max(0.0), reached.max(to))
    };
    intervals.into_iter().fold((0.0, 0.0), extend).0
}

async fn count_requests(node: &Node, began: Timestamp, measurement: &mut Measurement) -> Result<()> {
    let (seconds, interval) = (measurement.seconds, measurement.interval_seconds);
    let rates = audit::fold(node, "", BTreeMap::<_, RequestRate>::new(), move |rates, request| {
        let at = request.request_received_timestamp.duration_since(began).as_secs_f64();
        if (0.0..seconds).contains(&at) {
            let rate =
                rates.entry((request.client().to_owned(), request.verb.clone(), request.resource())).or_default();
            rate.series.resize((seconds / interval).ceil() as usize, 0);
            rate.series.get_mut((at / interval) as usize).into_iter().for_each(|count| *count += 1);
            rate.total += 1;
            rate.throttled += u64::from(request.response_status.code == 429);
        }
    });
    let named = |((client, verb, resource), rate): (_, RequestRate)| RequestRate {
        client,
        verb,
        resource,
        per_second: rate.total as f64 / seconds,
        ..rate
    };
    measurement.requests = rates.await?.into_iter().map(named).collect();
    measurement.throttled = measurement.requests.iter().map(|rate| rate.throttled).sum();
    measurement.requests.sort_by_key(|rate| std::cmp::Reverse(rate.total));
    measurement.requests.truncate(REQUEST_ROWS);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_stage_is_the_bottleneck() {
        let approved: HashMap<String, f64> = (1..=20).map(|n| (format!("c{n}"), f64::from(n))).collect();
        let deployed = HashMap::from([("c1".to_owned(), 2.0)]);
        let summary = summarize(&["approved", "deployed"], &[approved, deployed], 100.0);
        let [first, second] = &summary.stages[..] else { panic!("two stages") };
        assert_eq!((first.p50, first.p95, first.max), (Some(10.0), Some(19.0), Some(20.0)));
        assert_eq!((second.reached, second.waiting, second.max), (1, 19, Some(1.0)));
        assert_eq!((first.per_minute, second.per_minute), (Some(60.0), Some(60.0 / 99.0)));
        assert_eq!(summary.bottleneck.as_deref(), Some("deployed"));
        assert_eq!((summary.stragglers[0].subject.as_str(), summary.stragglers[0].seconds), ("c2", 98.0));
        assert_eq!(first.curve[..3], [0, 2, 4]);
    }

    #[test]
    fn a_busy_client_does_not_hide_a_quiet_one() {
        let rate = |client: &str, total| RequestRate { client: client.into(), total, ..Default::default() };
        let requests = vec![rate("spoke", 900), rate("spoke", 800), rate("spoke", 700), rate("manager", 5)];
        let measurement = Measurement { requests, ..Default::default() };
        let totals = |(client, rates): (_, Vec<&RequestRate>)| (client, rates.iter().map(|rate| rate.total).collect());
        let shown: Vec<(&str, Vec<u64>)> = measurement.requests_by_client(2).into_iter().map(totals).collect();
        assert_eq!(shown, [("spoke", vec![900, 800]), ("manager", vec![5])]);
    }
}
