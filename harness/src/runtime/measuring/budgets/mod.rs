//! Compares a measurement with its budgets. A budget whose figure is missing or incomplete is unknown, and never met.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::linear::{self, CostPoint};
use crate::error::{Error, Result};
use crate::events::BudgetStatus::{Exceeded, Met, Unknown};
use crate::events::{BudgetResult, ContainerResources, Measurement, RequestRate, Resources, Unit};
use crate::spec::{Budget, CostLimit, RequestFilter};

/// What one container or client cost.
struct Cost {
    figure: String,
    unit: Unit,
    total: f64,
    points: Vec<CostPoint>,
    /// Why the real cost may be higher.
    incomplete: Option<String>,
}

/// Returns a result for each container, client or kind of request that a budget selects.
pub fn evaluate(budgets: &[Budget], measurement: &Measurement) -> Vec<BudgetResult> {
    let unknown = |message| vec![BudgetResult { status: Unknown, message }];
    budgets.iter().flat_map(|budget| results_of(budget, measurement).unwrap_or_else(unknown)).collect()
}

/// An exceeded budget is a false claim, even if another is unknown.
pub fn check_are_met(measurements: &[(String, Vec<BudgetResult>)]) -> Result<()> {
    let results = || measurements.iter().flat_map(|(name, results)| results.iter().map(move |result| (name, result)));
    let lines = |status| {
        let line = |(name, result): (_, &BudgetResult)| format!("\n  {name}: {}", result.message);
        results().filter(|(_, result)| result.status == status).map(line).collect::<String>()
    };
    match (lines(Exceeded), lines(Unknown)) {
        (exceeded, _) if !exceeded.is_empty() => Err(Error::failed(format!("a budget is exceeded:{exceeded}"))),
        (_, unknown) if !unknown.is_empty() => {
            Err(Error::inconclusive(format!("a budget cannot be checked:{unknown}")))
        }
        _ => Ok(()),
    }
}

fn results_of(budget: &Budget, measurement: &Measurement) -> Result<Vec<BudgetResult>, String> {
    let (costs, limit) = match budget {
        Budget::Memory { container, limit } => (container_costs(container, measurement, memory)?, limit),
        Budget::Cpu { container, limit } => (container_costs(container, measurement, cpu_time)?, limit),
        Budget::Requests { client, filter, limit } => (request_costs(client.as_ref(), filter, measurement)?, limit),
        Budget::P99 { filter, seconds } => return p99(filter, *seconds, measurement),
    };
    let (finished, all) = (measurement.finished(), measurement.subjects - measurement.finished_at_start);
    let unfinished = format!("{finished} of {all} subjects reached the last stage during the measurement");
    let unfinished = (!measurement.is_complete()).then_some(unfinished);
    let result = |cost: Cost| {
        let result = match limit {
            CostLimit::PerSubject(limit) => per_subject(&cost, *limit, all),
            CostLimit::Linear => linear::evaluate(&cost.figure, cost.unit, &cost.points),
        };
        // A part of the cost can exceed a limit, but it cannot meet one, and it says nothing about growth.
        let is_decided = result.status == Exceeded && *limit != CostLimit::Linear && all > 0;
        match cost.incomplete.as_ref().or(unfinished.as_ref()).filter(|_| !is_decided) {
            Some(cause) => {
                BudgetResult { status: Unknown, message: format!("{} cannot be judged: {cause}", cost.figure) }
            }
            None => result,
        }
    };
    Ok(costs.into_iter().map(result).collect())
}

fn per_subject(cost: &Cost, limit: f64, subjects: usize) -> BudgetResult {
    let each = cost.total / subjects as f64;
    let status = if each > limit { Exceeded } else { Met };
    let [each, limit] = [each, limit].map(|amount| cost.unit.format(amount));
    BudgetResult { status, message: format!("{}: {each} for each subject, and the limit is {limit}", cost.figure) }
}

fn container_costs(
    wanted: &Regex,
    measurement: &Measurement,
    cost_of: fn(&ContainerResources, &Resources) -> Option<Cost>,
) -> Result<Vec<Cost>, String> {
    let resources = measurement.resources.as_ref().ok_or_else(|| missing(measurement, "resources"))?;
    let selected = Vec::from_iter(resources.containers.iter().filter(|container| wanted.is_match(&container.name)));
    if selected.is_empty() {
        let names = Vec::from_iter(resources.containers.iter().map(|container| container.name.as_str()));
        return Err(format!("no container matches `{wanted}`; choose from: {}", names.join(", ")));
    }
    let unread = |container: &ContainerResources| format!("{} was not running at any sample", container.name);
    selected.into_iter().map(|container| cost_of(container, resources).ok_or_else(|| unread(container))).collect()
}

