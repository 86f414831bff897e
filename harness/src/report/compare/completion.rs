//! Finds the measured stages that fewer subjects reach than in earlier reports.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::{items, text};

/// How many of a measurement's subjects reached a stage.
#[derive(Clone, Copy)]
struct StageCompletion {
    reached: u64,
    subjects: u64,
}

impl StageCompletion {
    fn is_complete(self) -> bool {
        self.reached >= self.subjects
    }

    /// If the stage was incomplete before, its count depends on when the run ended, so the tolerance for durations
    /// applies.
    fn is_worse_than(self, baseline: Self, tolerance: u32) -> bool {
        if baseline.is_complete() && baseline.reached > 0 {
            return self.reached < baseline.reached || !self.is_complete();
        }
        (self.reached as f64) < baseline.reached as f64 * (1.0 - f64::from(tolerance) / 100.0)
    }
}

/// Returns each stage's worst completion among `runs`, keyed by `MEASUREMENT/STAGE`. Omits a stage that any run lacks.
fn completions(runs: &[&Value]) -> BTreeMap<String, StageCompletion> {
    let mut samples: BTreeMap<String, Vec<StageCompletion>> = BTreeMap::new();
    for measurement in runs.iter().flat_map(|run| items(&run["measurements"])) {
        let subjects = measurement["subjects"].as_u64().unwrap_or_default();
        for stage in items(&measurement["stages"]) {
            let name = format!("{}/{}", text(&measurement["name"]), text(&stage["name"]));
            let reached = stage["reached"].as_u64().unwrap_or_default();
            samples.entry(name).or_default().push(StageCompletion { reached, subjects });
        }
    }
    samples.retain(|_, completions| completions.len() >= runs.len());
    let worst = |completions: Vec<StageCompletion>| {
        completions.into_iter().min_by_key(|completion| (completion.is_complete(), completion.reached))
    };
    samples.into_iter().filter_map(|(name, completions)| Some((name, worst(completions)?))).collect()
}

/// Describes the stages that did worse than in every `earlier` report that has them. Only the stages of the last
/// earlier report are compared.
pub fn stalled_stages(earlier: &[&[&Value]], later: &[&Value], tolerance: u32) -> Vec<String> {
    let mut found = Vec::new();
    let earlier: Vec<_> = earlier.iter().map(|runs| completions(runs)).collect();
    let now = completions(later);
    for (name, last) in earlier.last().into_iter().flatten() {
        let mut before = earlier.iter().filter_map(|completions| completions.get(name));
        match now.get(name) {
            None => found.push(format!("stage {name} was not measured this time")),
            Some(now) if before.all(|baseline| now.is_worse_than(*baseline, tolerance)) => found.push(format!(
                "stage {name} was reached by {} of {} subjects, and before by {} of {}",
                now.reached, now.subjects, last.reached, last.subjects
            )),
            Some(_) => {}
        }
    }
    found
}
