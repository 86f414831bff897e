//! Unpacks the files that are built into the library: the scenarios, the fixtures and the node's files.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use hubspoke_fixtures::FixtureFiles;
use hubspoke_scenarios::ScenarioFiles;
use rust_embed::Embed;
use sha2::{Digest, Sha256};

use crate::error::{Context, Result};
use crate::host;

/// Where the node's files are, under [`root`].
pub const NODE_DIR: &str = "harness/node/";

/// The prefix of a node file's name in a hash. Changing it would change the tag of every node image that users have built.
const NODE_HASH_PREFIX: &str = "fixtures/node/";

#[derive(Embed)]
#[folder = "node"]
struct NodeFiles;

/// The contents of files, by path.
type FileContents = BTreeMap<String, Vec<u8>>;

fn contents_of<E: Embed>() -> impl Iterator<Item = (String, Vec<u8>)> {
    E::iter().filter_map(|name| Some((name.to_string(), E::get(&name)?.data.into_owned())))
}

fn all_files() -> FileContents {
    let node = contents_of::<NodeFiles>().map(|(name, content)| (format!("{NODE_DIR}{name}"), content));
    node.chain(contents_of::<FixtureFiles>()).chain(contents_of::<ScenarioFiles>()).collect()
}

fn hash(files: &FileContents) -> String {
    let mut hash = Sha256::new();
    for (name, content) in files {
        hash.update(name);
        hash.update(Sha256::digest(content));
    }
    hex::encode(&hash.finalize()[..6])
}

/// A short hash of the node's files that `include` accepts. It is given each file's path inside [`NODE_DIR`].
pub fn hash_of_node_files(include: impl Fn(&str) -> bool) -> String {
    let files = contents_of::<NodeFiles>().filter(|(name, _)| include(name));
    hash(&files.map(|(name, content)| (format!("{NODE_HASH_PREFIX}{name}"), content)).collect())
}

/// A directory with all built-in files. They are laid out as in the repository, so that relative paths in scenarios hold.
pub fn root() -> Result<PathBuf> {
    static ROOT: OnceLock<Result<PathBuf>> = OnceLock::new();
    ROOT.get_or_init(unpack).clone()
}

fn unpack() -> Result<PathBuf> {
    let files = all_files();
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
        // Another process may have unpacked the same files first.
        Err(error) if !root.exists() => Err(error).environment(cannot()),
        _ => Ok(root),
    }
}
