//! Finds hubspoke's own Linux programs, which run in nodes, and checks that they are of the same version as this one.
//!
//! On another system or architecture, the programs that were installed with the CLI cannot run in a node. A Linux build
//! then has a name of its own, such as `hubspoke-proxy-linux-arm64`, and is built into the cache if none is installed.

use std::path::{Path, PathBuf};

use regex::bytes::Regex;

use super::program_build::{self, BuildSettings};
use crate::docker::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::events::Emitter;
use crate::host::{self, Lock};

/// Each has a `main` in the package `hubspoke-cli`, and its source is listed in this crate's `build.rs`.
pub const OWN_PROGRAMS: &[&str] = &["hubspoke-clock", "hubspoke-controllers", "hubspoke-proxy"];

/// The release's number. In a build from a checkout, `+` and a hash of the programs' source follow it.
const VERSION: &str = env!("HUBSPOKE_PROGRAM_VERSION");

/// Each program embeds this text, so that its version can be read on a machine that cannot run it.
pub const PROGRAM_MARKER: &str = concat!("hubspoke-program-version=", env!("HUBSPOKE_PROGRAM_VERSION"), ";");

const REINSTALL: &str = "Install the package hubspoke-cli from the same commit as this program, with \
    `cargo install --locked --force --git URL --rev COMMIT hubspoke-cli`. In a checkout, run `cargo build --workspace`";

#[derive(Debug, thiserror::Error)]
enum OwnProgramError {
    #[error("cannot find the program {0} next to this program or on PATH. {REINSTALL}")]
    NotInstalled(String),
    #[error("cannot read {}", .path.display())]
    Unreadable { path: PathBuf, source: std::io::Error },
    #[error("{} has {found}, and this program needs version {VERSION}. {REINSTALL}", .path.display())]
    OtherVersion { path: PathBuf, found: String },
}

impl From<OwnProgramError> for Error {
    fn from(error: OwnProgramError) -> Self {
        Self::caused_by(ErrorKind::Environment, error)
    }
}

/// The path of `name`, which is one of [`OWN_PROGRAMS`], built for Linux on the engine's architecture.
pub async fn linux_program(name: &str, engine: &Engine, offline: bool, events: &Emitter) -> Result<PathBuf> {
    let architecture = &engine.info.architecture;
    if is_native(architecture) {
        return Ok(first_of_this_version(name, host::installed_programs(Path::new(name)))?);
    }
    let file_name = program_build::file_name(name, architecture);
    let cache = host::cache(&format!("programs/{VERSION}"))?;
    let find = || {
        let cached = Some(cache.join(&file_name)).filter(|path| path.is_file());
        first_of_this_version(&file_name, host::installed_programs(Path::new(&file_name)).into_iter().chain(cached))
    };
    if let Ok(path) = find() {
        return Ok(path);
    }
    let waiting = || events.progress("waiting for another process that builds hubspoke's Linux programs".into());
    let _lock = Lock::wait_for("programs", waiting).await?;
    let unusable = match find() {
        Ok(path) => return Ok(path),
        Err(OwnProgramError::NotInstalled(_)) => String::new(),
        Err(OwnProgramError::OtherVersion { path, found }) => format!("\n{} has {found}", path.display()),
        Err(error @ OwnProgramError::Unreadable { .. }) => return Err(error.into()),
    };
    let settings = BuildSettings { programs: OWN_PROGRAMS, offline, out: &cache };
    program_build::build(engine, settings, events).await.map_err(|error| {
        error.within(format!("cannot build {name} for linux/{architecture}")).followed_by(format!(
            "\nInstead, you can put a static Linux build of version {VERSION} next to this program or on PATH, named \
             {file_name}. `ci/build` makes one on linux/{architecture}.{unusable}"
        ))
    })?;
    // A build from a checkout that has changed since this program was built has another version.
    Ok(first_of_this_version(&file_name, [cache.join(&file_name)])?)
}

/// Whether the programs that were built together with this one can run on an engine of `architecture`.
fn is_native(architecture: &str) -> bool {
    let own = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    cfg!(target_os = "linux") && own == architecture
}

/// If no candidate has this version, the error is about the first one.
fn first_of_this_version(
    name: &str,
    candidates: impl IntoIterator<Item = PathBuf>,
) -> Result<PathBuf, OwnProgramError> {
    let mut first_error = None;
    for path in candidates {
        let error = match std::fs::read(&path).map(|content| version_in(&content)) {
            Ok(Some(version)) if is_same_version(&version, VERSION) => return Ok(path),
            Ok(Some(version)) => OwnProgramError::OtherVersion { path, found: format!("version {version}") },
            Ok(None) => OwnProgramError::OtherVersion { path, found: "no version marker".into() },
            Err(source) => OwnProgramError::Unreadable { path, source },
        };
        first_error.get_or_insert(error);
    }
    Err(first_error.unwrap_or_else(|| OwnProgramError::NotInstalled(name.into())))
}

fn version_in(program: &[u8]) -> Option<String> {
    let marker = Regex::new("hubspoke-program-version=([0-9A-Za-z.+-]+);").expect("the pattern is valid");
    Some(String::from_utf8_lossy(&marker.captures(program)?[1]).into_owned())
}

/// A build from a published or vendored package has no hash, so only its release can be compared.
fn is_same_version(one: &str, other: &str) -> bool {
    match (one.split_once('+'), other.split_once('+')) {
        (Some((release, _)), None) => release == other,
        (None, Some((release, _))) => release == one,
        _ => one == other,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("0.1.0+a", "0.1.0+a", true)]
    #[case("0.1.0+a", "0.1.0+b", false)]
    #[case("0.1.0", "0.1.0+b", true)]
    #[case("0.1.0+a", "0.2.0", false)]
    fn hashes_are_compared_if_both_versions_have_one(#[case] one: &str, #[case] other: &str, #[case] same: bool) {
        assert_eq!((is_same_version(one, other), is_same_version(other, one)), (same, same));
    }

    #[test]
    fn a_stale_program_is_passed_over_or_named_in_the_error() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, marker: &str| {
            std::fs::write(dir.path().join(name), [b"\xff\0", marker.as_bytes(), b"\xfe"].concat()).unwrap();
            dir.path().join(name)
        };
        let (old, unmarked) = (write("old", "hubspoke-program-version=0.0.1+a;"), write("unmarked", ""));
        let current = write("current", PROGRAM_MARKER);
        assert_eq!(first_of_this_version("p", [old.clone(), current.clone()]).unwrap(), current);

        let error = |candidates: &[PathBuf]| first_of_this_version("p", candidates.to_vec()).unwrap_err().to_string();
        assert!(error(&[old, unmarked.clone()]).contains("old has version 0.0.1+a, and this program needs version"));
        assert!(error(&[unmarked]).contains("unmarked has no version marker"));
        assert!(error(&[]).contains("cannot find the program p "));
    }
}
