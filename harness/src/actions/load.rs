//! `load` loads images into a cluster's nodes. It is needed only for images that no other step on that cluster names.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip};
use crate::error::Result;
use crate::json::text;
use crate::runtime::StepContext;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Load {
    cluster: String,
    /// The images, each written as `${images.NAME}`.
    #[expect(dead_code, reason = "naming an image is what loads it")]
    images: Vec<String>,
}

#[async_trait]
impl Action for Load {
    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        for image in context.body.at("images").elements() {
            let written = text(image.value());
            if !written.contains("${") {
                let advice = "list it under `images`, and write it as `${images.NAME}`";
                context.warn(&image, format!("`{written}` loads nothing; {advice}"));
            }
        }
        Ok(())
    }

    fn effects(&self) -> Effects {
        let support = Effects::new(Role::Support, Changes::Clusters, Skip::Allowed);
        Effects { needs_pods: true, ..support.on([&self.cluster]) }
    }

    async fn run(&self, _: &StepContext) -> Result<Output> {
        // The images that a step names are loaded before its action runs.
        Ok(Output::default())
    }
}
