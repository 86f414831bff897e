//! Coordinates for the timeline in report.html. The template draws them.
//!
//! Each cluster has a lane: a row for the scenario's own steps, rows for the steps inside those, and marks for its
//! conditions and firings.

use serde::Serialize;

use super::charts::{Tick, WIDTH, ticks};
use super::record::{ClusterRecord, RunRecord, StepRecord};
use crate::events::Status;

const FIRST_ROW: f64 = 3.0;
const ROW: f64 = 22.0;
const INNER_ROW: f64 = 14.0;
const ROOM_FOR_MARKS: f64 = 19.0;
const NARROWEST_BAR: f64 = 2.0;
const LETTER_WIDTH: f64 = 6.5;
/// Times are rounded, so a step may seem to begin this long before the one before it has ended.
const ROUNDING: f64 = 0.005;

#[derive(Serialize)]
pub struct Timeline {
    ticks: Vec<Tick>,
    lanes: Vec<Lane>,
    height: f64,
}

/// Its bars and marks are placed from its own top.
#[derive(Serialize)]
struct Lane {
    name: String,
    top: f64,
    height: f64,
    bars: Vec<Bar>,
    marks: Vec<Mark>,
}

#[derive(Serialize)]
struct Bar {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
    class: &'static str,
    label: String,
    title: String,
}

#[derive(Serialize)]
struct Mark {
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

/// `scale` is the width of a second.
fn lane(record: &RunRecord, cluster: &ClusterRecord, top: f64, scale: f64) -> Lane {
    let is_here = |step: &&StepRecord| step.clusters.contains(&cluster.name);
    let width = cluster.ready_seconds.map_or(WIDTH, |seconds| seconds * scale);
    let mut bars = vec![Bar {
        x: 0.0,
        y: FIRST_ROW,
        width,
        height: ROW,
        class: "boot",
        label: "boot".into(),
        title: "boot".into(),
    }];
    bars.extend(record.steps.iter().filter(is_here).map(|step| bar(step, FIRST_ROW, ROW, scale)));

    // Each goes into the first row that is free by then, so branches and nested calls get rows of their own.
    let mut row_ends: Vec<f64> = Vec::new();
    for step in record.inner_steps.iter().filter(is_here) {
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
        marks.push(Mark { x: change.at * scale, y: below_bars + offset, class, title });
    }
    for firing in record.firings.iter().filter(|firing| firing.cluster == cluster.name) {
        let title = format!("{:.1}s {}: {}", firing.at, firing.rule, firing.request);
        marks.push(Mark { x: firing.at * scale, y: FIRST_ROW, class: "fired", title });
    }
    Lane { name: cluster.name.clone(), top, height: below_bars + ROOM_FOR_MARKS, bars, marks }
}

fn bar(step: &StepRecord, y: f64, height: f64, scale: f64) -> Bar {
    let class = match step.status {
        Status::Failed => "failed",
        _ if step.fault => "fault",
        _ => "step",
    };
    let (id, width) = (step.id.to_string(), (step.seconds * scale).max(NARROWEST_BAR));
    let letters = ((width - 4.0) / LETTER_WIDTH) as usize;
    // Half an id would name another step.
    let label =
        if letters < id.len() { String::new() } else { format!("{id} {}", step.name).chars().take(letters).collect() };
    Bar {
        x: step.at * scale,
        y,
        width,
        height,
        class,
        label,
        title: format!("{id}. {} ({:.1}s)", step.name, step.seconds),
    }
}
