//! Describes what an action reads and changes. The planner, the executor, checkpoints and `--reuse` all rely on it.

use serde_json::Value;

use super::RemoteChart;
use crate::cluster::faults::Fault;
use crate::host_inputs::HostInputs;
use crate::runtime::ReadTarget;
use crate::spec::{Capability, Check, KubernetesVersion, NodeTarget};

/// [`Effects::new`] takes the three answers that have no safe default. The other fields start empty.
pub struct Effects {
    pub role: Role,
    pub changes: Changes,
    /// Whether the step gives the controllers time to act. A check always does, and need not set this.
    pub waits: Waits,
    pub skip: Skip,

    /// The clusters that the step acts on or reads. The images that it names are loaded into the first.
    pub clusters: Vec<String>,
    /// What each of those clusters has to support.
    pub capability: Option<Capability>,
    /// Whether the step makes no sense in an API-only cluster. Unlike [`Capability::Pods`], this allows existing ones.
    pub needs_pods: bool,
    /// The nodes that the step names. The planner checks that they exist.
    pub nodes: Vec<NodeTarget>,
    pub checks: Vec<Check>,
    /// What the step names in its first cluster. In an existing cluster, the run may read only these for its evidence.
    pub targets: Vec<ReadTarget>,
    /// The files, programs and environment variables of this machine that the step reads.
    pub host: HostInputs,
    /// The programs that have to be on PATH before any cluster boots.
    pub programs: Vec<&'static str>,
    /// The chart that the step downloads, if it is known before the run.
    pub chart: Option<RemoteChart>,

    /// Values that the step sends to a cluster or a program. Secrets in them are redacted from all output.
    pub sent: Vec<Value>,
    /// What the step puts into a cluster that its body does not show, such as the objects in a file. For a check,
    /// this is a command or a request that may write.
    pub installed: Vec<Value>,
    /// Changes to a cluster as a whole. The planner follows them to reject steps in an impossible order.
    pub cluster_changes: Vec<ClusterChange>,
    /// The name of the param that the step saves.
    pub saves: Option<String>,
    /// The name under which a `seen` check can read what the step starts.
    pub watch: Option<WatchName>,
    /// Whether the step takes timings, which other work on this machine would disturb.
    pub is_timed: bool,
    /// Whether what the step saves or changes may no longer hold once a rewind has replaced the pods.
    pub is_lost_with_pods: bool,
}

/// What it means if a step fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It prepares or records something, and its failure shows no bug.
    Support,
    /// A fault or its inverse. A `parallel` never cancels it halfway.
    Fault,
    /// It does what a user of the system would do, so its failure can be a symptom.
    Operation,
    /// It exists to test what the clusters do.
    Check,
    /// A check whose verdict is part of the run's verdict.
    Judge,
}

/// What a step changes for the steps after it, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Changes {
    #[default]
    Nothing,
    /// Only what the run remembers: a saved value, or a watch.
    RunState,
    Clusters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waits {
    No,
    /// For example, the step runs a program, which may wait.
    Maybe,
    Yes,
}

/// Whether a run that starts from a checkpoint or on kept clusters may skip a step. Each `reason` tells the user what to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    /// All that the step leaves is in the clusters or in a saved value.
    Allowed,
    /// The step leaves background work. The later run calls `run` again to restart that work.
    WithRestart,
    /// A checkpoint cannot hold what the step leaves. On kept clusters, `run` is called again if `restart` is set.
    NotByCheckpoint { restart: bool, reason: &'static str },
    /// Not all of the step's inputs are known, so a later run cannot tell whether they have changed.
    Never { reason: &'static str },
}

pub enum ClusterChange {
    Inject(Fault),
    Lift(Fault),
    /// Holds the rule's name. The cluster is that of the `inject` step.
    LiftRule(String),
    Backup {
        cluster: String,
        name: String,
    },
    RestoreBackup {
        cluster: String,
        name: String,
    },
    Upgrade {
        cluster: String,
        to: KubernetesVersion,
    },
}

pub struct WatchName {
    pub name: String,
    /// Whether it is a mistake if no `seen` check reads it.
    pub must_be_read: bool,
}

impl Effects {
    pub fn new(role: Role, changes: Changes, skip: Skip) -> Self {
        Self {
            role,
            changes,
            waits: Waits::No,
            skip,
            clusters: Vec::new(),
            capability: None,
            needs_pods: false,
            nodes: Vec::new(),
            checks: Vec::new(),
            targets: Vec::new(),
            host: HostInputs::default(),
            programs: Vec::new(),
            chart: None,
            sent: Vec::new(),
            installed: Vec::new(),
            cluster_changes: Vec::new(),
            saves: None,
            watch: None,
            is_timed: false,
            is_lost_with_pods: false,
        }
    }

    /// The effects of a fault, or its inverse, that leaves no background work.
    pub fn fault(cluster_changes: Vec<ClusterChange>) -> Self {
        let fault = Self::new(Role::Fault, Changes::Clusters, Skip::Allowed);
        Self { capability: Some(Capability::Faults), cluster_changes, ..fault }
    }

    pub fn on<S: Into<String>>(mut self, clusters: impl IntoIterator<Item = S>) -> Self {
        self.clusters.extend(clusters.into_iter().map(Into::into));
        self
    }

    /// Adds `checks`, and the clusters that they read.
    pub fn checking<'a>(mut self, checks: impl IntoIterator<Item = &'a Check>) -> Self {
        for check in checks {
            self = self.on(check.clusters());
            self.checks.push(check.clone());
            for probe in check.leaves().into_iter().filter_map(Check::probe).filter(|probe| probe.may_write()) {
                self.installed.push(probe.sent());
                self.is_lost_with_pods = true;
                if self.skip == Skip::Allowed {
                    let reason =
                        "this check may change a pod, and a restored pod restarts; put the checkpoint before it";
                    self.skip = Skip::NotByCheckpoint { restart: false, reason };
                }
            }
        }
        self
    }
}

impl Role {
    /// The role of a write. One that the server has to refuse is a check.
    pub fn of_write(must_be_refused: bool) -> Self {
        if must_be_refused { Self::Check } else { Self::Operation }
    }

    /// An `attempt` needs at least one step that can show a bug.
    pub fn can_show_a_bug(self) -> bool {
        matches!(self, Self::Operation | Self::Check | Self::Judge)
    }

    pub fn is_check(self) -> bool {
        matches!(self, Self::Check | Self::Judge)
    }
}

impl Skip {
    /// Whether a run that skips the step still calls its `run`.
    pub fn restarts(self) -> bool {
        matches!(self, Self::WithRestart | Self::NotByCheckpoint { restart: true, .. })
    }
}
