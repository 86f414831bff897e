//! Scenarios and fixtures travel inside the binary, because `cargo install` ships no data files.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use rust_embed::Embed;
use sha2::{Digest, Sha256};

use crate::error::{Context, Result};
use crate::host;

/// The folder holds links to the repository's `fixtures` and `scenarios`, which `cargo package` follows.
#[derive(Embed)]
#[folder = "embedded"]
#[exclude = "fixtures/controllers/*"]
struct Embedded;

/// Contents by name.
fn files() -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for name in Embedded::iter() {
        if let Some(file) = Embedded::get(&name) {
            files.insert(name.into_owned(), file.data.into_owned());
        }
    }
    files
}

fn hash(files: &BTreeMap<String, Vec<u8>>) -> String {
    let mut hash = Sha256::new();
    for (name, content) in files {
        hash.update(name);
        hash.update(Sha256::digest(content));
    }
    hex::encode(&hash.finalize()[..6])
}

/// A short hash of the embedded files whose names `include` accepts.
pub fn fingerprint(include: impl Fn(&str) -> bool) -> String {
    let mut files = files();
    files.retain(|name, _| include(name));
    hash(&files)
}

/// A directory with `scenarios/` and `fixtures/`, laid out as in the repository so that relative paths hold.
pub fn root() -> Result<PathBuf> {
    static ROOT: OnceLock<Result<PathBuf>> = OnceLock::new();
    ROOT.get_or_init(unpack).clone()
}

fn unpack() -> Result<PathBuf> {
    let files = files();
    let parent = host::cache("files")?;
    let root = parent.join(hash(&files));
    if root.exists() {
        return Ok(root);
    }
    let cannot = || format!("cannot unpack the built-in files into {}", parent.display());
    let staging = tempfile::tempdir_in(&parent).environment(cannot())?;
    for (name, content) in files {
        let path = staging.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(staging.path())).environment(cannot())?;
        fs::write(path, content).environment(cannot())?;
    }
    match fs::rename(staging.path(), &root) {
        // Another process may have been first, with the same content.
        Err(error) if !root.exists() => Err(error).environment(cannot()),
        _ => Ok(root),
    }
}
