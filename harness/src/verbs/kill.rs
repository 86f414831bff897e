//! `kill`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Verb};
use crate::error::{Error, Result};
use crate::plan::Planning;
use crate::runner::Turn;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Kill {
    cluster: String,
    namespace: String,
    selector: String,
}

impl Verb for Kill {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        format!("{} on {}", self.selector, self.cluster)
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn plan(self: Box<Self>, _: &mut Planning) -> Result<Box<dyn Action>> {
        Ok(self)
    }
}

#[async_trait]
impl Action for Kill {
    async fn run(&self, turn: &Turn) -> Result<String> {
        match turn.env().cluster(&self.cluster)?.kill(&self.namespace, &self.selector).await? {
            0 => Err(Error::Inconclusive(format!("no running pod in {} matches {}", self.namespace, self.selector))),
            _ => Ok(String::new()),
        }
    }
}
