//! How far the subjects of a measurement got.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::{items, text};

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

/// A stage has stalled if it is worse than in each of the `earlier` reports that has it. The last one says which count.
pub fn stalled_stages(earlier: &[&[&Value]], later: &[&Value], tolerance: u32) -> Vec<String> {
    let mut found = Vec::new();
    let earlier: Vec<_> = earlier.iter().map(|runs| reaches(runs)).collect();
    let now = reaches(later);
    for (name, last) in earlier.last().into_iter().flatten() {
        let mut before = earlier.iter().filter_map(|reaches| reaches.get(name));
        match now.get(name) {
            None => found.push(format!("stage {name} was not measured this time")),
            Some(now) if before.all(|then| now.is_worse_than(*then, tolerance)) => found.push(format!(
                "stage {name} was reached by {} of {} subjects, and before by {} of {}",
                now.reached, now.subjects, last.reached, last.subjects
            )),
            Some(_) => {}
        }
    }
    found
}
