//! Shares a count that a background task keeps: matching log lines, or the times that a `watch` or a rule has fired.

use std::sync::Arc;

use futures::stream::StreamExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::monitor::{SourceMessage, UpdateSource};
use crate::spec::Count;
use crate::verdict::{CheckUpdate, MatchCount, UnknownReason};

/// Why a counter is asked to catch up.
#[derive(Clone, Copy, PartialEq)]
pub enum CatchUpReason {
    Check,
    /// A fault is about to stop the API server, so nothing can be missed until the server is back.
    Shutdown,
}

pub struct CatchUpRequest {
    pub reason: CatchUpReason,
    /// The task drops this once the count includes everything from before the request.
    pub _done: oneshot::Sender<()>,
}

/// The counting task's ends of the channels.
pub struct CounterSender {
    pub match_count: watch::Sender<MatchCount>,
    pub requests: mpsc::UnboundedReceiver<CatchUpRequest>,
}

pub struct Counter {
    pub match_count: watch::Receiver<MatchCount>,
    requests: mpsc::UnboundedSender<CatchUpRequest>,
    _task: Option<AbortOnDropHandle<()>>,
}

impl Counter {
    pub fn start<F: Future<Output = ()> + Send + 'static>(count: impl FnOnce(CounterSender) -> F) -> Arc<Self> {
        let initial =
            MatchCount { unknown_reason: Some(UnknownReason::NotYet("no answer yet".into())), ..Default::default() };
        let (publish, match_count) = watch::channel(initial);
        let (requests, receiver) = mpsc::unbounded_channel();
        let task = tokio::spawn(count(CounterSender { match_count: publish, requests: receiver }));
        Arc::new(Self { match_count, requests, _task: Some(AbortOnDropHandle::new(task)) })
    }

    /// Creates a counter for a task that the caller runs. If there is no such task, the counter stays at `count`.
    pub fn at(count: usize) -> (Arc<Self>, CounterSender) {
        let (publish, match_count) = watch::channel(MatchCount { count, ..Default::default() });
        let (requests, receiver) = mpsc::unbounded_channel();
        (
            Arc::new(Self { match_count, requests, _task: None }),
            CounterSender { match_count: publish, requests: receiver },
        )
    }

    pub async fn catch_up(&self, reason: CatchUpReason) {
        let (done, dropped) = oneshot::channel();
        // If the task has ended, it has already published its error.
        let _ = self.requests.send(CatchUpRequest { reason, _done: done });
        let _ = dropped.await;
    }

    /// A source of updates for `leaves`, which compare this counter with `counts`.
    pub fn source(self: &Arc<Self>, leaves: Vec<usize>, counts: &[Count]) -> UpdateSource {
        let (requests, receiver) = mpsc::unbounded_channel();
        let thresholds = thresholds(counts);
        let messages = CounterMessages {
            match_count: self.match_count.clone(),
            counter: self.clone(),
            requests: receiver,
            thresholds,
            last: None,
        };
        let batches =
            futures::stream::unfold(messages, |mut messages| async move { Some((messages.next().await, messages)) });
        UpdateSource::new(leaves, requests, batches.flat_map(futures::stream::iter).boxed())
    }
}

/// The counts at which one of `wanted` starts or stops being met, in ascending order.
fn thresholds(wanted: &[Count]) -> Vec<usize> {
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

/// Turns the values of a counter into messages for a monitor.
struct CounterMessages {
    counter: Arc<Counter>,
    match_count: watch::Receiver<MatchCount>,
    requests: mpsc::UnboundedReceiver<()>,
    /// The counts at which some leaf changes its truth.
    thresholds: Vec<usize>,
    /// The value that was sent last. `None` before the first message.
    last: Option<MatchCount>,
}

impl CounterMessages {
    async fn next(&mut self) -> Vec<SourceMessage> {
        let Some(last) = self.last.take() else {
            self.counter.catch_up(CatchUpReason::Check).await;
            return vec![update(self.read_matches())];
        };
        let is_requested = tokio::select! {
            biased;
            Some(()) = self.requests.recv() => true,
            Ok(()) = self.match_count.changed() => false,
            else => std::future::pending().await,
        };
        // Matches from the time when the count was unknown may not have been counted yet.
        let became_known = last.unknown_reason.is_some() && self.match_count.borrow().unknown_reason.is_none();
        if is_requested || became_known {
            self.counter.catch_up(CatchUpReason::Check).await;
        }
        let now = self.read_matches();
        let mut messages = Vec::new();
        // A burst passes through every count in between, and a window must see the counts that change a result.
        if last.unknown_reason.is_none() {
            for &count in &self.thresholds {
                if last.count < count && count < now.count {
                    messages.push(update(MatchCount { count, ..now.clone() }));
                }
            }
        }
        messages.push(update(now));
        if is_requested {
            messages.push(SourceMessage::CaughtUp);
        }
        messages
    }

    fn read_matches(&mut self) -> MatchCount {
        let match_count = self.match_count.borrow_and_update().clone();
        self.last = Some(match_count.clone());
        match_count
    }
}

fn update(match_count: MatchCount) -> SourceMessage {
    SourceMessage::Update(CheckUpdate::Count(match_count))
}
