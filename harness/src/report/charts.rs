//! Computes the coordinates of the measurement charts that the report.html template draws.

use serde::Serialize;

use crate::events::{Measurement, RequestRate};

pub const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 200.0;
const LINES_PER_CLIENT: usize = 5;

#[derive(Serialize)]
pub struct Tick {
    label: u64,
    at: f64,
}

/// Returns about six ticks at round values from 0 to `end`, positioned on an axis of the given `length`.
pub fn ticks(end: f64, length: f64) -> Vec<Tick> {
    let magnitude = 10_f64.powf((end / 6.0).max(1.0).log10().floor());
    let round_steps = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * magnitude);
    let step = round_steps.into_iter().find(|step| end / step <= 8.0).unwrap_or(end);
    let mut ticks = Vec::new();
    for index in 0..=(end / step) as u32 {
        let value = f64::from(index) * step;
        ticks.push(Tick { label: value as u64, at: value / end * length });
    }
    ticks
}

#[derive(Serialize)]
pub struct LineChart {
    title: String,
    /// Of the x axis.
    unit: &'static str,
    x: Vec<Tick>,
    y: Vec<Tick>,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    path: String,
}

pub struct DataSeries {
    pub name: String,
    /// Each is an x and a y, or `None` where the figure is missing.
    pub points: Vec<Option<(f64, f64)>>,
}

pub fn curves(measurement: &Measurement) -> Vec<LineChart> {
    let (seconds, interval) = (measurement.seconds, measurement.interval_seconds);
    let mut charts = Vec::new();
    let mut stages = Vec::new();
    for stage in &measurement.stages {
        let point = |(index, count): (usize, &usize)| Some((index as f64 * interval, *count as f64));
        stages
            .push(DataSeries { name: stage.name.clone(), points: stage.curve.iter().enumerate().map(point).collect() });
    }
    if !stages.is_empty() {
        charts.push(chart("Subjects that have reached each stage".into(), "s", seconds, stages));
    }
    for (client, rates) in measurement.requests_by_client(LINES_PER_CLIENT) {
        let series = rates.into_iter().map(|rate| request_series(rate, interval)).collect();
        charts.push(chart(format!("Requests per second from {client}"), "s", seconds, series));
    }
    charts
}

fn request_series(rate: &RequestRate, interval: f64) -> DataSeries {
    // Omit the last interval, which is incomplete and would look like a drop.
    let complete = &rate.series[..rate.series.len().saturating_sub(1)];
    let point = |(index, count): (usize, &u64)| Some(((index as f64 + 0.5) * interval, *count as f64 / interval));
    DataSeries {
        name: format!("{} {}", rate.verb, rate.resource),
        points: complete.iter().enumerate().map(point).collect(),
    }
}

pub fn chart(title: String, unit: &'static str, end: f64, all: Vec<DataSeries>) -> LineChart {
    let top = all.iter().flat_map(|series| series.points.iter().flatten()).map(|(_, y)| *y).fold(1.0, f64::max);
    let end = end.max(1.0);
    let place = |(x, y): (f64, f64)| (x.min(end) / end * WIDTH, HEIGHT - y / top * HEIGHT);
    let line =
        |DataSeries { name, points }| Line { name, path: svg_path(points.into_iter().map(|point| point.map(place))) };
    LineChart { title, unit, x: ticks(end, WIDTH), y: ticks(top, HEIGHT), lines: all.into_iter().map(line).collect() }
}

/// The `d` attribute of an SVG path. A missing point leaves a gap, and a point between two gaps is a dot.
pub fn svg_path(points: impl Iterator<Item = Option<(f64, f64)>>) -> String {
    let (mut path, mut is_drawing) = (String::new(), false);
    for point in points {
        if let Some((x, y)) = point {
            path += &if is_drawing { format!("L{x:.1},{y:.1}") } else { format!("M{x:.1},{y:.1}h0") };
        }
        is_drawing = point.is_some();
    }
    path
}