fn memory(container: &ContainerResources, resources: &Resources) -> Option<Cost> {
    Some(Cost {
        figure: format!("the added memory of {}", container.name),
        unit: Unit::Bytes,
        total: container.memory_growth_bytes()? as f64,
        points: peaks_so_far(&resources.subjects, container.memory_bytes.iter().map(|bytes| bytes.unwrap_or(0) as f64)),
        incomplete: container.incomplete.clone(),
    })
}

fn cpu_time(container: &ContainerResources, resources: &Resources) -> Option<Cost> {
    Some(Cost {
        figure: format!("the CPU time of {}", container.name),
        unit: Unit::Seconds,
        total: container.total_cpu_seconds?,
        points: peaks_so_far(&resources.subjects, container.cpu_seconds.iter().map(|seconds| seconds.unwrap_or(0.0))),
        incomplete: container.incomplete.clone(),
    })
}

/// Memory falls after each garbage collection, so its peak so far is the steadier figure.
fn peaks_so_far(subjects: &[usize], values: impl Iterator<Item = f64>) -> Vec<CostPoint> {
    let mut peak = 0.0_f64;
    let point = |(subjects, value): (&usize, f64)| {
        peak = peak.max(value);
        CostPoint { subjects: *subjects as f64, cost: peak }
    };
    subjects.iter().zip(values).map(point).collect()
}

fn request_costs(
    client: Option<&Regex>,
    filter: &RequestFilter,
    measurement: &Measurement,
) -> Result<Vec<Cost>, String> {
    measurement.latency.requests.as_ref().ok_or_else(|| missing(measurement, Measurement::REQUESTS))?;
    let mut by_client: BTreeMap<&str, Vec<&RequestRate>> = BTreeMap::new();
    for rate in measurement.requests.iter().filter(|rate| filter.selects(&rate.verb, &rate.resource)) {
        match client {
            None => by_client.entry("all clients").or_default().push(rate),
            Some(client) if client.is_match(&rate.client) => by_client.entry(&rate.client).or_default().push(rate),
            Some(_) => {}
        }
    }
    if by_client.is_empty() {
        let sender = client.map_or("no client".into(), |client| format!("no client that matches `{client}`"));
        let names = BTreeSet::from_iter(measurement.requests.iter().map(|rate| rate.client.as_str()));
        return Err(format!(
            "{sender} sent {}; the clients are: {}",
            filter.describe(),
            Vec::from_iter(names).join(", ")
        ));
    }
    let curve = measurement.stages.last().map_or(&[][..], |stage| &stage.curve);
    let cost = |(client, rates): (&str, Vec<&RequestRate>)| {
        let sent_within =
            |intervals: usize| rates.iter().flat_map(|rate| rate.series.iter().take(intervals)).sum::<u64>();
        let point = |(intervals, subjects): (usize, &usize)| CostPoint {
            subjects: measurement.finished_at_start.max(*subjects) as f64,
            cost: sent_within(intervals) as f64,
        };
        Cost {
            figure: format!("the {} of {client}", filter.describe()),
            unit: Unit::Count,
            total: rates.iter().map(|rate| rate.total).sum::<u64>() as f64,
            points: curve.iter().enumerate().map(point).collect(),
            incomplete: None,
        }
    };
    Ok(by_client.into_iter().map(cost).collect())
}

/// Reports each selected row that exceeds the limit, or else only the slowest.
fn p99(filter: &RequestFilter, limit: f64, measurement: &Measurement) -> Result<Vec<BudgetResult>, String> {
    let rows = measurement.latency.requests.as_ref().ok_or_else(|| missing(measurement, Measurement::REQUESTS))?;
    let mut rows = Vec::from_iter(rows.iter().filter(|row| filter.selects(&row.verb, &row.resource)));
    if rows.is_empty() {
        return Err(format!("the p99 is unknown: no client sent {}", filter.describe()));
    }
    rows.sort_by(|one, other| other.p99.total_cmp(&one.p99));
    rows.truncate(rows.partition_point(|row| row.p99 > limit).max(1));
    let mut results = Vec::new();
    for row in rows {
        let [p99, most] = [row.p99, limit].map(|seconds| Unit::Seconds.format(seconds));
        let message =
            format!("the p99 of {} {} {} requests: {p99}, and the limit is {most}", row.count, row.verb, row.resource);
        results.push(BudgetResult { status: if row.p99 > limit { Exceeded } else { Met }, message });
    }
    Ok(results)
}

fn missing(measurement: &Measurement, figure: &str) -> String {
    let cause = measurement.missing.iter().find(|missing| missing.figure == figure);
    format!("{figure} are missing: {}", cause.map_or("they were not read", |missing| &missing.cause))
}

#[cfg(test)]
mod tests;
