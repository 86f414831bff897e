//! Where evidence comes from: a node's files, and the API.

use std::collections::VecDeque;
use std::io::Read;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{self, Pod};
use kube::ResourceExt;
use kube::api::{ListParams, LogParams};
use serde_json::{Value, json};

use super::Exhibit;
use crate::env::api::Resource;
use crate::env::{Api, Cluster, Node, audit};
use crate::error::{Context, Result};
use crate::json::{key, take_items, text};

/// The kubelet rotates a log long before this.
const MAX_LOG_FILE: u64 = 64 << 20;
/// Of each container's log, from the end.
const MAX_LOG_BYTES: usize = 2 << 20;
const MAX_DENIALS: usize = 2000;
/// Per kind: a fleet's hub has thousands.
const MAX_OBJECTS: u32 = 500;
const MAX_PODS_BY_API: u32 = 50;
const LINES_BY_API: i64 = 2000;

/// From the node where there is one: that works through an outage, and has earlier containers.
pub async fn logs(cluster: &Cluster) -> Result<Vec<Exhibit>> {
    match cluster.kind_node() {
        Some(node) => logs_from_node(node).await,
        None => logs_from_api(&cluster.api).await,
    }
}

/// Names come from the cluster, and must not lead out of the directory.
fn log_file(parts: &[&str]) -> String {
    format!("logs/{}.log", parts.join(".").replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_"))
}

async fn logs_from_node(node: &Node) -> Result<Vec<Exhibit>> {
    let logs = audit::fold_files(node, "/var/log/pods", Vec::new(), |found, path, file| {
        // pods/NAMESPACE_POD_UID/CONTAINER/RESTART.log
        let [_, pod, container, life] = path.split('/').collect::<Vec<_>>()[..] else { return Ok(()) };
        let Some(life) = life.strip_suffix(".log") else { return Ok(()) };
        let mut log = Vec::new();
        file.take(MAX_LOG_FILE).read_to_end(&mut log)?;
        let name = log_file(&[pod.rsplit_once('_').map_or(pod, |(pod, _)| pod), container, life]);
        found.push(Exhibit::text(name, String::from_utf8_lossy(last_whole_lines(&log)).into_owned()));
        Ok(())
    });
    let mut found = logs.await?;
    let denied = audit::fold(node, r#""code":40[13]"#, VecDeque::new(), |denied, request| {
        if denied.len() == MAX_DENIALS {
            denied.pop_front();
        }
        denied.push_back(json!(request));
    });
    found.push(Exhibit::objects("denied.jsonl", denied.await.unwrap_or_default().into()));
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

async fn logs_from_api(api: &Api) -> Result<Vec<Exhibit>> {
    let selected = &ListParams::default().limit(MAX_PODS_BY_API).fields("metadata.namespace!=kube-system");
    let pods = api.call(|client| async move { kube::Api::<Pod>::all(client).list(selected).await }).await;
    let mut found = Vec::new();
    for pod in pods.environment("cannot list pods")? {
        let (namespace, name) = (&pod.namespace().unwrap_or_default(), &pod.name_any());
        for container in pod.spec.unwrap_or_default().containers {
            for life in ["current", "previous"] {
                let params = &LogParams {
                    container: Some(container.name.clone()),
                    previous: life == "previous",
                    timestamps: true,
                    tail_lines: Some(LINES_BY_API),
                    ..Default::default()
                };
                let read =
                    |client| async move { kube::Api::<Pod>::namespaced(client, namespace).logs(name, params).await };
                if let Ok(log) = api.call(read).await {
                    found.push(Exhibit::text(log_file(&[&format!("{namespace}_{name}"), &container.name, life]), log));
                }
            }
        }
    }
    Ok(found)
}

async fn list_some(api: &Api, resource: &Resource) -> Result<Vec<Value>> {
    let list = api.objects(resource, None).list(&ListParams::default().limit(MAX_OBJECTS)).await;
    Ok(take_items(&mut list.environment(format!("cannot list {}", resource.names.plural))?))
}

pub async fn objects(api: &Api) -> Result<Vec<Exhibit>> {
    let mut events: Vec<String> =
        list_some(api, &Resource::built_in::<v1::Event>(true)).await?.iter().map(event_line).collect();
    events.sort();
    Ok(vec![
        Exhibit::text("events.txt", events.concat()),
        Exhibit::objects("pods.jsonl", list_some(api, &Resource::built_in::<Pod>(true)).await?),
        Exhibit::objects("stuck.jsonl", stuck_on_finalizers(api).await?),
    ])
}

fn event_line(event: &Value) -> String {
    let about = &event["involvedObject"];
    let time = event["lastTimestamp"].as_str().unwrap_or(text(&event["eventTime"]));
    let subject = format!("{} {}", text(&about["kind"]), key(&json!({"metadata": about})));
    format!("{time} {} {} {subject}: {}\n", text(&event["type"]), text(&event["reason"]), text(&event["message"]))
}

async fn stuck_on_finalizers(api: &Api) -> Result<Vec<Value>> {
    let groups = api.call(|client| async move { client.list_api_groups().await }).await;
    let mut kinds = api.discover("v1").await.unwrap_or_default();
    for group in groups.environment("cannot list API groups")?.groups {
        if let Some(preferred) = group.preferred_version {
            kinds.extend(api.discover(&preferred.group_version).await.unwrap_or_default());
        }
    }
    Ok(futures::stream::iter(kinds).map(|kind| stuck_of_kind(api, kind)).buffer_unordered(4).concat().await)
}

async fn stuck_of_kind(api: &Api, resource: Resource) -> Vec<Value> {
    let kind = &resource.names.kind;
    let mut stuck = Vec::new();
    // Not every kind can be listed.
    for mut object in list_some(api, &resource).await.unwrap_or_default() {
        let is_held = kind == "Namespace" || object["metadata"]["finalizers"].is_array();
        if is_held && object["metadata"]["deletionTimestamp"].is_string() {
            object["kind"] = kind.as_str().into();
            stuck.push(object);
        }
    }
    stuck
}
