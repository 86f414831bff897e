//! Brings an image into a node. The first node unpacks it and shares the layers, and the others link to those.

use super::Node;
use crate::docker::archive::Archive;
use crate::docker::layers::Skeleton;
use crate::error::{Context, Result, with_causes};
use crate::host::{Lock, blocking};

#[derive(PartialEq)]
enum Linking {
    Done,
    /// The volume is still empty.
    TooEarly,
    /// The node has no volume for the image, or cannot use it.
    Impossible,
}

impl Node {
    pub(super) async fn load(&self, image: &Archive) -> Result<()> {
        let archive = image.clone();
        let skeleton = blocking(move || archive.skeleton()).await?;
        let mut linking = self.link(image, &skeleton).await;
        if linking == Linking::TooEarly {
            let _turn = Lock::wait_for(&image.volume(), || ()).await?;
            linking = self.link(image, &skeleton).await;
            if linking == Linking::TooEarly {
                self.unpack(image).await?;
                self.run_on_layers(include_str!("scripts/share-layers.sh"), image, &skeleton).await;
            }
        }
        if linking == Linking::Impossible {
            self.unpack(image).await?;
        }
        let published = self.container.shell(include_str!("scripts/publish-image.sh"), &[&image.tag]).await;
        published.environment(format!("cannot offer image {} to pods that always pull", image.tag))?;
        tracing::debug!(node = self.kind_name, "loaded {}", image.tag);
        Ok(())
    }

    async fn unpack(&self, image: &Archive) -> Result<()> {
        let archive = tokio::fs::File::open(&image.path).await.environment(image.path.display())?;
        let import = self.container.shell_with_input("ctr --namespace k8s.io images import -", &[], Some(archive));
        import.await.environment(format!("cannot load image {}", image.tag))?;
        Ok(())
    }

    async fn link(&self, image: &Archive, skeleton: &Skeleton) -> Linking {
        match self.run_on_layers(include_str!("scripts/link-layers.sh"), image, skeleton).await.as_deref() {
            Some("linked") => Linking::Done,
            Some("empty") => Linking::TooEarly,
            _ => Linking::Impossible,
        }
    }

    /// A failure only costs time. A `--node-image` may well keep its layers in another way.
    async fn run_on_layers(&self, script: &str, image: &Archive, skeleton: &Skeleton) -> Option<String> {
        let volume = image.mount_point();
        let arguments: Vec<&str> = [&volume].into_iter().chain(&skeleton.chain_ids).map(String::as_str).collect();
        match self.container.shell_with_input(script, &arguments, Some(skeleton.archive.as_slice())).await {
            Ok(printed) => Some(printed.trim().into()),
            Err(error) => {
                tracing::warn!(node = self.kind_name, "{} is not shared: {}", image.tag, with_causes(&error));
                None
            }
        }
    }
}
