//! Drives the executor through one run of a search. Between the steps it reads each proxy's journal of requests, and
//! at the end it lists the objects in the clusters.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;
use serde_json::Value;
use tokio::time::sleep;

use crate::actions::Changes;
use crate::cluster::api::Resource;
use crate::cluster::{Cluster, Environment};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Redactor};
use crate::host::lock;
use crate::plan::Plan;
use crate::provision::{Driver, LiveExecutor};
use crate::search::oracles::{ObjectsOfKind, ObservedState, QUIET_PERIOD, StateDifference, comparable};
use crate::search::schedule::RULE_NAME;
use crate::search::schedule::points::JournalSegment;
use crate::spec::Capability;

/// A clean run waits at most this long to settle. Fields that keep changing are then left out of the comparison.
const MAX_SETTLE_TIME: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const PARALLEL_LISTS: usize = 4;
/// These kinds are derived from other objects, or belong to the cluster itself. A workload's status covers its pods.
const IGNORED_KINDS: [&str; 9] =
    ["Pod", "ReplicaSet", "ControllerRevision", "Endpoints", "EndpointSlice", "Lease", "Node", "CSINode", "IPAddress"];

/// What a trial's final state is compared with.
#[derive(Clone)]
pub struct Baseline {
    pub clean: Arc<ObservedState>,
    /// How long a difference may take to disappear.
    pub heal: Duration,
}

pub struct SearchDriver {
    /// For each step of the run, its index in the user's scenario.
    origins: Vec<Option<usize>>,
    /// The index of the first step that may get a fault.
    from: usize,
    /// `None` in a clean run.
    baseline: Option<Baseline>,
    observations: Mutex<RunObservations>,
}

#[derive(Default)]
pub struct RunObservations {
    pub segments: Vec<JournalSegment>,
    /// Set in a clean run.
    pub final_state: ObservedState,
    /// The differences that remain at the end of a trial.
    pub differences: Vec<StateDifference>,
    /// Set if a step of a trial has failed, unless the clusters could not be read.
    pub differences_at_failure: Option<Vec<StateDifference>>,
}

impl SearchDriver {
    pub fn new(origins: Vec<Option<usize>>, from: usize, baseline: Option<Baseline>) -> Self {
        Self { origins, from, baseline, observations: Mutex::default() }
    }

    pub fn take_observations(&self) -> RunObservations {
        std::mem::take(&mut lock(&self.observations))
    }

    /// Appends the proxy's new requests to the cluster's latest segment. Returns false if the proxy was not recording.
    async fn read_journal(&self, cluster: &Cluster) -> Result<bool> {
        let Some(requests) = cluster.control_plane_for(Capability::Proxy)?.take_journal().await? else {
            return Ok(false);
        };
        if let Some(segment) =
            lock(&self.observations).segments.iter_mut().rfind(|segment| segment.cluster == cluster.name)
        {
            segment.requests.extend(requests);
        }
        Ok(true)
    }

    async fn observe_state(&self, env: &Environment, redactor: &Redactor) -> Result<ObservedState> {
        let mut state = ObservedState::default();
        for cluster in running_clusters(env) {
            self.read_journal(cluster).await?;
            if env.is_api_server_up(cluster) {
                list_all_kinds(cluster, redactor).await?.into_iter().for_each(|objects| state.add(objects));
            }
        }
        let observations = lock(&self.observations);
        let creations = count_creations(&observations.segments);
        for objects in state.kinds_mut() {
            let own = creations
                .iter()
                .filter(|(object, _)| object.cluster == objects.cluster && object.resource == objects.plural);
            objects.creations = own.map(|(object, count)| (object.id.clone(), *count)).collect();
        }
        Ok(state)
    }

    async fn settled_state(&self, env: &Environment, redactor: &Redactor) -> Result<ObservedState> {
        let (began, mut changed) = (Instant::now(), Instant::now());
        let mut state = self.observe_state(env, redactor).await?;
        let mut second_half: Option<ObservedState> = None;
        while changed.elapsed() < QUIET_PERIOD {
            sleep(POLL_INTERVAL).await;
            let now = self.observe_state(env, redactor).await?;
            if now != state {
                (state, changed) = (now, Instant::now());
            }
            if began.elapsed() >= MAX_SETTLE_TIME / 2 {
                second_half.get_or_insert_with(|| state.clone()).merge(&state);
            }
            if began.elapsed() >= MAX_SETTLE_TIME {
                return Ok(second_half.unwrap_or(state));
            }
        }
        Ok(state)
    }

