//! Coordinates for the pictures in report.html. The template draws them.

use serde_json::{Value, json};

use super::Record;
use crate::events::Status;
use crate::runner::{Measurement, RequestRate};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 200.0;
const LINES_PER_CLIENT: usize = 5;

/// About six round marks from 0 to `end`, each with its place on an axis of `length`.
fn ticks(end: f64, length: f64) -> Vec<Value> {
    let magnitude = 10_f64.powf((end / 6.0).max(1.0).log10().floor());
    let step = [1.0, 2.0, 5.0, 10.0]
        .map(|factor| factor * magnitude)
        .into_iter()
        .find(|step| end / step <= 8.0)
        .unwrap_or(end);
    (0..=(end / step) as u32)
        .map(|index| f64::from(index) * step)
        .map(|at| json!({"label": at as u64, "at": at / end * length}))
        .collect()
}

pub fn timeline(record: &Record) -> Value {
    let end = record.seconds.max(1.0);
    let x = |seconds: f64| seconds / end * WIDTH;
    let lane = |cluster: &super::record::ClusterRecord| {
        let boot = json!({"x": 0, "width": x(cluster.ready_seconds.unwrap_or(end)), "class": "boot", "label": "boot", "title": "boot"});
        let steps = (1_usize..).zip(&record.steps).filter(|(_, step)| step.clusters.contains(&cluster.name)).map(
            |(number, step)| {
                let class = match (step.status, step.fault) {
                    (Status::Failed, _) => "failed",
                    (_, true) => "fault",
                    _ => "step",
                };
                let title = format!("{number}. {} ({:.1}s)", step.name, step.seconds);
                let width = x(step.seconds).max(2.0);
                // Half a number would name another step.
                let room = Some(((width - 4.0) / 6.5) as usize).filter(|room| *room >= number.to_string().len());
                let label: String = format!("{number} {}", step.name).chars().take(room.unwrap_or(0)).collect();
                json!({"x": x(step.at), "width": width, "class": class, "label": label, "title": title})
            },
        );
        let marks = record.conditions.iter().filter(|change| change.cluster == cluster.name).map(|change| {
            let title = format!(
                "{:.1}s {}: {} is {} {}",
                change.at, change.object, change.condition, change.status, change.reason
            );
            json!({"x": x(change.at), "class": if change.status == "True" { "yes" } else { "no" }, "title": title})
        });
        json!({"name": cluster.name, "bars": std::iter::once(boot).chain(steps).collect::<Vec<_>>(), "marks": marks.collect::<Vec<_>>()})
    };
    json!({"ticks": ticks(end, WIDTH), "lanes": record.clusters.iter().map(lane).collect::<Vec<_>>()})
}

/// Each line is a name and its points, in seconds and a value.
fn chart(title: &str, seconds: f64, lines: Vec<(String, Vec<(f64, f64)>)>) -> Value {
    let top = lines.iter().flat_map(|(_, points)| points).map(|(_, value)| *value).fold(1.0, f64::max);
    let end = seconds.max(1.0);
    let place =
        |(at, value): &(f64, f64)| format!("{:.1},{:.1} ", at.min(end) / end * WIDTH, HEIGHT - value / top * HEIGHT);
    let lines = lines
        .iter()
        .map(|(name, points)| json!({"name": name, "points": points.iter().map(place).collect::<String>()}));
    json!({"title": title, "x": ticks(end, WIDTH), "y": ticks(top, HEIGHT), "lines": lines.collect::<Vec<_>>()})
}

pub fn curves(measurement: &Measurement) -> Vec<Value> {
    let interval = measurement.interval_seconds;
    let times = || (0..).map(move |step: u32| f64::from(step) * interval);
    let reached = measurement
        .stages
        .iter()
        .map(|stage| (stage.name.clone(), times().zip(stage.curve.iter().map(|count| *count as f64)).collect()));
    let line = |rate: &RequestRate| {
        // The last interval is cut short, and would read as a drop.
        let whole = &rate.series[..rate.series.len().saturating_sub(1)];
        let points = times().zip(whole).map(|(at, count)| (at + interval / 2.0, *count as f64 / interval));
        (format!("{} {}", rate.verb, rate.resource), points.collect())
    };
    let requests = measurement
        .requests_by_client(LINES_PER_CLIENT)
        .into_iter()
        .map(|(client, rates)| (format!("Requests per second from {client}"), rates.into_iter().map(line).collect()));
    std::iter::once(("Subjects that have reached each stage".to_owned(), reached.collect::<Vec<_>>()))
        .chain(requests)
        .filter(|(_, lines)| !lines.is_empty())
        .map(|(title, lines)| chart(&title, measurement.seconds, lines))
        .collect()
}
