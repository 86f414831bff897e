//! `rotate`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Verb};
use crate::error::Result;
use crate::plan::Planning;
use crate::runner::Turn;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rotate {
    cluster: String,
    ca: RotatedAuthority,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RotatedAuthority {
    Serving,
    Client,
}

impl Verb for Rotate {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn plan(self: Box<Self>, _: &mut Planning) -> Result<Box<dyn Action>> {
        Ok(self)
    }
}

#[async_trait]
impl Action for Rotate {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let cluster = turn.env().cluster(&self.cluster)?;
        turn.observer().before_shutdown(&self.cluster).await;
        match self.ca {
            RotatedAuthority::Serving => cluster.rotate_serving_ca().await?,
            RotatedAuthority::Client => cluster.rotate_client_ca().await?,
        }
        turn.env().save()?;
        Ok(String::new())
    }
}
