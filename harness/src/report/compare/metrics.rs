//! Finds the durations and request counts that have risen. Request counts depend far less on the machine than durations
//! do.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::{items, text};

/// Smaller increases are within the noise of a shared machine.
const NOISE_SECONDS: f64 = 5.0;
const NOISE_REQUESTS: f64 = 100.0;
/// With fewer earlier reports than this, the normal variation of a p95 is unknown, so it counts only if the p50 rose
/// too.
const MIN_REPORTS_FOR_P95: usize = 3;

/// A figure that is compared. Stages and clients are named `MEASUREMENT/NAME`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Metric {
    Run,
    P50(String),
    P95(String),
    Requests(String),
}

type Metrics = BTreeMap<Metric, f64>;

fn of_run(run: &Value) -> Metrics {
    let mut metrics = Metrics::new();
    // A restored run skipped steps and may have found its clusters already booted, so its duration is not comparable.
    if run["restored"].is_null() {
        metrics.extend(run["seconds"].as_f64().map(|seconds| (Metric::Run, seconds)));
    }
    for measurement in items(&run["measurements"]) {
        let qualified = |name: &Value| format!("{}/{}", text(&measurement["name"]), text(name));
        // While some subjects are still waiting, a percentile reflects only how long the run lasted.
        for stage in items(&measurement["stages"]).iter().filter(|stage| stage["reached"] == measurement["subjects"]) {
            metrics.extend(stage["p50"].as_f64().map(|seconds| (Metric::P50(qualified(&stage["name"])), seconds)));
            metrics.extend(stage["p95"].as_f64().map(|seconds| (Metric::P95(qualified(&stage["name"])), seconds)));
        }
        for rate in items(&measurement["requests"]) {
            *metrics.entry(Metric::Requests(qualified(&rate["client"]))).or_default() +=
                rate["total"].as_f64().unwrap_or(0.0);
        }
    }
    metrics
}

/// Returns each metric's median over the repeats. For an even count, it takes the higher of the two middle values.
fn of_repeats(runs: &[&Value]) -> Metrics {
    let mut samples: BTreeMap<Metric, Vec<f64>> = BTreeMap::new();
    for (metric, value) in runs.iter().flat_map(|run| of_run(run)) {
        samples.entry(metric).or_default().push(value);
    }
    let mut medians = Metrics::new();
    for (metric, mut values) in samples {
        values.sort_by(f64::total_cmp);
        medians.insert(metric, values[values.len() / 2]);
    }
    medians
}

/// Describes the metrics that are more than `tolerance` percent above their highest value in the `earlier` reports.
pub fn increases(earlier: &[&[&Value]], later: &[&Value], tolerance: u32) -> Vec<String> {
    let mut highest = Metrics::new();
    for (metric, value) in earlier.iter().flat_map(|runs| of_repeats(runs)) {
        let known = highest.entry(metric).or_default();
        *known = known.max(value);
    }
    let now = of_repeats(later);
    let has_risen = |metric: &Metric| {
        let noise = if matches!(metric, Metric::Requests(_)) { NOISE_REQUESTS } else { NOISE_SECONDS };
        let (now, baseline) = (*now.get(metric)?, *highest.get(metric)?);
        Some(now > baseline * (1.0 + f64::from(tolerance) / 100.0) && now > baseline + noise)
    };
    let mut found = Vec::new();
    for (metric, baseline) in highest.iter().filter(|(metric, _)| has_risen(metric) == Some(true)) {
        let now = now[metric];
        let took = format!("took {now:.1}s, up from {baseline:.1}s");
        found.push(match metric {
            Metric::Run => format!("the run {took}"),
            Metric::P50(stage) => format!("p50 of {stage} {took}"),
            Metric::P95(stage) => {
                let only_p95_rose = has_risen(&Metric::P50(stage.clone())) == Some(false);
                if only_p95_rose && earlier.len() < MIN_REPORTS_FOR_P95 {
                    continue;
                }
                format!("p95 of {stage} {took}")
            }
            Metric::Requests(client) => format!("{client} sent {now} requests, up from {baseline}"),
        });
    }
    found
}
