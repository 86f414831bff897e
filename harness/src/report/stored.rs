//! Reads a stored report.json, and groups its runs by their inputs.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::FORMAT;
use crate::error::{Context, Error, Result};
use crate::json::{items, text};

pub const REPORT: &str = "report.json";

pub fn read(path: &Path) -> Result<Value> {
    let content = std::fs::read(path).input(format!("cannot read {}", path.display()))?;
    let report: Value = serde_json::from_slice(&content).input(format!("{} is not a {REPORT}", path.display()))?;
    if report["format"] != FORMAT || !report["runs"].as_array().is_some_and(|runs| runs.iter().all(is_run)) {
        return Err(Error::input(format!("{} is not a report of format {FORMAT}", path.display())));
    }
    Ok(report)
}

/// A search's record has `format` and `runs` too.
fn is_run(run: &Value) -> bool {
    run["passed"].is_boolean()
}

/// Returns the key by which runs are paired. Runs are comparable if all their inputs except the images are equal.
pub fn inputs_of(run: &Value, stack: &str) -> String {
    let mut params = run["params"].clone();
    params.sort_all_objects();
    let start = run["reused"]["from"].as_str().map(|step| format!(" from step {step}")).unwrap_or_default();
    format!("{}/{}{start} on {stack} with {params}", text(&run["scenario"]), text(&run["variant"]))
}

pub fn by_inputs(report: &Value) -> BTreeMap<String, Vec<&Value>> {
    let mut groups: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
    for run in items(&report["runs"]) {
        groups.entry(inputs_of(run, text(&run["stack"]))).or_default().push(run);
    }
    groups
}

/// A failed run may have ended early or timed out, so its figures are comparable with nothing.
pub fn all_passed(runs: &[&Value]) -> bool {
    runs.iter().all(|run| run["passed"] == true)
}
