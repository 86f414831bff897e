//! Lists and watches objects through outages and recreated clusters, and catches up with the cluster on request.
//!
//! kube-runtime's watcher cannot be used: it hides its resource version, which a barrier has to compare with that of a
//! fresh list.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::position::{WatchPosition, is_after, is_at_least, version_of};
use crate::time_limits::Limit;
use crate::verdict::{Change, ServedKind, UnknownReason};

const RETRY: Duration = Duration::from_millis(300);
/// The server is asked to end each watch after this long, so a longer silence means that the watch has stalled.
const WATCH_TIMEOUT: Duration = Duration::from_secs(30);
/// The shortest watch timeout that a server accepts.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(1);
const STALL_MARGIN: Limit = Limit::seconds(15);
/// How long a barrier may go without progress.
const NO_PROGRESS_LIMIT: Limit = Limit::seconds(30);
const QUEUE_LENGTH: usize = 1024;
/// Limits on reading missed revisions with one list each: the number of revisions, and the objects in all the lists.
const MAX_REVISIONS: u64 = 2_000;
const MAX_OBJECTS_IN_REVISIONS: u64 = 200_000;

/// Some objects of one kind in one cluster.
pub trait Collection: Send + Sync + 'static {
    fn list(&self) -> impl Future<Output = Result<Listing, WatchError>> + Send;

    /// The objects as they were at an earlier resource version. etcd keeps each version for at least five minutes.
    fn list_at(&self, version: u64) -> impl Future<Output = Result<Listing, WatchError>> + Send;

    /// The kind as it is defined now.
    fn kind(&self) -> impl Future<Output = Result<ServedKind, WatchError>> + Send;

    /// The events after `version`. The server ends the stream after `length`.
    fn watch(&self, version: &str, length: Duration) -> impl Future<Output = Result<WatchEvents, WatchError>> + Send;

    /// Identifies the connection. Resource versions from different connections cannot be compared.
    fn connection(&self) -> u64;
}

pub struct Listing {
    pub version: String,
    pub objects: Vec<Arc<Value>>,
}

pub type WatchEvents = BoxStream<'static, Result<WatchEvent, WatchError>>;

#[derive(Clone)]
pub enum WatchEvent {
    Changed(Arc<Value>),
    Deleted(Arc<Value>),
    /// Nothing else has happened up to this version.
    Bookmark(String),
    /// The server sent a 429 instead of the events.
    Throttled,
}

/// Why a list or a watch failed. The variant decides how the watcher recovers.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WatchError {
    /// The cluster has not served the kind so far, but a CRD may still add it.
    #[error("{0}")]
    NeverServed(String),
    /// The kind's CRD was deleted, and all its objects with it.
    #[error("the kind has been removed")]
    Removed,
    /// The watch broke, but the server may still have the missed events.
    #[error("{0}")]
    Interrupted(String),
    /// The server no longer has the missed events.
    #[error("{0}")]
    Lost(String),
    /// The request itself is wrong, so a retry cannot help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Forbidden(String),
}

/// What a watcher does after an interruption.
#[derive(Clone, Copy, PartialEq)]
pub enum Recovery {
    /// Lists again, so that a past state is never mistaken for the current one.
    Relist,
    /// Resumes from the last resource version if possible. For callers that do not care when an event happened.
    Resume,
}

pub struct Watcher {
    changes: mpsc::Receiver<Change>,
    /// Each request to catch up is answered with one [`Change::CaughtUp`].
    pub requests: mpsc::UnboundedSender<()>,
    _task: AbortOnDropHandle<()>,
}

