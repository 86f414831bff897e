//! Finds regressions: results in one report.json that are worse than in every one of several earlier reports.

mod completion;
mod increases;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::stored::{all_passed, by_inputs, inputs_of};
use crate::events::NO_STACK;
use crate::json::{items, text};

#[derive(Default)]
pub struct Comparison {
    pub regressions: Vec<String>,
    /// The figures that have risen, but by no more than a slower machine explains.
    pub from_the_machine: Vec<String>,
    /// How many of the later report's sets of inputs are in an earlier report too.
    pub paired: usize,
    /// The runs and measurements whose figures have nothing to be compared with.
    pub without_baseline: Vec<String>,
}

fn failures(runs: &[&Value]) -> usize {
    runs.iter().filter(|run| run["passed"] != true).count()
}

fn failure_rate(runs: &[&Value]) -> f64 {
    failures(runs) as f64 / runs.len() as f64
}

/// `earlier` is ordered oldest first, and its last report decides which runs `later` must contain.
/// `tolerance` is a percentage.
pub fn compare(earlier: &[Value], later: &Value, tolerance: u32) -> Comparison {
    let (mut found, mut from_the_machine, mut without_baseline) = (Vec::new(), Vec::new(), Vec::new());
    let earlier: Vec<_> = earlier.iter().map(by_inputs).collect();
    let later = by_inputs(later);
    let latest: BTreeMap<&String, &Vec<&Value>> = earlier.iter().flatten().collect();
    let mut unpaired = BTreeSet::from_iter(later.keys());
    for (inputs, last) in latest {
        // Reports of earlier releases name the chosen stack even for a run that used none.
        let Some((key, now)) =
            later.get_key_value(inputs).or_else(|| later.get_key_value(&inputs_of(last[0], NO_STACK)))
        else {
            if earlier.last().is_some_and(|report| report.contains_key(inputs)) {
                found.push(format!("{inputs}: not run this time"));
            }
            continue;
        };
        unpaired.remove(key);
        let all: Vec<&[&Value]> = earlier.iter().filter_map(|report| report.get(inputs)).map(Vec::as_slice).collect();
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
        without_baseline.extend(not_compared(&passed, now).iter().map(|what| format!("{inputs}: {what}")));
        let mut worse = completion::stalled_stages(if passed.is_empty() { &all } else { &passed }, now, tolerance);
        let increases = increases::increases(&passed, now, tolerance);
        worse.extend(increases.regressions);
        from_the_machine.extend(increases.from_the_machine.iter().map(|what| format!("{inputs}: {what}")));
        found.extend(worse.iter().map(|what| format!("{inputs}: {what}")));
    }
    without_baseline.extend(unpaired.iter().map(|inputs| format!("{inputs}: no earlier report has it")));
    Comparison { regressions: found, from_the_machine, paired: later.len() - unpaired.len(), without_baseline }
}

fn not_compared(passed: &[&[&Value]], now: &[&Value]) -> Vec<String> {
    if passed.is_empty() {
        return vec!["it failed in every earlier report".into()];
    }
    let names = |runs: &[&Value]| {
        let measurements = runs.iter().flat_map(|run| items(&run["measurements"]));
        BTreeSet::from_iter(measurements.map(|measurement| text(&measurement["name"]).to_owned()))
    };
    names(now).difference(&names(&passed.concat())).map(|name| format!("the measurement {name} is new")).collect()
}
