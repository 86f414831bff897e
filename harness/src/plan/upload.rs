//! Packs the directories of an `upload` into a ConfigMap.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::vars::Expander;
use crate::engine::archive::append;
use crate::error::{Context, Error, Result};
use crate::spec::reader::entries;
use crate::spec::{Partial, Upload};

/// The API server's limit for a ConfigMap.
const MAX_UPLOAD: usize = 1 << 20;
const MAX_UPLOAD_DEPTH: usize = 16;

/// Each directory keeps its own name in the archive.
pub fn pack(upload: &Upload, base: &Path, expander: &mut Expander) -> Result<Partial> {
    let mut pending: Vec<(PathBuf, PathBuf)> = Vec::new();
    for dir in &upload.dirs {
        let dir = base.join(dir).canonicalize().input(format!("cannot read {}", base.join(dir).display()))?;
        let name = PathBuf::from(dir.file_name().unwrap_or_default());
        if pending.iter().any(|(_, taken)| *taken == name) {
            return Err(Error::Input(format!("two of the directories are named {}", name.display())));
        }
        pending.push((dir, name));
    }
    let too_large = || Error::Input("the directories pass a ConfigMap's limit of 1 MiB, even compressed".into());
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()));
    while let Some((path, name)) = pending.pop() {
        if name.components().count() > MAX_UPLOAD_DEPTH {
            return Err(Error::Input(format!("{} is nested too deeply; is it a link to its parent?", path.display())));
        }
        if path.is_dir() {
            pending.extend(
                entries(&path)?
                    .into_iter()
                    .map(|entry| (entry.clone(), name.join(entry.file_name().unwrap_or_default()))),
            );
            continue;
        }
        let content = match crate::spec::reader::read_text(&path) {
            Ok(text) => expander
                .images_only(&text)
                .map_err(|cause| Error::Input(format!("{}: {cause}", path.display())))?
                .into(),
            Err(_) => std::fs::read(&path).input(format!("cannot read {}", path.display()))?,
        };
        append(&mut archive, &name.to_string_lossy(), 0o644, &content).input(path.display())?;
        if archive.get_ref().get_ref().len() > MAX_UPLOAD {
            return Err(too_large());
        }
    }
    let packed = archive.into_inner().and_then(|gzip| gzip.finish()).input("cannot pack the directories")?;
    if packed.len() > MAX_UPLOAD {
        return Err(too_large());
    }
    Ok(Partial(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": upload.config_map, "namespace": upload.namespace},
        "binaryData": {"files.tar.gz": BASE64_STANDARD.encode(packed)},
    })))
}
