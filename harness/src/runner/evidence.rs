//! Saves what explains a run before its clusters go. What cannot be had is noted, and never fails the run.

use std::collections::VecDeque;
use std::io::Read;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use http::Method;
use serde_json::{Value, json};

use super::World;
use crate::env::audit;
use crate::env::{Api, Cluster, Node, Power};
use crate::error::{Context, Result};
use crate::events::Event;
use crate::json::{items, key, take_items, text};

/// Of each container's log, from the end.
const MAX_LOG_BYTES: usize = 2 << 20;
const MAX_DENIALS: usize = 2000;
/// Per kind: a fleet's hub has thousands.
const MAX_OBJECTS: usize = 500;
const MAX_PODS_BY_API: usize = 50;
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
    let pods = api
        .list(&format!("/api/v1/pods?limit={MAX_PODS_BY_API}&fieldSelector=metadata.namespace%21%3Dkube-system"))
        .await;
    let mut found = Found::new();
    for pod in pods.environment("cannot list pods")? {
        let [namespace, name] = ["namespace", "name"].map(|field| text(&pod["metadata"][field]));
        for container in items(&pod["spec"]["containers"]).iter().map(|container| text(&container["name"])) {
            for (life, previous) in [("current", false), ("previous", true)] {
                let query = format!("container={container}&previous={previous}&timestamps=true&tailLines=2000");
                if let Ok(log) = api
                    .text(Method::GET, &format!("/api/v1/namespaces/{namespace}/pods/{name}/log?{query}"), None)
                    .await
                {
                    found.push((log_file(&[&format!("{namespace}_{name}"), container, life]), Content::Text(log)));
                }
            }
        }
    }
    Ok(found)
}

async fn objects(api: &Api) -> Result<Found> {
    let list = async |path: &str| {
        api.list(&format!("{path}?limit={MAX_OBJECTS}")).await.environment(format!("cannot list {path}"))
    };
    let event = |event: &Value| {
        let (about, time) =
            (&event["involvedObject"], event["lastTimestamp"].as_str().unwrap_or(text(&event["eventTime"])));
        let subject = format!("{} {}", text(&about["kind"]), key(&json!({"metadata": about})));
        format!("{time} {} {} {subject}: {}\n", text(&event["type"]), text(&event["reason"]), text(&event["message"]))
    };
    let mut events: Vec<String> = list("/api/v1/events").await?.iter().map(event).collect();
    events.sort();
    Ok(vec![
        ("events.txt".into(), Content::Text(events.concat())),
        ("pods.jsonl".into(), Content::Objects(list("/api/v1/pods").await?)),
        ("stuck.jsonl".into(), Content::Objects(stuck_on_finalizers(api).await?)),
    ])
}

async fn stuck_on_finalizers(api: &Api) -> Result<Vec<Value>> {
    let groups = api.get("/apis").await.environment("cannot list API groups")?;
    let versions =
        items(&groups["groups"]).iter().map(|group| text(&group["preferredVersion"]["groupVersion"])).chain(["v1"]);
    let mut kinds = Vec::new();
    for version in versions {
        kinds.extend(api.discover(version).await.unwrap_or_default());
    }
    let stuck_of = |(kind, resource): (String, crate::env::api::Resource)| async move {
        // Not every kind can be listed.
        let mut list = api.get(&format!("{}?limit={MAX_OBJECTS}", resource.collection(None))).await.unwrap_or_default();
        let mut objects = take_items(&mut list);
        objects.retain(|object| {
            object["metadata"]["deletionTimestamp"].is_string()
                && (kind == "Namespace" || object["metadata"]["finalizers"].is_array())
        });
        objects.iter_mut().for_each(|object| object["kind"] = kind.as_str().into());
        objects
    };
    Ok(futures::stream::iter(kinds).map(stuck_of).buffer_unordered(4).concat().await)
}
