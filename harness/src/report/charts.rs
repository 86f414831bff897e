//! Coordinates for the curves of a measurement in report.html. The template draws them.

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

/// About six round marks from 0 to `end`, each with its place on an axis of `length`.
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
pub struct Chart {
    title: String,
    x: Vec<Tick>,
    y: Vec<Tick>,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    /// As an SVG polyline takes them.
    points: String,
}

struct Series {
    name: String,
    points: Vec<Point>,
}

struct Point {
    seconds: f64,
    value: f64,
}

pub fn curves(measurement: &Measurement) -> Vec<Chart> {
    let (seconds, interval) = (measurement.seconds, measurement.interval_seconds);
    let mut charts = Vec::new();
    let mut stages = Vec::new();
    for stage in &measurement.stages {
        let point = |(index, count): (usize, &usize)| Point { seconds: index as f64 * interval, value: *count as f64 };
        stages.push(Series { name: stage.name.clone(), points: stage.curve.iter().enumerate().map(point).collect() });
    }
    if !stages.is_empty() {
        charts.push(chart("Subjects that have reached each stage".into(), seconds, stages));
    }
    for (client, rates) in measurement.requests_by_client(LINES_PER_CLIENT) {
        let series = rates.into_iter().map(|rate| request_series(rate, interval)).collect();
        charts.push(chart(format!("Requests per second from {client}"), seconds, series));
    }
    charts
}

fn request_series(rate: &RequestRate, interval: f64) -> Series {
    // The last interval is cut short, and would read as a drop.
    let whole = &rate.series[..rate.series.len().saturating_sub(1)];
    let point = |(index, count): (usize, &u64)| Point {
        seconds: (index as f64 + 0.5) * interval,
        value: *count as f64 / interval,
    };
    Series { name: format!("{} {}", rate.verb, rate.resource), points: whole.iter().enumerate().map(point).collect() }
}

fn chart(title: String, seconds: f64, all: Vec<Series>) -> Chart {
    let top = all.iter().flat_map(|series| &series.points).map(|point| point.value).fold(1.0, f64::max);
    let end = seconds.max(1.0);
    let mut lines = Vec::new();
    for series in all {
        let mut points = String::new();
        for point in series.points {
            points +=
                &format!("{:.1},{:.1} ", point.seconds.min(end) / end * WIDTH, HEIGHT - point.value / top * HEIGHT);
        }
        lines.push(Line { name: series.name, points });
    }
    Chart { title, x: ticks(end, WIDTH), y: ticks(top, HEIGHT), lines }
}
