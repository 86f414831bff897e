//! Records the node images that a run's clusters have used, for the reports.

use super::WorkloadImages;
use crate::cluster::Environment;
use crate::cluster::node_image::NodeImage;
use crate::events::{ImageRecord, Workload};
use crate::host::lock;
use crate::options::Options;

impl WorkloadImages {
    /// Records the image that each node has now, and returns all node images recorded so far.
    pub fn record_nodes(&self, env: &Environment, options: &Options) -> Vec<ImageRecord> {
        let mut records = lock(&self.nodes);
        for (cluster, node) in
            env.clusters().flat_map(|cluster| cluster.nodes().iter().map(move |node| (cluster, node)))
        {
            let workload = Workload { cluster: cluster.name.clone(), name: "node".into() };
            let new = record(node.image(), workload.clone(), options);
            match records.iter_mut().find(|known| known.name == new.name) {
                Some(known) if known.ran_in.contains(&workload) => {}
                Some(known) => known.ran_in.push(workload),
                None => records.push(new),
            }
        }
        records.clone()
    }
}

fn record(NodeImage { image, kubernetes, .. }: NodeImage, workload: Workload, options: &Options) -> ImageRecord {
    ImageRecord {
        name: kubernetes.map_or("node".into(), |version| format!("node:{version}")),
        source: image.reference,
        digest: image.id,
        ran: true,
        ran_in: vec![workload],
        overridden: options.chosen_node_image(kubernetes).is_some(),
    }
}
