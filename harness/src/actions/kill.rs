//! `kill` kills the processes of the pods that a label selector matches. The Pod objects stay, so the kubelet restarts
//! their containers.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Effects, Output};
use crate::error::{Error, Result};
use crate::runtime::StepContext;
use crate::spec::Capability;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Kill {
    cluster: String,
    namespace: String,
    /// A label selector for the pods, such as `app=agent`.
    selector: String,
}

#[async_trait]
impl Action for Kill {
    fn subject(&self) -> String {
        format!("{} on {}", self.selector, self.cluster)
    }

    fn effects(&self) -> Effects {
        Effects { capability: Some(Capability::Pods), ..Effects::fault(Vec::new()).on([&self.cluster]) }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        match step.env().cluster(&self.cluster)?.kill(&self.namespace, &self.selector).await? {
            0 => Err(Error::inconclusive(format!("no running pod in {} matches {}", self.namespace, self.selector))),
            _ => Ok(Output::default()),
        }
    }
}
