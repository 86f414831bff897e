//! Every pod that a cluster has had in this run, in brief.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tokio::time::Instant;

use crate::json::{items, key, text};
use crate::spec::LabelSelector;
use crate::verdict::Change;

/// A container waits for these in the ordinary course of things.
pub(super) const ORDINARY_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Default)]
pub struct PodRecord {
    /// By UID.
    pods: HashMap<String, Summary>,
    /// On an existing cluster, the namespaces that are watched, and since when. `None` where all always are.
    watched: Option<HashMap<String, Instant>>,
    /// When this run took the cluster over from an earlier one.
    pub taken_over: Option<Instant>,
}

struct Summary {
    key: String,
    namespace: String,
    labels: Value,
    has_run: bool,
    /// When it was first known to have finished or to be gone.
    ended: Option<Instant>,
    /// Why it cannot pull or start.
    obstacle: Option<String>,
}

pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    lists.into_iter().flat_map(|list| items(&pod["status"][list]))
}

pub fn has_finished(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

/// Whether the program of the container with this `status` has started, now or before a restart. A container whose
/// command does not exist gets an id too, and its start time is in 1970.
pub fn has_started(status: &Value) -> bool {
    let has_run = |ended: &Value| {
        let started = text(&ended["startedAt"]).parse::<jiff::Timestamp>();
        started.is_ok_and(|time| time > jiff::Timestamp::UNIX_EPOCH)
            && !["StartError", "ContainerCannotRun"].contains(&text(&ended["reason"]))
    };
    status["state"]["running"].is_object()
        || has_run(&status["state"]["terminated"])
        || has_run(&status["lastState"]["terminated"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

impl PodRecord {
    /// Only the pods of namespaces that were given here will be shown to it.
    pub fn cover(&mut self, namespace: &str) {
        self.watched.get_or_insert_default().insert(namespace.into(), Instant::now());
    }

    pub fn has_covered(&self, namespace: &str, since: Instant) -> bool {
        self.taken_over.is_none_or(|taken_over| taken_over <= since)
            && self.watched.as_ref().is_none_or(|watched| watched.get(namespace).is_some_and(|began| *began <= since))
    }

    /// `change` is from a feed on `namespace`, or on all.
    pub fn take(&mut self, namespace: Option<&str>, change: &Change) {
        match change {
            Change::Listed(pods) => {
                let present: HashSet<&str> = pods.iter().map(|pod| uid(pod)).collect();
                for (uid, known) in &mut self.pods {
                    if namespace.is_none_or(|namespace| namespace == known.namespace) && !present.contains(uid.as_str())
                    {
                        known.end();
                    }
                }
                for pod in pods {
                    self.note(pod);
                }
            }
            Change::Changed(pod) => {
                self.note(pod);
            }
            Change::Deleted(pod) => self.note(pod).end(),
            _ => {}
        }
    }

    fn note(&mut self, pod: &Value) -> &mut Summary {
        let mut ended = self.pods.remove(uid(pod)).and_then(|before| before.ended);
        if has_finished(pod) && ended.is_none() {
            ended = Some(Instant::now());
        }
        let summary = Summary {
            key: key(pod),
            namespace: text(&pod["metadata"]["namespace"]).into(),
            labels: pod["metadata"]["labels"].clone(),
            has_run: container_statuses(pod).any(|status| status["containerID"].is_string()),
            ended,
            obstacle: obstacle(pod),
        };
        self.pods.entry(uid(pod).into()).or_insert(summary)
    }

    /// By UID, the names of the selected pods that may have logged after `since`.
    pub fn ran(&self, namespace: &str, selector: &LabelSelector, since: Instant) -> HashMap<String, String> {
        let is_selected = |pod: &Summary| pod.namespace == namespace && selector.selects(&pod.labels);
        let has_run = |pod: &Summary| pod.has_run && pod.ended.is_none_or(|ended| ended > since);
        let found = self.pods.iter().filter(|(_, pod)| is_selected(pod) && has_run(pod));
        found.map(|(uid, pod)| (uid.clone(), pod.key.clone())).collect()
    }

    /// A line for each pod that cannot pull or start.
    pub fn obstacles(&self) -> Vec<String> {
        let line = |pod: &Summary| Some(format!("{}: {}", pod.key, pod.obstacle.as_ref()?));
        let mut lines: Vec<String> = self.pods.values().filter_map(line).collect();
        lines.sort();
        lines
    }
}

impl Summary {
    fn end(&mut self) {
        self.ended.get_or_insert_with(Instant::now);
        self.obstacle = None;
    }
}

fn obstacle(pod: &Value) -> Option<String> {
    let explain = |cause: &Value| format!("{}: {}", text(&cause["reason"]), text(&cause["message"]));
    for status in container_statuses(pod) {
        let waiting = &status["state"]["waiting"];
        if waiting["reason"].as_str().is_some_and(|reason| !ORDINARY_WAITS.contains(&reason)) {
            return Some(format!("container {}: {}", text(&status["name"]), explain(waiting)));
        }
        // Between two waits, a container in a crash loop shows as ended.
        let ended = &status["state"]["terminated"];
        if ended["exitCode"].as_i64().is_some_and(|code| code != 0) && pod["metadata"]["deletionTimestamp"].is_null() {
            let (name, code) = (text(&status["name"]), &ended["exitCode"]);
            let line = format!("container {name} exited with {code}: {}", explain(ended));
            return Some(line.trim_end_matches([':', ' ']).into());
        }
    }
    let is_unscheduled = |condition: &&Value| condition["type"] == "PodScheduled" && condition["status"] == "False";
    items(&pod["status"]["conditions"]).iter().find(is_unscheduled).map(explain)
}
