//! Reads from a stored report.json the figures that `compare` and `trend` follow from night to night.

mod range;

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;

pub use range::{Deviation, deviation, slowdown};

use crate::events::{MachineSpeed, Unit};
use crate::json::{items, text};

/// With fewer requests, a p99 is only the slowest request.
const MIN_REQUESTS_FOR_P99: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FigureKind {
    Run,
    StageP50,
    StageP95,
    Requests,
    PeakMemory,
    CpuTime,
    Restarts,
    OomKills,
    EtcdSize,
    LatencyP99,
    QueueWait,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Figure {
    pub kind: FigureKind,
    /// `MEASUREMENT/NAME` of a stage, a client, a container, a kind of request or a priority level.
    pub of: String,
}

impl FigureKind {
    pub fn unit(self) -> Unit {
        match self {
            Self::Run | Self::StageP50 | Self::StageP95 | Self::CpuTime | Self::LatencyP99 | Self::QueueWait => {
                Unit::Seconds
            }
            Self::Requests | Self::Restarts | Self::OomKills => Unit::Count,
            Self::PeakMemory | Self::EtcdSize => Unit::Bytes,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = match self.kind {
            FigureKind::Run => return out.write_str("the run"),
            FigureKind::StageP50 => "p50",
            FigureKind::StageP95 => "p95",
            FigureKind::Requests => "requests",
            FigureKind::PeakMemory => "peak memory",
            FigureKind::CpuTime => "CPU time",
            FigureKind::Restarts => "restarts",
            FigureKind::OomKills => "OOM kills",
            FigureKind::EtcdSize => "etcd's size",
            FigureKind::LatencyP99 => "p99 latency",
            FigureKind::QueueWait => "mean wait in the priority level",
        };
        write!(out, "{name} of {}", self.of)
    }
}

/// The figures of the repeats of one run on one night.
#[derive(Default)]
pub struct NightFigures {
    pub values: BTreeMap<Figure, f64>,
    pub machine: Option<MachineSpeed>,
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
        let measurements = repeats.iter().flat_map(|run| items(&run["measurements"]));
        let machines = measurements.filter_map(|measurement| MachineSpeed::deserialize(&measurement["machine"]).ok());
        let machine = machines.min_by(|one, other| one.loop_seconds.total_cmp(&other.loop_seconds));
        Self { values: samples.into_iter().map(median).collect(), machine }
    }
}

fn of_run(run: &Value) -> BTreeMap<Figure, f64> {
    let mut figures = BTreeMap::new();
    // A restored run skipped steps and may have found its clusters already booted, so its duration is not comparable.
    if let Some(seconds) = run["seconds"].as_f64().filter(|_| run["restored"].is_null()) {
        figures.insert(Figure { kind: FigureKind::Run, of: String::new() }, seconds);
    }
    for measurement in items(&run["measurements"]) {
        let mut own: BTreeMap<Figure, f64> = BTreeMap::new();
        for (kind, name, value) in of_measurement(measurement) {
            let of = format!("{}/{name}", text(&measurement["name"])).trim_end_matches('/').to_owned();
            // A client has a row for each verb and resource.
            if let Some(value) = value {
                *own.entry(Figure { kind, of }).or_default() += value;
            }
        }
        // A `measure` in a `repeat` has the same name in each round, and its worst round counts.
        for (figure, value) in own {
            figures.entry(figure).and_modify(|known| *known = value.max(*known)).or_insert(value);
        }
    }
    figures
}

/// The kind of each figure, what it belongs to, and its value if it was read.
fn of_measurement(measurement: &Value) -> Vec<(FigureKind, String, Option<f64>)> {
    let mut figures = Vec::new();
    let mut add = |kind, name: &Value, value: &Value| figures.push((kind, text(name).to_owned(), value.as_f64()));
    // While some subjects are still waiting, a percentile reflects only how long the run lasted.
    for stage in items(&measurement["stages"]).iter().filter(|stage| stage["reached"] == measurement["subjects"]) {
        add(FigureKind::StageP50, &stage["name"], &stage["p50"]);
        add(FigureKind::StageP95, &stage["name"], &stage["p95"]);
    }
    for rate in items(&measurement["requests"]) {
        add(FigureKind::Requests, &rate["client"], &rate["total"]);
    }
    let (resources, latency) = (&measurement["resources"], &measurement["latency"]);
    for container in items(&resources["containers"]) {
        add(FigureKind::PeakMemory, &container["name"], &container["peakMemoryBytes"]);
        add(FigureKind::CpuTime, &container["name"], &container["totalCpuSeconds"]);
        add(FigureKind::Restarts, &container["name"], &container["restarts"]);
        add(FigureKind::OomKills, &container["name"], &container["oomKills"]);
    }
    let etcd_bytes = items(&resources["etcdBytes"]).iter().filter_map(Value::as_f64).reduce(f64::max);
    figures.push((FigureKind::EtcdSize, String::new(), etcd_bytes));
    for row in items(&latency["requests"]).iter().filter(|row| row["count"].as_u64() >= Some(MIN_REQUESTS_FOR_P99)) {
        let name = format!("{} {}", text(&row["verb"]), text(&row["resource"]));
        figures.push((FigureKind::LatencyP99, name, row["p99"].as_f64()));
    }
    for level in items(&latency["priorityLevels"]) {
        let mean = level["waitSeconds"].as_f64().zip(level["requests"].as_f64()).map(|(wait, count)| wait / count);
        figures.push((FigureKind::QueueWait, text(&level["name"]).into(), mean));
    }
    figures
}
