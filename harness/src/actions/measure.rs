//! `measure` records in the background when each subject, such as a spoke, reaches each of a list of stages,
//! and what that costs.

use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Action, Changes, Effects, Output, Role, Skip};
use crate::error::Result;
use crate::expr::Expr;
use crate::json::as_text;
use crate::observe::{ObjectFilter, Recovery, Watcher};
use crate::params::Validator;
use crate::runtime::{ActiveMeasurement, StageArrivals, StepContext};
use crate::spec::{Budget, PartialObject, Profiles, Selection};
use crate::verdict::{Change, UnknownReason};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Measure {
    /// The name of the measurement in the reports.
    #[serde(rename = "as")]
    name: String,
    cluster: String,
    /// The stages, in the order in which a subject reaches them.
    #[serde(default)]
    #[schemars(!default)]
    stages: Vec<Stage>,
    /// Limits on the costs. The run fails at its end unless all are met.
    #[serde(default)]
    #[schemars(!default)]
    budgets: Vec<Budget>,
    /// Saves CPU and heap profiles of Go programs at the end of each stage.
    profiles: Option<Profiles>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Stage {
    name: String,
    object: PartialObject,
    /// A CEL condition on `object`. The stage is reached once it is true.
    #[serde(rename = "where")]
    filter: Option<Expr>,
    /// A CEL expression on `object` that returns the subject's name, such as `object.metadata.namespace`.
    by: Expr,
}

#[async_trait]
impl Action for Measure {
    fn subject(&self) -> String {
        self.name.clone()
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        for stage in &mut self.stages {
            validator.selection(&stage.object, stage.filter.as_mut())?;
            validator.value(&mut stage.by)?;
        }
        if self.stages.is_empty() && self.budgets.iter().any(|budget| !matches!(budget, Budget::P99 { .. })) {
            return Err(
                validator.error("a budget for each subject, or for growth, needs `stages` that count the subjects")
            );
        }
        let validate = |profiles: &Profiles| profiles.validate(!self.stages.is_empty());
        self.profiles.iter().try_for_each(validate).map_err(|cause| validator.error(cause))
    }

    fn effects(&self) -> Effects {
        let reason = "a restored run would not have this measurement; put the checkpoint before the `measure`";
        let skip = if self.budgets.is_empty() {
            Skip::NotByCheckpoint { restart: false, reason }
        } else {
            Skip::Never { reason: "its budgets would not be checked; start at the `measure` or before it" }
        };
        let profiled = self.profiles.iter().flat_map(|profiles| &profiles.pods);
        let sent = profiled.map(|pods| json!(pods.tls.as_ref().map(|tls| &tls.key))).collect();
        Effects { is_timed: true, sent, ..Effects::new(Role::Support, Changes::Nothing, skip).on([&self.cluster]) }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let observer = step.cluster_observer(&self.cluster)?;
        let arrivals = StageArrivals::new(self.stages.iter().map(|stage| stage.name.clone()).collect());
        // Each watch costs the API server CPU time, so the stages that select the same objects share one.
        let mut by_selection: IndexMap<Selection, Vec<StageFilter>> = IndexMap::new();
        for (index, stage) in self.stages.iter().enumerate() {
            let filter = ObjectFilter::new(&observer, &stage.object, stage.filter.as_ref(), Some(&stage.by));
            let stages = by_selection.entry(Selection::of(&stage.object)).or_default();
            stages.push(StageFilter { name: stage.name.clone(), index, filter });
        }
        for (selection, stages) in by_selection {
            let watcher = observer.watcher(selection, Recovery::Relist);
            let mut recorder = StageRecorder { watcher, stages, arrivals: arrivals.clone() };
            // The watch has to be established before the next step causes the changes that it measures.
            recorder.record_next().await?;
            step.background().spawn(arrivals.recorders.track_future(recorder.record_until_ended()));
        }
        let (cluster, budgets, profiles) = (observer.cluster.clone(), self.budgets.clone(), self.profiles.clone());
        step.start_measurement(ActiveMeasurement::start(&self.name, cluster, arrivals, budgets, profiles).await);
        Ok(Output::default())
    }
}

/// Watches one selection, and records when each subject reaches the stages that have that selection.
struct StageRecorder {
    watcher: Watcher,
    stages: Vec<StageFilter>,
    arrivals: Arc<StageArrivals>,
}

struct StageFilter {
    name: String,
    index: usize,
    filter: ObjectFilter,
}

impl StageRecorder {
    async fn record_until_ended(mut self) -> Result<()> {
        let closing = self.arrivals.closing.clone();
        while let Some(result) = closing.run_until_cancelled(self.record_next()).await {
            result?;
        }
        // If the watcher has ended, its error is the next change.
        let _ = self.watcher.requests.send(());
        while !matches!(self.record_next().await?, Change::CaughtUp) {}
        Ok(())
    }

    /// Passes the watcher's changes to each stage, and returns the first one that is not the kind's schema.
    async fn record_next(&mut self) -> Result<Change> {
        loop {
            let change = self.watcher.next().await;
            let at = self.arrivals.elapsed();
            for stage in &mut self.stages {
                let recorded = stage.record(&change, at, &self.arrivals);
                recorded.map_err(|error| error.within(format!("measured stage `{}`", stage.name)))?;
            }
            if !matches!(change, Change::Served(_)) {
                return Ok(change);
            }
        }
    }
}

impl StageFilter {
    fn record(&mut self, change: &Change, at: f64, arrivals: &StageArrivals) -> Result<()> {
        self.filter.apply(change)?;
        match change {
            Change::Listed(_) | Change::Changed(_) => {
                for object in change.objects() {
                    if let Some(subject) = self.filter.value(object)? {
                        arrivals.record(self.index, as_text(&subject), at);
                    }
                }
            }
            Change::Unknown(UnknownReason::Gap(_)) => {
                arrivals.note(format!("the watch for `{}` had a gap, so some of its times may be late", self.name));
            }
            _ => {}
        }
        Ok(())
    }
}
