//! Finds the containers that have restarted or logged a panic in a trial, although no fault has killed them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FAULT_STEP, StateDifference};
use crate::json::{items, text, uid};

/// Matches the log line of a Go or Rust panic, also of one that client-go or controller-runtime has recovered from.
pub const PANIC: &str = "Observed a panic|panic: |panicked at ";
/// These labels differ between runs or revisions.
const RANDOM_LABELS: [&str; 2] = ["hash", "uid"];

/// The containers of all pods, by their cluster, the UID of their pod and their name.
#[derive(Clone, Default)]
pub struct Containers(BTreeMap<(String, String, String), Container>);

#[derive(Clone)]
struct Container {
    name: ContainerName,
    /// The pod's labels, as a selector.
    selector: String,
    restarts: u64,
    panics: u64,
}

/// Identifies a container across runs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct ContainerName {
    cluster: String,
    namespace: String,
    name: String,
}

impl Containers {
    /// `panics` has the number of lines that match [`PANIC`], by the pod's UID and the container's name.
    pub fn add(&mut self, cluster: &str, pod: &Value, panics: &HashMap<(String, String), u64>) {
        // The health check covers the control plane, and a Job is meant to retry its pods.
        if ["Node", "Job"].contains(&text(&pod["metadata"]["ownerReferences"][0]["kind"])) {
            return;
        }
        let labels = pod["metadata"]["labels"].as_object().into_iter().flatten();
        let stable = labels.filter(|(key, _)| !RANDOM_LABELS.iter().any(|word| key.ends_with(word)));
        let selector = Vec::from_iter(stable.map(|(key, value)| format!("{key}={}", text(value)))).join(",");
        for status in items(&pod["status"]["containerStatuses"]) {
            let (uid, name) = (uid(pod).to_owned(), text(&status["name"]).to_owned());
            let has_crashed = !status["state"]["running"].is_object()
                && status["state"]
                    .get("terminated")
                    .or(status["lastState"].get("terminated"))
                    .is_some_and(|end| end["exitCode"] != 0);
            let container = Container {
                name: ContainerName {
                    cluster: cluster.into(),
                    namespace: text(&pod["metadata"]["namespace"]).into(),
                    name: name.clone(),
                },
                selector: selector.clone(),
                restarts: status["restartCount"].as_u64().unwrap_or_default() + u64::from(has_crashed),
                panics: panics.get(&(uid.clone(), name.clone())).copied().unwrap_or_default(),
            };
            self.0.insert((cluster.into(), uid, name), container);
        }
    }

    /// Each container, with its restarts and panics at the time of `earlier`.
    fn since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (&'a Container, u64, u64)> {
        self.0.iter().map(|(key, now)| earlier.0.get(key).map_or((now, 0, 0), |then| (now, then.restarts, then.panics)))
    }

    /// The containers that have restarted or panicked since `earlier`.
    pub fn troubled_since(&self, earlier: &Self) -> BTreeSet<ContainerName> {
        let troubled =
            self.since(earlier).filter(|(now, restarts, panics)| now.restarts > *restarts || now.panics > *panics);
        troubled.map(|(now, ..)| now.name.clone()).collect()
    }

    /// The symptoms since `earlier`, except in the containers that are `troubled_when_clean`. Each of the `kills`
    /// explains one restart.
    pub fn differences(
        &self,
        earlier: &Self,
        troubled_when_clean: &BTreeSet<ContainerName>,
        kills: u64,
    ) -> Vec<StateDifference> {
        let mut differences = Vec::new();
        for (now, restarts, panics) in self.since(earlier).filter(|(now, ..)| !troubled_when_clean.contains(&now.name))
        {
            let ContainerName { cluster, namespace, name } = &now.name;
            let difference = |what: &str, clean: u64, seen: u64, [healthy, symptom]: [Value; 2]| StateDifference {
                subject: format!("{cluster}: {what} of container {name} in {namespace}"),
                clean: clean.to_string(),
                seen: seen.to_string(),
                healthy,
                symptom,
                watch: None,
            };
            if now.panics > panics && !now.selector.is_empty() {
                let log =
                    json!({"namespace": namespace, "selector": now.selector, "matches": PANIC, "since": FAULT_STEP});
                let checks =
                    [json!(0), json!({"min": 1})].map(|count| json!({"cluster": cluster, "log": log, "count": count}));
                differences.push(difference("panics", 0, now.panics - panics, checks));
            }
            if now.restarts > restarts + kills {
                let pods = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace}});
                let has_restarted = format!(
                    "object.status.containerStatuses.exists(c, c.name == '{name}' && c.restartCount > {})",
                    restarts + kills
                );
                let checks =
                    ["absent", "object"].map(|form| json!({"cluster": cluster, form: pods, "where": has_restarted}));
                differences.push(difference("restarts", kills, now.restarts - restarts, checks));
            }
        }
        differences
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn containers(restarts: u64, panics: u64) -> Containers {
        let pod = json!({
            "metadata": {"namespace": "n", "uid": "1", "labels": {"app": "a", "pod-template-hash": "x"}},
            "status": {"containerStatuses": [{"name": "c", "restartCount": restarts, "state": {"running": {}}}]},
        });
        let mut containers = Containers::default();
        containers.add("hub", &pod, &HashMap::from([(("1".into(), "c".into()), panics)]));
        containers
    }

    #[rstest]
    #[case(2, 1, 0, &[])]
    #[case(3, 1, 0, &["hub: restarts of container c in n"])]
    #[case(3, 1, 1, &[])]
    #[case(3, 2, 1, &["hub: panics of container c in n"])]
    fn only_what_no_fault_explains_is_a_symptom(
        #[case] restarts: u64,
        #[case] panics: u64,
        #[case] kills: u64,
        #[case] expected: &[&str],
    ) {
        let (earlier, now) = (containers(2, 1), containers(restarts, panics));
        let differences = now.differences(&earlier, &BTreeSet::new(), kills);
        assert_eq!(Vec::from_iter(differences.iter().map(|one| &one.subject)), expected);
        assert!(now.differences(&earlier, &now.troubled_since(&earlier), kills).is_empty());
    }
}
