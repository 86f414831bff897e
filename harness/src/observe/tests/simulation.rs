//! Simulates an API server whose whole history is given in advance, with slow connections and faults.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::observe::Monitor;
use crate::observe::monitor::UpdateSource;
use crate::observe::watcher::{Collection, Listing, Recovery, WatchError, WatchEvent, WatchEvents, Watcher};
use crate::shape::Schema;
use crate::spec::{Check, Span};
use crate::verdict::{CheckState, ServedKind};

pub const KINDS: [&str; 2] = ["Apple", "Pear"];

/// All times are milliseconds from the start.
#[derive(Clone, Debug, Default)]
pub struct ServerHistory {
    /// The writes in order. The nth write has the resource version n, whatever its kind.
    pub writes: Vec<SimulatedWrite>,
    /// How long an event takes to arrive, for each kind.
    pub lags: [u64; 2],
    pub faults: Vec<(Range<u64>, ServerFault)>,
}

#[derive(Clone, Copy, Debug)]
pub struct SimulatedWrite {
    pub at: u64,
    pub kind: usize,
    pub name: char,
    /// `None` deletes the object.
    pub value: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerFault {
    /// Connections break, and new ones are refused.
    Outage,
    /// Watches end with a 410.
    Expiry,
    /// Watches that are open, or are opened during the fault, never send anything again.
    Stall,
    /// An outage after which a watch from before its end gets a 410. Lists of earlier versions still work.
    Restart,
    /// Watches end with a 429.
    Throttle,
}

pub fn set(at: u64, value: u8) -> SimulatedWrite {
    SimulatedWrite { at, kind: 0, name: 'a', value: Some(value) }
}

pub fn span(millis: u64) -> Span {
    Span(Duration::from_millis(millis))
}

pub fn partial(kind: usize, name: char, value: Option<u8>) -> Value {
    let mut object = json!({"apiVersion": "fruit.test/v1", "kind": KINDS[kind], "metadata": {"name": name}});
    if let Some(value) = value {
        object["value"] = value.into();
    }
    object
}

/// The check that the object of the first kind named `a` has this value.
pub fn is(value: u8) -> Value {
    json!({"cluster": "main", "object": partial(0, 'a', Some(value))})
}

pub fn check(written: Value) -> Check {
    serde_json::from_value(written).unwrap()
}

impl ServerHistory {
    pub fn of(writes: &[SimulatedWrite]) -> Self {
        Self { writes: writes.to_vec(), ..Default::default() }
    }

    /// Starts the clock.
    pub fn monitor(&self, checks: &[Check]) -> Monitor {
        self.monitor_with(checks, Recovery::Relist)
    }

    /// For a `watch`.
    pub fn resuming_monitor(&self, checks: &[Check]) -> Monitor {
        self.monitor_with(checks, Recovery::Resume)
    }

    fn monitor_with(&self, checks: &[Check], recovery: Recovery) -> Monitor {
        let check_state = CheckState::new(checks);
        let mut sources = Vec::new();
        for (kind, name) in KINDS.iter().enumerate() {
            let is_of_kind = |leaf: &Check| leaf.to_string().contains(name);
            let leaves: Vec<usize> =
                check_state.leaves().enumerate().filter(|(_, leaf)| is_of_kind(leaf)).map(|it| it.0).collect();
            if !leaves.is_empty() {
                sources.push(UpdateSource::from_watcher(leaves, self.watcher(kind, recovery), |_| {}));
            }
        }
        Monitor::new(check_state, sources)
    }

    pub fn watcher(&self, kind: usize, recovery: Recovery) -> Watcher {
        Watcher::start(SimulatedServer { history: self.clone(), kind, origin: Instant::now() }, recovery)
    }

    /// The value of an object after the first `version` writes.
    pub fn value(&self, version: usize, kind: usize, name: char) -> Option<u8> {
        self.writes[..version].iter().rfind(|write| (write.kind, write.name) == (kind, name))?.value
    }

    pub fn version_at(&self, time: u64) -> usize {
        self.writes.iter().take_while(|write| write.at <= time).count()
    }
}

struct SimulatedServer {
    history: ServerHistory,
    kind: usize,
    origin: Instant,
}

impl SimulatedServer {
    fn now(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }

