//! Names the figures that `compare` and `trend` follow from night to night.

use std::fmt;

use crate::events::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FigureKind {
    Run,
    StageP50,
    StageP95,
    Unfinished,
    Requests,
    PeakMemory,
    CpuTime,
    Restarts,
    OomKills,
    EtcdSize,
    LatencyP99,
    QueueWait,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Figure {
    pub kind: FigureKind,
    /// Empty for the run's duration.
    pub measurement: String,
    /// A stage, a client, a container, a kind of request or a priority level. `None` for a figure of the whole
    /// measurement, such as a sum, which also counts the clients and containers that earlier nights did not have.
    pub item: Option<String>,
}

impl FigureKind {
    pub fn unit(self) -> Unit {
        match self {
            Self::Run | Self::StageP50 | Self::StageP95 | Self::CpuTime | Self::LatencyP99 | Self::QueueWait => {
                Unit::Seconds
            }
            Self::Unfinished | Self::Requests | Self::Restarts | Self::OomKills => Unit::Count,
            Self::PeakMemory | Self::EtcdSize => Unit::Bytes,
        }
    }
}

impl Figure {
    /// What the figure belongs to, such as `join/manager`.
    pub fn owner(&self) -> String {
        let item = match (&self.item, self.kind) {
            (Some(item), _) => item,
            (None, FigureKind::Run | FigureKind::Unfinished | FigureKind::EtcdSize) => return self.measurement.clone(),
            (None, FigureKind::Requests) => "all clients",
            (None, _) => "all pods",
        };
        format!("{}/{item}", self.measurement)
    }

    /// Whether this is a sum that includes `part`. If both have changed, the part says more.
    pub fn includes(&self, part: &Self) -> bool {
        self.item.is_none() && part.item.is_some() && (self.kind, &self.measurement) == (part.kind, &part.measurement)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = match self.kind {
            FigureKind::Run => return out.write_str("the run"),
            FigureKind::StageP50 => "p50",
            FigureKind::StageP95 => "p95",
            FigureKind::Unfinished => "unfinished subjects",
            FigureKind::Requests => "requests",
            FigureKind::PeakMemory => "peak memory",
            FigureKind::CpuTime => "CPU time",
            FigureKind::Restarts => "restarts",
            FigureKind::OomKills => "OOM kills",
            FigureKind::EtcdSize => "etcd's size",
            FigureKind::LatencyP99 => "p99 latency",
            FigureKind::QueueWait => "mean wait in the priority level",
        };
        write!(out, "{name} of {}", self.owner())
    }
}
