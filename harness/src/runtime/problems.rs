//! Reports, as soon as it happens, a pod that crashes, cannot start or is refused, and a request that is denied.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::cluster::api::Resource;
use crate::cluster::audit::AuditEvent;
use crate::cluster::{AuditTail, Cluster, Power};
use crate::error::Result;
use crate::events::{Emitter, Event};
use crate::json::{key, text};
use crate::observe::{ClusterObserver, container_statuses};
use crate::spec::{Capability, Selection};
use crate::verdict::Change;

/// Each look at the audit log runs a command in the node.
const DENIAL_PERIOD: Duration = Duration::from_secs(3);
const MAX_DENIALS_PER_CLIENT: usize = 5;
const LOG_TIMEOUT: Duration = Duration::from_secs(2);
/// The reasons for which a container waits and nothing is wrong, or the crash itself has been reported.
const QUIET_REASONS: [&str; 3] = ["ContainerCreating", "PodInitializing", "CrashLoopBackOff"];

pub struct PodProblems {
    cluster: Arc<Cluster>,
    events: Emitter,
    /// By pod UID and container: the number of the last crash that was reported.
    crashes: HashMap<String, u64>,
    /// The containers that were reported as unable to start.
    stuck: HashSet<String>,
}

/// A container has exited with an error.
struct Crash {
    container: String,
    message: String,
    /// Whether the container has been started again since.
    is_previous: bool,
}

impl PodProblems {
    pub fn new(cluster: Arc<Cluster>, events: Emitter) -> Self {
        Self { cluster, events, crashes: HashMap::new(), stuck: HashSet::new() }
    }

    pub async fn inspect(&mut self, pod: &Value) {
        // The health check covers the static pods of the control plane.
        if pod["metadata"]["deletionTimestamp"].is_string() || pod["metadata"]["ownerReferences"][0]["kind"] == "Node" {
            return;
        }
        for status in container_statuses(pod) {
            let id = format!("{} {}", text(&pod["metadata"]["uid"]), text(&status["name"]));
            if let Some(problem) = why_stuck(status).filter(|_| self.stuck.insert(id.clone())) {
                self.report(pod, problem);
            }
            if let Some(crash) = new_crash(status, self.crashes.entry(id).or_default()) {
                let last_line = timeout(LOG_TIMEOUT, self.last_log_line(pod, &crash)).await.ok().flatten();
                let log = last_line.map(|line| format!("; its log ends with: {line}")).unwrap_or_default();
                self.report(pod, crash.message + &log);
            }
        }
    }

    fn report(&self, pod: &Value, problem: String) {
        let message = format!("pod {}: {problem}", key(pod));
        self.events.emit(Event::Problem { cluster: self.cluster.name.clone(), message });
    }

    async fn last_log_line(&self, pod: &Value, Crash { container, is_previous, .. }: &Crash) -> Option<String> {
        let (container, previous) = (Some(container.clone()), *is_previous);
        let params = LogParams { container, previous, tail_lines: Some(1), ..LogParams::default() };
        let pods = self.cluster.api.objects_in_namespace_of(&Resource::built_in::<Pod>(true), pod);
        std::pin::pin!(pods.log(text(&pod["metadata"]["name"]), &params).await.ok()?).next().await?.ok()
    }
}

fn why_stuck(status: &Value) -> Option<String> {
    let waiting = &status["state"]["waiting"];
    let reason = waiting["reason"].as_str().filter(|reason| !QUIET_REASONS.contains(reason))?;
    Some(format!("container {} cannot start: {reason}: {}", text(&status["name"]), text(&waiting["message"])))
}

