//! Puts running clusters back to an earlier state, without a boot.
//!
//! etcd keeps its history, so recording a state takes only its revision. A rewind freezes every controller, writes the
//! difference straight to etcd, and replaces the pods. That bypasses finalizers and webhooks, and keeps UIDs.

mod etcd;
mod pods;
mod verify;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::{ListParams, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::api::Resource;
use super::faults::Faults;
use super::health::NodeComponent;
use super::snapshot::leases;
use super::waiting::until;
use super::{Cluster, Environment, Power};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::text;
use crate::spec::Capability;
use crate::time_limits::{Limit, scaled};
use etcd::{ChangedKey, Etcd};
use pods::PodReplacement;

const READY_TIMEOUT: Limit = Limit::seconds(60);
const QUIET_TIME: Duration = Duration::from_millis(300);
/// How long an object may differ from the record while the restarted controllers catch up.
const DIFFERENCE_TIMEOUT: Limit = Limit::seconds(15);
/// Pods are replaced separately, and the rest belongs to processes that keep running.
const NOT_REWOUND: [&str; 4] = [
    "/registry/pods/",
    "/registry/masterleases/",
    "/registry/leases/kube-node-lease/",
    "/registry/leases/kube-system/apiserver-",
];

/// The state of all clusters at one moment.
#[derive(Clone, Deserialize, Serialize)]
pub struct RecordedState {
    time: Timestamp,
    clusters: BTreeMap<String, RecordedCluster>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct RecordedCluster {
    revision: u64,
    /// See [`Cluster::epoch`].
    epoch: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum CannotRewind {
    #[error("cluster {0} has been destroyed or upgraded since that step, or one of its CAs was rotated")]
    Replaced(String),
    #[error("pod {0} can write to a hostPath or a persistent volume, whose files are not rewound")]
    NodeFiles(String),
    #[error("pod {pod} on {cluster} did not become ready again within {READY_TIMEOUT}")]
    NotReady { cluster: String, pod: String },
    #[error(
        "{cluster} differs from the recorded state: {difference}. If its controllers were still busy then, add a `settle` \
         before that step"
    )]
    Differs { cluster: String, difference: String },
    #[error(transparent)]
    Failed(#[from] Error),
}

impl Environment {
    /// `None` while a fault is active or a cluster does not answer, and if a cluster does not belong to the run.
    pub async fn record_state(&self) -> Option<RecordedState> {
        if self.active_faults() != Faults::default() || !self.clusters().all(|one| one.has(Capability::Snapshots)) {
            return None;
        }
        let records: Vec<_> = self.clusters().map(|cluster| record(cluster)).collect();
        let clusters = futures::future::join_all(records).await.into_iter().collect::<Option<_>>()?;
        Some(RecordedState { time: Timestamp::now(), clusters })
    }

    /// Lifts every fault, and puts the clusters back to `state`. `later` has the states that were recorded after it.
    /// After an error, the clusters are in no defined state.
    pub async fn rewind(&self, state: &RecordedState, later: &[&RecordedState]) -> Result<(), CannotRewind> {
        let mut plans = Vec::new();
        for cluster in self.clusters() {
            let is_same = |recorded: &&RecordedCluster| {
                recorded.epoch == cluster.epoch.load(Ordering::Relaxed) && cluster.nodes()[0].power() != Power::Absent
            };
            let recorded = state.clusters.get(&cluster.name).filter(is_same);
            let revision = recorded.ok_or_else(|| CannotRewind::Replaced(cluster.name.clone()))?.revision;
            let later = later.iter().filter_map(|state| Some(state.clusters.get(&cluster.name)?.revision)).collect();
            plans.push((cluster, revision, later));
        }
        self.lift_all_faults().await?;
        try_join_all(Vec::from_iter(plans.iter().map(|(cluster, revision, _)| let_pods_start(cluster, *revision))))
            .await?;
        // Each phase ends on all clusters before the next begins, because an agent in one cluster writes to another.
        let freezes: Vec<_> =
            plans.into_iter().map(|(cluster, revision, later)| Rewind::freeze(cluster, revision, later)).collect();
        let mut rewinds = try_join_all(freezes).await?;
        try_join_all(Vec::from_iter(rewinds.iter_mut().map(|rewind| rewind.restore_objects(state.time)))).await?;
        try_join_all(Vec::from_iter(rewinds.iter().map(Rewind::replace_pods))).await?;
        try_join_all(Vec::from_iter(rewinds.iter_mut().map(Rewind::undo_late_writes))).await?;
        try_join_all(Vec::from_iter(rewinds.iter().map(Rewind::resume))).await?;
        self.save()?;
        try_join_all(Vec::from_iter(rewinds.iter().map(Rewind::verify))).await?;
        Ok(())
    }

