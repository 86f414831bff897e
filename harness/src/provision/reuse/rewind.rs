//! Implements `--rewind`: chooses the recorded state that fits a step, and puts the kept clusters back to it.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::fit;
use crate::cluster::{CannotRewind, Environment, RecordedState};
use crate::executor::StepHistory;
use crate::host::lock;
use crate::plan::Plan;
use crate::provision::kept_state::{KeptFile, KeptState};

/// The state of a run before one of its top-level steps.
#[derive(Clone, Deserialize, Serialize)]
pub struct RewindPoint {
    /// The number of that step.
    number: usize,
    pub history: StepHistory,
    pub kept: KeptState,
    clusters: RecordedState,
}

/// The points of a kept run, in order.
#[derive(Default, Deserialize, Serialize)]
pub struct RewindPoints {
    points: Vec<RewindPoint>,
    /// The step that this run was rewound to. Its point is not recorded again, so that repeated rewinds do not drift.
    #[serde(skip)]
    rewound_to: Option<usize>,
}

impl KeptFile for RewindPoints {
    const NAME: &str = "rewind.json";
}

#[derive(Debug, thiserror::Error)]
pub enum NoRewind {
    #[error(
        "no state was recorded before that step; either a fault was active there, or the kept run did not start it"
    )]
    NotRecorded,
    #[error("step {0} starts a watch or a rule, whose counts are not rewound; rewind to that step")]
    Watch(usize),
    #[error("a check counts from step {0}, and logs and counts are not rewound; rewind to that step")]
    Since(usize),
    #[error("step {0} may have changed a pod or saved a value from one, and pods are replaced; rewind to that step")]
    Pods(usize),
    #[error(transparent)]
    Clusters(#[from] CannotRewind),
}

impl RewindPoint {
    /// `None` if the clusters are not in the state in which a new run would be, or if it cannot be recorded.
    pub async fn record(
        env: &Environment,
        number: usize,
        history: StepHistory,
        kept: &Mutex<KeptState>,
    ) -> Option<Self> {
        if !history.leftovers.is_empty() {
            return None;
        }
        let clusters = env.record_state().await?;
        Some(Self { number, history, kept: lock(kept).clone(), clusters })
    }
}

impl RewindPoints {
    /// Replaces the points from step `number` on.
    pub fn set(&mut self, number: usize, point: Option<RewindPoint>) {
        // Without a new point the older ones remain, because a later rewind may still return to them.
        if let Some(point) = point.filter(|_| self.rewound_to != Some(number)) {
            self.points.retain(|earlier| earlier.number < number);
            self.points.push(point);
        }
    }

    pub fn has_point_for(&self, plan: &Plan, skipped: usize) -> bool {
        self.find(plan, skipped).is_some()
    }

    /// Rewinds the clusters to before the step after the first `skipped`. Returns that point, aligned with `plan`.
    pub async fn rewind(&mut self, env: &Environment, plan: &Plan, skipped: usize) -> Result<RewindPoint, NoRewind> {
        check_skipped_steps_survive(plan, skipped)?;
        let (index, point) = self.find(plan, skipped).ok_or(NoRewind::NotRecorded)?;
        let later: Vec<&RecordedState> = self.points[index + 1..].iter().map(|later| &later.clusters).collect();
        Box::pin(env.rewind(&point.clusters, &later)).await?;
        self.points.truncate(index);
        self.set(point.number, Some(point.clone()));
        self.rewound_to = Some(point.number);
        Ok(point)
    }

    /// Several points fit if only checks are between them. The user may have added or removed checks, so the numbers
    /// only decide among those.
    fn find(&self, plan: &Plan, skipped: usize) -> Option<(usize, RewindPoint)> {
        let number = skipped + 1;
        let aligned = |(index, point): (usize, &RewindPoint)| {
            let mut aligned = RewindPoint { number, ..point.clone() };
            fit::align(&mut aligned.history, plan, skipped).ok()?;
            aligned.history.leftovers.is_empty().then_some((index, aligned))
        };
        let fitting = self.points.iter().enumerate().filter_map(aligned);
        fitting.min_by_key(|(index, _)| self.points[*index].number.abs_diff(number))
    }
}

pub(super) fn check_skipped_steps_survive(plan: &Plan, skipped: usize) -> Result<(), NoRewind> {
    if let Some(step) = plan.steps[..skipped].iter().find(|step| step.inputs.starts_a_watch) {
        return Err(NoRewind::Watch(step.id.top()));
    }
    if let Some(step) = plan.steps[..skipped].iter().find(|step| step.inputs.is_lost_with_pods) {
        return Err(NoRewind::Pods(step.id.top()));
    }
    match plan.needs.since.iter().find(|(since, check)| since.top() <= skipped && check.step.top() > skipped) {
        Some((since, _)) => Err(NoRewind::Since(since.top())),
        None => Ok(()),
    }
}
