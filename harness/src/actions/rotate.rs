//! `rotate` replaces a cluster's serving CA or its client CA.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Effects, Output};
use crate::error::Result;
use crate::runtime::StepContext;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rotate {
    cluster: String,
    /// Which CA to replace: the one that signs the API server's certificate, or the one that signs client certificates.
    ca: RotatedAuthority,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RotatedAuthority {
    Serving,
    Client,
}

#[async_trait]
impl Action for Rotate {
    fn effects(&self) -> Effects {
        Effects::fault(Vec::new()).on([&self.cluster])
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let cluster = step.env().cluster(&self.cluster)?;
        step.observer().before_shutdown(&self.cluster).await;
        match self.ca {
            RotatedAuthority::Serving => cluster.rotate_serving_ca().await?,
            RotatedAuthority::Client => cluster.rotate_client_ca().await?,
        }
        step.env().save()?;
        Ok(Output::default())
    }
}