/// A crash loop is reported at its first crash, and again whenever the count has doubled.
fn new_crash(status: &Value, reported: &mut u64) -> Option<Crash> {
    let is_running = status["state"]["running"].is_object();
    let ended = status["state"].get("terminated").or(status["lastState"].get("terminated"))?;
    let code = ended["exitCode"].as_i64().filter(|code| *code != 0)?;
    let exits = status["restartCount"].as_u64().unwrap_or_default() + u64::from(!is_running);
    if exits < (*reported * 2).max(1) {
        return None;
    }
    *reported = exits;
    let (container, reason) = (text(&status["name"]).to_owned(), text(&ended["reason"]));
    let detail = ended["message"].as_str().map(|message| format!(": {message}")).unwrap_or_default();
    let count = if exits > 1 { format!(", {exits} exits so far") } else { String::new() };
    let message = format!("container {container} exited with {code} ({reason}{detail}){count}");
    Some(Crash { container, message, is_previous: status["state"]["terminated"].is_null() })
}

/// Reports each workload whose pods the API server refuses, as for a quota or a missing ServiceAccount.
pub async fn report_refused_pods(observer: Arc<ClusterObserver>, events: Emitter) -> Result<()> {
    let mut watcher = observer.watcher_without_schema(Selection::all("v1", "Event"));
    let mut reported = HashSet::new();
    loop {
        match watcher.next().await {
            Change::Changed(event) if event["reason"] == "FailedCreate" => {
                let about = &event["involvedObject"];
                if reported.insert(about["uid"].to_string()) {
                    let [kind, namespace, name] = ["kind", "namespace", "name"].map(|key| text(&about[key]));
                    let message = format!("{kind} {namespace}/{name}: {}", text(&event["message"]));
                    events.emit(Event::Problem { cluster: observer.cluster.name.clone(), message });
                }
            }
            Change::Refused(_) | Change::Forbidden(_) => return Ok(()),
            _ => {}
        }
    }
}

/// Reports the first few kinds of request that each client is denied, from the audit log.
pub async fn report_denials(cluster: Arc<Cluster>, events: Emitter) -> Result<()> {
    let (node, began) = (cluster.control_plane_for(Capability::NodeLogs)?, jiff::Timestamp::now());
    let (mut tail, mut reported) = (AuditTail::default(), HashMap::<String, HashSet<String>>::new());
    let mut report = |request: AuditEvent| {
        let is_denial = request.response_status.code == 403 && request.request_received_timestamp >= began;
        if !is_denial || !request.is_counted() || request.is_from_the_cluster_itself() {
            return;
        }
        let (what, user) = (format!("{} {}", request.verb, request.resource()), &request.user.username);
        let of_client = reported.entry(user.clone()).or_default();
        if of_client.len() < MAX_DENIALS_PER_CLIENT && of_client.insert(what.clone()) {
            let message = request.response_status.message.clone().unwrap_or_else(|| format!("{user} cannot {what}"));
            events.emit(Event::Problem { cluster: cluster.name.clone(), message: format!("denied: {message}") });
        }
    };
    loop {
        sleep(DENIAL_PERIOD).await;
        if node.power() == Power::Running {
            // The node may go down at any moment, and the evidence has every denial anyway.
            let _ = tail.read(node, r#""code":403"#, &mut report).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crash_loop_is_reported_less_and_less_often() {
        let (mut reported, mut messages) = (0, Vec::new());
        let ended = json!({"terminated": {"exitCode": 2, "reason": "Error"}});
        for count in 0..56 {
            let crashed = json!({"name": "c", "restartCount": count, "state": ended});
            let restarted =
                json!({"name": "c", "restartCount": count + 1, "state": {"running": {}}, "lastState": ended});
            messages.extend([crashed, restarted].iter().filter_map(|one| Some(new_crash(one, &mut reported)?.message)));
        }
        assert_eq!((messages.len(), messages[0].as_str()), (6, "container c exited with 2 (Error)"));
        assert!(messages[5].ends_with("32 exits so far"));
        assert!(new_crash(&json!({"state": {"terminated": {"exitCode": 0}}}), &mut 0).is_none());
    }
}
