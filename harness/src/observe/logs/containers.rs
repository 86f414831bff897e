//! Tracks whether each container of the selected pods has started, because an empty log proves nothing otherwise.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::json::{items, text, uid};
use crate::observe::pods::{NORMAL_WAITING_REASONS, container_statuses, has_started};

#[derive(Default)]
pub struct ContainerStarts {
    /// The containers that have not started, by pod UID.
    waiting: BTreeMap<String, Vec<UnstartedContainer>>,
    /// The names of the containers that have started in some pod.
    started: HashSet<String>,
    /// The node of each pod whose containers may still start, by pod UID.
    nodes: BTreeMap<String, String>,
}

struct UnstartedContainer {
    pod: String,
    name: String,
    /// The container has a problem, and is not merely starting.
    is_stuck: bool,
}

impl ContainerStarts {
    pub fn note(&mut self, pod: &Value) {
        let mut waiting = Vec::new();
        for name in items(&pod["spec"]["containers"]).iter().map(|container| text(&container["name"])) {
            let status = container_statuses(pod).find(|status| status["name"] == name).unwrap_or(&Value::Null);
            if has_started(status) {
                self.started.insert(name.into());
                continue;
            }
            let state = &status["state"];
            let reason = state["waiting"]["reason"].as_str().or(state["terminated"]["reason"].as_str());
            let is_stuck = reason.is_some_and(|reason| !NORMAL_WAITING_REASONS.contains(&reason));
            waiting.push(UnstartedContainer {
                pod: text(&pod["metadata"]["name"]).into(),
                name: name.into(),
                is_stuck,
            });
        }
        self.waiting.insert(uid(pod).into(), waiting);
        match text(&pod["status"]["phase"]) {
            "Succeeded" | "Failed" => self.nodes.remove(uid(pod)),
            _ => self.nodes.insert(uid(pod).into(), text(&pod["spec"]["nodeName"]).into()),
        };
    }

    pub fn may_start_on(&self, node: &str) -> bool {
        self.nodes.values().any(|own| own == node)
    }

    pub fn retain(&mut self, is_present: impl Fn(&str) -> bool) {
        self.waiting.retain(|uid, _| is_present(uid));
        self.nodes.retain(|uid, _| is_present(uid));
    }

    /// Describes a container that has never run. A replica that is still starting, as in a rollout, does not count if
    /// the same container has run in another pod.
    pub fn never_ran(&self) -> Option<String> {
        let found = self.waiting.values().flatten().find(|one| one.is_stuck || !self.started.contains(&one.name))?;
        Some(format!("container {} of pod {} has never run, so its log is unknown", found.name, found.pod))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn pod(uid: &str, main: Value) -> Value {
        json!({
            "metadata": {"name": uid, "uid": uid},
            "spec": {"containers": [{"name": "sidecar"}, {"name": "main"}]},
            "status": {"containerStatuses": [{"name": "sidecar", "state": {"running": {}}}, {"name": "main", "state": main}]},
        })
    }

    #[rstest]
    #[case(json!({"running": {}}), false, false)]
    #[case(json!({"terminated": {"reason": "Error", "startedAt": "2026-01-01T00:00:00Z"}}), false, false)]
    #[case(json!({"waiting": {"reason": "PodInitializing"}}), true, false)]
    #[case(json!({"waiting": {"reason": "ErrImageNeverPull"}}), true, true)]
    #[case(json!({"terminated": {"reason": "StartError", "startedAt": "1970-01-01T00:00:00Z"}}), true, true)]
    fn a_running_sidecar_does_not_hide_an_unstarted_main_container(
        #[case] main: Value,
        #[case] alone: bool,
        #[case] with_replica: bool,
    ) {
        let mut containers = ContainerStarts::default();
        containers.note(&pod("new", main));
        assert_eq!(containers.never_ran().is_some(), alone);
        containers.note(&pod("old", json!({"running": {}})));
        assert_eq!(containers.never_ran().is_some(), with_replica);
    }
}
