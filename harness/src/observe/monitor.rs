//! Keeps a [`CheckState`] up to date from its sources, and carries out the barriers that a window requests.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Watcher;
use crate::error::Result;
use crate::host::lock;
use crate::verdict::{Change, CheckState, CheckUpdate, Window, WindowAction};

/// How often checks are evaluated without an update, because `recent`, `for` and `after` change as time passes.
const TICK: Duration = Duration::from_millis(100);

/// Shared, so that an interrupted run can still show the last state of each check.
pub type SharedCheckState = Arc<Mutex<CheckState>>;

pub enum SourceMessage {
    Update(CheckUpdate),
    CaughtUp,
}

/// One ordered stream of updates, for all the leaves that have to receive them together.
pub struct UpdateSource {
    leaves: Vec<usize>,
    requests: mpsc::UnboundedSender<()>,
    messages: BoxStream<'static, SourceMessage>,
    /// The source has not reached the pending barrier.
    is_behind: bool,
    /// Creates the sources that replace this one if it selects more than the user is allowed to read.
    pub narrower: Option<Box<dyn FnOnce() -> Vec<UpdateSource> + Send>>,
}

impl UpdateSource {
    pub fn new(
        leaves: Vec<usize>,
        requests: mpsc::UnboundedSender<()>,
        messages: BoxStream<'static, SourceMessage>,
    ) -> Self {
        Self { leaves, requests, messages, is_behind: false, narrower: None }
    }

    /// `inspect` is called with each change before the leaves receive it.
    pub fn from_watcher(leaves: Vec<usize>, watcher: Watcher, inspect: impl Fn(&Change) + Send + 'static) -> Self {
        let requests = watcher.requests.clone();
        let changes =
            futures::stream::unfold(watcher, |mut watcher| async move { Some((watcher.next().await, watcher)) });
        let messages = changes.inspect(inspect).map(|change| match change {
            Change::CaughtUp => SourceMessage::CaughtUp,
            change => SourceMessage::Update(CheckUpdate::Objects(change)),
        });
        Self::new(leaves, requests, messages.boxed())
    }

    fn request_catch_up(&mut self) {
        self.is_behind = true;
        // If the source has ended, its error is already queued.
        let _ = self.requests.send(());
    }
}

pub struct Monitor {
    pub check_state: SharedCheckState,
    sources: Vec<UpdateSource>,
    began: Instant,
    /// The index of the source to poll first. It rotates, so that a busy source cannot starve the others.
    next_source: usize,
    /// The tasks that search for objects which an empty selection narrowly misses.
    pub(super) searches: Vec<AbortOnDropHandle<()>>,
    /// Called once every check has had its first response, unless those responses already decide the window.
    on_wait: Option<Box<dyn FnOnce() + Send>>,
}

impl Monitor {
    pub(super) fn new(check_state: CheckState, sources: Vec<UpdateSource>) -> Self {
        Self {
            check_state: Arc::new(Mutex::new(check_state)),
            sources,
            began: Instant::now(),
            next_source: 0,
            searches: Vec::new(),
            on_wait: None,
        }
    }

    pub fn on_wait(&mut self, call: impl FnOnce() + Send + 'static) {
        self.on_wait = Some(Box::new(call));
    }

    pub async fn run<W: Window>(&mut self, mut window: W) -> Result<W::Outcome> {
        lock(&self.check_state).ends_when = window.ends_when();
        loop {
            self.advance().await?;
            let next = window.evaluate(&lock(&self.check_state), self.is_caught_up());
            let has_to_wait =
                matches!(next, WindowAction::Wait) && self.is_caught_up() && lock(&self.check_state).has_started();
            if let Some(call) = self.on_wait.take_if(|_| has_to_wait) {
                call();
            }
            match next {
                WindowAction::Wait => {}
                WindowAction::Barrier => self.raise_barrier(),
                WindowAction::Done(outcome) => return Ok(outcome),
            }
        }
    }

    pub(super) fn raise_barrier(&mut self) {
        for source in &mut self.sources {
            source.request_catch_up();
        }
    }

    pub(super) fn is_caught_up(&self) -> bool {
        !self.sources.iter().any(|source| source.is_behind)
    }

    /// Applies one message, or returns after a tick. It is safe to cancel.
    pub(super) async fn advance(&mut self) -> Result<()> {
        let received = timeout(TICK, std::future::poll_fn(|context| self.poll(context))).await;
        let now = self.began.elapsed();
        let Ok((index, message)) = received else {
            return lock(&self.check_state).tick(now);
        };
        let source = &mut self.sources[index];
        match message {
            SourceMessage::CaughtUp => {
                source.is_behind = false;
                lock(&self.check_state).tick(now)?;
            }
            SourceMessage::Update(CheckUpdate::Objects(Change::Forbidden(_))) if source.narrower.is_some() => {
                self.narrow(index)
            }
            SourceMessage::Update(update) => lock(&self.check_state).apply(&source.leaves, &update, now)?,
        }
        Ok(())
    }

    /// While a barrier is pending, a source that has reached it is not polled until the others have too.
    fn poll(&mut self, context: &mut Context) -> Poll<(usize, SourceMessage)> {
        let is_barrier_open = !self.is_caught_up();
        let count = self.sources.len();
        for index in (0..count).map(|offset| (self.next_source + offset) % count) {
            let source = &mut self.sources[index];
            if is_barrier_open && !source.is_behind {
                continue;
            }
            if let Poll::Ready(Some(message)) = source.messages.poll_next_unpin(context) {
                self.next_source = index + 1;
                return Poll::Ready((index, message));
            }
        }
        Poll::Pending
    }

    fn narrow(&mut self, index: usize) {
        let wide = self.sources.remove(index);
        let Some(narrower) = wide.narrower else { return };
        for mut source in narrower() {
            if wide.is_behind {
                source.request_catch_up();
            }
            self.sources.push(source);
        }
    }
}
