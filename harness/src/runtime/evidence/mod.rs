//! Saves the logs and objects that explain a run, before its clusters are removed. Whatever cannot be collected is
//! listed in `incomplete.txt`, and never fails the run.

mod logs;
mod objects;

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use serde_json::Value;
use tokio::time::timeout;

use super::history::ObjectHistory;
use super::pod_secrets::PodSecrets;
use super::read_scope::{ReadScope, ReadScopes};
use crate::cluster::{Cluster, Environment, Power};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Event};
use crate::host::lock;
use crate::json::remove_managed_fields;
use crate::spec::Capability;
use crate::time_limits::Limit;
use objects::{ObjectLister, TruncatedList};

const LIST_TIMEOUT: Limit = Limit::seconds(30);
const INCOMPLETE_FILE: &str = "incomplete.txt";

/// Content that is appended to the evidence file `name`.
struct EvidenceFile {
    name: String,
    content: EvidenceContent,
}

enum EvidenceContent {
    Text(String),
    /// Written as JSON, one object per line.
    Objects(Vec<Value>),
}

impl EvidenceFile {
    fn text(name: impl Into<String>, text: String) -> Self {
        Self { name: name.into(), content: EvidenceContent::Text(text) }
    }

    /// A line for `incomplete.txt` that says what is missing from the evidence.
    fn missing(what: impl std::fmt::Display) -> Self {
        Self::text(INCOMPLETE_FILE, format!("{what}\n"))
    }

    fn objects(name: &str, objects: Vec<Value>) -> Self {
        Self { name: name.into(), content: EvidenceContent::Objects(objects) }
    }
}

pub struct Evidence {
    /// The run's output directory.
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

    /// Collects from all clusters at the end of a run. After `limit`, the files that were written so far are kept.
    pub async fn collect_final(&self, env: &Environment, limit: Duration) {
        let collect = async |cluster: &Cluster| {
            if timeout(limit, self.collect(cluster, "final")).await.is_err() {
                let missing = EvidenceFile::missing(format!("the collection timed out after {limit:?}"));
                self.write(&folder_of(cluster, "final"), Ok(vec![missing]));
            }
        };
        let collections: Vec<_> = env.clusters().map(|cluster| collect(cluster)).collect();
        join_all(collections).await;
    }

    /// Emits the changes to objects for the timeline. After `limit`, the rest is left out.
    pub async fn report_changes(&self, env: &Environment, limit: Duration) {
        let reports: Vec<_> = env.clusters().map(|cluster| self.history.report_changes(cluster)).collect();
        if timeout(limit, join_all(reports)).await.is_err() {
            self.events
                .emit(Event::Note { message: format!("the timeline is incomplete: it took more than {limit:?}") });
        }
    }

    pub async fn collect_before_destroy(&self, cluster: &Cluster) {
        let nth = *lock(&self.destroyed).entry(cluster.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        self.history.report_changes(cluster).await;
        self.collect(cluster, &format!("before-destroy-{nth}")).await;
    }

    /// Returns the profile's path in the run's directory. If there is no profile, the run gets a warning.
    pub(super) fn save_profile(&self, name: &str, content: Result<Bytes>) -> Result<String> {
        let save = |content: Bytes| {
            let numbered = |number: u32| format!("evidence/profiles/{name}-{number}.pb.gz");
            let unused = (1..).map(numbered).find(|file| !self.dir.join(file).exists()).unwrap_or_default();
            self.append(&unused, &content)?;
            self.events.emit(Event::Evidence { files: vec![unused.clone()] });
            Ok(unused)
        };
        content.and_then(save).inspect_err(|cause| self.events.warn(format!("a profile is missing: {cause}")))
    }

    async fn collect(&self, cluster: &Cluster, moment: &str) {
        let folder = &folder_of(cluster, moment);
        self.write(folder, Ok(self.history_of(cluster)));
        if cluster.nodes().iter().any(|node| node.power() == Power::Absent) {
            return;
        }
        let lister = ObjectLister { api: &cluster.api, read_scope: self.read_scopes.get(&cluster.name) };
        let node_logs = async {
            for node in cluster.nodes() {
                self.write(folder, logs::from_node(node).await);
            }
        };
        tokio::join!(node_logs, self.collect_pods(&lister, folder), self.collect_stuck(&lister, folder));
    }

    fn history_of(&self, cluster: &Cluster) -> Vec<EvidenceFile> {
        let (versions, dropped) = self.history.of(&cluster.name);
        let mut evidence = vec![EvidenceFile::objects("history.jsonl", versions)];
        match dropped {
            0 => {}
            dropped => {
                evidence.push(EvidenceFile::missing(format!("history.jsonl: without the {dropped} oldest versions")))
            }
        }
        evidence
    }

    async fn collect_pods(&self, lister: &ObjectLister<'_>, folder: &str) {
        let pods = match with_timeout("pods.jsonl and events.txt", lister.pods()).await {
            Ok(pods) => pods,
            Err(error) => return self.write(folder, Err(error)),
        };
        if lister.read_scope.is_some() {
            let mut secrets = PodSecrets::new(lister.api, &self.events.redactor);
            for pod in &pods.objects {
                secrets.learn(pod).await;
            }
            self.write(folder, Ok(logs::from_api(lister.api, &pods.objects).await));
        }
        self.write(folder, with_timeout("events.txt", lister.events(&pods.objects)).await);
        self.write(folder, Ok(pods.into_files("pods.jsonl")));
    }

    async fn collect_stuck(&self, lister: &ObjectLister<'_>, folder: &str) {
        let stuck = Mutex::new(TruncatedList::default());
        self.write(folder, with_timeout("stuck.jsonl", lister.find_stuck(&stuck)).await);
        let stuck = std::mem::take(&mut *lock(&stuck));
        self.write(folder, Ok(stuck.into_files("stuck.jsonl")));
    }

    fn write(&self, folder: &str, evidence: Result<Vec<EvidenceFile>>) {
        let mut files = Vec::new();
        for EvidenceFile { name, content } in evidence.unwrap_or_else(|cause| vec![EvidenceFile::missing(cause)]) {
            let (relative, text) = (format!("{folder}/{name}"), self.redacted(content));
            if text.is_empty() {
                continue;
            }
            let is_new = !self.dir.join(&relative).exists();
            match self.append(&relative, text.as_bytes()) {
                Ok(()) => files.extend(is_new.then_some(relative)),
                Err(cause) => self.events.progress(format!("the evidence is incomplete: {cause}")),
            }
        }
        if !files.is_empty() {
            self.events.emit(Event::Evidence { files });
        }
    }

    fn append(&self, relative: &str, content: &[u8]) -> Result<()> {
        let path = self.dir.join(relative);
        let context = format!("cannot write {}", path.display());
        std::fs::create_dir_all(path.parent().unwrap_or(&self.dir)).environment(&context)?;
        let mut file = File::options().create(true).append(true).open(&path).environment(&context)?;
        file.write_all(content).environment(&context)
    }

    fn redacted(&self, content: EvidenceContent) -> String {
        let redactor = &self.events.redactor;
        let objects = match content {
            EvidenceContent::Text(text) => return redactor.text(&text),
            EvidenceContent::Objects(objects) => objects,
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

async fn with_timeout<T>(files: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = || Error::environment(format!("the list requests did not finish within {LIST_TIMEOUT}"));
    timeout(LIST_TIMEOUT.get(), work).await.unwrap_or_else(|_| Err(timed_out())).map_err(|error| error.within(files))
}
