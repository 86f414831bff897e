//! Builds hubspoke's own Linux programs in a Rust container, from the source that this program was built from.
//!
//! A container needs nothing on the host. Cross-compiling would need a C compiler for Linux, because `ring` has C code.
//! The source is copied in and the programs are copied out, so the engine's virtual machine need not share any directory.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use futures::TryStreamExt;

use crate::docker::{Container, Engine, EngineError, Sandbox, archive};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::events::Emitter;
use crate::host::{self, blocking};

const IMAGE_VARIABLE: &str = "HUBSPOKE_RUST_IMAGE";
const DEFAULT_IMAGE: &str = concat!("docker.io/library/rust:", env!("CARGO_PKG_RUST_VERSION"));
const SCRIPT: &str = include_str!("build-programs.sh");
/// The directory in the container that holds the source.
const BUILD_DIR: &str = "hubspoke-build";
/// The parts of the workspace that cargo reads.
const SOURCE_PATHS: [&str; 5] = ["Cargo.toml", "Cargo.lock", "fixtures", "harness", "scenarios"];

#[derive(Debug, thiserror::Error)]
enum BuildError {
    #[error("the checkout that this program was built from is no longer at {}", .0.display())]
    NoSource(PathBuf),
    #[error("the build in {image} exited with {code}:\n{output}")]
    Failed { image: String, code: i64, output: String },
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        Self::caused_by(ErrorKind::Environment, error)
    }
}

pub struct BuildSettings<'a> {
    /// They are built together, because they share most of their dependencies.
    pub programs: &'a [&'a str],
    pub offline: bool,
    pub out: &'a Path,
}

/// The name of a Linux build on a machine that cannot run it.
pub fn file_name(program: &str, architecture: &str) -> String {
    format!("{program}-linux-{architecture}")
}

pub async fn build(engine: &Engine, settings: BuildSettings<'_>, events: &Emitter) -> Result<()> {
    let BuildSettings { programs, offline, out } = settings;
    let source = blocking(pack_source).await?;
    let reference = std::env::var(IMAGE_VARIABLE).ok().filter(|image| !image.is_empty());
    let reference = reference.unwrap_or_else(|| DEFAULT_IMAGE.into());
    let image = engine.obtain(&reference, offline, &|message| events.progress(message)).await?;

    let architecture = &engine.info.architecture;
    let names = programs.join(", ");
    events.progress(format!(
        "building {names} for linux/{architecture} in {reference}; this takes several minutes, once"
    ));
    let sandbox = Sandbox::new(engine.clone())?;
    let container = sandbox.create_idle_container("rust", &image).await?;
    container.upload_archive(futures::stream::iter([Ok(source.into())])).await?;
    container.start().await?;
    let dir = format!("/{BUILD_DIR}");
    container.shell(SCRIPT, &[&[dir.as_str()], programs].concat()).await.map_err(|error| match error {
        EngineError::Script { code, output, .. } => BuildError::Failed { image: reference, code, output }.into(),
        other => Error::from(other),
    })?;
    for program in programs {
        let content = download(&container, &format!("{dir}/out/{program}")).await;
        let content = content.environment(format!("cannot copy {program} out of container {}", container.name))?;
        host::write_private(&out.join(file_name(program, architecture)), &content)?;
    }
    sandbox.remove().await
}

/// `cargo install --git` leaves its checkout in cargo's home directory, so the source is usually still there.
fn pack_source() -> Result<Vec<u8>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("/"));
    if !SOURCE_PATHS.iter().all(|path| root.join(path).exists()) {
        return Err(BuildError::NoSource(root.into()).into());
    }
    let pack = || -> io::Result<Vec<u8>> {
        let mut packed = tar::Builder::new(Vec::new());
        let is_source =
            |entry: &walkdir::DirEntry| entry.file_name() != "target" && entry.file_name() != "hubspoke-out";
        for top in SOURCE_PATHS {
            for entry in walkdir::WalkDir::new(root.join(top)).into_iter().filter_entry(is_source) {
                let path = entry?.into_path();
                if let (true, Ok(relative)) = (path.is_file(), path.strip_prefix(root)) {
                    let name = format!("{BUILD_DIR}/{}", relative.display());
                    archive::append(&mut packed, &name, 0o644, &std::fs::read(&path)?)?;
                }
            }
        }
        packed.into_inner()
    };
    pack().environment(format!("cannot read the source in {}", root.display()))
}

async fn download(container: &Container, path: &str) -> io::Result<Vec<u8>> {
    let packed: Vec<u8> = container.download(path).map_ok(Vec::from).try_concat().await?;
    let mut content = Vec::new();
    for file in tar::Archive::new(packed.as_slice()).entries()? {
        file?.read_to_end(&mut content)?;
    }
    Ok(content)
}
