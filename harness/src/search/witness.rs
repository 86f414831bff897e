//! What a search takes from each run: what has passed the proxies, and how the clusters have ended up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;
use serde_json::Value;
use tokio::time::sleep;

use super::points::Segment;
use super::secrets::hashed_data;
use super::trial::RULE;
use super::world::{Difference, Stock, World};
use crate::actions::Changes;
use crate::cluster::api::Resource;
use crate::cluster::faults::Outage;
use crate::cluster::{Cluster, Environment};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Redactor};
use crate::host::lock;
use crate::json::items;
use crate::plan::Plan;
use crate::provision::{Driver, LiveExecutor};
use crate::spec::Capability;

/// A clean run has come to rest when nothing has changed for this long. So a fault may fire that long after the last step.
pub const STEADY: Duration = Duration::from_secs(10);
/// What still changes after this is masked.
const LONGEST_UNREST: Duration = Duration::from_secs(90);
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);
const PARALLEL_LISTS: usize = 4;
/// They follow from others, or are the cluster's own. A workload's status stands for its pods.
const IGNORED_KINDS: [&str; 9] =
    ["Pod", "ReplicaSet", "ControllerRevision", "Endpoints", "EndpointSlice", "Lease", "Node", "CSINode", "IPAddress"];

/// What a trial's end is held against.
#[derive(Clone)]
pub struct Baseline {
    pub clean: Arc<World>,
    /// How long a difference may take to go.
    pub heal: Duration,
}

pub struct Onlooker {
    /// For each step that is played, its index in the user's scenario.
    origins: Vec<Option<usize>>,
    from: usize,
    /// `None` in a clean run.
    standard: Option<Baseline>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    pub segments: Vec<Segment>,
    /// Of a clean run.
    pub world: World,
    /// Of a trial.
    pub differences: Vec<Difference>,
    /// Of a trial in which a step has failed, unless its clusters could not be read.
    pub differences_at_failure: Option<Vec<Difference>>,
}

impl Onlooker {
    pub fn new(origins: Vec<Option<usize>>, from: usize, standard: Option<Baseline>) -> Self {
        Self { origins, from, standard, notes: Mutex::default() }
    }

    pub fn take_notes(&self) -> Notes {
        std::mem::take(&mut lock(&self.notes))
    }

    /// Returns whether the journal was being kept.
    async fn read_journal(&self, cluster: &Cluster) -> Result<bool> {
        let Some(passages) = cluster.control_plane_for(Capability::Proxy)?.take_journal().await? else {
            return Ok(false);
        };
        if let Some(segment) = lock(&self.notes).segments.iter_mut().rfind(|segment| segment.cluster == cluster.name) {
            segment.passages.extend(passages);
        }
        Ok(true)
    }

    async fn look(&self, env: &Environment, redactor: &Redactor) -> Result<World> {
        let mut world = World::default();
        for cluster in running(env) {
            self.read_journal(cluster).await?;
            if !env.active_faults().has(Outage(cluster.name.clone())) {
                stocks_of(cluster, redactor).await?.into_iter().for_each(|stock| world.add(stock));
            }
        }
        let notes = lock(&self.notes);
        let lives = lives(&notes.segments);
        for stock in world.stocks_mut() {
            let own = lives.iter().filter(|(of, _)| of.cluster == stock.cluster && of.resource == stock.plural);
            stock.lives = own.map(|(of, lives)| (of.id.clone(), *lives)).collect();
        }
        Ok(world)
    }

    async fn at_rest(&self, env: &Environment, redactor: &Redactor) -> Result<World> {
        let (began, mut changed) = (Instant::now(), Instant::now());
        let mut world = self.look(env, redactor).await?;
        let mut second_half: Option<World> = None;
        while changed.elapsed() < STEADY {
            sleep(BETWEEN_LOOKS).await;
            let now = self.look(env, redactor).await?;
            if now != world {
                (world, changed) = (now, Instant::now());
            }
            if began.elapsed() >= LONGEST_UNREST / 2 {
                second_half.get_or_insert_with(|| world.clone()).merge(&world);
            }
            if began.elapsed() >= LONGEST_UNREST {
                return Ok(second_half.unwrap_or(world));
            }
        }
        Ok(world)
    }

    /// Those that are left when their time is up. There are none once two looks in a row have found none.
    async fn lasting_differences(
        &self,
        standard: &Baseline,
        env: &Environment,
        redactor: &Redactor,
    ) -> Result<Vec<Difference>> {
        let (began, mut was_clean) = (Instant::now(), false);
        loop {
            let differences = standard.clean.differences(&self.look(env, redactor).await?);
            let is_clean = differences.is_empty();
            if is_clean && was_clean || began.elapsed() >= standard.heal {
                return Ok(differences);
            }
            was_clean = is_clean;
            sleep(BETWEEN_LOOKS).await;
        }
    }
}

