//! Defines what a search has learned from its clean runs, and compares a trial with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::oracles::{CleanRequests, ContainerName, Containers, ObservedState, StateDifference};
use super::timeline::TimelineEntry;
use super::trace::TraceEntry;

/// Stored as clean-runs.json.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    /// Where a run is compared with the clean runs, by the index of the step that comes next.
    pub comparisons: BTreeMap<usize, Comparison>,
    pub requests: CleanRequests,
    /// The containers that restarted or panicked in a clean run.
    pub troubled_containers: BTreeSet<ContainerName>,
    pub timeline: Vec<TimelineEntry>,
    pub can_rewind: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub state: ObservedState,
    /// How long the steps since the previous comparison took.
    pub seconds: f64,
    /// Whether the next step changes the clusters. Otherwise the run ends here, or waits long for a controller's timer.
    pub precedes_a_change: bool,
}

/// What a trial has observed, up to one comparison.
pub struct Observation<'a> {
    pub state: ObservedState,
    pub containers: Containers,
    /// The containers when the run began.
    pub first_containers: Containers,
    pub kills: u64,
    pub trace: &'a [TraceEntry],
    /// The nodes' time, as in the trace.
    pub time: f64,
}

impl Baseline {
    /// The index of the first comparison after the start of the step `step`.
    pub fn comparison_after(&self, step: usize) -> usize {
        self.comparisons.range(step + 1..).next().map_or(usize::MAX, |(index, _)| *index)
    }

    /// The differences before the step with the index `step`. `heal` is how long they may last.
    pub fn differences(&self, step: usize, seen: &Observation, heal: Duration) -> Vec<StateDifference> {
        let mut comparisons = self.comparisons.range(step..).map(|(_, comparison)| comparison);
        let mut differences = match (comparisons.next(), comparisons.next()) {
            (Some(own), Some(next)) if !own.precedes_a_change => {
                own.state.differences_unless_early(&next.state, &seen.state)
            }
            (own, _) => own.map(|own| own.state.differences(&seen.state)).unwrap_or_default(),
        };
        differences.extend(seen.containers.differences(&seen.first_containers, &self.troubled_containers, seen.kills));
        differences.extend(self.requests.differences(seen.trace, seen.time, heal));
        differences
    }
}
