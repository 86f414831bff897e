//! A count that a task keeps in the background: of a log's lines, or of the times that a `watch` or a rule has fired.

use std::sync::Arc;

use futures::stream::StreamExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::monitor::{Message, Source};
use crate::spec::Count;
use crate::verdict::{MatchCount, News, UnknownReason};

/// Why a counter is asked to catch up.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Check,
    /// A fault is about to take the API server down, so nothing goes unseen until it is back.
    Shutdown,
}

pub struct CatchUpRequest {
    pub occasion: Occasion,
    /// Dropped once the tally has all that had happened at the time of asking.
    pub _done: oneshot::Sender<()>,
}

/// The counting task's ends.
pub struct CounterSender {
    pub tally: watch::Sender<MatchCount>,
    pub asks: mpsc::UnboundedReceiver<CatchUpRequest>,
}

pub struct Counter {
    pub tally: watch::Receiver<MatchCount>,
    asks: mpsc::UnboundedSender<CatchUpRequest>,
    _task: Option<AbortOnDropHandle<()>>,
}

impl Counter {
    pub fn start<F: Future<Output = ()> + Send + 'static>(count: impl FnOnce(CounterSender) -> F) -> Arc<Self> {
        let unanswered =
            MatchCount { doubt: Some(UnknownReason::NotYet("no answer yet".into())), ..Default::default() };
        let (publish, tally) = watch::channel(unanswered);
        let (asks, asked) = mpsc::unbounded_channel();
        let task = tokio::spawn(count(CounterSender { tally: publish, asks: asked }));
        Arc::new(Self { tally, asks, _task: Some(AbortOnDropHandle::new(task)) })
    }

    /// For a task that the caller keeps. Without one, it stays at `count`.
    pub fn at(count: usize) -> (Arc<Self>, CounterSender) {
        let (publish, tally) = watch::channel(MatchCount { count, ..Default::default() });
        let (asks, asked) = mpsc::unbounded_channel();
        (Arc::new(Self { tally, asks, _task: None }), CounterSender { tally: publish, asks: asked })
    }

    pub async fn catch_up(&self, occasion: Occasion) {
        let (done, dropped) = oneshot::channel();
        // A task that has ended has left its error in the tally.
        let _ = self.asks.send(CatchUpRequest { occasion, _done: done });
        let _ = dropped.await;
    }

    /// For the leaves that want these `counts` of it.
    pub fn source(self: &Arc<Self>, leaves: Vec<usize>, counts: &[Count]) -> Source {
        let (asks, asked) = mpsc::unbounded_channel();
        let turning_points = turning_points(counts);
        let relay = Relay { tally: self.tally.clone(), counter: self.clone(), asked, turning_points, last: None };
        let batches = futures::stream::unfold(relay, |mut relay| async move { Some((relay.next().await, relay)) });
        Source::new(leaves, asks, batches.flat_map(futures::stream::iter).boxed())
    }
}

/// In rising order, the counts at which one of `wanted` begins or ceases to be met.
fn turning_points(wanted: &[Count]) -> Vec<usize> {
    let mut points = Vec::new();
    for count in wanted {
        points.push(count.min);
        if let Some(max) = count.max {
            points.push(max.saturating_add(1));
        }
    }
    points.sort_unstable();
    points
}

/// Turns a counter's tallies into a monitor's messages.
struct Relay {
    counter: Arc<Counter>,
    tally: watch::Receiver<MatchCount>,
    asked: mpsc::UnboundedReceiver<()>,
    /// The counts at which some leaf changes its truth.
    turning_points: Vec<usize>,
    /// The tally that was passed on last. `None` before the first.
    last: Option<MatchCount>,
}

impl Relay {
    async fn next(&mut self) -> Vec<Message> {
        let Some(last) = self.last.take() else {
            self.counter.catch_up(Occasion::Check).await;
            return vec![news(self.read_tally())];
        };
        let is_asked = tokio::select! {
            biased;
            Some(()) = self.asked.recv() => true,
            Ok(()) = self.tally.changed() => false,
            else => std::future::pending().await,
        };
        // What a doubt has held back may not have been counted yet.
        let is_cleared = last.doubt.is_some() && self.tally.borrow().doubt.is_none();
        if is_asked || is_cleared {
            self.counter.catch_up(Occasion::Check).await;
        }
        let now = self.read_tally();
        let mut messages = Vec::new();
        // A burst goes through every count on its way, and a window must see those that matter.
        if last.doubt.is_none() {
            for &count in &self.turning_points {
                if last.count < count && count < now.count {
                    messages.push(news(MatchCount { count, ..now.clone() }));
                }
            }
        }
        messages.push(news(now));
        if is_asked {
            messages.push(Message::CaughtUp);
        }
        messages
    }

    fn read_tally(&mut self) -> MatchCount {
        let tally = self.tally.borrow_and_update().clone();
        self.last = Some(tally.clone());
        tally
    }
}

fn news(tally: MatchCount) -> Message {
    Message::News(News::Count(tally))
}
