//! Computes the hash of a plan's inputs, which names a checkpoint, and tells a search whether it may resume.

use serde_json::{Value, json};

use super::RunImages;
use crate::embedded;
use crate::error::Result;
use crate::host::sha256;
use crate::host_inputs::Fingerprint;
use crate::plan::{PlanInputs, StepInputs};

/// Covers everything that could make the clusters differ after `steps`: the harness, the nodes, the steps with their params
/// and images, and the present state of the files, programs and environment variables that the steps read.
pub fn input_hash(inputs: &PlanInputs, steps: &StepInputs, images: &RunImages) -> Result<String> {
    let harness = json!([env!("HUBSPOKE_SOURCE_HASH"), embedded::hash_of_node_files(|_| true)]);
    let proxy_of = |cluster: &String| images.proxies.get(cluster).map(|proxy| &proxy.digest);
    let nodes: Vec<Value> = images
        .node_images
        .iter()
        .map(|(name, node)| {
            json!([name, node.image.id, node.kubernetes, proxy_of(name), inputs.topology[name].settings()])
        })
        .collect();

    let archives = images.workloads.archives(&steps.images);
    let workloads: Vec<Value> = archives.iter().map(|archive| json!([archive.volume(), archive.digest])).collect();
    let mut host = steps.host.clone();
    host.paths.extend(steps.planned_files.iter().cloned());
    let step_inputs = json!([steps.definition_hash(), workloads, Fingerprint::of(&host)?]);
    Ok(sha256(json!([harness, nodes, inputs.options.pulls_from, step_inputs]).to_string()))
}
