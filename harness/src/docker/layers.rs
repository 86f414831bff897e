//! Manages the volumes that hold unpacked image layers, so that an image is unpacked once and not in every node.

use std::collections::HashMap;
use std::path::Path;

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use serde_json::{Value, json};

use super::archive::{self, ImageArchive};
use super::contents::{ArchiveContents, ArchivedImage};
use super::error::RequestContext;
use super::{Engine, EngineResult, reaper};
use crate::error::{Context, Result};
use crate::host::sha256;
use crate::json::{items, text};

const PREFIX: &str = "hubspoke-image-";
/// The path of the image's archive. The volume is pruned once that file is gone.
const ARCHIVE_LABEL: &str = "hubspoke.archive";

/// What a node needs to import an image whose layers it already has.
pub struct LayerlessImage {
    /// containerd's names for the layers, starting with the base layer.
    pub chain_ids: Vec<String>,
    /// The image's archive, with a placeholder for each layer.
    pub archive: Vec<u8>,
}

impl ImageArchive {
    pub fn volume(&self) -> String {
        format!("{PREFIX}{}", self.path.file_stem().unwrap_or_default().display())
    }

    /// Where nodes mount the volume with this image's layers.
    pub fn mount_point(&self) -> String {
        format!("/opt/{}", self.volume())
    }

    pub fn without_layers(&self) -> Result<LayerlessImage> {
        let cannot = || format!("cannot read {}", self.path.display());
        let image = ArchiveContents::read(&self.path).environment(cannot())?.image(None).environment(cannot())?;
        let ArchivedImage { entry, config, parsed_config } = image;
        let chain_ids = chain_ids(items(&parsed_config["rootfs"]["diff_ids"]));

        let layers = vec!["placeholder"; chain_ids.len()];
        let manifest = json!([{"Config": "config.json", "RepoTags": entry["RepoTags"], "Layers": layers}]).to_string();
        let mut builder = tar::Builder::new(Vec::new());
        // containerd does not open a layer that it has already unpacked. If it did, the placeholder would fail the
        // digest check.
        let placeholder = b"The layer is in a shared volume.".as_slice();
        for (name, content) in
            [("config.json", config.as_slice()), ("placeholder", placeholder), ("manifest.json", manifest.as_bytes())]
        {
            archive::append(&mut builder, name, 0o644, content).environment(cannot())?;
        }
        Ok(LayerlessImage { chain_ids, archive: builder.into_inner().environment(cannot())? })
    }
}

/// Computes the chain IDs as the OCI image specification defines them.
fn chain_ids(diff_ids: &[Value]) -> Vec<String> {
    let mut chain: Vec<String> = Vec::new();
    for diff_id in diff_ids.iter().map(text) {
        chain.push(match chain.last() {
            Some(below) => format!("sha256:{}", sha256(format!("{below} {diff_id}"))),
            None => diff_id.into(),
        });
    }
    chain
}

impl Engine {
    /// Creates the volume for an image's layers. An existing volume is left unchanged.
    pub(super) async fn create_image_volume(&self, image: &ImageArchive) -> EngineResult<()> {
        let labels = HashMap::from([
            (reaper::OWNER_LABEL.into(), reaper::owner()),
            (ARCHIVE_LABEL.into(), image.path.display().to_string()),
        ]);
        let request = VolumeCreateRequest { name: Some(image.volume()), labels: Some(labels), ..Default::default() };
        self.api.create_volume(request).await.during(format!("cannot create a volume for image {}", image.tag))?;
        Ok(())
    }

    /// Removes this user's image volumes whose archive is gone, and returns how many it removed.
    pub async fn prune_image_volumes(&self) -> EngineResult<usize> {
        let filters = Some(HashMap::from([("name".to_owned(), vec![PREFIX.to_owned()])]));
        let listed = self.api.list_volumes(Some(ListVolumesOptions { filters })).await.during("cannot list volumes")?;
        let mut removed = 0;
        for volume in listed.volumes.unwrap_or_default() {
            let is_ours = volume.labels.get(reaper::OWNER_LABEL) == Some(&reaper::owner());
            let is_orphan = volume.labels.get(ARCHIVE_LABEL).is_some_and(|archive| !Path::new(archive).exists());
            // The engine refuses to remove a volume that a node has mounted.
            if is_ours && is_orphan && self.api.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await.is_ok() {
                removed += 1;
            }
        }
        Ok(removed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_id_depends_on_all_lower_layers() {
        let chain = chain_ids(&["sha256:a", "sha256:b", "sha256:c"].map(Value::from));
        assert_eq!(
            chain,
            [
                "sha256:a",
                "sha256:970a948bffa8de94d6e22d747ba8c95030e6e546909f98f54e99a13005e173a8",
                "sha256:dee159b33409cefa3f6eda71539f006014283e9d9130c18a1dea7bd8a33c9b1b"
            ]
        );
    }
}
