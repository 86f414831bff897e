//! Defines what a search has learned from its clean runs, and compares a trial with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::oracles::{CleanRequests, ContainerName, Containers, ObservedState, StateDifference};
use super::schedule::Trial;
use super::timeline::TimelineEntry;
use super::trace::TraceEntry;

/// Stored as clean-runs.json.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    /// Where a run is compared with the clean runs, by the index of the step that comes next.
    pub comparisons: BTreeMap<usize, Comparison>,
    /// The steps with a change that follows a wait, where no comparison is possible.
    #[serde(default)]
    pub uncompared_changes: BTreeSet<usize>,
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

    /// Whether a matching state before the step `compared` says nothing about the fault of `trial`. That is so if the
    /// client has left out a write of the clean runs, and a change without a comparison may have removed the damage.
    pub fn may_hide_damage(&self, trial: &Trial, compared: usize, trace: &[TraceEntry]) -> bool {
        let steps = trial.step_index()..compared;
        // A fault that was still open has kept the run from an earlier comparison.
        let has_skipped_one = self.comparison_after(trial.step_index()) < compared;
        (has_skipped_one || self.uncompared_changes.iter().any(|step| steps.contains(step)))
            && !self.requests.has_changes_of(&trial.point.series, steps, trace)
    }

    /// The differences before the step with the index `step`. `heal` is how long they may last.
    pub fn differences(&self, step: usize, seen: &Observation, heal: Duration) -> Vec<StateDifference> {
        // A panic or a restart comes first, because it is likely the cause of the other differences.
        let mut differences =
            seen.containers.differences(&seen.first_containers, &self.troubled_containers, seen.kills);
        differences.extend(match (self.comparisons.range(step..).next(), self.state_after_timer(step)) {
            (Some((_, own)), Some(next)) => own.state.differences_unless_early(next, &seen.state),
            (own, _) => own.map(|(_, own)| own.state.differences(&seen.state)).unwrap_or_default(),
        });
        differences.extend(self.requests.differences(seen.trace, seen.time, heal));
        differences
    }

    /// Whether only the next comparison can tell if `differences` before the step with the index `step` are a symptom.
    pub fn are_pending(&self, step: usize, differences: &[StateDifference]) -> bool {
        let states = self.comparisons.get(&step).zip(self.state_after_timer(step));
        states.is_some_and(|(own, next)| own.state.are_pending_until(next, differences))
    }

    /// The state at the next comparison, if the scenario only waits until then.
    fn state_after_timer(&self, step: usize) -> Option<&ObservedState> {
        let mut comparisons = self.comparisons.range(step..).map(|(_, comparison)| comparison);
        comparisons.next().filter(|own| !own.precedes_a_change).and(comparisons.next()).map(|next| &next.state)
    }
}
