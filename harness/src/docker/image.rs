//! Inspects, saves, imports and removes images in the engine's image store.

use std::path::Path;

use bollard::models::ImageInspect;
use bollard::query_parameters::{CreateImageOptions, RemoveImageOptions};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::io::StreamReader;

use super::contents::{Platform, WrongPlatform};
use super::error::{RequestContext, status};
use super::{ByteStream, Engine, EngineError, EngineResult};
use crate::json::text;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Image {
    pub reference: String,
    pub id: String,
    /// The entrypoint, followed by its default arguments.
    pub entrypoint: Vec<String>,
}

impl Image {
    fn new(reference: &str, image: ImageInspect) -> Self {
        let config = image.config.unwrap_or_default();
        let entrypoint = [config.entrypoint.unwrap_or_default(), config.cmd.unwrap_or_default()].concat();
        Self { reference: reference.into(), id: image.id.unwrap_or_default(), entrypoint }
    }
}

impl Engine {
    pub async fn image(&self, reference: &str) -> EngineResult<Option<Image>> {
        match self.api.inspect_image(reference).await {
            Err(error) if matches!(status(&error), Some(400 | 404)) => Ok(None),
            other => Ok(Some(Image::new(reference, other.during(format!("cannot inspect image {reference}"))?))),
        }
    }

    /// The image's OCI configuration, without its layers.
    pub(super) async fn configuration(&self, id: &str) -> EngineResult<Value> {
        let image = self.api.inspect_image(id).await.during(format!("cannot inspect image {id}"))?;
        Ok(json!({"os": image.os, "architecture": image.architecture, "config": image.config}))
    }

    /// Like [`Self::obtain_for_any_platform`], but fails if the image is not built for the engine's architecture.
    pub async fn obtain(&self, reference: &str, offline: bool, progress: &impl Fn(String)) -> EngineResult<Image> {
        let image = self.obtain_for_any_platform(reference, offline, progress).await?;
        let config = self.configuration(&image.id).await?;
        let platform = Platform { os: text(&config["os"]), architecture: text(&config["architecture"]) };
        if !platform.runs_on(&self.info.architecture) {
            let source = WrongPlatform { actual: platform.to_string(), wanted: self.info.architecture.clone() };
            return Err(EngineError::Platform { reference: reference.into(), source });
        }
        Ok(image)
    }

    /// Returns the image. If the engine does not have it, it is pulled first, unless `offline` is set.
    pub async fn obtain_for_any_platform(
        &self,
        reference: &str,
        offline: bool,
        progress: &impl Fn(String),
    ) -> EngineResult<Image> {
        if let Some(image) = self.image(reference).await? {
            return Ok(image);
        }
        let missing = || EngineError::NoImage(reference.into());
        if offline {
            return Err(missing());
        }
        self.pull(reference, progress).await?;
        self.image(reference).await?.ok_or_else(missing)
    }

    /// Works like `docker save`. It saves by ID, because a name without a tag would select all tags of the repository.
    pub async fn save(&self, image: &Image, to: &Path) -> EngineResult<()> {
        let cannot = || format!("cannot save image {} to {}", image.reference, to.display());
        let mut archive = StreamReader::new(Box::pin(self.api.export_image(&image.id).map_err(std::io::Error::other)));
        let mut file = tokio::fs::File::create(to).await.during(cannot())?;
        tokio::io::copy(&mut archive, &mut file).await.during(cannot())?;
        Ok(())
    }

    /// Works like `docker import`. `changes` are Dockerfile instructions.
    pub async fn import(&self, rootfs: impl ByteStream, reference: &str, changes: &[&str]) -> EngineResult<()> {
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(reference.into()),
            changes: changes.iter().map(ToString::to_string).collect(),
            ..Default::default()
        };
        let import = self.api.create_image(Some(options), Some(bollard::body_try_stream(rootfs)), None);
        import.try_for_each(async |_| Ok(())).await.during(format!("cannot import {reference}"))
    }

    pub async fn remove_image(&self, reference: &str) -> EngineResult<()> {
        let removal = self.api.remove_image(reference, None::<RemoveImageOptions>, None);
        removal.await.during(format!("cannot remove image {reference}"))?;
        Ok(())
    }
}
