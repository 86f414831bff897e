//! The name under which a checkpoint is stored: a hash of everything that could make its clusters differ.

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::embedded;
use crate::engine::archive::Archive;
use crate::env::node_image::NodeImage;
use crate::error::Result;
use crate::host::sha256;
use crate::plan::{Basis, Checkpoint};
use crate::runner::{Fingerprint, Images};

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
    let host = Fingerprint::of(&checkpoint.host)?;
    Ok(sha256(json!([harness, nodes, basis.options.pulls_from, checkpoint.digest, loaded, host]).to_string()))
}