impl Watcher {
    pub(super) fn start(collection: impl Collection, recovery: Recovery) -> Self {
        let (out, changes) = mpsc::channel(QUEUE_LENGTH);
        let (requests, receiver) = mpsc::unbounded_channel();
        let task = WatchTask {
            collection,
            recovery,
            out,
            requests: receiver,
            has_pending_request: false,
            kind: None,
            position: None,
        };
        Self { changes, requests, _task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    pub async fn next(&mut self) -> Change {
        self.changes.recv().await.unwrap_or_else(|| Change::Refused("the watch has ended".into()))
    }
}

/// How a watch ended without an error.
enum WatchEnd {
    /// A barrier was requested.
    CatchUpRequested,
    /// The server ended the watch after at least one event.
    AfterEvents,
    /// The server ended the watch without any event.
    WithoutEvents,
}

struct WatchTask<C> {
    collection: C,
    recovery: Recovery,
    out: mpsc::Sender<Change>,
    requests: mpsc::UnboundedReceiver<()>,
    /// A request to catch up has been received, and its `CaughtUp` has not been sent yet.
    has_pending_request: bool,
    kind: Option<ServedKind>,
    /// `None` if the task has to start with a list.
    position: Option<WatchPosition>,
}

impl<C: Collection> WatchTask<C> {
    async fn run(mut self) {
        loop {
            let Err(error) = self.follow().await;
            if self.recovery == Recovery::Relist || !matches!(error, WatchError::Interrupted(_)) {
                self.position = None;
            }
            match error {
                WatchError::NeverServed(cause) => self.send(Change::Unknown(UnknownReason::NotYet(cause))).await,
                WatchError::Removed => self.send(Change::Listed(Vec::new())).await,
                WatchError::Interrupted(cause) | WatchError::Lost(cause) => {
                    self.send(Change::Unknown(UnknownReason::Gap(cause))).await
                }
                WatchError::Refused(cause) => return self.send(Change::Refused(cause)).await,
                WatchError::Forbidden(cause) => return self.send(Change::Forbidden(cause)).await,
            }
            self.confirm_catch_up().await;
            self.has_pending_request = matches!(timeout(RETRY, self.requests.recv()).await, Ok(Some(())));
        }
    }

    async fn follow(&mut self) -> Result<Infallible, WatchError> {
        if let Some(position) = &self.position
            && position.connection != self.collection.connection()
        {
            self.position = None;
        }
        if self.position.is_some() {
            match self.catch_up().await {
                Err(WatchError::Lost(cause)) => self.read_revisions(cause).await?,
                caught_up => drop(caught_up?),
            }
            self.send(Change::Resumed).await;
        } else {
            self.list().await?;
        }
        loop {
            self.confirm_catch_up().await;
            let end = self.watch().await?;
            self.has_pending_request = matches!(end, WatchEnd::CatchUpRequested);
            let has_new_definition = self.refresh_kind().await?;
            if has_new_definition {
                // Under the old definition, objects came without their new fields.
                let objects = self.catch_up().await?;
                self.send(Change::Listed(objects)).await;
            } else if !matches!(end, WatchEnd::AfterEvents) {
                // Some kinds have no bookmarks, and a resource version expires unless it is advanced.
                self.catch_up().await?;
            }
        }
    }

    /// Lists before fetching the schema, which can be slow, because a window opens at the time of its list.
    async fn list(&mut self) -> Result<(), WatchError> {
        let connection = self.collection.connection();
        let listing = self.collection.list().await?;
        self.refresh_kind().await?;
        self.position = Some(WatchPosition::at(&listing, connection, self.recovery));
        self.send(Change::Listed(listing.objects)).await;
        Ok(())
    }

    /// Fetches the kind's definition, and sends it if it has changed. Returns whether it has.
    async fn refresh_kind(&mut self) -> Result<bool, WatchError> {
        let kind = self.collection.kind().await?;
        if self.kind.as_ref() == Some(&kind) {
            return Ok(false);
        }
        self.kind = Some(kind.clone());
        self.send(Change::Served(kind)).await;
        Ok(true)
    }

    async fn watch(&mut self) -> Result<WatchEnd, WatchError> {
        let version = self.position().version.clone();
        let mut events = self.collection.watch(&version, WATCH_TIMEOUT).await?;
        let mut end = WatchEnd::WithoutEvents;
        loop {
            let event = tokio::select! {
                biased;
                Some(()) = self.requests.recv() => return Ok(WatchEnd::CatchUpRequested),
                event = next_event(&mut events, WATCH_TIMEOUT) => event?,
            };
            match event {
                None | Some(WatchEvent::Throttled) => return Ok(end),
                Some(event) => self.apply(event).await,
            }
            end = WatchEnd::AfterEvents;
        }
    }

    /// Implements a barrier: lists the objects now, and sends every event up to that list's version. Returns the list.
    async fn catch_up(&mut self) -> Result<Vec<Arc<Value>>, WatchError> {
        let now = self.collection.list().await?;
        if self.position().connection != self.collection.connection() {
            return Err(WatchError::Lost("the cluster was replaced under the watch".into()));
        }

        let mut deadline = Instant::now() + NO_PROGRESS_LIMIT.get();
        while !is_at_least(&self.position().version, &now.version) {
            let before = self.position().version.clone();
            let is_complete = self.replay(&now.version).await?;
            if self.position().version != before {
                deadline = Instant::now() + NO_PROGRESS_LIMIT.get();
            } else if is_complete && self.position().has_exactly(&now.objects) {
                // The list's version counts writes to every kind, so this watch may never reach it.
                self.position().version.clone_from(&now.version);
            } else if Instant::now() >= deadline {
                return Err(WatchError::Lost(format!(
                    "the watch did not catch up with a fresh list in {NO_PROGRESS_LIMIT}"
                )));
            } else {
                sleep(RETRY).await;
            }
        }
        Ok(now.objects)
    }

    /// A restarted API server has an empty watch cache, and responds with 410 to a watch from an older version. etcd
    /// still has each revision, so this lists them one by one. It fails with `cause` if that is not possible.
    async fn read_revisions(&mut self, cause: String) -> Result<(), WatchError> {
        let now = self.collection.list().await?;
        let (Ok(from), Ok(to)) = (self.position().version.parse::<u64>(), now.version.parse::<u64>()) else {
            return Err(WatchError::Lost(cause));
        };
        let is_same_cluster = self.position().connection == self.collection.connection() && from <= to;
        if !is_same_cluster
            || to - from > MAX_REVISIONS
            || (to - from) * now.objects.len() as u64 > MAX_OBJECTS_IN_REVISIONS
        {
            return Err(WatchError::Lost(cause));
        }
        for revision in from + 1..=to {
            let then = match self.collection.list_at(revision).await {
                Ok(listing) => listing.objects,
                Err(interruption @ WatchError::Interrupted(_)) => return Err(interruption),
                Err(_) => return Err(WatchError::Lost(cause)),
            };
            for event in self.position().events_up_to(&then) {
                self.apply(event).await;
            }
            self.position().version = revision.to_string();
        }
        Ok(())
    }

    /// Opens a new watch, and reads events up to the version `target`. Returns false if the server ended it early.
    async fn replay(&mut self, target: &str) -> Result<bool, WatchError> {
        let began = Instant::now();
        let version = self.position().version.clone();
        let mut events = self.collection.watch(&version, REPLAY_TIMEOUT).await?;
        while let Some(event) = next_event(&mut events, REPLAY_TIMEOUT).await? {
            let version = match &event {
                WatchEvent::Changed(object) | WatchEvent::Deleted(object) => version_of(object),
                WatchEvent::Bookmark(version) => version.clone(),
                WatchEvent::Throttled => return Ok(false),
            };
            // Events after the barrier are left for the next watch.
            if is_after(&version, target) {
                self.position().version = target.into();
                return Ok(true);
            }
            self.apply(event).await;
            if version == target {
                return Ok(true);
            }
        }
        Ok(began.elapsed() >= REPLAY_TIMEOUT)
    }

    async fn apply(&mut self, event: WatchEvent) {
        let position = self.position();
        match event {
            WatchEvent::Changed(object) => {
                position.version = version_of(&object);
                position.insert(&object);
                self.send(Change::Changed(object)).await;
            }
            WatchEvent::Deleted(object) => {
                position.version = version_of(&object);
                position.remove(&object);
                self.send(Change::Deleted(object)).await;
            }
            // The server's watch cache may be behind a list that bypassed it.
            WatchEvent::Bookmark(version) if !is_at_least(&position.version, &version) => position.version = version,
            WatchEvent::Bookmark(_) | WatchEvent::Throttled => {}
        }
    }

    fn position(&mut self) -> &mut WatchPosition {
        self.position.get_or_insert_default()
    }

    async fn confirm_catch_up(&mut self) {
        if self.has_pending_request {
            self.has_pending_request = false;
            self.send(Change::CaughtUp).await;
        }
    }

    async fn send(&self, change: Change) {
        // If the receiver is gone, this task is about to be aborted.
        let _ = self.out.send(change).await;
    }
}

async fn next_event(events: &mut WatchEvents, length: Duration) -> Result<Option<WatchEvent>, WatchError> {
    let limit = length + STALL_MARGIN.get();
    match timeout(limit, events.next()).await {
        Ok(event) => event.transpose(),
        Err(_) => Err(WatchError::Interrupted(format!("the watch stalled: nothing came for {limit:?}"))),
    }
}