    async fn lift_all_faults(&self) -> Result<()> {
        loop {
            // A fault inside a node can be lifted only once the node is running.
            let active = self.active_faults();
            let liftable = active.iter().filter(|fault| active.why_not_lift(fault).is_none());
            let Some(fault) = liftable.max_by_key(|fault| (fault.takes_control_plane_down(), fault.takes_node_down()))
            else {
                return Ok(());
            };
            self.lift(fault).await?;
        }
    }
}

impl Cluster {
    /// etcd's current revision, which is the resource version of any list. `None` if the API server does not answer.
    pub(super) async fn revision(&self) -> Option<u64> {
        let namespaces = self.api.objects(&Resource::built_in::<Namespace>(false), None).metadata_only();
        let list = namespaces.list(&ListParams::default().limit(1)).await.ok()?;
        text(&list["metadata"]["resourceVersion"]).parse().ok()
    }
}

async fn record(cluster: &Cluster) -> Option<(String, RecordedCluster)> {
    let revision = cluster.revision().await?;
    Some((cluster.name.clone(), RecordedCluster { revision, epoch: cluster.epoch.load(Ordering::Relaxed) }))
}

/// Waits for the pods that were still starting at `revision`. They become ready after the rewind too, and the comparison
/// accepts the status changes that follow only if the kept run had them as well.
async fn let_pods_start(cluster: &Cluster, revision: u64) -> Result<(), CannotRewind> {
    let (deadline, mut has_waited) = (Instant::now() + DIFFERENCE_TIMEOUT.get(), false);
    while PodReplacement::plan(&cluster.api, revision).await?.has_starting_pod() && Instant::now() < deadline {
        has_waited = true;
        sleep(QUIET_TIME).await;
    }
    let mut previous = None;
    while has_waited && Instant::now() < deadline {
        let state = Some(verify::state_since(cluster, revision).await?);
        if std::mem::replace(&mut previous, state) == previous {
            break;
        }
        sleep(scaled(QUIET_TIME)).await;
    }
    Ok(())
}

fn is_rewound(key: &str) -> bool {
    !NOT_REWOUND.iter().any(|prefix| key.starts_with(prefix))
}

/// Whether the controller manager derives the key from the addresses of pods. It rejects an older version of such a key.
fn follows_pods(changed: &ChangedKey) -> bool {
    let lists_addresses = ["/registry/endpointslices/", "/registry/services/endpoints/"];
    lists_addresses.iter().any(|prefix| changed.key.starts_with(prefix))
        && changed.then.iter().chain(&changed.now).any(|value| contains(value, "kube-controller-manager"))
}

fn contains(value: &[u8], text: &str) -> bool {
    value.windows(text.len()).any(|window| window == text.as_bytes())
}

/// The rewind of one cluster.
struct Rewind<'a> {
    cluster: &'a Cluster,
    revision: u64,
    /// Revisions of the kept run after `revision`.
    later: Vec<u64>,
    pods: PodReplacement,
    /// The garbage collector caches the UIDs of deleted owners. If one is restored, it would still delete the dependents.
    restarts_controller_manager: bool,
}

impl<'a> Rewind<'a> {
    async fn freeze(cluster: &'a Cluster, revision: u64, later: Vec<u64>) -> Result<Self, CannotRewind> {
        let pods = PodReplacement::plan(&cluster.api, revision).await?;
        let rewind = Self { cluster, revision, later, pods, restarts_controller_manager: false };
        tokio::try_join!(rewind.signal_controller_manager("STOP"), rewind.pods.signal_old_pods(cluster, "STOP"))?;
        Ok(rewind)
    }

    async fn signal_controller_manager(&self, signal: &str) -> Result<()> {
        let script = include_str!("../scripts/controller-manager.sh");
        self.cluster.control_plane()?.container.shell(script, &[signal]).await?;
        Ok(())
    }

