//! Saves what explains a run before its clusters go. What cannot be had is noted, and never fails the run.

mod logs;
mod objects;

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;
use tokio::time::timeout;

use super::object_history::ObjectHistory;
use super::pod_secrets::PodSecrets;
use super::read_scope::{ReadScope, ReadScopes};
use crate::cluster::{Cluster, Environment, Power};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Event};
use crate::host::lock;
use crate::json::remove_managed_fields;
use crate::spec::Capability;
use crate::time_limits::Limit;
use objects::{Sample, Survey};

const API_TIME: Limit = Limit::seconds(30);
const GAPS: &str = "incomplete.txt";

/// A file of evidence, or a part of one.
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

    /// Says what the evidence lacks.
    fn gap(what: impl std::fmt::Display) -> Self {
        Self::text(GAPS, format!("{what}\n"))
    }

    fn objects(name: &str, objects: Vec<Value>) -> Self {
        Self { name: name.into(), content: Content::Objects(objects) }
    }
}

pub struct Evidence {
    /// The run's.
    pub dir: PathBuf,
    pub history: ObjectHistory,
    pub read_scopes: ReadScopes,
    events: Emitter,
    /// How often each cluster has been destroyed.
    destroyed: Mutex<HashMap<String, u32>>,
}

impl Evidence {
    pub fn new(dir: PathBuf, events: Emitter, env: &Environment) -> Self {
        let existing = env.clusters().filter(|cluster| !cluster.has(Capability::Exclusive));
        let read_scopes =
            existing.map(|cluster| (cluster.name.clone(), ReadScope::new(cluster.api.default_namespace()))).collect();
        Self { dir, history: ObjectHistory::new(events.clone()), read_scopes, events, destroyed: Mutex::default() }
    }

    /// What runs out of time is left as far as it got.
    pub async fn collect_final(&self, env: &Environment, limit: Duration) {
        let collect = async |cluster: &Cluster| {
            if timeout(limit, self.collect(cluster, "final")).await.is_err() {
                let gap = Exhibit::gap(format!("the collection was cut short after {limit:?}"));
                self.write(&folder_of(cluster, "final"), Ok(vec![gap]));
            }
        };
        let collections: Vec<_> = env.clusters().map(|cluster| collect(cluster)).collect();
        join_all(collections).await;
    }

    pub async fn collect_before_destroy(&self, cluster: &Cluster) {
        let nth = *lock(&self.destroyed).entry(cluster.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        self.collect(cluster, &format!("before-destroy-{nth}")).await;
    }

    async fn collect(&self, cluster: &Cluster, moment: &str) {
        let folder = &folder_of(cluster, moment);
        self.write(folder, Ok(self.history_of(cluster)));
        if cluster.nodes().iter().any(|node| node.power() == Power::Absent) {
            return;
        }
        let survey = Survey { api: &cluster.api, read_scope: self.read_scopes.get(&cluster.name) };
        let node_logs = async {
            for node in cluster.nodes() {
                self.write(folder, logs::from_node(node).await);
            }
        };
        tokio::join!(node_logs, self.collect_pods(&survey, folder), self.collect_stuck(&survey, folder));
    }

    fn history_of(&self, cluster: &Cluster) -> Vec<Exhibit> {
        let mut exhibits = vec![Exhibit::objects("history.jsonl", self.history.of(&cluster.name))];
        match self.history.dropped(&cluster.name) {
            0 => {}
            dropped => exhibits.push(Exhibit::gap(format!("history.jsonl: without the {dropped} oldest versions"))),
        }
        exhibits
    }

    async fn collect_pods(&self, survey: &Survey<'_>, folder: &str) {
        let pods = match in_time("pods.jsonl and events.txt", survey.pods()).await {
            Ok(pods) => pods,
            Err(error) => return self.write(folder, Err(error)),
        };
        if survey.read_scope.is_some() {
            let mut secrets = PodSecrets::new(survey.api, &self.events.redactor);
            for pod in &pods.objects {
                secrets.learn(pod).await;
            }
            self.write(folder, Ok(logs::from_api(survey.api, &pods.objects).await));
        }
        self.write(folder, in_time("events.txt", survey.events(&pods.objects)).await);
        self.write(folder, Ok(pods.exhibits("pods.jsonl")));
    }

    async fn collect_stuck(&self, survey: &Survey<'_>, folder: &str) {
        let stuck = Mutex::new(Sample::default());
        self.write(folder, in_time("stuck.jsonl", survey.find_stuck(&stuck)).await);
        let stuck = std::mem::take(&mut *lock(&stuck));
        self.write(folder, Ok(stuck.exhibits("stuck.jsonl")));
    }

    fn write(&self, folder: &str, exhibits: Result<Vec<Exhibit>>) {
        let mut files = Vec::new();
        for Exhibit { name, content } in exhibits.unwrap_or_else(|cause| vec![Exhibit::gap(cause)]) {
            let (relative, text) = (format!("{folder}/{name}"), self.redacted(content));
            if text.is_empty() {
                continue;
            }
            let is_new = !self.dir.join(&relative).exists();
            match self.append(&relative, &text) {
                Ok(()) => files.extend(is_new.then_some(relative)),
                Err(cause) => self.events.progress(format!("the evidence is incomplete: {cause}")),
            }
        }
        if !files.is_empty() {
            self.events.emit(Event::Evidence { files });
        }
    }

    fn append(&self, relative: &str, text: &str) -> Result<()> {
        let path = self.dir.join(relative);
        let cannot = format!("cannot write {}", path.display());
        std::fs::create_dir_all(path.parent().unwrap_or(&self.dir)).environment(&cannot)?;
        let mut file = File::options().create(true).append(true).open(&path).environment(&cannot)?;
        file.write_all(text.as_bytes()).environment(&cannot)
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

fn folder_of(cluster: &Cluster, moment: &str) -> String {
    format!("evidence/{moment}/{}", cluster.name)
}

async fn in_time<T>(files: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || Error::environment(format!("the API server's lists did not end within {API_TIME}"));
    timeout(API_TIME.get(), work).await.unwrap_or_else(|_| Err(late())).map_err(|error| error.within(files))
}
