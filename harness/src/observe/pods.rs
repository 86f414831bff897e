//! Keeps a summary of every pod that a cluster has had during this run.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tokio::time::Instant;

use crate::json::{has_finished, items, key, text, uid};
use crate::spec::LabelSelector;
use crate::verdict::Change;

/// The waiting reasons of a container that is starting normally.
pub(super) const NORMAL_WAITING_REASONS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Default)]
pub struct PodHistory {
    /// By UID.
    pods: HashMap<String, PodSummary>,
    /// On an existing cluster, the watched namespaces and when each watch began. `None` if all are always watched.
    watched: Option<HashMap<String, Instant>>,
    /// When this run began to reuse the cluster of an earlier run.
    pub reused_at: Option<Instant>,
}

struct PodSummary {
    key: String,
    namespace: String,
    labels: Value,
    has_run: bool,
    /// When the pod was first seen to be finished or deleted.
    ended: Option<Instant>,
    /// Why the pod cannot pull its image or start.
    startup_problem: Option<String>,
}

pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    lists.into_iter().flat_map(|list| items(&pod["status"][list]))
}

/// Whether the process of the container with this `status` has started, now or before a restart. A container whose
/// command does not exist gets an ID too, but its start time is in 1970.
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

impl PodHistory {
    /// Records that `namespace` is watched from now on. After the first call, other namespaces count as unwatched.
    pub fn note_watched_namespace(&mut self, namespace: &str) {
        self.watched.get_or_insert_default().insert(namespace.into(), Instant::now());
    }

    pub fn was_watched_since(&self, namespace: &str, since: Instant) -> bool {
        self.reused_at.is_none_or(|reused_at| reused_at <= since)
            && self.watched.as_ref().is_none_or(|watched| watched.get(namespace).is_some_and(|began| *began <= since))
    }

    /// `change` comes from a watcher of `namespace`, or of all namespaces if that is `None`.
    pub fn apply(&mut self, namespace: Option<&str>, change: &Change) {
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

    fn note(&mut self, pod: &Value) -> &mut PodSummary {
        let mut ended = self.pods.remove(uid(pod)).and_then(|before| before.ended);
        if has_finished(pod) && ended.is_none() {
            ended = Some(Instant::now());
        }
        let summary = PodSummary {
            key: key(pod),
            namespace: text(&pod["metadata"]["namespace"]).into(),
            labels: pod["metadata"]["labels"].clone(),
            has_run: container_statuses(pod).any(|status| status["containerID"].is_string()),
            ended,
            startup_problem: startup_problem(pod),
        };
        self.pods.entry(uid(pod).into()).or_insert(summary)
    }

    /// The names, by UID, of the selected pods that may have logged after `since`.
    pub fn running_since(&self, namespace: &str, selector: &LabelSelector, since: Instant) -> HashMap<String, String> {
        let is_selected = |pod: &PodSummary| pod.namespace == namespace && selector.selects(&pod.labels);
        let has_run = |pod: &PodSummary| pod.has_run && pod.ended.is_none_or(|ended| ended > since);
        let found = self.pods.iter().filter(|(_, pod)| is_selected(pod) && has_run(pod));
        found.map(|(uid, pod)| (uid.clone(), pod.key.clone())).collect()
    }

    /// One line for each pod that cannot pull its image or start.
    pub fn startup_problems(&self) -> Vec<String> {
        let line = |pod: &PodSummary| Some(format!("{}: {}", pod.key, pod.startup_problem.as_ref()?));
        let mut lines: Vec<String> = self.pods.values().filter_map(line).collect();
        lines.sort();
        lines
    }
}

impl PodSummary {
    fn end(&mut self) {
        self.ended.get_or_insert_with(Instant::now);
        self.startup_problem = None;
    }
}

fn startup_problem(pod: &Value) -> Option<String> {
    let explain = |cause: &Value| format!("{}: {}", text(&cause["reason"]), text(&cause["message"]));
    for status in container_statuses(pod) {
        let waiting = &status["state"]["waiting"];
        if waiting["reason"].as_str().is_some_and(|reason| !NORMAL_WAITING_REASONS.contains(&reason)) {
            return Some(format!("container {}: {}", text(&status["name"]), explain(waiting)));
        }
        // Between two back-offs, a container in a crash loop shows as terminated.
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
