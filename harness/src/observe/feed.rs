//! A list and a watch that go on through outages and rebuilds, and that can be asked to catch up.
//!
//! kube-runtime's watcher keeps its resource version to itself, and a barrier has to compare that with a fresh list's.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::position::{Position, is_after, is_at_least, version_of};
use crate::time_limits::Limit;
use crate::verdict::{Change, Kind, UnknownReason};

const RETRY: Duration = Duration::from_millis(300);
/// The server is asked to end each watch after this long, so a silence that is longer is a stall.
const WATCH: Duration = Duration::from_secs(30);
/// The shortest watch that a server grants.
const REPLAY: Duration = Duration::from_secs(1);
const LATE_BY: Limit = Limit::seconds(15);
/// For a barrier that gets no nearer.
const PATIENCE: Limit = Limit::seconds(30);
const QUEUE: usize = 1024;
/// The most writes that are read back one list at a time, and the most objects in all those lists together.
const MAX_REVISIONS: u64 = 2_000;
const MAX_REVISED_OBJECTS: u64 = 200_000;

/// Some objects of one kind in one cluster.
pub trait Collection: Send + Sync + 'static {
    fn list(&self) -> impl Future<Output = Result<Listing, Trouble>> + Send;

    /// The objects as they were at an earlier resource version. etcd keeps each for at least five minutes.
    fn list_at(&self, version: u64) -> impl Future<Output = Result<Listing, Trouble>> + Send;

    /// The kind as it is defined now.
    fn kind(&self) -> impl Future<Output = Result<Kind, Trouble>> + Send;

    /// What happened after `version`. The server ends the stream after `length`.
    fn watch(&self, version: &str, length: Duration) -> impl Future<Output = Result<Events, Trouble>> + Send;

    /// Resource versions of different connections have nothing to do with each other.
    fn connection(&self) -> u64;
}

pub struct Listing {
    pub version: String,
    pub objects: Vec<Arc<Value>>,
}

pub type Events = BoxStream<'static, Result<WatchEvent, Trouble>>;

#[derive(Clone)]
pub enum WatchEvent {
    Changed(Arc<Value>),
    Deleted(Arc<Value>),
    /// Nothing else has happened up to this version.
    Bookmark(String),
    /// A 429, in place of the events.
    Throttled,
}

#[derive(Clone, Debug)]
pub enum Trouble {
    NeverServed(String),
    /// The kind's definition is gone, and all its objects with it.
    Removed,
    /// The server may still have what was missed.
    Interrupted(String),
    /// It has not.
    Lost(String),
    Refused(String),
    Forbidden(String),
}

/// What a feed does after an interruption.
#[derive(Clone, Copy, PartialEq)]
pub enum Recovery {
    /// Lists again, so that no state of the past is taken for the present.
    Relist,
    /// Goes on where it broke off if it can, for a reader to whom time does not matter.
    Resume,
}

pub struct Feed {
    changes: mpsc::Receiver<Change>,
    /// Each ask gets one [`Change::CaughtUp`].
    pub asks: mpsc::UnboundedSender<()>,
    _task: AbortOnDropHandle<()>,
}

impl Feed {
    pub(super) fn start(collection: impl Collection, recovery: Recovery) -> Self {
        let (out, changes) = mpsc::channel(QUEUE);
        let (asks, asked) = mpsc::unbounded_channel();
        let reader = Reader { collection, recovery, out, asked, owes_answer: false, kind: None, position: None };
        Self { changes, asks, _task: AbortOnDropHandle::new(tokio::spawn(reader.run())) }
    }

    pub async fn next(&mut self) -> Change {
        self.changes.recv().await.unwrap_or_else(|| Change::Refused("the watch has ended".into()))
    }
}

/// How a watch ended in good order.
enum End {
    /// A barrier was asked for.
    Asked,
    /// The server ended it after at least one event.
    Spoke,
    /// The server ended it without any.
    Silent,
}

