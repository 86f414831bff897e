//! Scenarios and fixtures travel inside the binary, because `cargo install` ships no data files.

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use rust_embed::Embed;
use sha2::{Digest, Sha256};

use crate::error::{Context, Result};
use crate::host;

#[derive(Embed)]
#[folder = "../fixtures"]
#[exclude = "controllers/*"]
#[prefix = "fixtures/"]
struct Fixtures;

#[derive(Embed)]
#[folder = "../scenarios"]
#[include = "*.yaml"]
#[exclude = "tests/*"]
#[prefix = "scenarios/"]
struct Scenarios;

fn files() -> Vec<(String, Vec<u8>)> {
    let mut files: Vec<(String, Vec<u8>)> = Fixtures::iter()
        .chain(Scenarios::iter())
        .filter_map(|name| {
            let file = Fixtures::get(&name).or_else(|| Scenarios::get(&name))?;
            Some((name.into_owned(), file.data.into_owned()))
        })
        .collect();
    files.sort();
    files
}

fn hash<'a>(files: impl Iterator<Item = &'a (String, Vec<u8>)>) -> String {
    let mut hash = Sha256::new();
    for (name, content) in files {
        hash.update(name);
        hash.update(Sha256::digest(content));
    }
    hex::encode(&hash.finalize()[..6])
}

/// A short hash of the embedded files whose names `include` accepts.
pub fn fingerprint(include: impl Fn(&str) -> bool) -> String {
    hash(files().iter().filter(|(name, _)| include(name)))
}

/// A directory with `scenarios/` and `fixtures/`, laid out as in the repository so that relative paths hold.
pub fn root() -> Result<PathBuf> {
    static ROOT: OnceLock<Result<PathBuf>> = OnceLock::new();
    ROOT.get_or_init(unpack).clone()
}

fn unpack() -> Result<PathBuf> {
    let files = files();
    let parent = host::cache("files")?;
    let root = parent.join(hash(files.iter()));
    if root.exists() {
        return Ok(root);
    }
    let cannot = || format!("cannot unpack the built-in files into {}", parent.display());
    let staging = tempfile::tempdir_in(&parent).environment(cannot())?;
    for (name, content) in files {
        let path = staging.path().join(name);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(path, content))
            .environment(cannot())?;
    }
    match fs::rename(staging.path(), &root) {
        // Another process may have been first, with the same content.
        Err(error) if !root.exists() => Err(error).environment(cannot()),
        _ => Ok(root),
    }
}
