//! `install` runs the steps of one component of a stack.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Block;
use super::call::StackPart;
use crate::actions::{Changes, Effects, Role, Skip};
use crate::error::Result;
use crate::plan::builder::StepBuilder;
use crate::plan::{Call, StepKind};
use crate::spec::Capability;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Install {
    cluster: String,
    component: String,
    /// Values for the component's params.
    #[serde(default)]
    #[expect(dead_code, reason = "it is read from the source, which keeps the spelling of numbers")]
    with: Map<String, Value>,
}

impl Block for Install {
    fn subject(&self) -> String {
        format!("{} on {}", self.component, self.cluster)
    }

    fn effects(&self) -> Effects {
        Effects::new(Role::Support, Changes::Clusters, Skip::Allowed).on([&self.cluster])
    }

    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        let inputs = step.tree.inputs.clone();
        let component = inputs.stacks.of(&self.cluster).component(&self.component);
        let procedure = component.map_err(|cause| step.body.at("component").error(cause))?;
        let actual = inputs.scenario.source.at("clusters").at(&self.cluster).at("preset");
        // The settings of an existing cluster are not known.
        let is_ours = inputs.supports(&self.cluster, Capability::Exclusive);
        if let Some(preset) = procedure.preset().filter(|preset| is_ours && actual.value() != preset) {
            let Self { cluster, component, .. } = self;
            return Err(step
                .body
                .error(format!("{component} needs `{cluster}: {{preset: {preset}}}` under `clusters`")));
        }
        let part = StackPart { cluster: &self.cluster, procedure, key: "steps" };
        let steps = step.call(&[part], &json!({"cluster": self.cluster}))?.steps;
        Ok(StepKind::Call(Call { steps, join: None, cleanup: None }))
    }
}