struct Reader<C> {
    collection: C,
    recovery: Recovery,
    out: mpsc::Sender<Change>,
    asked: mpsc::UnboundedReceiver<()>,
    /// An ask has been taken, and its `CaughtUp` is still to be said.
    owes_answer: bool,
    kind: Option<Kind>,
    /// `None` if it has to begin with a list.
    position: Option<Position>,
}

impl<C: Collection> Reader<C> {
    async fn run(mut self) {
        loop {
            let Err(trouble) = self.follow().await;
            if self.recovery == Recovery::Relist || !matches!(trouble, Trouble::Interrupted(_)) {
                self.position = None;
            }
            match trouble {
                Trouble::NeverServed(cause) => self.say(Change::Unknown(UnknownReason::NotYet(cause))).await,
                Trouble::Removed => self.say(Change::Listed(Vec::new())).await,
                Trouble::Interrupted(cause) | Trouble::Lost(cause) => {
                    self.say(Change::Unknown(UnknownReason::Gap(cause))).await
                }
                Trouble::Refused(cause) => return self.say(Change::Refused(cause)).await,
                Trouble::Forbidden(cause) => return self.say(Change::Forbidden(cause)).await,
            }
            self.answer().await;
            self.owes_answer = matches!(timeout(RETRY, self.asked.recv()).await, Ok(Some(())));
        }
    }

    async fn follow(&mut self) -> Result<Infallible, Trouble> {
        if let Some(position) = &self.position
            && position.connection != self.collection.connection()
        {
            self.position = None;
        }
        if self.position.is_some() {
            match self.catch_up().await {
                Err(Trouble::Lost(cause)) => self.read_revisions(cause).await?,
                caught_up => drop(caught_up?),
            }
            self.say(Change::Resumed).await;
        } else {
            self.list().await?;
        }
        loop {
            self.answer().await;
            let end = self.watch().await?;
            self.owes_answer = matches!(end, End::Asked);
            let has_new_definition = self.take_kind().await?;
            if has_new_definition {
                // Under the old definition, objects came without their new fields.
                let objects = self.catch_up().await?;
                self.say(Change::Listed(objects)).await;
            } else if !matches!(end, End::Spoke) {
                // Some kinds have no bookmarks, and a position that never moves on expires.
                self.catch_up().await?;
            }
        }
    }

    /// The list comes before the schema, which can be slow: a window opens at its list.
    async fn list(&mut self) -> Result<(), Trouble> {
        let connection = self.collection.connection();
        let listing = self.collection.list().await?;
        self.take_kind().await?;
        self.position = Some(Position::at(&listing, connection, self.recovery));
        self.say(Change::Listed(listing.objects)).await;
        Ok(())
    }

    /// Whether the kind's definition has changed.
    async fn take_kind(&mut self) -> Result<bool, Trouble> {
        let kind = self.collection.kind().await?;
        if self.kind.as_ref() == Some(&kind) {
            return Ok(false);
        }
        self.kind = Some(kind.clone());
        self.say(Change::Served(kind)).await;
        Ok(true)
    }

    async fn watch(&mut self) -> Result<End, Trouble> {
        let version = self.position().version.clone();
        let mut events = self.collection.watch(&version, WATCH).await?;
        let mut end = End::Silent;
        loop {
            let event = tokio::select! {
                biased;
                Some(()) = self.asked.recv() => return Ok(End::Asked),
                event = next_event(&mut events, WATCH) => event?,
            };
            match event {
                None | Some(WatchEvent::Throttled) => return Ok(end),
                Some(event) => self.take(event).await,
            }
            end = End::Spoke;
        }
    }

