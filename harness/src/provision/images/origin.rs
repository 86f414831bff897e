//! Finds out where an image comes from, and packs it into an archive that nodes can load.

use std::path::{Path, PathBuf};

use crate::docker::archive::{self, ImageArchive};
use crate::docker::{Engine, binary};
use crate::error::{Context, Error, Result};
use crate::events::Emitter;
use crate::host::{self, blocking};
use crate::plan::PlanInputs;

pub enum ImageOrigin {
    Reference(String),
    Binary(PathBuf),
    Archive(PathBuf),
}

impl ImageOrigin {
    /// `None` for an image that has no default and no `--image`.
    pub fn of(key: &str, inputs: &PlanInputs) -> Result<Option<Self>> {
        if let Some(flag) = inputs.override_of(key) {
            return Ok(Some(Self::of_flag(key, &flag.value)?));
        }
        let spec = inputs.image(key).unwrap_or_default();
        match &spec.binary {
            Some(binary) => Ok(Some(Self::Binary(find_binary(binary, &spec.dir)?))),
            None => Ok(spec.reference.clone().map(Self::Reference)),
        }
    }

    fn of_flag(key: &str, given: &str) -> Result<Self> {
        let path = Path::new(given);
        if path.is_file() {
            return Ok(if binary::is_program(path) { Self::Binary(path.into()) } else { Self::Archive(path.into()) });
        }
        if archive::looks_like_file(given) {
            return Err(Error::input(format!("--image {key}: there is no file `{given}`")));
        }
        Ok(Self::Reference(given.into()))
    }

    pub async fn pack(
        &self,
        key: &str,
        inputs: &PlanInputs,
        engine: &Engine,
        events: &Emitter,
    ) -> Result<ImageArchive> {
        let name = key.to_owned();
        match self {
            Self::Binary(binary) => {
                let spec = inputs.image(key).unwrap_or_default();
                let destination = spec.path.clone().unwrap_or_else(|| format!("/{}", spec.name));
                let entrypoint = spec.entrypoint.clone().unwrap_or_else(|| vec![destination.clone()]);
                let (binary, architecture) = (binary.clone(), engine.info.architecture.clone());
                blocking(move || archive::wrap_binary(&name, &binary, &destination, &entrypoint, &architecture)).await
            }
            Self::Archive(path) => {
                let path = path.clone();
                blocking(move || archive::retag(&name, &path, &[])).await
            }
            Self::Reference(reference) => {
                let progress = |message| events.progress(message);
                let image = engine.obtain(reference, inputs.options.offline, &progress).await;
                archive::export_image(engine, &name, image.environment(format!("--image {key}"))?).await
            }
        }
    }
}

impl std::fmt::Display for ImageOrigin {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Reference(reference) => reference.fmt(out),
            Self::Binary(path) | Self::Archive(path) => path.display().fmt(out),
        }
    }
}

/// Packs the image of a program that is part of the harness, such as the proxy. `--image` cannot replace it.
pub async fn pack_program(name: &'static str, engine: &Engine) -> Result<ImageArchive> {
    let binary = find_installed(Path::new(name)).ok_or_else(|| {
        Error::environment(format!(
            "cannot find the program {name} next to this program or on PATH. \
             Install the package hubspoke-cli, in the same version as this program",
        ))
    })?;
    let (entrypoint, architecture) = ([format!("/{name}")], engine.info.architecture.clone());
    blocking(move || archive::wrap_binary(name, &binary, &entrypoint[0], &entrypoint, &architecture)).await
}

/// Looks for a program next to the running one, and then on PATH.
fn find_installed(binary: &Path) -> Option<PathBuf> {
    let program = std::env::current_exe().unwrap_or_default();
    // A test's executable is one level further down, in `deps`.
    let mut candidates: Vec<PathBuf> = program.ancestors().skip(1).take(2).map(|dir| dir.join(binary)).collect();
    candidates.extend(host::find_program(&binary.to_string_lossy()));
    candidates.into_iter().find(|path| path.is_file())
}

fn find_binary(binary: &Path, dir: &Path) -> Result<PathBuf> {
    Some(dir.join(binary)).filter(|path| path.is_file()).or_else(|| find_installed(binary)).ok_or_else(|| {
        Error::environment(format!(
            "cannot find the program {} in {}, beside {} or on PATH. Build or install it, or pass --image",
            binary.display(),
            dir.display(),
            std::env::current_exe().unwrap_or_default().display()
        ))
    })
}
