//! `patch` sends a merge patch for one object, or for one of its subresources.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::writes::{self, Refusal};
use super::{Action, Changes, Effects, Output, Role, Skip};
use crate::error::Result;
use crate::params::Validator;
use crate::runtime::{ReadTarget, StepContext};
use crate::spec::{PartialObject, Selection};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Patch {
    cluster: String,
    /// The object's `apiVersion`, `kind` and name, with the fields to merge into it.
    object: PartialObject,
    /// The subresource to patch, such as `status`.
    subresource: Option<String>,
    refused: Option<Refusal>,
}

#[async_trait]
impl Action for Patch {
    fn subject(&self) -> String {
        format!("{} on {}", self.object, self.cluster)
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        if self.object.name().is_none() {
            return Err(validator.error("`patch` needs the object's `metadata.name`"));
        }
        Ok(())
    }

    fn effects(&self) -> Effects {
        Effects {
            sent: vec![self.object.0.clone()],
            targets: vec![ReadTarget::Objects(Selection::of(&self.object))],
            ..Effects::new(Role::of_write(self.refused.is_some()), Changes::Clusters, Skip::Allowed).on([&self.cluster])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let (observer, subresource) = (step.cluster_observer(&self.cluster)?, self.subresource.as_deref());
        Ok(Output::from(match &self.refused {
            Some(refusal) => writes::patch_refused(&observer, &self.object, subresource, refusal).await?,
            None => writes::patch(&observer, step.events(), &self.object, subresource).await?,
        }))
    }
}
