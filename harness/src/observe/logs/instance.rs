//! Reads the instances of a container from its pod's status. Each restart creates a new instance, and the kubelet keeps
//! the logs of the last two.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::json::{text, uid};
use crate::observe::pods::container_statuses;

#[derive(Clone, Debug)]
pub struct ContainerInstance {
    /// The container ID.
    pub id: String,
    pub pod: String,
    pub pod_uid: String,
    pub container: String,
    /// How many instances of the container came before this one.
    pub number: u64,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    pub location: LogLocation,
}

/// Where the log of an instance can be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogLocation {
    Running,
    Ended,
    /// The instance has ended, and its log is read with `previous`.
    Previous,
    Gone,
}

impl ContainerInstance {
    /// All instances in the pod's status. For each container, the older instance comes first.
    pub fn all_in(pod: &Value) -> Vec<Self> {
        let mut instances = Vec::new();
        for status in container_statuses(pod) {
            let restarts = status["restartCount"].as_u64().unwrap_or_default();
            let id = &status["containerID"];
            let running = Self::read(pod, status, id, &status["state"]["running"], restarts, LogLocation::Running);
            let ended = Self::read(pod, status, id, &status["state"]["terminated"], restarts, LogLocation::Ended);
            let current = running.or(ended);
            // While a container waits to restart, its restart count is still that of the last instance.
            let number = if current.is_some() { restarts.saturating_sub(1) } else { restarts };
            let last = &status["lastState"]["terminated"];
            if let Some(previous) = Self::read(pod, status, &last["containerID"], last, number, LogLocation::Previous)
                && current.as_ref().is_none_or(|current| current.id != previous.id)
            {
                instances.push(previous);
            }
            instances.extend(current);
        }
        instances
    }

    /// Returns `None` if the container's `status` has no such `state`, or no ID for it.
    fn read(
        pod: &Value,
        status: &Value,
        id: &Value,
        state: &Value,
        number: u64,
        location: LogLocation,
    ) -> Option<Self> {
        if !state.is_object() {
            return None;
        }
        // A container that never started has timestamps in 1970.
        let time = |name: &str| text(&state[name]).parse().ok().filter(|time| *time > Timestamp::UNIX_EPOCH);
        Some(Self {
            id: id.as_str()?.into(),
            pod: text(&pod["metadata"]["name"]).into(),
            pod_uid: uid(pod).into(),
            container: text(&status["name"]).into(),
            number,
            started: time("startedAt"),
            finished: time("finishedAt"),
            location,
        })
    }

    /// Allows a second of slack, because the times in a status are truncated to whole seconds.
    pub fn may_have_run_after(&self, time: Timestamp) -> bool {
        self.finished.is_none_or(|finished| time.duration_since(finished) < SignedDuration::from_secs(1))
    }

    pub fn is_of_same_container(&self, other: &Self) -> bool {
        self.pod_uid == other.pod_uid && self.container == other.container
    }
}

impl std::fmt::Display for ContainerInstance {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "container {} of pod {}", self.container, self.pod)
    }
}
