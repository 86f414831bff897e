//! Copies an image from the engine into an archive in the cache.

use std::fs::File;
use std::io::Seek;

use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio_util::io::StreamReader;

use super::archive::{self, ImageArchive};
use super::contents::{ArchiveContents, ArchiveError};
use super::{Engine, Image, Sandbox};
use crate::error::{Context, Result};
use crate::host::blocking;

/// The archive has both a `hubspoke.local` tag and the image's original name. The image must be built for
/// `architecture`, if that is given.
pub async fn export_image(
    engine: &Engine,
    name: &str,
    image: Image,
    architecture: Option<&str>,
) -> Result<ImageArchive> {
    let cannot = format!("cannot use image {}", image.reference);
    let saved = archive::unfinished_file()?;
    engine.save(&image, saved.path()).await?;
    let (path, architecture) = (saved.path().to_owned(), architecture.map(String::from));
    let read = move || ArchiveContents::read(&path).map_err(ArchiveError::Unreadable)?.image(architecture.as_deref());
    let archive = match blocking(move || Ok(read())).await? {
        Ok(archived) => {
            let (name, names) = (name.to_owned(), [image.reference.clone()]);
            blocking(move || archive::copy(&name, saved.path(), archived, &names)).await?
        }
        Err(incomplete @ (ArchiveError::Incomplete(_) | ArchiveError::NoImage)) => {
            tracing::debug!("exporting the files of {}, because of its archive: {incomplete}", image.reference);
            let cause =
                format!("{cannot}: `docker save` left out some of its layers, and its files cannot be exported");
            export_files(engine, name, &image).await.map_err(|error| error.within(cause))?
        }
        Err(error) => return Err(error).environment(cannot),
    };
    Ok(ImageArchive { digest: image.id, ..archive })
}

/// Docker's containerd store does not download a layer whose files it has already unpacked for another image, and then
/// cannot save that layer. It can still create a container, so this makes an image of one layer from that container.
async fn export_files(engine: &Engine, name: &str, image: &Image) -> Result<ImageArchive> {
    let mut config = engine.configuration(&image.id).await?;
    let layer = archive::unfinished_file()?;
    let cannot = format!("cannot write {}", layer.path().display());
    let sandbox = Sandbox::new(engine.clone())?;
    let container = sandbox.create_idle_container("export", image).await?;
    let mut file = tokio::fs::File::create(layer.path()).await.environment(&cannot)?;
    tokio::io::copy(&mut StreamReader::new(Box::pin(container.export())), &mut file).await.environment(&cannot)?;
    sandbox.remove().await?;

    let (name, image) = (name.to_owned(), image.clone());
    blocking(move || {
        let (mut file, digest) = open_with_digest(&layer).environment(cannot)?;
        config["rootfs"] = json!({"type": "layers", "diff_ids": [digest]});
        // The image's ID names the archive, because the times in the layer differ between exports.
        archive::store(&name, image.id.as_bytes(), &[image.reference], |archive| {
            archive::append(archive, "config.json", 0o644, config.to_string().as_bytes())?;
            archive.append_file("layer.tar", &mut file)?;
            Ok(json!({"Config": "config.json", "Layers": ["layer.tar"]}))
        })
    })
    .await
}

fn open_with_digest(layer: &NamedTempFile) -> std::io::Result<(File, String)> {
    let (mut file, mut hasher) = (layer.reopen()?, Sha256::new());
    std::io::copy(&mut file, &mut hasher)?;
    file.rewind()?;
    Ok((file, format!("sha256:{}", hex::encode(hasher.finalize()))))
}
