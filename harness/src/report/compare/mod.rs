//! Finds regressions: results in one report.json that are worse than in every one of several earlier reports.

mod completion;
mod metrics;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::events::NO_STACK;
use crate::json::{items, text};

pub fn read(path: &Path) -> Result<Value> {
    let content = std::fs::read(path).input(format!("cannot read {}", path.display()))?;
    let report: Value = serde_json::from_slice(&content).input(format!("{} is not a report.json", path.display()))?;
    match report["format"].as_u64() {
        Some(format) if format == u64::from(super::FORMAT) => Ok(report),
        _ => Err(Error::input(format!("{} is not a report of format {}", path.display(), super::FORMAT))),
    }
}

/// Returns the key by which runs are paired. Runs are comparable if all their inputs except the images are equal.
fn inputs_of(run: &Value, stack: &str) -> String {
    let mut params = run["params"].clone();
    params.sort_all_objects();
    let start = run["reused"]["from"].as_str().map(|step| format!(" from step {step}")).unwrap_or_default();
    format!("{}/{}{start} on {stack} with {params}", text(&run["scenario"]), text(&run["variant"]))
}

fn by_inputs(report: &Value) -> BTreeMap<String, Vec<&Value>> {
    let mut groups: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
    for run in items(&report["runs"]) {
        groups.entry(inputs_of(run, text(&run["stack"]))).or_default().push(run);
    }
    groups
}

fn all_passed(runs: &[&Value]) -> bool {
    runs.iter().all(|run| run["passed"] == true)
}

fn failures(runs: &[&Value]) -> usize {
    runs.iter().filter(|run| run["passed"] != true).count()
}

fn failure_rate(runs: &[&Value]) -> f64 {
    failures(runs) as f64 / runs.len() as f64
}

/// Describes each regression in `later`. `earlier` is ordered oldest first, and its last report decides which runs
/// `later` must contain. `tolerance` is a percentage.
pub fn regressions(earlier: &[Value], later: &Value, tolerance: u32) -> Vec<String> {
    let mut found = Vec::new();
    let earlier: Vec<_> = earlier.iter().map(by_inputs).collect();
    let later = by_inputs(later);
    for (inputs, last) in earlier.last().into_iter().flatten() {
        // Reports of earlier releases name the chosen stack even for a run that used none.
        let Some(now) = later.get(inputs).or_else(|| later.get(&inputs_of(last[0], NO_STACK))) else {
            found.push(format!("{inputs}: not run this time"));
            continue;
        };
        let all: Vec<&[&Value]> = earlier.iter().filter_map(|report| report.get(inputs)).map(Vec::as_slice).collect();
        // A failed run may have ended early or timed out, so its figures are no baseline.
        let passed: Vec<&[&Value]> = all.iter().copied().filter(|runs| all_passed(runs)).collect();
        if !passed.is_empty() && !all_passed(now) {
            found.push(format!("{inputs}: passed before, and fails now"));
            continue;
        }
        if all.iter().all(|runs| failure_rate(now) > failure_rate(runs)) {
            let (failed, failed_before) = (failures(now), failures(last));
            found.push(format!(
                "{inputs}: {failed} of {} runs fail, and {failed_before} of {} did before",
                now.len(),
                last.len()
            ));
            continue;
        }
        let mut worse = completion::stalled_stages(if passed.is_empty() { &all } else { &passed }, now, tolerance);
        worse.extend(metrics::increases(&passed, now, tolerance));
        found.extend(worse.iter().map(|what| format!("{inputs}: {what}")));
    }
    found
}
