//! Records when each subject of a running measurement reaches each stage.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::sampler::in_time;
use super::summary;
use crate::events::Measurement;
use crate::host::lock;

pub struct StageArrivals {
    pub(super) stages: Vec<String>,
    began: Instant,
    /// The start as wall-clock time, for comparison with the audit log.
    pub(super) began_at: Timestamp,
    /// For each stage, the arrival time of each subject in seconds from the start.
    times: watch::Sender<Vec<HashMap<String, f64>>>,
    notes: Mutex<BTreeSet<String>>,
    /// The tasks that record arrivals. Once `closing` is cancelled, each catches up with the cluster and ends.
    pub recorders: TaskTracker,
    pub closing: CancellationToken,
    pub(super) ended: CancellationToken,
}

impl StageArrivals {
    pub fn new(stages: Vec<String>) -> Arc<Self> {
        Arc::new(Self {
            times: watch::Sender::new(vec![HashMap::new(); stages.len()]),
            stages,
            began: Instant::now(),
            began_at: Timestamp::now(),
            notes: Mutex::default(),
            recorders: TaskTracker::new(),
            closing: CancellationToken::new(),
            ended: CancellationToken::new(),
        })
    }

    pub fn elapsed(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    /// Only a subject's first arrival counts.
    pub fn record(&self, stage: usize, subject: String, at: f64) {
        self.times.send_modify(|times| {
            times[stage].entry(subject).or_insert(at);
        });
    }

    pub fn note(&self, note: String) {
        lock(&self.notes).insert(note);
    }

    /// How many subjects have reached the last stage.
    pub(super) fn finished(&self) -> usize {
        self.times.borrow().last().map_or(0, HashMap::len)
    }

    /// Waits until `count` subjects have reached `stage`. Returns `None` if the measurement ends first.
    pub(super) async fn wait_for(&self, stage: usize, count: usize) -> Option<()> {
        let mut times = self.times.subscribe();
        tokio::select! {
            biased;
            reached = times.wait_for(|times| times[stage].len() >= count) => reached.ok().map(drop),
            () = self.ended.cancelled() => None,
        }
    }

    /// Ends the measurement, and summarizes its stages.
    pub(super) async fn end(&self) -> Measurement {
        // The last step may have seen an arrival that the stages' own watches have not delivered yet.
        self.closing.cancel();
        self.recorders.close();
        if let Err(cause) = in_time(self.recorders.wait().map(Ok)).await {
            self.note(format!("the last arrivals may be missing, because {cause}"));
        }
        self.ended.cancel();
        let names: Vec<&str> = self.stages.iter().map(String::as_str).collect();
        let notes = lock(&self.notes).iter().cloned().collect();
        Measurement { notes, ..summary::summarize(&names, &self.times.borrow(), self.elapsed()) }
    }
}
