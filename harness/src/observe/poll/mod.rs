//! Polls what no watch reports: commands in pods, HTTP responses, metrics, resource usage, and the audit log.

mod exec;
mod growth;
mod http;
mod metric;
mod prometheus;
mod requests;
mod targets;
mod usage;

use std::sync::Arc;

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

pub use growth::{Baseline, baseline_key};
pub use http::HttpClient;
pub use prometheus::series_named;

use super::ClusterObserver;
use super::monitor::{SourceMessage, UpdateSource};
use crate::spec::{ExecProbe, Probe};
use crate::verdict::{CheckUpdate, PollError, Reading};
use growth::{Growth, Sample};

pub type PollResult<T> = Result<T, PollError>;

/// Where a check starts to count.
pub struct PollStart {
    pub instant: Instant,
    /// For a check with `since`: what its probe read at that step.
    pub baseline: Option<Baseline>,
}

enum Poller {
    Exec(ExecProbe),
    Http(Box<http::HttpClient>),
    Metric(Box<metric::MetricPoller>, Growth),
    Usage(usage::UsagePoller, Growth),
    Requests(Box<requests::RequestsPoller>),
}

impl Poller {
    fn new(probe: &Probe, start: PollStart) -> Self {
        match probe.clone() {
            Probe::Exec(probe) => Self::Exec(probe),
            Probe::Http(probe) => Self::Http(http::HttpClient::new(probe).into()),
            Probe::Metric(probe) => Self::Metric(metric::MetricPoller::new(probe).into(), Growth::new(start.baseline)),
            Probe::Usage(probe) => Self::Usage(usage::UsagePoller::new(probe), Growth::new(start.baseline)),
            Probe::Requests(probe) => Self::Requests(requests::RequestsPoller::new(probe).into()),
        }
    }

    /// `began` is where the check starts to count.
    async fn poll(&mut self, observer: &ClusterObserver, began: Instant) -> PollResult<Vec<Reading>> {
        let since = || async {
            let is_set = observer.clock.set(&observer.api).await;
            is_set.map_err(|error| targets::request_failed("read the cluster's time", &error))?;
            PollResult::Ok(observer.clock.at(began).unwrap_or_default())
        };
        match self {
            Self::Exec(probe) => exec::poll(&observer.api, probe).await,
            Self::Http(client) => client.poll(&observer.api).await,
            Self::Metric(poller, growth) => Ok(growth.add_to(poller.samples(&observer.api).await?, since().await?)),
            Self::Usage(poller, growth) => Ok(growth.add_to(poller.samples(&observer.cluster).await?, since().await?)),
            Self::Requests(poller) => Ok(vec![poller.poll(observer, since().await?).await?]),
        }
    }
}

/// Reads the figures from which a later check measures growth. `None` if the probe has no such figures.
pub async fn take_baseline(observer: &ClusterObserver, probe: &Probe) -> Option<Baseline> {
    let samples: PollResult<Vec<Sample>> = match probe.clone() {
        Probe::Metric(probe) => metric::MetricPoller::new(probe).samples(&observer.api).await,
        Probe::Usage(probe) => usage::UsagePoller::new(probe).totals(&observer.cluster).await,
        Probe::Exec(_) | Probe::Http(_) | Probe::Requests(_) => return None,
    };
    Some(samples.map_err(|error| format!("the poll at the `since` step failed: {}", error.message())))
}

/// Polls for the leaf `leaf` until the source is dropped. A barrier is answered with a poll that starts after it.
pub fn source(observer: Arc<ClusterObserver>, probe: &Probe, start: PollStart, leaf: usize) -> UpdateSource {
    let (requests, mut barriers) = mpsc::unbounded_channel();
    let (sender, messages) = mpsc::unbounded_channel();
    let began = start.instant;
    let (mut poller, period) = (Poller::new(probe, start), probe.period().0);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut is_barrier = false;
        loop {
            let readings = Box::pin(poller.poll(&observer, began)).await;
            // If the receiver is gone, this task is about to be aborted.
            let _ = sender.send(SourceMessage::Update(CheckUpdate::Polled(readings)));
            if is_barrier {
                let _ = sender.send(SourceMessage::CaughtUp);
            }
            is_barrier = tokio::select! {
                biased;
                Some(()) = barriers.recv() => true,
                () = sleep(period) => false,
            };
        }
    }));
    let messages = futures::stream::unfold((messages, task), |(mut messages, task)| async move {
        Some((messages.recv().await?, (messages, task)))
    });
    UpdateSource::new(vec![leaf], requests, messages.boxed())
}
