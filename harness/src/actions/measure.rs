//! `measure`: notes when each subject reaches each stage.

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
    #[serde(rename = "as")]
    name: String,
    cluster: String,
    /// In the order in which a subject passes them.
    #[serde(default)]
    #[schemars(!default)]
    stages: Vec<Stage>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Stage {
    name: String,
    object: PartialObject,
    /// CEL over `object`.
    #[serde(rename = "where")]
    filter: Option<Expr>,
    /// CEL over `object` that names the subject, such as `object.metadata.namespace`.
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
        let reason = "nothing measures through a restore; put the checkpoint before the `measure`";
        let skip = Skip::NotByCheckpoint { restart: false, reason };
        Effects { is_timed: true, ..Effects::new(Role::Support, Changes::Nothing, skip).on([&self.cluster]) }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let cluster_observer = step.cluster_observer(&self.cluster)?;
        let measuring = ActiveMeasurement::new(
            &self.name,
            &self.cluster,
            self.stages.iter().map(|stage| stage.name.clone()).collect(),
        );
        for (index, stage) in self.stages.iter().enumerate() {
            let filtered_watch =
                FilteredWatch::new(&cluster_observer, &stage.object, stage.filter.as_ref(), Some(&stage.by));
            let mut timekeeper =
                Timekeeper { stage: stage.name.clone(), index, filtered_watch, measuring: measuring.clone() };
            // The watch has to stand before the next step causes what it measures.
            timekeeper.take_next().await?;
            step.background().spawn(timekeeper.go_on());
        }
        step.start_measurement(measuring);
        Ok(Output::default())
    }
}

/// Follows one stage.
struct Timekeeper {
    stage: String,
    index: usize,
    filtered_watch: FilteredWatch,
    measuring: Arc<ActiveMeasurement>,
}

impl Timekeeper {
    async fn go_on(mut self) -> Result<()> {
        let ended = self.measuring.ended.clone();
        while let Some(taken) = ended.run_until_cancelled(self.take_next()).await {
            taken?;
        }
        Ok(())
    }

    async fn take_next(&mut self) -> Result<()> {
        let failure = |error: Error| error.within(format!("measured stage `{}`", self.stage));
        match self.filtered_watch.next().await.map_err(failure)? {
            change @ (Change::Listed(_) | Change::Changed(_)) => {
                let at = self.measuring.elapsed();
                for object in change.objects() {
                    if let Some(subject) = self.filtered_watch.value(object).map_err(failure)? {
                        self.measuring.arrive(self.index, as_text(&subject), at);
                    }
                }
            }
            Change::Unknown(UnknownReason::Gap(_)) => {
                self.measuring
                    .note(format!("the watch for `{}` had a gap, so some of its times may be late", self.stage));
            }
            _ => {}
        }
        Ok(())
    }
}
