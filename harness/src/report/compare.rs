//! Finds regressions between two report.json files.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::events::NO_STACK;
use crate::json::{items, text};

/// Below this, a slowdown is within the noise of a shared machine.
const NOISE_SECONDS: f64 = 5.0;

pub fn read(path: &Path) -> Result<Value> {
    let content = std::fs::read(path).input(format!("cannot read {}", path.display()))?;
    let report: Value = serde_json::from_slice(&content).input(format!("{} is not a report.json", path.display()))?;
    match report["format"].as_u64() {
        Some(format) if format == u64::from(super::FORMAT) => Ok(report),
        _ => Err(Error::Input(format!("{} is not a report of format {}", path.display(), super::FORMAT))),
    }
}

/// Runs are comparable if they have the same inputs, the images apart.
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

/// The median over `runs` of the whole time and of each measured stage's p95.
fn times(runs: &[&Value]) -> BTreeMap<String, f64> {
    let mut samples: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for run in runs {
        samples.entry("the run".into()).or_default().extend(run["seconds"].as_f64());
        for measurement in items(&run["measurements"]) {
            for stage in items(&measurement["stages"]) {
                // With subjects still waiting, a percentile says only how long the run was.
                if stage["reached"] != measurement["subjects"] {
                    continue;
                }
                let name = format!("p95 of {}/{}", text(&measurement["name"]), text(&stage["name"]));
                samples.entry(name).or_default().extend(stage["p95"].as_f64());
            }
        }
    }
    samples.into_iter().filter_map(|(name, values)| Some((name, median(values)?))).collect()
}

/// Of an even number, the higher of the middle two.
fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// How far a measured stage got.
#[derive(Clone, Copy)]
struct Reach {
    reached: u64,
    subjects: u64,
}

impl Reach {
    fn is_complete(self) -> bool {
        self.reached >= self.subjects
    }

    /// Where subjects were still waiting, the count depends on when the run ended, so it gets the tolerance of a time.
    fn is_worse_than(self, then: Self, tolerance: u32) -> bool {
        if then.is_complete() && then.reached > 0 {
            return self.reached < then.reached || !self.is_complete();
        }
        (self.reached as f64) < then.reached as f64 * (1.0 - f64::from(tolerance) / 100.0)
    }
}

/// By `MEASUREMENT/STAGE`, the worst reach among `runs`. A stage that one of them lacks is left out.
fn reaches(runs: &[&Value]) -> BTreeMap<String, Reach> {
    let mut samples: BTreeMap<String, Vec<Reach>> = BTreeMap::new();
    for measurement in runs.iter().flat_map(|run| items(&run["measurements"])) {
        let subjects = measurement["subjects"].as_u64().unwrap_or_default();
        for stage in items(&measurement["stages"]) {
            let name = format!("{}/{}", text(&measurement["name"]), text(&stage["name"]));
            let reached = stage["reached"].as_u64().unwrap_or_default();
            samples.entry(name).or_default().push(Reach { reached, subjects });
        }
    }
    samples.retain(|_, reaches| reaches.len() >= runs.len());
    let worst = |reaches: Vec<Reach>| reaches.into_iter().min_by_key(|reach| (reach.is_complete(), reach.reached));
    samples.into_iter().filter_map(|(name, reaches)| Some((name, worst(reaches)?))).collect()
}

fn stalled_stages(before: &[&Value], after: &[&Value], tolerance: u32) -> Vec<String> {
    let mut found = Vec::new();
    let now = reaches(after);
    for (name, then) in reaches(before) {
        match now.get(&name) {
            None => found.push(format!("stage {name} was not measured this time")),
            Some(now) if now.is_worse_than(then, tolerance) => found.push(format!(
                "stage {name} was reached by {} of {} subjects, and before by {} of {}",
                now.reached, now.subjects, then.reached, then.subjects
            )),
            Some(_) => {}
        }
    }
    found
}

