//! Computes the coordinates of the timeline that the report.html template draws.
//!
//! Each cluster has a lane. It holds a row for the top-level steps, rows for nested steps, and marks for condition
//! changes and injected faults.

use serde::Serialize;

use super::charts::{Tick, WIDTH, ticks};
use super::record::{ClusterRecord, RunRecord, StepRecord};
use crate::events::Status;

const FIRST_ROW: f64 = 3.0;
const ROW: f64 = 22.0;
const INNER_ROW: f64 = 14.0;
const ROOM_FOR_MARKS: f64 = 19.0;
const MIN_BAR_WIDTH: f64 = 2.0;
const LETTER_WIDTH: f64 = 6.5;
/// Times are rounded, so a step may appear to start this many seconds before the previous one ended.
const ROUNDING: f64 = 0.005;

#[derive(Serialize)]
pub struct Timeline {
    ticks: Vec<Tick>,
    lanes: Vec<TimelineLane>,
    height: f64,
}

/// One cluster's lane. The coordinates of its bars and marks are relative to `top`.
#[derive(Serialize)]
struct TimelineLane {
    name: String,
    top: f64,
    height: f64,
    bars: Vec<TimelineBar>,
    marks: Vec<TimelineMark>,
}

#[derive(Serialize)]
struct TimelineBar {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
    class: &'static str,
    label: String,
    title: String,
}

#[derive(Serialize)]
struct TimelineMark {
    x: f64,
    y: f64,
    class: &'static str,
    title: String,
}

pub fn timeline(record: &RunRecord) -> Timeline {
    let end = record.seconds.max(1.0);
    let mut timeline = Timeline { ticks: ticks(end, WIDTH), lanes: Vec::new(), height: 0.0 };
    for cluster in &record.clusters {
        let lane = lane(record, cluster, timeline.height, WIDTH / end);
        timeline.height += lane.height;
        timeline.lanes.push(lane);
    }
    timeline
}

/// Lays out one cluster's lane. `scale` is the width of one second.
fn lane(record: &RunRecord, cluster: &ClusterRecord, top: f64, scale: f64) -> TimelineLane {
    let is_on_cluster = |step: &&StepRecord| step.clusters.contains(&cluster.name);
    let width = cluster.ready_seconds.map_or(WIDTH, |seconds| seconds * scale);
    let mut bars = vec![TimelineBar {
        x: 0.0,
        y: FIRST_ROW,
        width,
        height: ROW,
        class: "boot",
        label: "boot".into(),
        title: "boot".into(),
    }];
    bars.extend(record.steps.iter().filter(is_on_cluster).map(|step| bar(step, FIRST_ROW, ROW, scale)));

    // Put each nested step in the first row that is free when it starts, so that overlapping steps get separate rows.
    let mut row_ends: Vec<f64> = Vec::new();
    for step in record.inner_steps.iter().filter(is_on_cluster) {
        let row = row_ends.iter().position(|end| *end <= step.at + ROUNDING).unwrap_or(row_ends.len());
        row_ends.resize(row_ends.len().max(row + 1), 0.0);
        row_ends[row] = step.at + step.seconds;
        bars.push(bar(step, FIRST_ROW + ROW + row as f64 * INNER_ROW, INNER_ROW, scale));
    }

    let below_bars = FIRST_ROW + ROW + row_ends.len() as f64 * INNER_ROW;
    let mut marks = Vec::new();
    for change in record.conditions.iter().filter(|change| change.cluster == cluster.name) {
        let (class, offset) = if change.status == "True" { ("yes", 6.0) } else { ("no", 13.0) };
        let title =
            format!("{:.1}s {}: {} is {} {}", change.at, change.object, change.condition, change.status, change.reason);
        marks.push(TimelineMark { x: change.at * scale, y: below_bars + offset, class, title });
    }
    for firing in record.firings.iter().filter(|firing| firing.cluster == cluster.name) {
        let title = format!("{:.1}s {}: {}", firing.at, firing.rule, firing.request);
        marks.push(TimelineMark { x: firing.at * scale, y: FIRST_ROW, class: "fired", title });
    }
    TimelineLane { name: cluster.name.clone(), top, height: below_bars + ROOM_FOR_MARKS, bars, marks }
}

fn bar(step: &StepRecord, y: f64, height: f64, scale: f64) -> TimelineBar {
    let class = match step.status {
        Status::Failed => "failed",
        _ if step.fault => "fault",
        _ => "step",
    };
    let (id, width) = (step.id.to_string(), (step.seconds * scale).max(MIN_BAR_WIDTH));
    let letters = ((width - 4.0) / LETTER_WIDTH) as usize;
    // Omit the label if the ID does not fit, because a truncated ID would name a different step.
    let label =
        if letters < id.len() { String::new() } else { format!("{id} {}", step.name).chars().take(letters).collect() };
    TimelineBar {
        x: step.at * scale,
        y,
        width,
        height,
        class,
        label,
        title: format!("{id}. {} ({:.1}s)", step.name, step.seconds),
    }
}
