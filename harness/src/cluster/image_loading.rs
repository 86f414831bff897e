//! Loads an image into a node. The first node unpacks the image and copies its layers to a shared volume, and later
//! nodes link to those layers.

use super::Node;
use crate::docker::archive::ImageArchive;
use crate::docker::layers::LayerlessImage;
use crate::error::{Context, Result, with_causes};
use crate::host::{Lock, blocking};

#[derive(PartialEq)]
enum LinkOutcome {
    Linked,
    /// No node has put the layers into the volume yet.
    VolumeEmpty,
    /// The node has no volume for the image, or cannot use it.
    Impossible,
}

impl Node {
    /// Loads the images that the node does not have yet.
    pub(super) async fn load(&self, images: &[ImageArchive]) -> Result<()> {
        let mut loaded = self.loaded.lock().await;
        for image in images {
            if !loaded.contains(&image.path) {
                self.load_one(image).await?;
                loaded.insert(image.path.clone());
            }
        }
        Ok(())
    }

    async fn load_one(&self, image: &ImageArchive) -> Result<()> {
        let archive = image.clone();
        let layerless = blocking(move || archive.without_layers()).await?;
        let mut outcome = self.link(image, &layerless).await;
        if outcome == LinkOutcome::VolumeEmpty {
            let _lock = Lock::wait_for(&image.volume(), || ()).await?;
            outcome = self.link(image, &layerless).await;
            if outcome == LinkOutcome::VolumeEmpty {
                self.unpack(image).await?;
                self.run_layer_script(include_str!("scripts/share-layers.sh"), image, &layerless).await;
            }
        }
        if outcome == LinkOutcome::Impossible {
            self.unpack(image).await?;
        }
        let published = self.container.shell(include_str!("scripts/publish-image.sh"), &[&image.tag]).await;
        published.environment(format!("cannot offer image {} to pods that always pull", image.tag))?;
        tracing::debug!(node = self.kind_name, "loaded {}", image.tag);
        Ok(())
    }

    async fn unpack(&self, image: &ImageArchive) -> Result<()> {
        let archive = tokio::fs::File::open(&image.path).await.environment(image.path.display())?;
        let import = self.container.shell_with_input("ctr --namespace k8s.io images import -", &[], Some(archive));
        import.await.environment(format!("cannot load image {}", image.tag))?;
        Ok(())
    }

    async fn link(&self, image: &ImageArchive, layerless: &LayerlessImage) -> LinkOutcome {
        match self.run_layer_script(include_str!("scripts/link-layers.sh"), image, layerless).await.as_deref() {
            Some("linked") => LinkOutcome::Linked,
            Some("empty") => LinkOutcome::VolumeEmpty,
            _ => LinkOutcome::Impossible,
        }
    }

    /// Returns the script's output, or `None` if it fails. A failure only costs time, and is expected for a custom
    /// `--node-image` that stores its layers differently.
    async fn run_layer_script(&self, script: &str, image: &ImageArchive, layerless: &LayerlessImage) -> Option<String> {
        let volume = image.mount_point();
        let arguments: Vec<&str> = [&volume].into_iter().chain(&layerless.chain_ids).map(String::as_str).collect();
        match self.container.shell_with_input(script, &arguments, Some(layerless.archive.as_slice())).await {
            Ok(printed) => Some(printed.trim().into()),
            Err(error) => {
                tracing::warn!(node = self.kind_name, "{} is not shared: {}", image.tag, with_causes(&error));
                None
            }
        }
    }
}
