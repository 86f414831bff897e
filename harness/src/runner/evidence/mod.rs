//! Saves what explains a run before its clusters go. What cannot be had is noted, and never fails the run.

mod sources;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;

use super::history::History;
use crate::env::{Cluster, Environment, Power};
use crate::error::{Context, Result};
use crate::events::{Emitter, Event};
use crate::host::lock;
use crate::json::remove_managed_fields;

const API_TIME: Duration = Duration::from_secs(30);

/// One file of evidence.
struct Exhibit {
    name: String,
    content: Content,
}

enum Content {
    Text(String),
    /// Written one to a line.
    Objects(Vec<Value>),
}

impl Exhibit {
    fn text(name: impl Into<String>, text: String) -> Self {
        Self { name: name.into(), content: Content::Text(text) }
    }

    fn objects(name: &str, objects: Vec<Value>) -> Self {
        Self { name: name.into(), content: Content::Objects(objects) }
    }
}

pub struct Evidence {
    /// The run's.
    pub dir: PathBuf,
    pub history: History,
    events: Emitter,
    /// How often each cluster has been destroyed.
    destroyed: Mutex<HashMap<String, u32>>,
}

impl Evidence {
    pub fn new(dir: PathBuf, events: Emitter) -> Self {
        Self { dir, history: History::new(events.clone()), events, destroyed: Mutex::default() }
    }

    pub async fn collect_final(&self, env: &Environment) {
        let collections: Vec<_> = env.clusters().map(|cluster| self.collect(cluster, "final")).collect();
        join_all(collections).await;
    }

    pub async fn collect_before_destroy(&self, cluster: &Cluster) {
        let nth = *lock(&self.destroyed).entry(cluster.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        self.collect(cluster, &format!("before-destroy-{nth}")).await;
    }

    async fn collect(&self, cluster: &Cluster, moment: &str) {
        let folder = format!("evidence/{moment}/{}", cluster.name);
        let mut result = self.write(&folder, vec![Exhibit::objects("history.jsonl", self.history.of(&cluster.name))]);
        if cluster.kind_node().is_none_or(|node| node.power() != Power::Absent) {
            let logs = async { self.write(&folder, sources::logs(cluster).await?) };
            let objects = async {
                let objects = tokio::time::timeout(API_TIME, sources::objects(&cluster.api)).await;
                self.write(&folder, objects.environment("objects")??)
            };
            let (logs, objects) = tokio::join!(logs, objects);
            result = result.and(logs).and(objects);
        }
        let Err(cause) = result else { return };
        if self.write(&folder, vec![Exhibit::text("incomplete.txt", cause.to_string())]).is_err() {
            self.events.progress(format!("evidence of {} is incomplete: {cause}", cluster.name));
        }
    }

    fn write(&self, folder: &str, exhibits: Vec<Exhibit>) -> Result<()> {
        let mut files = Vec::new();
        for Exhibit { name, content } in exhibits {
            let text = self.redacted(content);
            if text.is_empty() {
                continue;
            }
            let relative = format!("{folder}/{name}");
            let path = self.dir.join(&relative);
            let cannot = format!("cannot write {}", path.display());
            std::fs::create_dir_all(path.parent().unwrap_or(&self.dir)).environment(&cannot)?;
            std::fs::write(&path, text).environment(&cannot)?;
            files.push(relative);
        }
        self.events.emit(Event::Evidence { files });
        Ok(())
    }

    fn redacted(&self, content: Content) -> String {
        let redactor = &self.events.redactor;
        let objects = match content {
            Content::Text(text) => return redactor.text(&text),
            Content::Objects(objects) => objects,
        };
        let mut lines = String::new();
        for mut object in objects {
            redactor.learn(&object);
            remove_managed_fields(&mut object);
            redactor.value(&mut object);
            lines += &format!("{object}\n");
        }
        lines
    }
}
