//! `import` joins a cluster to a hub, and `detach` undoes that. Each runs the steps of the hub's stack and those of the
//! spoke's stack, in the order that the hub's stack chooses.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Block;
use super::call::{CallBuilder, StackPart};
use crate::actions::{Changes, Effects, Role, Skip};
use crate::error::Result;
use crate::params::{KnownValues, Validator};
use crate::plan::builder::StepBuilder;
use crate::plan::{Call, Join, StepKind};
use crate::spec::Span;
use crate::spec::stack::ImportSide;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Import {
    hub: String,
    cluster: String,
    /// The cluster's name on the hub. By default, its name in the scenario.
    #[serde(rename = "as")]
    alias: Option<String>,
    /// Values for the params of the stack's `import` or `detach`.
    #[serde(default)]
    #[expect(dead_code, reason = "it is read from the source, which keeps the spelling of numbers")]
    with: Map<String, Value>,
    /// Repeats the import until the cluster has joined or this time is up. The run continues in both cases.
    try_for: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Detach(Import);

impl Import {
    fn name(&self) -> &str {
        self.alias.as_deref().unwrap_or(&self.cluster)
    }

    /// Each side's steps come from that side's stack.
    fn call(&self, verb: &str, step: &mut StepBuilder) -> Result<CallBuilder> {
        let inputs = step.tree.inputs.clone();
        let mut parts = Vec::new();
        for (cluster, key) in [(&self.hub, "hub"), (&self.cluster, "cluster")] {
            let procedure = inputs.stacks.of(cluster).verb(verb).map_err(|cause| step.body.error(cause))?;
            parts.push(StackPart { cluster, procedure, key });
        }
        if parts[0].procedure.first_side() == ImportSide::Cluster {
            parts.reverse();
        }
        step.call(&parts, &json!({"hub": self.hub, "cluster": self.cluster, "as": self.name()}))
    }
}

impl Block for Import {
    fn subject(&self) -> String {
        format!("{} on {}", self.name(), self.hub)
    }

    fn effects(&self) -> Effects {
        Effects::new(Role::Support, Changes::Clusters, Skip::Allowed).on([&self.cluster, &self.hub])
    }

    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        let call = self.call("import", step)?;
        let procedure = step.tree.inputs.stacks.of(&self.hub).verb("import").ok();
        let check = procedure.and_then(|procedure| call.defer(procedure.part("joined")));
        if let Some(check) = &check {
            for leaf in check.read_check(&KnownValues::default())?.leaves() {
                step.tree.check_leaf(leaf, &step.body)?;
            }
            step.tree.step_inputs.add_definition(&check.inputs());
        }
        let join = check.map(|check| Join { check, try_for: self.try_for });
        Ok(StepKind::Call(Call { steps: call.steps, join, cleanup: None }))
    }
}

impl Block for Detach {
    fn validate(&self, validator: &Validator) -> Result<()> {
        self.0.try_for.map_or(Ok(()), |_| Err(validator.error("`tryFor` goes with `import` only")))
    }

    fn subject(&self) -> String {
        self.0.subject()
    }

    fn effects(&self) -> Effects {
        self.0.effects()
    }

    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        Ok(StepKind::Call(Call { steps: self.0.call("detach", step)?.steps, join: None, cleanup: None }))
    }
}
