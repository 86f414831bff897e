//! `load`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Verb};
use crate::error::Result;
use crate::json::text;
use crate::plan::Planning;
use crate::runner::Turn;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Load {
    cluster: String,
    /// Each is an `${images.NAME}`.
    #[expect(dead_code, reason = "naming an image is what loads it")]
    images: Vec<String>,
}

impl Verb for Load {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn makes_a_claim(&self) -> bool {
        false
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        for image in planning.body.at("images").elements() {
            let written = text(image.value());
            if !written.contains("${") {
                let advice = "list it under `images`, and write it as `${images.NAME}`";
                planning.needs().warnings.push(format!("{}: `{written}` loads nothing; {advice}", image.place()));
            }
        }
        Ok(self)
    }
}

#[async_trait]
impl Action for Load {
    async fn run(&self, _: &Turn) -> Result<String> {
        // The images that a step names are loaded before its action runs.
        Ok(String::new())
    }
}
