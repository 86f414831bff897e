//! Finds regressions between two report.json files.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::cluster::api::{items, text};
use crate::error::{Context, Error, Result};

/// Below this, a slowdown is within the noise of a shared machine.
const NOISE_SECONDS: f64 = 5.0;

pub fn read(path: &Path) -> Result<Value> {
    let content = std::fs::read(path).input(format!("cannot read {}", path.display()))?;
    let report: Value = serde_json::from_slice(&content).input(format!("{} is not a report.json", path.display()))?;
    match report["format"].as_u64() {
        Some(1) => Ok(report),
        _ => Err(Error::Input(format!("{} is not a report of format {}", path.display(), super::FORMAT))),
    }
}

/// Runs are comparable if they have the same inputs, the images apart.
fn by_inputs(report: &Value) -> BTreeMap<String, Vec<&Value>> {
    let mut groups: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
    for run in items(&report["runs"]) {
        let mut params = run["params"].clone();
        params.sort_all_objects();
        let inputs =
            format!("{}/{} on {} with {params}", text(&run["scenario"]), text(&run["variant"]), text(&run["stack"]));
        groups.entry(inputs).or_default().push(run);
    }
    groups
}

/// The median over `runs` of the whole time and of each measured stage's p95.
fn times(runs: &[&Value]) -> BTreeMap<String, f64> {
    let mut samples: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for run in runs {
        samples.entry("the run".into()).or_default().extend(run["seconds"].as_f64());
        for measurement in items(&run["measurements"]) {
            // With subjects still waiting, a percentile says only how long the run was.
            for stage in
                items(&measurement["stages"]).iter().filter(|stage| stage["reached"] == measurement["subjects"])
            {
                let name = format!("p95 of {}/{}", text(&measurement["name"]), text(&stage["name"]));
                samples.entry(name).or_default().extend(stage["p95"].as_f64());
            }
        }
    }
    let median = |(name, mut values): (String, Vec<f64>)| {
        values.sort_by(f64::total_cmp);
        Some((name, *values.get(values.len() / 2)?))
    };
    samples.into_iter().filter_map(median).collect()
}

/// What is worse in `new`, by more than `tolerance` percent for times.
pub fn regressions(old: &Value, new: &Value, tolerance: u32) -> Vec<String> {
    let (mut found, new) = (Vec::new(), by_inputs(new));
    for (inputs, before) in by_inputs(old) {
        let Some(after) = new.get(&inputs) else {
            found.push(format!("{inputs}: not run this time"));
            continue;
        };
        let all_passed = |runs: &[&Value]| runs.iter().all(|run| run["passed"] == true);
        if all_passed(&before) && !all_passed(after) {
            found.push(format!("{inputs}: passed before, and fails now"));
        } else if all_passed(&before) {
            let now = times(after);
            for (name, then) in times(&before) {
                let limit = (then * (1.0 + f64::from(tolerance) / 100.0)).max(then + NOISE_SECONDS);
                found.extend(
                    now.get(&name)
                        .filter(|now| **now > limit)
                        .map(|now| format!("{inputs}: {name} took {now:.1}s, up from {then:.1}s")),
                );
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;
    use serde_json::json;

    fn report(variant: &str, passed: bool, seconds: f64, p95: f64) -> Value {
        let measurement = json!({"name": "m", "subjects": 3, "stages": [{"name": "s", "reached": 3, "p95": p95}]});
        json!({"runs": [{"scenario": "a", "variant": variant, "passed": passed, "seconds": seconds, "measurements": [measurement]}]})
    }

    #[rstest]
    #[case(report("v", true, 120.0, 14.0), None)]
    #[case(report("v", false, 100.0, 10.0), Some("fails now"))]
    #[case(report("v", true, 130.0, 10.0), Some("the run took 130.0s"))]
    #[case(report("v", true, 100.0, 16.0), Some("p95 of m/s"))]
    #[case(report("other", true, 100.0, 10.0), Some("not run"))]
    fn finds_what_got_worse(#[case] new: Value, #[case] expected: Option<&str>) {
        let found = regressions(&report("v", true, 100.0, 10.0), &new, 25);
        assert_eq!(found.len(), usize::from(expected.is_some()), "{found:?}");
        assert!(expected.is_none_or(|part| found[0].contains(part)), "{found:?}");
    }
}
