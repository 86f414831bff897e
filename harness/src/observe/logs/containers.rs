//! Whether each container of the selected pods has run. The silence of one that has not says nothing.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::json::{items, text};
use crate::observe::pods::{ORDINARY_WAITS, container_statuses, has_started, uid};

#[derive(Default)]
pub struct Containers {
    /// By the UID of the pod, those that have not started.
    waiting: BTreeMap<String, Vec<Waiting>>,
    /// The names of those that have started in some pod.
    started: HashSet<String>,
}

struct Waiting {
    pod: String,
    name: String,
    /// It is not just on its way up.
    is_stuck: bool,
}

impl Containers {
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
            let is_stuck = reason.is_some_and(|reason| !ORDINARY_WAITS.contains(&reason));
            waiting.push(Waiting { pod: text(&pod["metadata"]["name"]).into(), name: name.into(), is_stuck });
        }
        self.waiting.insert(uid(pod).into(), waiting);
    }

    pub fn retain(&mut self, is_present: impl Fn(&str) -> bool) {
        self.waiting.retain(|uid, _| is_present(uid));
    }

    /// A replica that is still starting, as in a rollout, does not count if the same container has run in another pod.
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
    fn a_sidecar_does_not_stand_for_the_main_container(
        #[case] main: Value,
        #[case] alone: bool,
        #[case] with_replica: bool,
    ) {
        let mut containers = Containers::default();
        containers.note(&pod("new", main));
        assert_eq!(containers.never_ran().is_some(), alone);
        containers.note(&pod("old", json!({"running": {}})));
        assert_eq!(containers.never_ran().is_some(), with_replica);
    }
}
