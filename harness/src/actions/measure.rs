//! `measure` records in the background when each subject, such as a spoke, reaches each of a list of stages.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Changes, Effects, Output, Role, Skip};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::json::as_text;
use crate::observe::FilteredWatch;
use crate::params::Validator;
use crate::runtime::{ActiveMeasurement, StepContext};
use crate::spec::PartialObject;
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
        Ok(())
    }

    fn effects(&self) -> Effects {
        let reason = "a restored run would not have this measurement; put the checkpoint before the `measure`";
        let skip = Skip::NotByCheckpoint { restart: false, reason };
        Effects { is_timed: true, ..Effects::new(Role::Support, Changes::Nothing, skip).on([&self.cluster]) }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let observer = step.cluster_observer(&self.cluster)?;
        let measurement = ActiveMeasurement::new(
            &self.name,
            &self.cluster,
            self.stages.iter().map(|stage| stage.name.clone()).collect(),
        );
        for (index, stage) in self.stages.iter().enumerate() {
            let watch = FilteredWatch::new(&observer, &stage.object, stage.filter.as_ref(), Some(&stage.by));
            let mut recorder =
                StageRecorder { stage: stage.name.clone(), index, watch, measurement: measurement.clone() };
            // The watch has to be established before the next step causes the changes that it measures.
            recorder.record_next().await?;
            step.background().spawn(recorder.record_until_ended());
        }
        step.start_measurement(measurement);
        Ok(Output::default())
    }
}

/// Watches the objects of one stage, and records when each subject reaches it.
struct StageRecorder {
    stage: String,
    index: usize,
    watch: FilteredWatch,
    measurement: Arc<ActiveMeasurement>,
}

impl StageRecorder {
    async fn record_until_ended(mut self) -> Result<()> {
        let ended = self.measurement.ended.clone();
        while let Some(result) = ended.run_until_cancelled(self.record_next()).await {
            result?;
        }
        Ok(())
    }

    async fn record_next(&mut self) -> Result<()> {
        let add_context = |error: Error| error.within(format!("measured stage `{}`", self.stage));
        match self.watch.next().await.map_err(add_context)? {
            change @ (Change::Listed(_) | Change::Changed(_)) => {
                let at = self.measurement.elapsed();
                for object in change.objects() {
                    if let Some(subject) = self.watch.value(object).map_err(add_context)? {
                        self.measurement.record_arrival(self.index, as_text(&subject), at);
                    }
                }
            }
            Change::Unknown(UnknownReason::Gap(_)) => {
                self.measurement
                    .note(format!("the watch for `{}` had a gap, so some of its times may be late", self.stage));
            }
            _ => {}
        }
        Ok(())
    }
}
