//! Formats a measurement for the terminal and for summary.md.

use super::cost_charts::{ContainerRow, container_rows};
use crate::events::{BudgetResult, BudgetStatus, Latency, Measurement, MissingFigure, Unit};

const ROWS_PER_CLIENT: usize = 3;
const CONTAINERS_SHOWN: usize = 6;

pub fn measurement_lines(measurement: &Measurement) -> Vec<String> {
    let Measurement { name, subjects, seconds, stragglers, requests, throttled, notes, .. } = measurement;
    let mut lines = vec![format!("measured {name}: {subjects} subjects over {seconds:.0}s")];
    lines.extend(stage_table(measurement));
    for straggler in stragglers.iter().take(3) {
        lines.push(match &straggler.waiting_for {
            Some(stage) => {
                format!("  straggler {} has waited {:.0}s for {stage}", straggler.subject, straggler.seconds)
            }
            None => format!("  straggler {} finished at {:.0}s", straggler.subject, straggler.seconds),
        });
    }
    for rate in measurement.requests_by_client(ROWS_PER_CLIENT).into_iter().flat_map(|(_, rates)| rates) {
        lines.push(format!("  {:>7.1}/s  {} {} {}", rate.per_second, rate.client, rate.verb, rate.resource));
    }
    if !requests.is_empty() {
        lines.push(format!("  {throttled} requests were answered with 429"));
    }
    lines.extend(resource_table(measurement));
    lines.extend(latency_lines(&measurement.latency));
    lines.extend(
        measurement.missing.iter().map(|MissingFigure { figure, cause }| format!("  missing {figure}: {cause}")),
    );
    lines.extend(measurement.budgets.iter().map(budget_line));
    lines.extend(notes.iter().map(|note| format!("  note: {note}")));
    lines
}

fn stage_table(measurement: &Measurement) -> Vec<String> {
    if measurement.stages.is_empty() {
        return Vec::new();
    }
    let row = |[stage, reached, waiting, p50, p95, max, rate]: [&str; 7]| {
        format!("  {stage:<24}{reached:>8}{waiting:>8}{p50:>9}{p95:>9}{max:>9}{rate:>12}")
    };
    let time = |seconds: Option<f64>| seconds.map_or("-".into(), |seconds| format!("{seconds:.1}s"));
    let mut rows = vec![row(["stage", "reached", "waiting", "p50", "p95", "max", "per minute"])];
    for stage in &measurement.stages {
        let [reached, waiting] = [stage.reached, stage.waiting].map(|count| count.to_string());
        let [p50, p95, max] = [stage.p50, stage.p95, stage.max].map(time);
        let rate = stage.per_minute.map_or("-".into(), |rate| format!("{rate:.1}"));
        let note = if measurement.bottleneck.as_ref() == Some(&stage.name) { " <- bottleneck" } else { "" };
        rows.push(row([&stage.name, &reached, &waiting, &p50, &p95, &max, &rate]) + note);
    }
    rows
}

/// The containers with the most CPU time, and any that restarted.
fn resource_table(measurement: &Measurement) -> Vec<String> {
    let row = |[memory, memory_each, cpu, cpu_each, restarts, name]: [&str; 6]| {
        format!("  {memory:>12}{memory_each:>13}{cpu:>10}{cpu_each:>13}{restarts:>10}  {name}")
    };
    let mut rows = Vec::new();
    for (index, ContainerRow { name, cells, incomplete }) in container_rows(measurement).iter().enumerate() {
        let [memory, memory_each, cpu, cpu_each, _, restarts, _] =
            cells.each_ref().map(|cell| cell.as_deref().unwrap_or("-"));
        if index == 0 {
            rows.push(row(["peak memory", "per subject", "CPU time", "per subject", "restarts", "container"]));
        }
        if index < CONTAINERS_SHOWN || !["0", "-"].contains(&restarts) {
            let note = if incomplete.is_some() { " (incomplete)" } else { "" };
            rows.push(row([memory, memory_each, cpu, cpu_each, restarts, name]) + note);
        }
    }
    rows
}

fn latency_lines(latency: &Latency) -> Vec<String> {
    let slowest = latency.requests.iter().flatten().max_by(|one, other| one.p99.total_cmp(&other.p99));
    let slowest = slowest.map(|row| {
        format!("  the highest p99 is {}, for {} {}", Unit::Seconds.format(row.p99), row.verb, row.resource)
    });
    let waited =
        latency.priority_levels.as_ref().map(|levels| levels.iter().fold(0.0, |sum, level| sum + level.wait_seconds));
    let waited = waited
        .map(|seconds| format!("  requests waited {} in all in priority and fairness", Unit::Seconds.format(seconds)));
    slowest.into_iter().chain(waited).collect()
}

fn budget_line(BudgetResult { status, message }: &BudgetResult) -> String {
    let status = match status {
        BudgetStatus::Met => "met",
        BudgetStatus::Exceeded => "EXCEEDED",
        BudgetStatus::Unknown => "UNKNOWN",
    };
    format!("  budget {status}: {message}")
}
