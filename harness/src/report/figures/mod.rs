//! Reads from a stored report.json the figures that `compare` and `trend` follow from night to night.

mod figure;
mod range;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

pub use figure::{Figure, FigureKind};
pub use range::{Deviation, deviation, slowdown};

use crate::events::MachineSpeed;
use crate::json::{items, text};

/// With fewer requests, a p99 is only the slowest request.
const MIN_REQUESTS_FOR_P99: u64 = 100;
const CONTAINER_KEYS: [(FigureKind, &str); 4] = [
    (FigureKind::PeakMemory, "peakMemoryBytes"),
    (FigureKind::CpuTime, "totalCpuSeconds"),
    (FigureKind::Restarts, "restarts"),
    (FigureKind::OomKills, "oomKills"),
];

/// The figures of the repeats of one run on one night.
#[derive(Default)]
pub struct NightFigures {
    pub values: BTreeMap<Figure, f64>,
    pub machine: Option<MachineSpeed>,
    /// Why figures are missing.
    pub causes: BTreeSet<String>,
}

impl NightFigures {
    /// Takes each figure's median over the repeats. For an even count, that is the higher of the two middle values.
    pub fn of(repeats: &[&Value]) -> Self {
        let mut samples: BTreeMap<Figure, Vec<f64>> = BTreeMap::new();
        for (figure, value) in repeats.iter().flat_map(|run| of_run(run)) {
            samples.entry(figure).or_default().push(value);
        }
        let median = |(figure, mut values): (Figure, Vec<f64>)| {
            values.sort_by(f64::total_cmp);
            // One crash among the repeats counts.
            let is_crash = matches!(figure.kind, FigureKind::Restarts | FigureKind::OomKills);
            (figure, values[if is_crash { values.len() - 1 } else { values.len() / 2 }])
        };
        let measurements = || repeats.iter().flat_map(|run| items(&run["measurements"]));
        let missing = measurements().flat_map(|measurement| items(&measurement["missing"]));
        let causes = missing.map(|missing| text(&missing["cause"]).to_owned()).collect();
        let machines = measurements().filter_map(|measurement| MachineSpeed::deserialize(&measurement["machine"]).ok());
        let machine = machines.min_by(|one, other| one.loop_seconds.total_cmp(&other.loop_seconds));
        Self { values: samples.into_iter().map(median).collect(), machine, causes }
    }

    /// Describes the figures of whole measurements that `earlier` has, and this night lacks.
    pub fn lost_since(&self, earlier: &Self) -> Option<String> {
        let is_lost = |figure: &&Figure| {
            let is_a_cost = !matches!(figure.kind, FigureKind::Run | FigureKind::Unfinished);
            is_a_cost && figure.item.is_none() && !self.values.contains_key(figure)
        };
        let lost = Vec::from_iter(earlier.values.keys().filter(is_lost).map(Figure::to_string));
        let causes: String = self.causes.iter().map(|cause| format!("; {cause}")).collect();
        (!lost.is_empty()).then(|| format!("{}{causes}", lost.join(", ")))
    }
}

fn of_run(run: &Value) -> BTreeMap<Figure, f64> {
    let mut figures = BTreeMap::new();
    // A restored run skipped steps and may have found its clusters already booted, so its duration is not comparable.
    if let Some(seconds) = run["seconds"].as_f64().filter(|_| run["restored"].is_null()) {
        figures.insert(Figure { kind: FigureKind::Run, measurement: String::new(), item: None }, seconds);
    }
    let measurements = items(&run["measurements"]);
    for measurement in measurements {
        let (name, cluster) = (text(&measurement["name"]), text(&measurement["cluster"]));
        let is_shared = measurements.iter().any(|other| other["name"] == name && text(&other["cluster"]) != cluster);
        let name = if is_shared { format!("{name} on {cluster}") } else { name.into() };
        // A `measure` in a `repeat` has the same name in each round, and its worst round counts.
        for (figure, value) in of_measurement(&name, measurement) {
            figures.entry(figure).and_modify(|known| *known = value.max(*known)).or_insert(value);
        }
    }
    figures
}

fn of_measurement(name: &str, measurement: &Value) -> BTreeMap<Figure, f64> {
    let mut figures = BTreeMap::new();
    let mut add = |kind: FigureKind, item: Option<&str>, value: Option<f64>| {
        if let Some(value) = value {
            *figures.entry(Figure { kind, measurement: name.into(), item: item.map(Into::into) }).or_default() += value;
        }
    };
    let (stages, subjects) = (items(&measurement["stages"]), &measurement["subjects"]);
    let finished = stages.last().and_then(|stage| stage["reached"].as_f64());
    add(FigureKind::Unfinished, None, subjects.as_f64().zip(finished).map(|(all, finished)| all - finished));
    // While some subjects are still waiting, a percentile reflects only how long the run lasted.
    for stage in stages.iter().filter(|stage| stage["reached"] == *subjects) {
        add(FigureKind::StageP50, stage["name"].as_str(), stage["p50"].as_f64());
        add(FigureKind::StageP95, stage["name"].as_str(), stage["p95"].as_f64());
    }
    let (resources, latency) = (&measurement["resources"], &measurement["latency"]);
    add(FigureKind::Requests, None, latency["requests"].is_array().then_some(0.0));
    for rate in items(&measurement["requests"]) {
        add(FigureKind::Requests, Some(text(&rate["client"])), rate["total"].as_f64());
        add(FigureKind::Requests, None, rate["total"].as_f64());
    }
    for container in items(&resources["containers"]) {
        for (kind, key) in CONTAINER_KEYS {
            add(kind, Some(text(&container["name"])), container[key].as_f64());
            add(kind, None, container[key].as_f64().filter(|_| container["controlPlane"] != true));
        }
    }
    add(FigureKind::EtcdSize, None, items(&resources["etcdBytes"]).iter().filter_map(Value::as_f64).reduce(f64::max));
    for row in items(&latency["requests"]).iter().filter(|row| row["count"].as_u64() >= Some(MIN_REQUESTS_FOR_P99)) {
        let request = format!("{} {}", text(&row["verb"]), text(&row["resource"]));
        add(FigureKind::LatencyP99, Some(&request), row["p99"].as_f64());
    }
    for level in items(&latency["priorityLevels"]) {
        let mean = level["waitSeconds"].as_f64().zip(level["requests"].as_f64()).map(|(wait, count)| wait / count);
        add(FigureKind::QueueWait, Some(text(&level["name"])), mean);
    }
    figures
}
