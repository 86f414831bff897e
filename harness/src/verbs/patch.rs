//! `patch`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::writes::{self, Refusal};
use super::{Action, Verb};
use crate::error::Result;
use crate::plan::{Named, Planning, Vet};
use crate::runner::Turn;
use crate::spec::{Partial, Selection};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Patch {
    cluster: String,
    object: Partial,
    subresource: Option<String>,
    refused: Option<Refusal>,
}

impl Verb for Patch {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        format!("{} on {}", self.object, self.cluster)
    }

    fn vet(&mut self, _: &mut Vet) -> Result<(), String> {
        if self.object.name().is_none() {
            return Err("`patch` needs the object's `metadata.name`".into());
        }
        Ok(())
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        if self.refused.is_some() {
            planning.decides();
        }
        planning.needs().objects.insert(self.object.0.clone());
        planning.names(&self.cluster, Named::Objects(Selection::of(&self.object)));
        Ok(self)
    }
}

#[async_trait]
impl Action for Patch {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let (vantage, subresource) = (turn.vantage(&self.cluster)?, self.subresource.as_deref());
        match &self.refused {
            Some(refusal) => writes::patch_refused(&vantage, &self.object, subresource, refusal).await,
            None => writes::patch(&vantage, &turn.events, &self.object, subresource).await,
        }
    }
}
