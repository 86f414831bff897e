//! Reads what a run of a search observes: the proxies' journals, the objects in the clusters, and their containers.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use serde_json::Value;

use crate::cluster::api::Resource;
use crate::cluster::proxy::{FiredFault, JournalPage, ProxiedRequest};
use crate::cluster::{Cluster, Environment};
use crate::error::{Context, Result};
use crate::events::Redactor;
use crate::host::lock;
use crate::search::oracles::{Containers, ObjectsOfKind, ObservedState, PANIC, comparable};
use crate::search::trace::TraceEntry;
use crate::spec::Capability;

const PARALLEL_LISTS: usize = 4;
/// These kinds are derived from other objects, or belong to the cluster itself. A workload's status covers its pods.
const IGNORED_KINDS: [&str; 9] =
    ["Pod", "ReplicaSet", "ControllerRevision", "Endpoints", "EndpointSlice", "Lease", "Node", "CSINode", "IPAddress"];

#[derive(Default)]
pub struct Recorder(Mutex<Recorded>);

#[derive(Default)]
pub struct Recorded {
    /// In the order of time.
    pub trace: Vec<TraceEntry>,
    /// By the name of the rule.
    pub fired: BTreeMap<String, FiredFault>,
    /// The nodes' time when the journals were last read.
    pub time: f64,
    /// When this machine last read the journals. It advances `time` while all clusters are down.
    read_at: Option<Instant>,
    /// For each cluster whose journal is recording, the step that its entries are counted from.
    steps: HashMap<String, usize>,
    /// By cluster, when the run began. A proxy still knows the rules of the runs before a rewind.
    began: HashMap<String, f64>,
}

impl Recorder {
    pub fn recorded(&self) -> std::sync::MutexGuard<'_, Recorded> {
        lock(&self.0)
    }

    /// Reads the journals before the step with the index `step`. With `counts_anew`, later entries belong to that step.
    pub async fn begin_step(&self, step: usize, counts_anew: bool, env: &Environment) -> Result<()> {
        self.read_journals(env).await?;
        let mut recorded = self.recorded();
        for cluster in running_clusters(env) {
            if counts_anew || !recorded.steps.contains_key(&cluster.name) {
                recorded.steps.insert(cluster.name.clone(), step);
            }
        }
        Ok(())
    }

    /// Do not drop this future: a proxy forgets the entries that it has sent.
    pub async fn read_journals(&self, env: &Environment) -> Result<()> {
        let clusters = running_clusters(env);
        let mut reads = Vec::new();
        for cluster in &clusters {
            reads.push(cluster.control_plane_for(Capability::Proxy)?.take_journal());
        }
        let pages = try_join_all(reads).await?;
        let mut recorded = self.recorded();
        let since_last_read = recorded.read_at.replace(Instant::now()).map(|last| last.elapsed()).unwrap_or_default();
        if pages.iter().all(Option::is_none) {
            recorded.time += since_last_read.as_secs_f64();
        }
        // A rule that its proxy has forgotten, or whose cluster is down, is closed. The pages overwrite all others.
        let time = recorded.time;
        for fault in recorded.fired.values_mut() {
            fault.closed_at.get_or_insert(time);
        }
        for (cluster, page) in clusters.into_iter().zip(pages) {
            recorded.add(&cluster.name, page, env);
        }
        recorded.trace.sort_by(|one, other| one.time.total_cmp(&other.time));
        Ok(())
    }

    pub async fn state(&self, env: &Environment, redactor: &Redactor) -> Result<ObservedState> {
        let lists =
            Vec::from_iter(answering_clusters(env).into_iter().map(|cluster| list_all_kinds(cluster, redactor)));
        let mut state = ObservedState::default();
        try_join_all(lists).await?.into_iter().flatten().for_each(|objects| state.add(objects));
        self.read_journals(env).await?;
        state.add_history(&self.recorded().trace);
        Ok(state)
    }
}

impl Recorded {
    fn add(&mut self, cluster: &str, page: Option<JournalPage>, env: &Environment) {
        // The proxy has just started, so its counts start with the next step.
        let Some(JournalPage { time, requests, faults }) = page else {
            self.steps.remove(cluster);
            self.began.insert(cluster.into(), 0.0);
            return;
        };
        self.time = self.time.max(time);
        let began = *self.began.entry(cluster.into()).or_insert(time);
        self.fired
            .extend(faults.into_iter().filter(|fault| fault.time > began).map(|fault| (fault.rule.clone(), fault)));
        let Some(&step) = self.steps.get(cluster) else { return };
        let entry = |request: ProxiedRequest| {
            let has_its_node =
                |other: &&Arc<Cluster>| other.nodes().iter().any(|node| Some(node.address.into()) == request.address);
            let runs_on = env.clusters().find(has_its_node).map_or(cluster, |other| &other.name).into();
            TraceEntry { cluster: cluster.into(), runs_on, step, request }
        };
        self.trace.extend(requests.into_iter().map(entry).filter(TraceEntry::is_relevant));
    }
}

pub fn running_clusters(env: &Environment) -> Vec<&Arc<Cluster>> {
    env.clusters().filter(|cluster| cluster.has(Capability::Exclusive) && cluster.is_running()).collect()
}

fn answering_clusters(env: &Environment) -> Vec<&Arc<Cluster>> {
    running_clusters(env).into_iter().filter(|cluster| env.is_api_server_up(cluster)).collect()
}

async fn list_all_kinds(cluster: &Cluster, redactor: &Redactor) -> Result<Vec<ObjectsOfKind>> {
    let kinds =
        cluster.api.watchable_kinds().await.inconclusive(format!("cannot list the kinds of {}", cluster.name))?;
    let mut lists = Vec::new();
    for kind in kinds.iter().filter(|kind| !IGNORED_KINDS.contains(&kind.names.kind.as_str())) {
        lists.push(list_kind(cluster, kind, redactor));
    }
    futures::stream::iter(lists).buffered(PARALLEL_LISTS).try_collect().await
}

async fn list_kind(cluster: &Cluster, kind: &Resource, redactor: &Redactor) -> Result<ObjectsOfKind> {
    let mut objects = ObjectsOfKind::new(&cluster.name, &kind.names);
    let add = |object: Value| objects.add(&comparable(object, &kind.names.kind, redactor));
    match cluster.api.objects(kind, None).each(&ListParams::default(), add).await {
        Err(error) if error.is(404) => {}
        listed => listed.inconclusive(format!("cannot list {} on {}", kind.names.plural, cluster.name))?,
    }
    Ok(objects)
}

pub async fn containers(env: &Environment) -> Result<Containers> {
    let mut containers = Containers::default();
    for cluster in answering_clusters(env) {
        let panics = cluster.count_log_lines(PANIC).await?;
        let pods = cluster.api.objects(&Resource::built_in::<Pod>(true), None);
        let listed = pods.each(&ListParams::default(), |pod| containers.add(&cluster.name, &pod, &panics)).await;
        listed.inconclusive(format!("cannot list the pods on {}", cluster.name))?;
    }
    Ok(containers)
}