#[async_trait]
impl Driver for Onlooker {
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

impl Onlooker {
    async fn before_step(&self, index: usize, changes: Changes, env: &Environment) -> Result<()> {
        let Some(step) = self.origins[index].filter(|step| *step >= self.from) else { return Ok(()) };
        for cluster in running(env) {
            // What a check waits for is the doing of the step before it.
            if !self.read_journal(cluster).await? || changes == Changes::Clusters {
                lock(&self.notes).segments.push(Segment { cluster: cluster.name.clone(), step, passages: Vec::new() });
            }
        }
        Ok(())
    }

    async fn after_steps(&self, env: &Environment, events: &Emitter) -> Result<()> {
        match &self.standard {
            None => {
                let world = self.at_rest(env, &events.redactor).await?;
                lock(&self.notes).world = world;
            }
            Some(standard) if wait_out_the_fault(env).await? => {
                let differences = self.lasting_differences(standard, env, &events.redactor).await?;
                lock(&self.notes).differences = differences;
            }
            Some(_) => {}
        }
        Ok(())
    }

    async fn after_failure(&self, env: &Environment, events: &Emitter) {
        let Some(standard) = &self.standard else { return };
        match self.look(env, &events.redactor).await {
            Ok(world) => lock(&self.notes).differences_at_failure = Some(standard.clean.differences(&world)),
            // The step's failure is a symptom by itself.
            Err(error) => events.warn(format!("cannot compare with the clean runs: {error}")),
        }
    }
}

fn running(env: &Environment) -> Vec<&Arc<Cluster>> {
    env.clusters().filter(|cluster| cluster.has(Capability::Exclusive) && cluster.is_running()).collect()
}

/// False if it never fires.
async fn wait_out_the_fault(env: &Environment) -> Result<bool> {
    // One that is over has fired, or its end would have failed the run.
    let Ok(rule) = env.active_faults().rule(RULE) else { return Ok(true) };
    let report = tokio::time::timeout(
        STEADY,
        env.cluster(&rule.cluster)?.control_plane_for(Capability::Proxy)?.next_report_on(&rule, 0),
    )
    .await;
    let Some(report) = report.ok().transpose()? else { return Ok(false) };
    if let (Some(hold), Some(firing)) = (rule.hold_for, report.firings.last()) {
        sleep(hold.0.saturating_sub(Duration::from_secs_f64(firing.seconds_ago))).await;
    }
    Ok(true)
}

async fn stocks_of(cluster: &Cluster, redactor: &Redactor) -> Result<Vec<Stock>> {
    let kinds = cluster.api.stored_kinds().await.inconclusive(format!("cannot list the kinds of {}", cluster.name))?;
    let mut lists = Vec::new();
    for kind in kinds.iter().filter(|kind| !IGNORED_KINDS.contains(&kind.names.kind.as_str())) {
        lists.push(stock_of(cluster, kind, redactor));
    }
    futures::stream::iter(lists).buffered(PARALLEL_LISTS).try_collect().await
}

async fn stock_of(cluster: &Cluster, kind: &Resource, redactor: &Redactor) -> Result<Stock> {
    let mut stock = Stock::new(&cluster.name, &kind.names);
    let add = |object: Value| stock.add(&comparable(object, &kind.names.kind, redactor));
    match cluster.api.objects(kind, None).each(&ListParams::default(), add).await {
        Err(error) if error.is(404) => {}
        listed => listed.inconclusive(format!("cannot list {} on {}", kind.names.plural, cluster.name))?,
    }
    Ok(stock)
}

/// What a search compares of an object, and may write down.
pub(super) fn comparable(mut object: Value, kind: &str, redactor: &Redactor) -> Value {
    // The redactor goes by the kind, which a list's items may lack.
    object["kind"] = kind.into();
    let hashes = (kind == "Secret").then(|| hashed_data(&object));

    redactor.value(&mut object);
    let is_complete = |condition: &Value| condition["type"] == "Complete" && condition["status"] == "True";
    match (kind, hashes) {
        ("CustomResourceDefinition", _) => object["spec"] = Value::Null,
        // To retry a failed pod is what a Job is for.
        ("Job", _) if items(&object["status"]["conditions"]).iter().any(is_complete) => {
            object["status"]["failed"] = Value::Null
        }
        (_, Some(hashes)) => object["data"] = hashes,
        _ => {}
    }
    object
}

#[derive(PartialEq, Eq, Hash)]
struct Subject<'a> {
    cluster: &'a str,
    resource: &'a str,
    id: String,
}

/// How often each object has come into being, where that is more than once.
fn lives(segments: &[Segment]) -> HashMap<Subject<'_>, usize> {
    let mut lives = HashMap::new();
    for Segment { cluster, passages, .. } in segments {
        for one in passages.iter().filter(|one| one.has_changed && !one.name.is_empty()) {
            let id = format!("{}/{}", one.namespace, one.name).trim_start_matches('/').to_owned();
            let is_creation = one.status == 201;
            // One that is first changed or deleted was there already.
            let count =
                lives.entry(Subject { cluster, resource: &one.resource, id }).or_insert(usize::from(!is_creation));
            *count += usize::from(is_creation);
        }
    }
    lives.retain(|_, count| *count > 1);
    lives
}
