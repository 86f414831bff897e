//! Collects the logs of containers, and the requests that the API server denied.

use std::collections::VecDeque;
use std::io::Read;

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use serde_json::{Value, json};

use super::EvidenceFile;
use crate::cluster::{Api, Node, audit};
use crate::error::Result;
use crate::json::{items, text};

/// The kubelet rotates a log long before it reaches this size.
const MAX_LOG_FILE: u64 = 64 << 20;
/// How much is kept from the end of each container's log.
const MAX_LOG_BYTES: usize = 2 << 20;
const MAX_DENIALS: usize = 2000;
const MAX_PODS_BY_API: usize = 50;
const LINES_BY_API: i64 = 2000;

/// The names come from the cluster, so they are sanitized to keep the path inside the evidence directory.
fn log_file(parts: &[&str]) -> String {
    format!("logs/{}.log", parts.join(".").replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_"))
}

/// Reads the logs from the node's disk. This works during an API outage, and includes containers that have restarted.
pub async fn from_node(node: &Node) -> Result<Vec<EvidenceFile>> {
    let logs = audit::fold_files(node, "/var/log/pods", Vec::new(), |found, path, file| {
        // pods/NAMESPACE_POD_UID/CONTAINER/RESTART.log
        let [_, pod, container, instance] = path.split('/').collect::<Vec<_>>()[..] else { return Ok(()) };
        let Some(instance) = instance.strip_suffix(".log") else { return Ok(()) };
        let mut log = Vec::new();
        file.take(MAX_LOG_FILE).read_to_end(&mut log)?;
        let name = log_file(&[pod.rsplit_once('_').map_or(pod, |(pod, _)| pod), container, instance]);
        found.push(EvidenceFile::text(name, String::from_utf8_lossy(last_whole_lines(&log)).into_owned()));
        Ok(())
    });
    let mut found = logs.await?;
    if node.role.is_worker() {
        return Ok(found);
    }
    let denied = audit::fold(node, r#""code":40[13]"#, VecDeque::new(), |denied, request| {
        if request.is_from_the_cluster_itself() {
            return;
        }
        if denied.len() == MAX_DENIALS {
            denied.pop_front();
        }
        denied.push_back(json!(request));
    });
    found.push(EvidenceFile::objects("denied.jsonl", denied.await.unwrap_or_default().into()));
    Ok(found)
}

fn last_whole_lines(log: &[u8]) -> &[u8] {
    if log.len() <= MAX_LOG_BYTES {
        return log;
    }
    let tail = &log[log.len() - MAX_LOG_BYTES..];
    match tail.iter().position(|byte| *byte == b'\n') {
        Some(end_of_cut_line) => &tail[end_of_cut_line + 1..],
        None => &[],
    }
}

/// Reads the logs through the API server, for an existing cluster.
pub async fn from_api(api: &Api, pods: &[Value]) -> Vec<EvidenceFile> {
    let mut found = Vec::new();
    for pod in pods.iter().take(MAX_PODS_BY_API) {
        let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
        for container in items(&pod["spec"]["containers"]).iter().map(|container| text(&container["name"])) {
            for instance in ["current", "previous"] {
                let params = &LogParams {
                    container: Some(container.into()),
                    previous: instance == "previous",
                    timestamps: true,
                    tail_lines: Some(LINES_BY_API),
                    ..Default::default()
                };
                let read =
                    |client| async move { kube::Api::<Pod>::namespaced(client, namespace).logs(name, params).await };
                if let Ok(log) = api.call(read).await {
                    let log = String::from_utf8_lossy(last_whole_lines(log.as_bytes())).into_owned();
                    found.push(EvidenceFile::text(
                        log_file(&[&format!("{namespace}_{name}"), container, instance]),
                        log,
                    ));
                }
            }
        }
    }
    if pods.len() > MAX_PODS_BY_API {
        found.push(EvidenceFile::missing(format!(
            "logs: only those of the first {MAX_PODS_BY_API} of {} pods",
            pods.len()
        )));
    }
    found
}
