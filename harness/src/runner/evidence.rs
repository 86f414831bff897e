//! Saves what explains a run before its clusters go. What cannot be had is noted, and never fails the run.

use std::collections::VecDeque;
use std::io::Read;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{self, Pod};
use kube::ResourceExt;
use kube::api::{ListParams, LogParams};
use serde_json::{Value, json};

use super::World;
use crate::env::api::Resource;
use crate::env::audit;
use crate::env::{Api, Cluster, Node, Power};
use crate::error::{Context, Result};
use crate::events::Event;
use crate::json::{key, take_items, text};

/// Of each container's log, from the end.
const MAX_LOG_BYTES: usize = 2 << 20;
const MAX_DENIALS: usize = 2000;
/// Per kind: a fleet's hub has thousands.
const MAX_OBJECTS: u32 = 500;
const MAX_PODS_BY_API: u32 = 50;
const LINES_BY_API: i64 = 2000;
const API_TIME: Duration = Duration::from_secs(30);

enum Content {
    Text(String),
    /// Written one to a line.
    Objects(Vec<Value>),
}

type Found = Vec<(String, Content)>;

impl World {
    pub(super) async fn collect_evidence(&self, moment: &str) {
        join_all(self.clusters().map(|cluster| self.collect_from(cluster, moment))).await;
    }

    pub(super) async fn collect_from(&self, cluster: &Cluster, moment: &str) {
        let mut missing = self.write(
            cluster,
            moment,
            vec![("history.jsonl".into(), Content::Objects(self.history.of(&cluster.name)))],
        );
        let node = cluster.kind_node();
        if node.is_none_or(|node| node.power() != Power::Absent) {
            // Logs come from the node where there is one: that works through an outage, and has earlier containers.
            let logs = async {
                let logs =
                    if let Some(node) = node { logs_from_node(node).await } else { logs_from_api(&cluster.api).await };
                logs.and_then(|found| self.write(cluster, moment, found))
            };
            let objects = async {
                let objects = tokio::time::timeout(API_TIME, objects(&cluster.api)).await.environment("objects")?;
                self.write(cluster, moment, objects?)
            };
            let (logs, objects) = tokio::join!(logs, objects);
            missing = missing.and(logs).and(objects);
        }
        if let Err(cause) = missing
            && self.write(cluster, moment, vec![("incomplete.txt".into(), Content::Text(cause.to_string()))]).is_err()
        {
            self.events.progress(format!("evidence of {} is incomplete: {cause}", cluster.name));
        }
    }

    fn write(&self, cluster: &Cluster, moment: &str, found: Found) -> Result<()> {
        let redactor = &self.events.redactor;
        let mut files = Vec::new();
        for (name, content) in found {
            let line = |mut object: Value| {
                redactor.learn(&object);
                object
                    .get_mut("metadata")
                    .and_then(Value::as_object_mut)
                    .map(|metadata| metadata.shift_remove("managedFields"));
                redactor.value(&mut object);
                format!("{object}\n")
            };
            let content = match content {
                Content::Text(text) => redactor.text(&text),
                Content::Objects(objects) => objects.into_iter().map(line).collect(),
            };
            if !content.is_empty() {
                let relative = format!("evidence/{moment}/{}/{name}", cluster.name);
                let path = self.out.join(&relative);
                let written =
                    path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, content));
                written.environment(format!("cannot write {}", path.display()))?;
                files.push(relative);
            }
        }
        self.events.emit(Event::Evidence { files });
        Ok(())
    }
}

/// Names come from the cluster, and must not lead out of the directory.
fn log_file(parts: &[&str]) -> String {
    format!("logs/{}.log", parts.join(".").replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_"))
}

async fn logs_from_node(node: &Node) -> Result<Found> {
    let logs = audit::fold_files(node, "/var/log/pods", Found::new(), |found, path, file| {
        // pods/NAMESPACE_POD_UID/CONTAINER/RESTART.log
        let [_, pod, container, life] = path.split('/').collect::<Vec<_>>()[..] else { return Ok(()) };
        let Some(life) = life.strip_suffix(".log") else { return Ok(()) };
        let mut log = Vec::new();
        file.take(64 << 20).read_to_end(&mut log)?;
        let cut = log.len().saturating_sub(MAX_LOG_BYTES);
        let whole_lines = if cut == 0 {
            0
        } else {
            log[cut..].iter().position(|byte| *byte == b'\n').map_or(log.len(), |end| cut + end + 1)
        };
        let name = log_file(&[pod.rsplit_once('_').map_or(pod, |(pod, _)| pod), container, life]);
        found.push((name, Content::Text(String::from_utf8_lossy(&log[whole_lines..]).into_owned())));
        Ok(())
    });
    let mut found = logs.await?;
    let denied = audit::fold(node, r#""code":40[13]"#, VecDeque::new(), |denied, request| {
        if denied.len() == MAX_DENIALS {
            denied.pop_front();
        }
        denied.push_back(json!(request));
    });
    found.push(("denied.jsonl".into(), Content::Objects(denied.await.unwrap_or_default().into())));
    Ok(found)
}

async fn logs_from_api(api: &Api) -> Result<Found> {
    let selected = &ListParams::default().limit(MAX_PODS_BY_API).fields("metadata.namespace!=kube-system");
    let pods = api.call(|client| async move { kube::Api::<Pod>::all(client).list(selected).await }).await;
    let mut found = Found::new();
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
                    found
                        .push((log_file(&[&format!("{namespace}_{name}"), &container.name, life]), Content::Text(log)));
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

async fn objects(api: &Api) -> Result<Found> {
    let mut events: Vec<String> =
        list_some(api, &Resource::built_in::<v1::Event>(true)).await?.iter().map(event_line).collect();
    events.sort();
    Ok(vec![
        ("events.txt".into(), Content::Text(events.concat())),
        ("pods.jsonl".into(), Content::Objects(list_some(api, &Resource::built_in::<Pod>(true)).await?)),
        ("stuck.jsonl".into(), Content::Objects(stuck_on_finalizers(api).await?)),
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