fn slowdowns(before: &[&Value], after: &[&Value], tolerance: u32) -> Vec<String> {
    let mut found = Vec::new();
    let now = times(after);
    for (name, then) in times(before) {
        let limit = (then * (1.0 + f64::from(tolerance) / 100.0)).max(then + NOISE_SECONDS);
        if let Some(now) = now.get(&name).filter(|now| **now > limit) {
            found.push(format!("{name} took {now:.1}s, up from {then:.1}s"));
        }
    }
    found
}

/// What is worse in `new`, by more than `tolerance` percent for times.
pub fn regressions(old: &Value, new: &Value, tolerance: u32) -> Vec<String> {
    let mut found = Vec::new();
    let new = by_inputs(new);
    for (inputs, before) in by_inputs(old) {
        // Older reports name the chosen stack even for a run that used none.
        let without_stack = inputs_of(before[0], NO_STACK);
        let Some(after) = new.get(&inputs).or_else(|| new.get(&without_stack)) else {
            found.push(format!("{inputs}: not run this time"));
            continue;
        };
        let all_passed = |runs: &[&Value]| runs.iter().all(|run| run["passed"] == true);
        if all_passed(&before) && !all_passed(after) {
            found.push(format!("{inputs}: passed before, and fails now"));
            continue;
        }
        let mut worse = stalled_stages(&before, after, tolerance);
        if all_passed(&before) {
            worse.extend(slowdowns(&before, after, tolerance));
        }
        found.extend(worse.iter().map(|what| format!("{inputs}: {what}")));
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
        assert_finds(&report("v", true, 100.0, 10.0), &new, expected);
    }

    /// A run for each `(reached, subjects)`. With no subjects, it has no measurement.
    fn repeats(reaches: &[(u64, u64)]) -> Value {
        let run = |(reached, subjects): &(u64, u64)| match subjects {
            0 => json!({"passed": true}),
            _ => json!({"passed": true, "measurements": [
                {"name": "m", "subjects": subjects, "stages": [{"name": "s", "reached": reached}]},
            ]}),
        };
        json!({"runs": reaches.iter().map(run).collect::<Value>()})
    }

    #[rstest]
    #[case::one_is_left_behind((100, 100), &[(99, 100)], Some("m/s was reached by 99 of 100"))]
    #[case::fewer_set_out((100, 100), &[(99, 99)], Some("99 of 99"))]
    #[case::a_new_one_is_left_behind((100, 100), &[(100, 101)], Some("100 of 101"))]
    #[case::in_one_repeat((100, 100), &[(100, 100), (0, 100), (100, 100)], Some("0 of 100"))]
    #[case::missing((100, 100), &[(0, 0)], Some("m/s was not measured"))]
    #[case::missing_in_one_repeat((100, 100), &[(100, 100), (0, 0)], Some("m/s was not measured"))]
    #[case::more_complete((100, 100), &[(120, 120)], None)]
    #[case::never_complete_and_about_as_far((40, 100), &[(35, 100)], None)]
    #[case::never_complete_and_far_behind((40, 100), &[(20, 100)], Some("before by 40 of 100"))]
    fn finds_a_stage_that_stops_completing(
        #[case] old: (u64, u64),
        #[case] new: &[(u64, u64)],
        #[case] expected: Option<&str>,
    ) {
        assert_finds(&repeats(&[old]), &repeats(new), expected);
    }

    #[rstest]
    #[case("bundled", "none", "fails now")]
    #[case("none", "none", "fails now")]
    #[case("bundled", "upstream", "not run")]
    fn pairs_runs_by_their_stack(#[case] old: &str, #[case] new: &str, #[case] expected: &str) {
        let report = |stack: &str, passed: bool| json!({"runs": [{"stack": stack, "passed": passed}]});
        assert_finds(&report(old, true), &report(new, false), Some(expected));
    }

    #[track_caller]
    fn assert_finds(old: &Value, new: &Value, expected: Option<&str>) {
        let found = regressions(old, new, 25);
        assert_eq!(found.len(), usize::from(expected.is_some()), "{found:?}");
        assert!(expected.is_none_or(|part| found[0].contains(part)), "{found:?}");
    }
}
