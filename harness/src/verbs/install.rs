//! `install`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Action, Verb};
use crate::error::Result;
use crate::plan::{Part, Planning, Step};
use crate::runner::{Scope, Turn};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Install {
    cluster: String,
    component: String,
    #[serde(default)]
    #[expect(dead_code, reason = "read from the source, which has its spellings")]
    with: Map<String, Value>,
}

impl Verb for Install {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        format!("{} on {}", self.component, self.cluster)
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        let basis = planning.basis();
        let component = basis.stacks.of(&self.cluster).component(&self.component);
        let procedure = component.map_err(|cause| planning.body.at("component").error(cause))?;
        let part = Part { cluster: &self.cluster, procedure, key: "steps" };
        Ok(Box::new(StackSteps(planning.call(&[part], &json!({"cluster": self.cluster}))?.steps)))
    }
}

/// A call that has nothing to do but play its steps.
pub struct StackSteps(pub Vec<Step>);

#[async_trait]
impl Action for StackSteps {
    async fn run(&self, turn: &Turn) -> Result<String> {
        turn.play_in(&Scope::default(), &self.0).await?;
        Ok(String::new())
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        self.run(turn).await.map(drop)
    }
}
