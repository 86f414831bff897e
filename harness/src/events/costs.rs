//! Defines what a measured period cost: CPU, memory and API latency. A figure that could not be read is `None`.

use serde::{Deserialize, Serialize};

/// Every list here, and in each container, has one entry for each sample.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    /// The time since the measurement began.
    pub seconds: Vec<f64>,
    /// How many subjects had reached the last stage.
    pub subjects: Vec<usize>,
    /// The disk space of etcd's database.
    pub etcd_bytes: Vec<Option<u64>>,
    pub containers: Vec<ContainerResources>,
}

/// One container of a workload, added up over its replicas, or one process of the control plane.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerResources {
    /// Such as `Deployment shop/cart: server` or `kube-apiserver`.
    pub name: String,
    pub control_plane: bool,
    /// The working set. `None` while the container is not running.
    pub memory_bytes: Vec<Option<u64>>,
    /// The CPU time since the measurement began.
    pub cpu_seconds: Vec<Option<f64>>,
    pub peak_memory_bytes: Option<u64>,
    /// The highest average between two samples.
    pub peak_cpu_cores: Option<f64>,
    pub total_cpu_seconds: Option<f64>,
    pub restarts: Option<u64>,
    pub oom_kills: Option<u64>,
    /// Why its real peak and CPU time may be higher than these figures.
    pub incomplete: Option<String>,
}

impl ContainerResources {
    /// The peak, less the memory at the start. A container that started later had none.
    pub(crate) fn memory_growth_bytes(&self) -> Option<u64> {
        let at_start = self.memory_bytes.first()?.unwrap_or(0);
        Some(self.peak_memory_bytes?.saturating_sub(at_start))
    }
}

/// All times are in seconds.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    /// The most frequent first.
    pub requests: Option<Vec<RequestLatency>>,
    /// The p99 of all requests in each interval of the measurement.
    pub p99_series: Vec<Option<f64>>,
    pub priority_levels: Option<Vec<PriorityLevelWait>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct RequestLatency {
    pub verb: String,
    pub resource: String,
    pub count: usize,
    pub p50: f64,
    pub p99: f64,
}

/// How long the requests of one level of API Priority and Fairness waited in its queues, added up.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PriorityLevelWait {
    pub name: String,
    pub requests: u64,
    pub wait_seconds: f64,
}

/// How fast the machine of a cluster's control plane is. None of these figures depends on the system under test.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineSpeed {
    pub cores: u32,
    /// The CPU time of a fixed loop.
    pub loop_seconds: f64,
    /// The share of the CPU time that the hypervisor gave to other guests.
    pub steal: f64,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct MissingFigure {
    pub figure: String,
    pub cause: String,
}

impl MissingFigure {
    pub(crate) fn new(figure: impl Into<String>, cause: impl std::fmt::Display) -> Self {
        Self { figure: figure.into(), cause: cause.to_string() }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Profile {
    /// A pod's name, or `kube-apiserver`.
    pub program: String,
    pub kind: ProfileKind,
    /// The stage that had ended, or `None` at the end of the measurement.
    pub stage: Option<String>,
    /// When the profile was requested.
    pub seconds: f64,
    /// Relative to the run's directory.
    pub file: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProfileKind {
    Cpu,
    Heap,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct BudgetResult {
    pub status: BudgetStatus,
    /// Names the figure, its value and the limit.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BudgetStatus {
    Met,
    Exceeded,
    Unknown,
}

/// What a figure counts, which decides how it is printed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Bytes,
    Seconds,
    Count,
}

impl Unit {
    pub fn format(self, value: f64) -> String {
        const KIB: f64 = 1024.0;
        match self {
            Self::Bytes if value >= KIB * KIB => format!("{:.1} MiB", value / KIB / KIB),
            Self::Bytes => format!("{:.1} KiB", value / KIB),
            Self::Seconds if value >= 1.0 => format!("{value:.1}s"),
            Self::Seconds => format!("{:.1}ms", value * 1000.0),
            Self::Count => format!("{}", (value * 100.0).round() / 100.0),
        }
    }
}
