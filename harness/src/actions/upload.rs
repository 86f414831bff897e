//! `upload` packs directories into an archive, and applies a ConfigMap that holds it.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::writes::{self, ManifestOrigin};
use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip};
use crate::docker::archive::append;
use crate::error::{Context, Error, Result};
use crate::params::Expander;
use crate::runtime::StepContext;
use crate::spec::{PartialObject, reader};

/// The API server's limit for a ConfigMap.
const MAX_UPLOAD_BYTES: usize = 1 << 20;
const MAX_UPLOAD_DEPTH: usize = 16;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Upload {
    cluster: String,
    namespace: String,
    /// The name of the ConfigMap.
    config_map: String,
    /// The directories to pack, relative to this file.
    dirs: Vec<PathBuf>,
    /// Set by `prepare`: the ConfigMap to apply.
    #[serde(skip)]
    packed: Option<PartialObject>,
}

#[async_trait]
impl Action for Upload {
    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        let body = context.body.clone();
        for dir in &self.dirs {
            context.reads(body.dir().join(dir));
        }
        let archive = context.expand(|expander| pack(&self.dirs, body.dir(), expander));
        self.packed = Some(PartialObject(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": self.config_map, "namespace": self.namespace},
            "binaryData": {"files.tar.gz": BASE64_STANDARD.encode(archive.map_err(|error| error.within(body.place()))?)},
        })));
        Ok(())
    }

    fn effects(&self) -> Effects {
        Effects {
            installed: self.packed.iter().map(|config_map| config_map.0.clone()).collect(),
            ..Effects::new(Role::Operation, Changes::Clusters, Skip::Allowed).on([&self.cluster])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let observer = step.cluster_observer(&self.cluster)?;
        Ok(writes::apply(&observer, step.events(), self.packed.as_slice(), ManifestOrigin::File).await?.into())
    }
}

/// A file or directory that has not been packed yet.
struct PendingEntry {
    path: PathBuf,
    name_in_archive: PathBuf,
}

/// Each directory keeps its own name in the archive.
fn pack(dirs: &[PathBuf], base: &Path, expander: &mut Expander) -> Result<Vec<u8>> {
    let too_large = || Error::input("the directories exceed a ConfigMap's limit of 1 MiB, even compressed");
    let mut pending = roots(dirs, base)?;
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()));
    while let Some(PendingEntry { path, name_in_archive }) = pending.pop() {
        if name_in_archive.components().count() > MAX_UPLOAD_DEPTH {
            return Err(Error::input(format!("{} is nested too deeply; is it a link to its parent?", path.display())));
        }
        if path.is_dir() {
            for entry in reader::entries(&path)? {
                pending.push(PendingEntry {
                    name_in_archive: name_in_archive.join(entry.file_name().unwrap_or_default()),
                    path: entry,
                });
            }
            continue;
        }
        append(&mut archive, &name_in_archive.to_string_lossy(), 0o644, &content(&path, expander)?)
            .input(path.display())?;
        if archive.get_ref().get_ref().len() > MAX_UPLOAD_BYTES {
            return Err(too_large());
        }
    }
    let packed = archive.into_inner().and_then(|gzip| gzip.finish()).input("cannot pack the directories")?;
    if packed.len() > MAX_UPLOAD_BYTES { Err(too_large()) } else { Ok(packed) }
}

fn roots(dirs: &[PathBuf], base: &Path) -> Result<Vec<PendingEntry>> {
    let mut roots: Vec<PendingEntry> = Vec::new();
    for dir in dirs {
        let path = base.join(dir).canonicalize().input(format!("cannot read {}", base.join(dir).display()))?;
        let name_in_archive = PathBuf::from(path.file_name().unwrap_or_default());
        if roots.iter().any(|root| root.name_in_archive == name_in_archive) {
            return Err(Error::input(format!("two of the directories are named {}", name_in_archive.display())));
        }
        roots.push(PendingEntry { path, name_in_archive });
    }
    Ok(roots)
}

/// The content of a file. In a text file, each `${images.NAME}` is replaced. Other files are packed unchanged.
fn content(path: &Path, expander: &mut Expander) -> Result<Vec<u8>> {
    let Ok(text) = reader::read_text(path) else {
        return std::fs::read(path).input(format!("cannot read {}", path.display()));
    };
    Ok(expander.images_only(&text).map_err(|cause| Error::input(format!("{}: {cause}", path.display())))?.into())
}