    /// The barrier: finds where the cluster is now, and says all that happened up to there. Returns the objects there.
    async fn catch_up(&mut self) -> Result<Vec<Arc<Value>>, Trouble> {
        let now = self.collection.list().await?;
        if self.position().connection != self.collection.connection() {
            return Err(Trouble::Lost("the cluster was replaced under the watch".into()));
        }

        let mut deadline = Instant::now() + PATIENCE.get();
        while !is_at_least(&self.position().version, &now.version) {
            let before = self.position().version.clone();
            let is_whole = self.replay(&now.version).await?;
            if self.position().version != before {
                deadline = Instant::now() + PATIENCE.get();
            } else if is_whole && self.position().has_exactly(&now.objects) {
                // The list's version counts writes to every kind, so a watch need never reach it.
                self.position().version.clone_from(&now.version);
            } else if Instant::now() >= deadline {
                return Err(Trouble::Lost(format!("the watch did not catch up with a fresh list in {PATIENCE}")));
            } else {
                sleep(RETRY).await;
            }
        }
        Ok(now.objects)
    }

    /// A restarted API server has an empty watch cache, and answers a watch from the past with 410. etcd still has each
    /// revision, so this lists them one by one. It fails with `cause` if that is not possible.
    async fn read_revisions(&mut self, cause: String) -> Result<(), Trouble> {
        let now = self.collection.list().await?;
        let (Ok(from), Ok(to)) = (self.position().version.parse::<u64>(), now.version.parse::<u64>()) else {
            return Err(Trouble::Lost(cause));
        };
        let is_same_cluster = self.position().connection == self.collection.connection() && from <= to;
        if !is_same_cluster || to - from > MAX_REVISIONS || (to - from) * now.objects.len() as u64 > MAX_REVISED_OBJECTS
        {
            return Err(Trouble::Lost(cause));
        }
        for revision in from + 1..=to {
            let then = match self.collection.list_at(revision).await {
                Ok(listing) => listing.objects,
                Err(interruption @ Trouble::Interrupted(_)) => return Err(interruption),
                Err(_) => return Err(Trouble::Lost(cause)),
            };
            for event in self.position().events_up_to(&then) {
                self.take(event).await;
            }
            self.position().version = revision.to_string();
        }
        Ok(())
    }

    /// Reads on, over a new connection, up to `target`. False if the server cut the watch short.
    async fn replay(&mut self, target: &str) -> Result<bool, Trouble> {
        let began = Instant::now();
        let version = self.position().version.clone();
        let mut events = self.collection.watch(&version, REPLAY).await?;
        while let Some(event) = next_event(&mut events, REPLAY).await? {
            let version = match &event {
                WatchEvent::Changed(object) | WatchEvent::Deleted(object) => version_of(object),
                WatchEvent::Bookmark(version) => version.clone(),
                WatchEvent::Throttled => return Ok(false),
            };
            // What came after the barrier is left for the next watch.
            if is_after(&version, target) {
                self.position().version = target.into();
                return Ok(true);
            }
            self.take(event).await;
            if version == target {
                return Ok(true);
            }
        }
        Ok(began.elapsed() >= REPLAY)
    }

    async fn take(&mut self, event: WatchEvent) {
        let position = self.position();
        match event {
            WatchEvent::Changed(object) => {
                position.version = version_of(&object);
                position.insert(&object);
                self.say(Change::Changed(object)).await;
            }
            WatchEvent::Deleted(object) => {
                position.version = version_of(&object);
                position.remove(&object);
                self.say(Change::Deleted(object)).await;
            }
            // A server's cache may be behind a list that went past it.
            WatchEvent::Bookmark(version) if !is_at_least(&position.version, &version) => position.version = version,
            WatchEvent::Bookmark(_) | WatchEvent::Throttled => {}
        }
    }

    fn position(&mut self) -> &mut Position {
        self.position.get_or_insert_default()
    }

    async fn answer(&mut self) {
        if self.owes_answer {
            self.owes_answer = false;
            self.say(Change::CaughtUp).await;
        }
    }

    async fn say(&self, change: Change) {
        // If nobody listens, the task is about to be ended.
        let _ = self.out.send(change).await;
    }
}

async fn next_event(events: &mut Events, length: Duration) -> Result<Option<WatchEvent>, Trouble> {
    let limit = length + LATE_BY.get();
    match timeout(limit, events.next()).await {
        Ok(event) => event.transpose(),
        Err(_) => Err(Trouble::Interrupted(format!("the watch stalled: nothing came for {limit:?}"))),
    }
}
