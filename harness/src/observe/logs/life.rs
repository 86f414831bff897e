//! One run of one container, as its pod's status shows it. The kubelet keeps the logs of the last two.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::json::text;
use crate::observe::pods::{container_statuses, uid};

#[derive(Clone, Debug)]
pub struct Life {
    /// The container's id.
    pub id: String,
    pub pod: String,
    pub pod_uid: String,
    pub container: String,
    /// How many came before it.
    pub number: u64,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    pub place: Place,
}

/// Where its log is to be had.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Running,
    Ended,
    /// Ended, and read with `previous`.
    Previous,
    Gone,
}

impl Life {
    /// The older life of each container comes first.
    pub fn all_in(pod: &Value) -> Vec<Self> {
        let mut lives = Vec::new();
        for status in container_statuses(pod) {
            let restarts = status["restartCount"].as_u64().unwrap_or_default();
            let id = &status["containerID"];
            let running = Self::read(pod, status, id, &status["state"]["running"], restarts, Place::Running);
            let ended = Self::read(pod, status, id, &status["state"]["terminated"], restarts, Place::Ended);
            let current = running.or(ended);
            // While a container waits to start again, its count of restarts is still that of the last life.
            let number = if current.is_some() { restarts.saturating_sub(1) } else { restarts };
            let last = &status["lastState"]["terminated"];
            if let Some(previous) = Self::read(pod, status, &last["containerID"], last, number, Place::Previous)
                && current.as_ref().is_none_or(|current| current.id != previous.id)
            {
                lives.push(previous);
            }
            lives.extend(current);
        }
        lives
    }

    /// `None` if the container's `status` has no such `state`, or no id for it.
    fn read(pod: &Value, status: &Value, id: &Value, state: &Value, number: u64, place: Place) -> Option<Self> {
        if !state.is_object() {
            return None;
        }
        // A container that never started has the year 1970.
        let time = |name: &str| text(&state[name]).parse().ok().filter(|time| *time > Timestamp::UNIX_EPOCH);
        Some(Self {
            id: id.as_str()?.into(),
            pod: text(&pod["metadata"]["name"]).into(),
            pod_uid: uid(pod).into(),
            container: text(&status["name"]).into(),
            number,
            started: time("startedAt"),
            finished: time("finishedAt"),
            place,
        })
    }

    /// A status has its times cut to whole seconds.
    pub fn may_have_run_after(&self, time: Timestamp) -> bool {
        self.finished.is_none_or(|finished| time.duration_since(finished) < SignedDuration::from_secs(1))
    }

    pub fn is_of_same_container(&self, other: &Self) -> bool {
        self.pod_uid == other.pod_uid && self.container == other.container
    }
}

impl std::fmt::Display for Life {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "container {} of pod {}", self.container, self.pod)
    }
}
