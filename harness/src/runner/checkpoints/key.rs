//! The name under which a checkpoint is stored: a hash of everything that could make its clusters differ.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::embedded;
use crate::engine::archive::Archive;
use crate::env::node_image::NodeImage;
use crate::error::{Context, Result};
use crate::host::sha256;
use crate::plan::{Basis, Checkpoint};
use crate::runner::Images;

/// What a checkpoint depends on beside its steps.
pub struct Surroundings<'a> {
    pub basis: &'a Basis,
    pub images: &'a Images,
    /// Those that the clusters first boot from.
    pub node_images: &'a IndexMap<String, NodeImage>,
    pub proxies: &'a IndexMap<String, Archive>,
}

pub fn key(
    checkpoint: &Checkpoint,
    Surroundings { basis, images, node_images, proxies }: &Surroundings,
) -> Result<String> {
    let harness =
        json!([env!("HUBSPOKE_SOURCE_HASH"), embedded::fingerprint(|name| name.starts_with("fixtures/node/"))]);
    let proxy_of = |cluster: &String| proxies.get(cluster).map(|proxy| &proxy.digest);
    let nodes: Vec<Value> =
        node_images.iter().map(|(name, node)| json!([name, node.image.id, node.kubernetes, proxy_of(name)])).collect();
    let loaded: Vec<Value> =
        images.archives(&checkpoint.images).iter().map(|archive| json!([archive.volume(), archive.digest])).collect();
    let files: Vec<Value> = checkpoint.paths.iter().map(|path| content_of(path)).collect::<Result<_>>()?;
    Ok(sha256(json!([harness, nodes, basis.options.pulls_from, checkpoint.digest, loaded, files]).to_string()))
}

/// Of a file or a whole directory, wherever it lies.
fn content_of(path: &Path) -> Result<Value> {
    let cannot = |path: &Path| format!("cannot read {}, on which a checkpoint depends", path.display());
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry.input(cannot(path))?;
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(path).unwrap_or(entry.path()).to_string_lossy();
            files.push(json!([name, sha256(std::fs::read(entry.path()).input(cannot(entry.path()))?)]));
        }
    }
    Ok(files.into())
}
