//! Samples the CPU time and memory of a cluster's containers while a measurement runs.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use tokio::time::{sleep, timeout};

use super::StageArrivals;
use super::containers::ContainerIndex;
use crate::cluster::api::Resource;
use crate::cluster::{Cluster, NodeUsage, UsageReader};
use crate::error::{Context, Error, Result};
use crate::json::take_items;
use crate::spec::Capability;
use crate::time_limits::Limit;

/// The pause is a share of the time so far. A short measurement then has enough samples, and a long one stays small.
const PAUSE_SHARE: f64 = 1.0 / 30.0;
const MIN_PAUSE_SECONDS: f64 = 1.0;
const MAX_PAUSE_SECONDS: f64 = 60.0;
const READ_TIMEOUT: Limit = Limit::seconds(30);

pub struct Sample {
    pub seconds: f64,
    /// How many subjects had reached the last stage.
    pub subjects: usize,
    pub usage: Result<NodeUsage>,
}

pub struct Samples {
    pub samples: Vec<Sample>,
    pub index: ContainerIndex,
    /// Why the index may lack a container or a restart.
    pub index_error: Option<Error>,
}

pub struct Sampler {
    cluster: Arc<Cluster>,
    arrivals: Arc<StageArrivals>,
    usage: UsageReader,
    taken: Samples,
    running_ids: HashSet<String>,
    /// How many of the next samples list the pods too.
    lists_due: u8,
}

impl Sampler {
    /// Takes the first sample.
    pub async fn start(cluster: Arc<Cluster>, arrivals: Arc<StageArrivals>) -> Self {
        let taken = Samples { samples: Vec::new(), index: ContainerIndex::default(), index_error: None };
        let mut sampler =
            Self { cluster, arrivals, usage: UsageReader::default(), taken, running_ids: HashSet::new(), lists_due: 0 };
        sampler.sample().await;
        sampler.taken.index_error = sampler.list_pods().await.err();
        sampler
    }

    pub async fn sample_until_ended(mut self) -> Samples {
        loop {
            let pause = (self.arrivals.elapsed() * PAUSE_SHARE).clamp(MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS);
            let has_ended =
                self.arrivals.ended.run_until_cancelled(sleep(Duration::from_secs_f64(pause))).await.is_none();
            self.sample().await;
            if has_ended {
                let last_error = self.list_pods().await.err();
                for usage in self.taken.samples.iter().filter_map(|sample| sample.usage.as_ref().ok()) {
                    self.taken.index.add_running(usage);
                }
                return Samples { index_error: self.taken.index_error.or(last_error), ..self.taken };
            }
            // After an error, the list stays due.
            if self.lists_due > 0 && self.list_pods().await.is_ok() {
                self.lists_due -= 1;
            }
        }
    }

    async fn sample(&mut self) {
        let (seconds, subjects) = (self.arrivals.elapsed(), self.arrivals.finished());
        let usage = in_time(self.usage.read(&self.cluster)).await;
        if let Ok(usage) = &usage {
            let running_ids: HashSet<String> = usage.containers.keys().cloned().collect();
            if running_ids != self.running_ids {
                // A pod's status shows a new container a moment late.
                (self.running_ids, self.lists_due) = (running_ids, 2);
            }
        }
        self.taken.samples.push(Sample { seconds, subjects, usage });
    }

    async fn list_pods(&mut self) -> Result<()> {
        if self.cluster.has(Capability::Pods) {
            let pods = self.cluster.api.objects(&Resource::built_in::<Pod>(true), None);
            let list = async { pods.list(&ListParams::default()).await.inconclusive("cannot list the pods") };
            self.taken.index.add(&take_items(&mut in_time(list).await?));
        }
        Ok(())
    }
}

/// A paused node never answers.
pub async fn in_time<T>(read: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = |_| Err(Error::inconclusive(format!("there was no answer within {READ_TIMEOUT}")));
    timeout(READ_TIMEOUT.get(), read).await.unwrap_or_else(timed_out)
}