    async fn restore_objects(&mut self, recorded_at: Timestamp) -> Result<()> {
        let current = self.restore_keys(is_rewound).await?;
        self.later.push(current);
        leases::reset_after_restore(&self.cluster.api, recorded_at).await?;
        self.pods.keep_restart_counts(self.cluster).await
    }

    /// A request that was on its way when its client was frozen can reach etcd after the objects were restored. The
    /// comparison would accept its effect, because the kept run had that effect too.
    async fn undo_late_writes(&mut self) -> Result<()> {
        self.restore_keys(verify::is_compared).await.map(drop)
    }

    /// Returns etcd's revision from before the writes.
    async fn restore_keys(&mut self, include: fn(&str) -> bool) -> Result<u64> {
        let etcd = Etcd(self.cluster.control_plane()?);
        let (mut changed, current) = etcd.changed_since(self.revision, include).await?;
        changed.retain(|key| !follows_pods(key));
        tracing::debug!(cluster = self.cluster.name, "restoring {} keys", changed.len());
        self.restarts_controller_manager |= changed.iter().any(|changed| {
            changed.was_deleted && !changed.key.starts_with("/registry/events/")
                || changed.now.as_ref().is_some_and(|value| contains(value, "foregroundDeletion"))
        });
        etcd.write(changed.into_iter().map(|changed| (changed.key, changed.then)).collect()).await?;
        Ok(current)
    }

    async fn replace_pods(&self) -> Result<()> {
        Etcd(self.cluster.control_plane()?).write(self.pods.writes()).await?;
        self.pods.signal_old_pods(self.cluster, "KILL").await
    }

    async fn resume(&self) -> Result<(), CannotRewind> {
        let (cluster, node) = (self.cluster, self.cluster.control_plane()?);
        if self.restarts_controller_manager {
            lock(&node.health).allow_restart(NodeComponent::ControllerManager, std::time::Instant::now());
        }
        self.signal_controller_manager(if self.restarts_controller_manager { "KILL" } else { "CONT" }).await?;
        tracing::debug!(cluster = cluster.name, "replaced the pods");
        let deadline = Instant::now() + READY_TIMEOUT.get();
        while let Some(pod) = self.pods.find_unready(&cluster.api).await? {
            if Instant::now() >= deadline {
                return Err(CannotRewind::NotReady { cluster: cluster.name.clone(), pod });
            }
            sleep(QUIET_TIME).await;
        }
        Ok(self.wait_for_controller_manager().await?)
    }

    /// Changes a ConfigMap that the controller manager maintains and that no pod reads, and waits until it is repaired.
    async fn wait_for_controller_manager(&self) -> Result<()> {
        let maps = self.cluster.api.objects(&Resource::built_in::<ConfigMap>(true), Some("kube-node-lease"));
        let (name, cannot) = ("kube-root-ca.crt", "cannot probe the controller manager");
        maps.merge(name, None, &PatchParams::default(), &json!({"data": {"probe": ""}})).await.environment(cannot)?;
        let is_repaired = || async {
            let has_probe = maps.get(name).await.environment(cannot)?["data"]["probe"].is_string();
            if has_probe { Err(Error::environment("it has not reacted")) } else { Ok(()) }
        };
        until(self.cluster.control_plane()?, "the controller manager", is_repaired).await
    }

    async fn verify(&self) -> Result<(), CannotRewind> {
        let (deadline, mut previous) = (Instant::now() + DIFFERENCE_TIMEOUT.get(), None);
        loop {
            let next = Instant::now() + scaled(QUIET_TIME);
            let verify::Comparison { difference, state } =
                verify::compare(self.cluster, self.revision, &self.later).await?;
            tracing::debug!(cluster = self.cluster.name, difference, "compared with the recorded state");
            let is_late = Instant::now() >= deadline;
            match difference {
                Some(difference) if is_late => {
                    return Err(CannotRewind::Differs { cluster: self.cluster.name.clone(), difference });
                }
                None if is_late || previous.as_ref() == Some(&state) => return Ok(()),
                _ => previous = Some(state),
            }
            tokio::time::sleep_until(next).await;
        }
    }
}
