//! `upload` packs directories into an archive, and applies a ConfigMap that holds it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::directory;
use super::writes::{self, MAX_CONFIG_MAP_BYTES, ManifestOrigin};
use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip};
use crate::docker::archive::append;
use crate::error::{Context, Error, Result};
use crate::params::Expander;
use crate::runtime::StepContext;
use crate::spec::PartialObject;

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

/// Each directory keeps its own name in the archive.
fn pack(dirs: &[PathBuf], base: &Path, expander: &mut Expander) -> Result<Vec<u8>> {
    let too_large = || Error::input("the directories exceed a ConfigMap's limit of 1 MiB, even compressed");
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()));
    for (name, dir) in roots(dirs, base)? {
        for file in directory::files_in(&dir) {
            let file = file?;
            let inside = PathBuf::from_iter(name.iter().chain(file.strip_prefix(&dir).unwrap_or(&file)));
            append(&mut archive, &inside.to_string_lossy(), 0o644, &directory::content(&file, expander)?)
                .input(file.display())?;
            if archive.get_ref().get_ref().len() > MAX_CONFIG_MAP_BYTES {
                return Err(too_large());
            }
        }
    }
    let packed = archive.into_inner().and_then(|gzip| gzip.finish()).input("cannot pack the directories")?;
    if packed.len() > MAX_CONFIG_MAP_BYTES { Err(too_large()) } else { Ok(packed) }
}

/// Each directory, by its name.
fn roots(dirs: &[PathBuf], base: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let mut roots = BTreeMap::new();
    for dir in dirs {
        let path = base.join(dir).canonicalize().input(format!("cannot read {}", base.join(dir).display()))?;
        let name = PathBuf::from(path.file_name().unwrap_or_default());
        if roots.insert(name.clone(), path).is_some() {
            return Err(Error::input(format!("two of the directories are named {}", name.display())));
        }
    }
    Ok(roots)
}
