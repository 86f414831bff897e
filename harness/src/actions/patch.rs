//! `patch` changes one object, or one of its subresources.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::writes::{ObjectPatch, Refusal};
use super::{Action, Changes, Effects, Output, Role, Skip};
use crate::cluster::api::PatchType;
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
    /// By default `merge`, or `json` if there are `operations`.
    #[serde(rename = "type")]
    patch_type: Option<PatchType>,
    /// The operations of a JSON patch. `object` then only names the object.
    #[serde(default)]
    #[schemars(!default)]
    operations: Vec<Value>,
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
        if (self.patch_type() == PatchType::Json) == self.operations.is_empty() {
            return Err(validator.error("a patch of type `json` needs `operations`, and the other types take none"));
        }
        for (index, operation) in self.operations.iter().enumerate() {
            validator.source.at("operations").at(index).decode::<json_patch::PatchOperation>(operation.clone())?;
        }
        let count = |value: &Value| value.as_object().map_or(0, serde_json::Map::len);
        let name_keys = 1 + usize::from(self.object.namespace().is_some());
        if !self.operations.is_empty() && (count(&self.object.0) > 3 || count(&self.object.0["metadata"]) > name_keys) {
            return Err(
                validator.error("with `operations`, `object` takes only `apiVersion`, `kind`, a name and a namespace")
            );
        }
        Ok(())
    }

    fn effects(&self) -> Effects {
        Effects {
            sent: [self.object.0.clone()].into_iter().chain(self.written_fields()).collect(),
            targets: vec![ReadTarget::Objects(Selection::of(&self.object))],
            ..Effects::new(Role::of_write(self.refused.is_some()), Changes::Clusters, Skip::Allowed).on([&self.cluster])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let observer = step.cluster_observer(&self.cluster)?;
        let patch = ObjectPatch {
            object: &self.object,
            subresource: self.subresource.as_deref(),
            patch_type: self.patch_type(),
            operations: &self.operations,
        };
        Ok(Output::from(match &self.refused {
            Some(refusal) => patch.send_refused(&observer, refusal).await?,
            None => patch.send(&observer, step.events()).await?,
        }))
    }
}

impl Patch {
    fn patch_type(&self) -> PatchType {
        self.patch_type.unwrap_or(if self.operations.is_empty() { PatchType::Merge } else { PatchType::Json })
    }

    /// Each operation's value at its place in an object of this kind, which is how the redactor recognizes a secret.
    fn written_fields(&self) -> impl Iterator<Item = Value> {
        self.operations.iter().map(|operation| {
            let keys = crate::json::text(&operation["path"]).rsplit('/').filter(|key| !key.is_empty());
            let mut object = self.object.0.clone();
            json_patch::merge(&mut object, &keys.fold(operation["value"].clone(), |inner, key| json!({key: inner})));
            object
        })
    }
}
