//! What a run took: seconds, which follow the machine, and requests, which do so far less.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::{items, text};

/// Smaller rises are within the noise of a shared machine.
const NOISE_SECONDS: f64 = 5.0;
const NOISE_REQUESTS: f64 = 100.0;
/// With fewer reports, nothing shows how far a tail varies by itself.
const REPORTS_FOR_A_TAIL: usize = 3;

/// A stage or a client comes with its measurement's name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Cost {
    Run,
    Median(String),
    Tail(String),
    Requests(String),
}

type Costs = BTreeMap<Cost, f64>;

fn of_run(run: &Value) -> Costs {
    let mut costs = Costs::new();
    // A restored run has played fewer steps, and may have found its clusters ready.
    if run["restored"].is_null() {
        costs.extend(run["seconds"].as_f64().map(|seconds| (Cost::Run, seconds)));
    }
    for measurement in items(&run["measurements"]) {
        let within = |name: &Value| format!("{}/{}", text(&measurement["name"]), text(name));
        // With subjects still waiting, a percentile says only how long the run was.
        for stage in items(&measurement["stages"]).iter().filter(|stage| stage["reached"] == measurement["subjects"]) {
            costs.extend(stage["p50"].as_f64().map(|seconds| (Cost::Median(within(&stage["name"])), seconds)));
            costs.extend(stage["p95"].as_f64().map(|seconds| (Cost::Tail(within(&stage["name"])), seconds)));
        }
        for rate in items(&measurement["requests"]) {
            *costs.entry(Cost::Requests(within(&rate["client"]))).or_default() += rate["total"].as_f64().unwrap_or(0.0);
        }
    }
    costs
}

/// The medians over repeats. Of an even number, the higher of the middle two.
fn of_repeats(runs: &[&Value]) -> Costs {
    let mut samples: BTreeMap<Cost, Vec<f64>> = BTreeMap::new();
    for (cost, value) in runs.iter().flat_map(|run| of_run(run)) {
        samples.entry(cost).or_default().push(value);
    }
    let mut medians = Costs::new();
    for (cost, mut values) in samples {
        values.sort_by(f64::total_cmp);
        medians.insert(cost, values[values.len() / 2]);
    }
    medians
}

/// What is over `tolerance` percent above its highest value in the `earlier` reports.
pub fn rises(earlier: &[&[&Value]], later: &[&Value], tolerance: u32) -> Vec<String> {
    let mut highest = Costs::new();
    for (cost, value) in earlier.iter().flat_map(|runs| of_repeats(runs)) {
        let known = highest.entry(cost).or_default();
        *known = known.max(value);
    }
    let now = of_repeats(later);
    let has_risen = |cost: &Cost| {
        let noise = if matches!(cost, Cost::Requests(_)) { NOISE_REQUESTS } else { NOISE_SECONDS };
        let (now, then) = (*now.get(cost)?, *highest.get(cost)?);
        Some(now > then * (1.0 + f64::from(tolerance) / 100.0) && now > then + noise)
    };
    let mut found = Vec::new();
    for (cost, then) in highest.iter().filter(|(cost, _)| has_risen(cost) == Some(true)) {
        let now = now[cost];
        let took = format!("took {now:.1}s, up from {then:.1}s");
        found.push(match cost {
            Cost::Run => format!("the run {took}"),
            Cost::Median(stage) => format!("p50 of {stage} {took}"),
            Cost::Tail(stage) => {
                let stands_alone = has_risen(&Cost::Median(stage.clone())) == Some(false);
                if stands_alone && earlier.len() < REPORTS_FOR_A_TAIL {
                    continue;
                }
                format!("p95 of {stage} {took}")
            }
            Cost::Requests(client) => format!("{client} sent {now} requests, up from {then}"),
        });
    }
    found
}