    /// The differences that remain after the heal time. Returns early once two polls in a row have found none.
    async fn lasting_differences(
        &self,
        baseline: &Baseline,
        env: &Environment,
        redactor: &Redactor,
    ) -> Result<Vec<StateDifference>> {
        let (began, mut was_clean) = (Instant::now(), false);
        loop {
            let differences = baseline.clean.differences(&self.observe_state(env, redactor).await?);
            let is_clean = differences.is_empty();
            if is_clean && was_clean || began.elapsed() >= baseline.heal {
                return Ok(differences);
            }
            was_clean = is_clean;
            sleep(POLL_INTERVAL).await;
        }
    }
}

#[async_trait]
impl Driver for SearchDriver {
    async fn drive(&self, executor: &LiveExecutor, plan: &Plan) -> Result<()> {
        let (env, events) = (executor.backend().env(), executor.events());
        for step in executor.remaining(plan) {
            self.before_step(step.id.top() - 1, step.inputs.changes, env).await?;
            let result = executor.step(step).await;
            if let Err(Error::Failed(_)) = result {
                self.after_failure(env, events).await;
            }
            result?;
        }
        self.after_steps(env, events).await
    }
}

/// The hooks that [`Driver::drive`] calls.
impl SearchDriver {
    async fn before_step(&self, index: usize, changes: Changes, env: &Environment) -> Result<()> {
        let Some(step) = self.origins[index].filter(|step| *step >= self.from) else { return Ok(()) };
        for cluster in running_clusters(env) {
            // Requests during a check are caused by the step before it, so only a step that changes the clusters starts
            // a new segment.
            if !self.read_journal(cluster).await? || changes == Changes::Clusters {
                lock(&self.observations).segments.push(JournalSegment {
                    cluster: cluster.name.clone(),
                    step,
                    requests: Vec::new(),
                });
            }
        }
        Ok(())
    }

    async fn after_steps(&self, env: &Environment, events: &Emitter) -> Result<()> {
        match &self.baseline {
            None => {
                let state = self.settled_state(env, &events.redactor).await?;
                lock(&self.observations).final_state = state;
            }
            Some(baseline) if wait_for_fault_to_end(env).await? => {
                let differences = self.lasting_differences(baseline, env, &events.redactor).await?;
                lock(&self.observations).differences = differences;
            }
            Some(_) => {}
        }
        Ok(())
    }

    async fn after_failure(&self, env: &Environment, events: &Emitter) {
        let Some(baseline) = &self.baseline else { return };
        match self.observe_state(env, &events.redactor).await {
            Ok(state) => lock(&self.observations).differences_at_failure = Some(baseline.clean.differences(&state)),
            // The step's failure is a symptom even without the comparison.
            Err(error) => events.warn(format!("cannot compare with the clean runs: {error}")),
        }
    }
}

fn running_clusters(env: &Environment) -> Vec<&Arc<Cluster>> {
    env.clusters().filter(|cluster| cluster.has(Capability::Exclusive) && cluster.is_running()).collect()
}

/// Waits until the fault has fired and any held watch is released. Returns false if the fault never fires.
async fn wait_for_fault_to_end(env: &Environment) -> Result<bool> {
    // A rule that has been lifted must have fired, or lifting it would have failed the run.
    let Ok(rule) = env.active_faults().rule(RULE_NAME) else { return Ok(true) };
    let report = tokio::time::timeout(
        QUIET_PERIOD,
        env.cluster(&rule.cluster)?.control_plane_for(Capability::Proxy)?.next_report_on(&rule, 0),
    )
    .await;
    let Some(report) = report.ok().transpose()? else { return Ok(false) };
    if let (Some(hold), Some(firing)) = (rule.hold_for, report.firings.last()) {
        sleep(hold.0.saturating_sub(Duration::from_secs_f64(firing.seconds_ago))).await;
    }
    Ok(true)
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

#[derive(PartialEq, Eq, Hash)]
struct JournaledObject<'a> {
    cluster: &'a str,
    resource: &'a str,
    id: String,
}

/// Counts how many times each object was created. Returns only the objects that were recreated.
fn count_creations(segments: &[JournalSegment]) -> HashMap<JournaledObject<'_>, usize> {
    let mut creations = HashMap::new();
    for JournalSegment { cluster, requests, .. } in segments {
        for request in requests.iter().filter(|request| request.has_changed && !request.name.is_empty()) {
            let id = format!("{}/{}", request.namespace, request.name).trim_start_matches('/').to_owned();
            let is_creation = request.status == 201;
            // An object whose first write is not a create existed before the journal began.
            let count = creations
                .entry(JournaledObject { cluster, resource: &request.resource, id })
                .or_insert(usize::from(!is_creation));
            *count += usize::from(is_creation);
        }
    }
    creations.retain(|_, count| *count > 1);
    creations
}
