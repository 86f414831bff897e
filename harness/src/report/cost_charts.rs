//! Chooses the charts and tables that show what a measurement cost.

use serde::Serialize;

use super::charts::{DataSeries, LineChart, chart};
use crate::events::{ContainerResources, Measurement, Resources, Unit};

const MIB: f64 = 1024.0 * 1024.0;
const LINES_PER_CHART: usize = 7;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CostView {
    /// Empty if no subject finished during the measurement.
    by_subjects: Vec<LineChart>,
    over_time: Vec<LineChart>,
    containers: Vec<ContainerRow>,
}

/// Each cell is `None` if its figure is missing.
#[derive(Serialize)]
pub struct ContainerRow {
    pub name: String,
    /// The peak memory, the memory added for each subject, the CPU time, the CPU time for each subject, the peak
    /// number of cores, the restarts and the OOM kills.
    pub cells: [Option<String>; 7],
    pub incomplete: Option<String>,
}

/// A chart whose points do not have their position on the x axis yet.
struct Figures {
    title: String,
    /// For each point, the seconds and the number of finished subjects.
    moments: Vec<(f64, usize)>,
    lines: Vec<(String, Vec<Option<f64>>)>,
}

pub fn view(measurement: &Measurement) -> CostView {
    let mut all = measurement.resources.as_ref().map(resource_figures).unwrap_or_default();
    all.push(latency_figures(measurement));
    all.retain(|figures| figures.lines.iter().any(|(_, values)| values.iter().any(Option::is_some)));
    let charts = |unit, position: fn(&(f64, usize)) -> f64| all.iter().map(|one| one.chart(unit, position)).collect();
    CostView {
        by_subjects: if measurement.finished() > 0 { charts("subjects", |moment| moment.1 as f64) } else { Vec::new() },
        over_time: charts("s", |moment| moment.0),
        containers: container_rows(measurement),
    }
}

/// The containers with the most CPU time come first.
pub fn container_rows(measurement: &Measurement) -> Vec<ContainerRow> {
    let mut containers = Vec::from_iter(measurement.resources.iter().flat_map(|resources| &resources.containers));
    containers
        .sort_by(|one, other| other.total_cpu_seconds.unwrap_or(0.0).total_cmp(&one.total_cpu_seconds.unwrap_or(0.0)));
    let number = |value: Option<u64>| value.map(|value| value as f64);
    let row = |container: &ContainerResources| {
        let is_whole = measurement.is_complete() && container.incomplete.is_none();
        let each = |total: Option<f64>| Some(total? / measurement.finished() as f64).filter(|_| is_whole);
        let cells = [
            (Unit::Bytes, number(container.peak_memory_bytes)),
            (Unit::Bytes, each(number(container.memory_growth_bytes()))),
            (Unit::Seconds, container.total_cpu_seconds),
            (Unit::Seconds, each(container.total_cpu_seconds)),
            (Unit::Count, container.peak_cpu_cores),
            (Unit::Count, number(container.restarts)),
            (Unit::Count, number(container.oom_kills)),
        ];
        let cells = cells.map(|(unit, value)| value.map(|value| unit.format(value)));
        ContainerRow { name: container.name.clone(), cells, incomplete: container.incomplete.clone() }
    };
    containers.into_iter().map(row).collect()
}

fn resource_figures(resources: &Resources) -> Vec<Figures> {
    let moments = Vec::from_iter(resources.seconds.iter().copied().zip(resources.subjects.iter().copied()));
    let mebibytes = |series: &[Option<u64>]| Vec::from_iter(series.iter().map(|bytes| Some((*bytes)? as f64 / MIB)));
    let mut all = Vec::new();
    for (group, is_control_plane) in [("the pods", false), ("the control plane", true)] {
        let containers = || resources.containers.iter().filter(|one| one.control_plane == is_control_plane);
        let memory = containers().map(|one| (one.name.clone(), mebibytes(&one.memory_bytes)));
        all.push(Figures::highest(format!("Memory of {group}, in MiB"), &moments, memory));
        let cpu = containers().map(|one| (one.name.clone(), one.cpu_seconds.clone()));
        all.push(Figures::highest(format!("CPU time of {group} so far, in seconds"), &moments, cpu));
    }
    all.push(Figures::highest(
        "etcd's size, in MiB".into(),
        &moments,
        [("etcd".into(), mebibytes(&resources.etcd_bytes))],
    ));
    all
}

fn latency_figures(measurement: &Measurement) -> Figures {
    let (series, curve) = (&measurement.latency.p99_series, measurement.stages.last().map(|stage| &stage.curve));
    let moment = |end: usize| {
        let seconds = (end as f64 * measurement.interval_seconds).min(measurement.seconds);
        (seconds, curve.and_then(|curve| curve.get(end).copied()).unwrap_or(0))
    };
    let milliseconds = series.iter().map(|seconds| Some((*seconds)? * 1000.0)).collect();
    let moments = Vec::from_iter((1..=series.len()).map(moment));
    Figures::highest("The API server's p99 latency, in ms".into(), &moments, [("all requests".into(), milliseconds)])
}

impl Figures {
    /// Keeps the lines with the highest peaks.
    fn highest(
        title: String,
        moments: &[(f64, usize)],
        lines: impl IntoIterator<Item = (String, Vec<Option<f64>>)>,
    ) -> Self {
        let peak = |values: &[Option<f64>]| values.iter().flatten().copied().fold(0.0, f64::max);
        let mut lines = Vec::from_iter(lines);
        lines.sort_by(|one, other| peak(&other.1).total_cmp(&peak(&one.1)));
        lines.truncate(LINES_PER_CHART);
        Self { title, moments: moments.into(), lines }
    }

    fn chart(&self, unit: &'static str, position: fn(&(f64, usize)) -> f64) -> LineChart {
        let series = |(name, values): &(String, Vec<Option<f64>>)| DataSeries {
            name: name.clone(),
            points: self
                .moments
                .iter()
                .zip(values)
                .map(|(moment, value)| Some((position(moment), (*value)?)))
                .collect(),
        };
        let end = self.moments.last().map_or(0.0, position);
        chart(self.title.clone(), unit, end, self.lines.iter().map(series).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::StageTimes;

    #[rstest::rstest]
    #[case::all_have_finished(6, None, Some(2.0))]
    #[case::some_are_under_way(3, None, None)]
    #[case::the_container_stopped(6, Some("it stopped".into()), None)]
    fn the_cost_per_subject_needs_the_whole_cost(
        #[case] reached: usize,
        #[case] incomplete: Option<String>,
        #[case] seconds: Option<f64>,
    ) {
        let container = ContainerResources { total_cpu_seconds: Some(8.0), incomplete, ..Default::default() };
        let measurement = Measurement {
            subjects: 6,
            finished_at_start: 2,
            stages: vec![StageTimes { reached, ..Default::default() }],
            resources: Some(Resources { containers: vec![container], ..Default::default() }),
            ..Default::default()
        };
        let [_, _, _, cpu_per_subject, ..] = &container_rows(&measurement)[0].cells;
        assert_eq!(*cpu_per_subject, seconds.map(|seconds| Unit::Seconds.format(seconds)));
    }
}
