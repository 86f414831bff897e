//! Finds out where an image comes from, and packs it into an archive that nodes can load.

use std::path::{Path, PathBuf};

use super::programs::{OWN_PROGRAMS, linux_program};
use crate::docker::archive::{self, ImageArchive};
use crate::docker::{Engine, ImageRecipe, binary, export_image, packages};
use crate::error::{Context, Error, Result};
use crate::events::Emitter;
use crate::host::{self, blocking};
use crate::options::Assignment;
use crate::plan::PlanInputs;

pub enum ImageOrigin {
    Reference(String),
    Binary(PathBuf),
    /// One of hubspoke's own programs, by name.
    OwnProgram(&'static str),
    Archive(PathBuf),
    /// Only the `packages` and the `files` of its definition.
    Contents,
}

impl ImageOrigin {
    /// `None` for an image that has no default and no `--image`.
    pub fn of(key: &str, inputs: &PlanInputs) -> Result<Option<Self>> {
        if let Some(flag) = inputs.override_of(key) {
            return Ok(Some(Self::of_flag(key, flag)?));
        }
        let spec = inputs.image(key).unwrap_or_default();
        let Some(binary) = &spec.binary else {
            return Ok(spec.reference.clone().map(Self::Reference).or(Self::without_registry(key, inputs)));
        };
        match OWN_PROGRAMS.iter().find(|name| binary == Path::new(name)) {
            // A file next to the scenario or the stack is the user's own choice.
            Some(name) if !spec.dir.join(binary).is_file() => Ok(Some(Self::OwnProgram(name))),
            _ => Ok(Some(Self::Binary(find_binary(binary, &spec.dir)?))),
        }
    }

    /// What takes the place of a default reference that cannot be pulled.
    pub fn without_registry(key: &str, inputs: &PlanInputs) -> Option<Self> {
        (!inputs.image_is_chosen(key) && inputs.image(key)?.needs_no_binary()).then_some(Self::Contents)
    }

    pub(super) fn of_flag(key: &str, flag: &Assignment) -> Result<Self> {
        let (given, path) = (&flag.value, Path::new(&flag.value));
        if path.is_file() {
            return Ok(if binary::is_program(path) { Self::Binary(path.into()) } else { Self::Archive(path.into()) });
        }
        if archive::looks_like_file(given) {
            let origin = if flag.is_from_config { "the config's image" } else { "--image" };
            return Err(Error::input(format!("{origin} {key}: there is no file `{given}`")));
        }
        Ok(Self::Reference(given.into()))
    }

    /// Also returns the reference or the path that the image came from. `is_loaded` is whether a node has to run it.
    pub async fn pack(
        &self,
        key: &str,
        is_loaded: bool,
        inputs: &PlanInputs,
        engine: &Engine,
        events: &Emitter,
    ) -> Result<(ImageArchive, String)> {
        let offline = inputs.options.offline;
        let architecture = is_loaded.then(|| engine.info.architecture.clone());
        match self {
            Self::Binary(binary) => build(key, Some(binary.clone()), inputs, engine, events).await,
            Self::Contents => build(key, None, inputs, engine, events).await,
            Self::OwnProgram(name) => {
                build(key, Some(linux_program(name, engine, offline, events).await?), inputs, engine, events).await
            }
            Self::Archive(path) => {
                let (name, path, source) = (key.to_owned(), path.clone(), path.display().to_string());
                Ok((blocking(move || archive::retag(&name, &path, &[], architecture.as_deref())).await?, source))
            }
            Self::Reference(reference) => {
                let progress = |message| events.progress(message);
                let image = engine.obtain_for_any_platform(reference, offline, &progress).await;
                let image = image.environment(format!("--image {key}"))?;
                Ok((export_image(engine, key, image, architecture.as_deref()).await?, reference.clone()))
            }
        }
    }
}

async fn build(
    key: &str,
    binary: Option<PathBuf>,
    inputs: &PlanInputs,
    engine: &Engine,
    events: &Emitter,
) -> Result<(ImageArchive, String)> {
    let (spec, architecture) = (inputs.image(key).unwrap_or_default(), engine.info.architecture.clone());
    let source = binary.as_ref().map_or("its packages and files".into(), |binary| binary.display().to_string());
    let binary = binary.map(|binary| (spec.binary_path(), binary));
    let mut recipe = ImageRecipe {
        entrypoint: spec.entrypoint.unwrap_or_else(|| Vec::from_iter(binary.as_ref().map(|(path, _)| path.clone()))),
        binary,
        links: spec.links.unwrap_or_default(),
        user: spec.user,
        env: spec.env.into_iter().flatten().map(|(name, value)| (name, value.0)).collect(),
        ..ImageRecipe::default()
    };
    for (path, file) in spec.files.into_iter().flatten() {
        recipe
            .files
            .insert(path, if file.is_absolute() && file.exists() { file } else { find_binary(&file, &spec.dir)? });
    }
    if let Some(names) = &spec.packages {
        recipe.base = Some(packages::root_file_system(names, &architecture, |message| events.progress(message)).await?);
    }
    let name = key.to_owned();
    Ok((blocking(move || recipe.build(&name, &architecture)).await?, source))
}

/// Packs the image of a program that is part of the harness, such as the proxy. `--image` cannot replace it.
pub async fn pack_program(
    name: &'static str,
    engine: &Engine,
    offline: bool,
    events: &Emitter,
) -> Result<ImageArchive> {
    let binary = linux_program(name, engine, offline, events).await?;
    let (path, architecture) = (format!("/{name}"), engine.info.architecture.clone());
    let recipe = ImageRecipe { entrypoint: vec![path.clone()], binary: Some((path, binary)), ..ImageRecipe::default() };
    blocking(move || recipe.build(name, &architecture)).await
}

fn find_binary(binary: &Path, dir: &Path) -> Result<PathBuf> {
    let installed = || host::installed_programs(binary).into_iter().next();
    Some(dir.join(binary)).filter(|path| path.is_file()).or_else(installed).ok_or_else(|| {
        Error::environment(format!(
            "cannot find the program {} in {}, beside {} or on PATH. Build or install it, or pass --image",
            binary.display(),
            dir.display(),
            std::env::current_exe().unwrap_or_default().display()
        ))
    })
}
