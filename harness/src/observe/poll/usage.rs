//! Reads the memory and the CPU time of a container in each selected pod.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::PollResult;
use super::growth::{Figure, Sample};
use super::targets::{container_name, name_of, running_ids, running_since, selected_pods};
use crate::cluster::{Cluster, ContainerUsage};
use crate::spec::UsageProbe;
use crate::verdict::{PollError, Reading};

/// The shortest time over which `usage.cpu` is averaged.
const MIN_CPU_INTERVAL: Duration = Duration::from_millis(500);

pub struct UsagePoller {
    probe: UsageProbe,
    /// The usage in the previous poll, by container ID.
    previous: HashMap<String, ContainerUsage>,
    polled_at: Option<Instant>,
}

impl UsagePoller {
    pub fn new(probe: UsageProbe) -> Self {
        Self { probe, previous: HashMap::new(), polled_at: None }
    }

    /// Like [`Self::totals`], but waits until there is an earlier reading, from which `cpu` follows.
    pub async fn samples(&mut self, cluster: &Cluster) -> PollResult<Vec<Sample>> {
        if self.polled_at.is_none() {
            self.totals(cluster).await?;
        }
        sleep_until(self.polled_at.unwrap_or_else(Instant::now) + MIN_CPU_INTERVAL).await;
        self.totals(cluster).await
    }

    pub async fn totals(&mut self, cluster: &Cluster) -> PollResult<Vec<Sample>> {
        let pods = selected_pods(&cluster.api, &self.probe.namespace, &self.probe.selector).await?;
        let mut current = HashMap::new();
        for node in cluster.running_nodes() {
            if pods.iter().any(|pod| pod["spec"]["nodeName"] == node.hostname) {
                current.extend(node.usage().await.map_err(|error| PollError::Unknown(error.to_string()))?.containers);
            }
        }
        let mut samples = Vec::new();
        for pod in &pods {
            let container = container_name(pod, self.probe.container.as_deref())?;
            let id = running_ids(pod, Some(container)).concat();
            samples.push(match current.get(&id) {
                Some(usage) => {
                    let started = running_since(pod, Some(container));
                    Sample { started, ..sample_of(name_of(pod), usage, self.previous.get(&id), id.clone()) }
                }
                None => {
                    let cause = format!("its container {container} is not running");
                    Sample {
                        reading: Reading::new(name_of(pod).into(), Err(cause)),
                        instance: id,
                        started: None,
                        figures: None,
                    }
                }
            });
        }
        (self.previous, self.polled_at) = (current, Some(Instant::now()));
        Ok(samples)
    }
}

fn sample_of(pod: &str, usage: &ContainerUsage, previous: Option<&ContainerUsage>, instance: String) -> Sample {
    let mut reading = Reading::new(pod.into(), Ok(json!({"memory": usage.memory_bytes})));
    match previous {
        Some(previous) => {
            let cores = (usage.cpu_seconds - previous.cpu_seconds) / (usage.read_at - previous.read_at);
            reading.fields.insert("cpu".into(), ((cores * 1000.0).round() / 1000.0).into());
        }
        None => reading.problem = Some("its container has only just started".into()),
    }
    let figures = vec![
        Figure { growth_field: "memoryGrowth", value: usage.memory_bytes as f64, starts_at_zero: false },
        Figure { growth_field: "cpuSeconds", value: usage.cpu_seconds, starts_at_zero: true },
    ];
    Sample { reading, instance, started: None, figures: Some(figures) }
}
