//! Keeps a check_state up to date from its sources, and raises the barriers that a window asks for.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Feed;
use crate::error::Result;
use crate::host::lock;
use crate::verdict::{Change, CheckState, News, Next, Window};

/// `recent`, `for` and `after` change with time alone.
const TICK: Duration = Duration::from_millis(100);

/// Shared, so that a run which is cut short can still show each check's last state.
pub type SharedCheckState = Arc<Mutex<CheckState>>;

pub enum Message {
    News(News),
    CaughtUp,
}

/// One sequence of news, for all the leaves that have to see it together.
pub struct Source {
    leaves: Vec<usize>,
    asks: mpsc::UnboundedSender<()>,
    messages: BoxStream<'static, Message>,
    /// It has not answered the open barrier.
    is_behind: bool,
    /// What takes its place if it selects more than the user may read.
    pub narrower: Option<Box<dyn FnOnce() -> Vec<Source> + Send>>,
}

impl Source {
    pub fn new(leaves: Vec<usize>, asks: mpsc::UnboundedSender<()>, messages: BoxStream<'static, Message>) -> Self {
        Self { leaves, asks, messages, is_behind: false, narrower: None }
    }

    /// `overhear` is shown each change on its way.
    pub fn of_feed(leaves: Vec<usize>, feed: Feed, overhear: impl Fn(&Change) + Send + 'static) -> Self {
        let asks = feed.asks.clone();
        let changes = futures::stream::unfold(feed, |mut feed| async move { Some((feed.next().await, feed)) });
        let messages = changes.inspect(overhear).map(|change| match change {
            Change::CaughtUp => Message::CaughtUp,
            change => Message::News(News::Objects(change)),
        });
        Self::new(leaves, asks, messages.boxed())
    }

    fn ask(&mut self) {
        self.is_behind = true;
        // A source that has ended has an error on its way.
        let _ = self.asks.send(());
    }
}

pub struct Monitor {
    pub check_state: SharedCheckState,
    sources: Vec<Source>,
    began: Instant,
    /// The source to hear first, so that a busy one cannot starve the others.
    turn: usize,
    /// They look for objects that its empty selections just miss.
    pub(super) searches: Vec<AbortOnDropHandle<()>>,
    /// Called once every check has had its first answer, unless that decides the window at once.
    on_wait: Option<Box<dyn FnOnce() + Send>>,
}

impl Monitor {
    pub(super) fn new(check_state: CheckState, sources: Vec<Source>) -> Self {
        Self {
            check_state: Arc::new(Mutex::new(check_state)),
            sources,
            began: Instant::now(),
            turn: 0,
            searches: Vec::new(),
            on_wait: None,
        }
    }

    pub fn on_wait(&mut self, call: impl FnOnce() + Send + 'static) {
        self.on_wait = Some(Box::new(call));
    }

    pub async fn run<W: Window>(&mut self, mut window: W) -> Result<W::Outcome> {
        loop {
            self.advance().await?;
            let next = window.look(&lock(&self.check_state), self.is_caught_up());
            let has_to_wait =
                matches!(next, Next::Wait) && self.is_caught_up() && lock(&self.check_state).has_started();
            if let Some(call) = self.on_wait.take_if(|_| has_to_wait) {
                call();
            }
            match next {
                Next::Wait => {}
                Next::Barrier => self.raise_barrier(),
                Next::Done(outcome) => return Ok(outcome),
            }
        }
    }

    pub(super) fn raise_barrier(&mut self) {
        for source in &mut self.sources {
            source.ask();
        }
    }

    pub(super) fn is_caught_up(&self) -> bool {
        !self.sources.iter().any(|source| source.is_behind)
    }

    /// Takes in one message, or returns after a tick. It loses nothing if it is cancelled.
    pub(super) async fn advance(&mut self) -> Result<()> {
        let heard = timeout(TICK, std::future::poll_fn(|context| self.poll(context))).await;
        let now = self.began.elapsed();
        let Ok((index, message)) = heard else {
            lock(&self.check_state).tick(now);
            return Ok(());
        };
        let source = &mut self.sources[index];
        match message {
            Message::CaughtUp => {
                source.is_behind = false;
                lock(&self.check_state).tick(now);
            }
            Message::News(News::Objects(Change::Forbidden(_))) if source.narrower.is_some() => self.narrow(index),
            Message::News(news) => lock(&self.check_state).take(&source.leaves, &news, now)?,
        }
        Ok(())
    }

    /// While a barrier is open, a source that has reached it waits there for the others.
    fn poll(&mut self, context: &mut Context) -> Poll<(usize, Message)> {
        let is_barrier_open = !self.is_caught_up();
        let count = self.sources.len();
        for index in (0..count).map(|offset| (self.turn + offset) % count) {
            let source = &mut self.sources[index];
            if is_barrier_open && !source.is_behind {
                continue;
            }
            if let Poll::Ready(Some(message)) = source.messages.poll_next_unpin(context) {
                self.turn = index + 1;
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
                source.ask();
            }
            self.sources.push(source);
        }
    }
}