    fn reachable(&self) -> Result<(), WatchError> {
        let is_out = self.history.faults.iter().any(|(time, fault)| {
            matches!(fault, ServerFault::Outage | ServerFault::Restart) && time.contains(&self.now())
        });
        if is_out { Err(WatchError::Interrupted("it was unreachable".into())) } else { Ok(()) }
    }

    fn object(&self, index: usize) -> Arc<Value> {
        let SimulatedWrite { kind, name, value, .. } = self.history.writes[index];
        let mut object = partial(kind, name, value);
        object["metadata"]["resourceVersion"] = (index + 1).to_string().into();
        Arc::new(object)
    }
}

impl Collection for SimulatedServer {
    async fn list(&self) -> Result<Listing, WatchError> {
        self.list_at(self.history.version_at(self.now()) as u64).await
    }

    async fn list_at(&self, version: u64) -> Result<Listing, WatchError> {
        self.reachable()?;
        // An expiry also simulates a compaction.
        let is_compacted = self.history.faults.iter().any(|(_, fault)| *fault == ServerFault::Expiry);
        let version = version as usize;
        if is_compacted && version < self.history.version_at(self.now()) {
            return Err(WatchError::Lost("410".into()));
        }
        let writes = &self.history.writes[..version];
        let latest = |name: char| writes.iter().rposition(|write| (write.kind, write.name) == (self.kind, name));
        let present = ['a', 'b'].into_iter().filter_map(latest).filter(|index| writes[*index].value.is_some());
        Ok(Listing { version: version.to_string(), objects: present.map(|index| self.object(index)).collect() })
    }

    async fn kind(&self) -> Result<ServedKind, WatchError> {
        Ok(ServedKind { schema: Schema::unknown(), namespaced: false, resolved: None })
    }

    async fn watch(&self, version: &str, length: Duration) -> Result<WatchEvents, WatchError> {
        self.reachable()?;
        sleep(Duration::from_millis(1)).await;
        let restarts =
            self.history.faults.iter().filter(|(time, fault)| *fault == ServerFault::Restart && time.end <= self.now());
        if restarts
            .map(|(time, _)| self.history.version_at(time.end))
            .any(|first| version.parse::<usize>().unwrap() < first)
        {
            return Err(WatchError::Lost("410".into()));
        }
        let (opened, lag) = (self.now(), self.history.lags[self.kind]);
        let closes = opened + length.as_millis() as u64;
        // Each event with its arrival time. `None` is the end of the stream.
        let mut arrivals = Vec::new();
        for (index, write) in self.history.writes.iter().enumerate().skip(version.parse().unwrap()) {
            if write.kind == self.kind && write.at <= closes {
                let event = if write.value.is_some() { WatchEvent::Changed } else { WatchEvent::Deleted };
                arrivals.push((write.at.max(opened) + lag, Some(Ok(event(self.object(index))))));
            }
        }
        arrivals.push((closes + lag, None));
        let hits = self.history.faults.iter().filter(|(time, _)| time.end > opened && time.start <= closes + lag);
        if let Some((time, fault)) = hits.min_by_key(|(time, _)| time.start) {
            let at = time.start.max(opened);
            arrivals.retain(|(arrival, _)| *arrival < at);
            arrivals.push(match fault {
                ServerFault::Outage | ServerFault::Restart => {
                    (at, Some(Err(WatchError::Interrupted("it was unreachable".into()))))
                }
                ServerFault::Expiry => (at, Some(Err(WatchError::Lost("410".into())))),
                ServerFault::Throttle => (at, Some(Ok(WatchEvent::Throttled))),
                ServerFault::Stall => (at + 1_000_000_000, None),
            });
        }
        let origin = self.origin;
        let deliver = move |(at, event)| async move {
            sleep_until(origin + Duration::from_millis(at)).await;
            event
        };
        Ok(futures::stream::iter(arrivals).filter_map(deliver).boxed())
    }

    fn connection(&self) -> u64 {
        0
    }
}
