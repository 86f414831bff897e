//! Everything that one run has: its clusters, its images and its background work.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use indexmap::IndexMap;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::checks::OpenCheck;
use super::measure::Measuring;
use super::observe::History;
use super::script::Script;
use crate::engine::reaper::{self, State};
use crate::engine::{Engine, Image, Sandbox};
use crate::env::preflight::{Demand, Machine};
use crate::env::{Cluster, Images, Site, node_image};
use crate::error::{Error, Result};
use crate::events::{Emitter, Event, ImageRecord, Workload};
use crate::host::{self, Lock, lock};
use crate::observe::Observer;
use crate::plan::{Call, Plan, Vars};
use crate::spec::Verdict;

const HEALTH_PERIOD: Duration = Duration::from_secs(2);

pub struct World {
    pub plan: Plan,
    pub events: Emitter,
    pub images: Images,
    pub settings: Settings,
    pub(super) out: PathBuf,
    pub(super) history: History,
    pub(super) observer: Observer,
    pub(super) script: Script,
    pub(super) tokens: Mutex<HashMap<String, serde_json::Value>>,
    pub(super) progress: Mutex<Progress>,
    background: Mutex<JoinSet<Result<()>>>,
    clusters: OnceLock<IndexMap<String, Arc<Cluster>>>,
    site: OnceLock<Arc<Site>>,
    node_image: Option<Image>,
    pub sandbox: Arc<Sandbox>,
    _slot: Option<Lock>,
}

/// What the steps so far have left behind.
#[derive(Default)]
pub(super) struct Progress {
    pub open_step: Option<(String, Instant)>,
    pub open_check: Option<OpenCheck>,
    /// Each with its grounds.
    pub verdicts: Vec<(Verdict, String)>,
    pub measurements: Vec<Measuring>,
    /// By cluster and selection.
    pub approvers: HashMap<String, CancellationToken>,
    pub fleets_to_remove: Vec<Call>,
    /// Image names by cluster: a rebuilt cluster gets them again.
    pub images: BTreeMap<String, BTreeSet<String>>,
    pub destroyed: HashMap<String, u32>,
    pub followed: HashSet<String>,
}

impl World {
    /// Checks the machine, gets the images and waits for a slot. No cluster exists yet.
    pub async fn prepare(plan: &Plan, settings: &Settings, events: &Emitter, out: PathBuf) -> Result<Self> {
        let engine = Engine::connect().await?;
        let (images, node_image) = Self::obtain_images(plan, settings, &engine, events).await?;
        // What a reaper could not remove, because the machine went down with it.
        let _ = reaper::sweep(&engine, &[State::Dead]).await;
        let slots: Vec<String> = (0..host::slots()).map(|slot| format!("slot-{slot}")).collect();
        let waiting = || events.progress(format!("waiting for one of {} slots (HUBSPOKE_SLOTS)", slots.len()));
        let slot = if node_image.is_some() { Some(Lock::any_of(&slots, waiting).await?) } else { None };
        Ok(Self {
            plan: plan.clone(),
            events: events.clone(),
            settings: settings.clone(),
            history: History::default(),
            observer: Observer::default(),
            script: Script::of_scenario(plan.steps()),
            tokens: Mutex::default(),
            progress: Mutex::new(Progress { images: plan.needs.images.clone(), ..Default::default() }),
            background: Mutex::default(),
            clusters: OnceLock::new(),
            site: OnceLock::new(),
            sandbox: Arc::new(Sandbox::new(engine)?),
            _slot: slot,
            images,
            node_image,
            out,
        })
    }

    /// The node image is `None` where all clusters exist already.
    pub async fn obtain_images(
        plan: &Plan,
        settings: &Settings,
        engine: &Engine,
        events: &Emitter,
    ) -> Result<(Images, Option<Image>)> {
        let demand = Demand { builds_node_image: plan.offline && settings.node_image.is_none(), ..Demand::of(plan) };
        Machine::inspect(engine).await?.admit(&demand)?;
        let images = Images::default();
        images.resolve(plan.needs.images.values().flatten(), plan, &settings.overrides, engine, events).await?;
        if demand.nodes == 0 {
            return Ok((images, None));
        }
        let progress = |message: String| events.progress(message);
        Ok((images, Some(node_image::obtain(engine, settings.node_image.as_deref(), plan.offline, &progress).await?)))
    }

    pub async fn boot(&self) -> Result<()> {
        self.events.emit(Event::Booting {
            run: self.sandbox.id.clone(),
            clusters: self.plan.clusters.keys().cloned().collect(),
        });
        self.emit_images();
        let began = Instant::now();
        if let Some(image) = self.node_image.clone() {
            let _ = self.site.set(Arc::new(Site {
                network: self.sandbox.create_network().await?,
                sandbox: self.sandbox.clone(),
                image,
            }));
        }
        let mut clusters = IndexMap::new();
        for (index, (name, kubeconfig)) in (0..).zip(&self.plan.clusters) {
            let cluster = match kubeconfig {
                Some(kubeconfig) => Cluster::existing(name, kubeconfig).await?,
                None => Cluster::planned(name, self.site()?.clone(), index)?,
            };
            clusters.insert(name.clone(), Arc::new(cluster));
        }
        let boot = |cluster: &Arc<Cluster>| {
            let cluster = cluster.clone();
            async move {
                if cluster.kind_node().is_some() {
                    self.create(&cluster).await?;
                }
                self.observe(&cluster);
                self.events.emit(Event::ClusterReady {
                    cluster: cluster.name.clone(),
                    seconds: began.elapsed().as_secs_f64(),
                });
                Ok::<(), Error>(())
            }
        };
        try_join_all(self.clusters.get_or_init(|| clusters).values().map(boot)).await?;
        self.follow_histories(&self.plan.needs.checked)
    }

    pub(super) async fn create(&self, cluster: &Cluster) -> Result<()> {
        let names = lock(&self.progress).images.get(&cluster.name).cloned().unwrap_or_default();
        cluster.create(&self.images.archives(&names)).await
    }

    /// Gets and loads images that the plan did not know of, as for the steps of a Rust test.
    pub async fn add_images(&self, wanted: &BTreeMap<String, BTreeSet<String>>) -> Result<()> {
        let (plan, overrides) = (&self.plan, &self.settings.overrides);
        self.images.resolve(wanted.values().flatten(), plan, overrides, &self.sandbox.engine, &self.events).await?;
        for (cluster, names) in wanted {
            lock(&self.progress).images.entry(cluster.clone()).or_default().extend(names.clone());
        }
        Ok(())
    }

    pub fn site(&self) -> Result<&Arc<Site>> {
        self.site.get().ok_or_else(|| Error::Input("this run has no kind cluster, and so no network".into()))
    }

    pub fn cluster(&self, name: &str) -> Result<&Arc<Cluster>> {
        let found = self.clusters.get().and_then(|clusters| clusters.get(name));
        found.ok_or_else(|| Error::Input(crate::error::unknown("cluster", name, self.plan.clusters.keys())))
    }

    pub(super) fn clusters(&self) -> impl Iterator<Item = &Arc<Cluster>> {
        self.clusters.get().into_iter().flat_map(IndexMap::values)
    }

    pub fn vars(&self) -> Vars {
        let mut vars = self.plan.vars();
        vars.images.extend(self.images.references());
        vars
    }

    /// Runs `task` until the run ends. Its error ends the run.
    pub(super) fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        lock(&self.background).spawn(task);
    }

    /// Runs `work`, and ends it early if a node dies or background work fails.
    pub async fn while_healthy<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let trouble = async {
            loop {
                tokio::time::sleep(HEALTH_PERIOD).await;
                if let Err(error) = self.check_health(false).await {
                    return error;
                }
            }
        };
        tokio::select! {
            result = work => result,
            error = trouble => Err(error),
        }
    }

    /// `thorough` looks inside each node now. Otherwise a node is looked into only when that is due.
    pub async fn check_health(&self, thorough: bool) -> Result<()> {
        let nodes = self.clusters().filter_map(|cluster| cluster.kind_node());
        try_join_all(nodes.map(|node| node.check_health(thorough))).await?;
        while let Some(ended) = lock(&self.background).try_join_next() {
            ended.map_err(|panic| Error::Environment(format!("background work ended: {panic}")))??;
        }
        Ok(())
    }

    /// What all judges so far agree on.
    pub fn verdict(&self) -> Option<Verdict> {
        let verdicts = &lock(&self.progress).verdicts;
        verdicts
            .iter()
            .map(|(verdict, _)| *verdict)
            .reduce(|all, one| if all == one { all } else { Verdict::Inconclusive })
    }

    /// A Rust test draws its own conclusions from each judge, so there they need not agree.
    pub fn forget_verdicts(&self) {
        lock(&self.progress).verdicts.clear();
    }

    pub(super) fn check_expectation(&self, verdict: Verdict) -> Result<()> {
        let grounds =
            lock(&self.progress).verdicts.iter().map(|(_, grounds)| grounds.as_str()).collect::<Vec<_>>().join("\n");
        match self.plan.expect {
            _ if verdict == Verdict::Inconclusive => Err(Error::Failed(format!("the judges disagree\n{grounds}"))),
            Some(expected) if expected != verdict => {
                Err(Error::Failed(format!("expected {expected}, and the verdict is {grounds}")))
            }
            _ => Ok(()),
        }
    }

    fn emit_images(&self) {
        let nodes = self.clusters().filter(|cluster| cluster.kind_node().is_some());
        let ran_in: Vec<Workload> =
            nodes.map(|cluster| Workload { cluster: cluster.name.clone(), name: "node".into() }).collect();
        let node = self.node_image.iter().map(|image| ImageRecord {
            name: "node".into(),
            source: image.reference.clone(),
            digest: image.id.clone(),
            ran: !ran_in.is_empty(),
            ran_in: ran_in.clone(),
            overridden: self.settings.node_image.is_some(),
        });
        self.events.emit(Event::Images { images: node.chain(self.images.records()).collect() });
    }

    pub(super) async fn close(&self, keep: bool) -> Result<()> {
        self.emit_images();
        lock(&self.background).abort_all();
        if !keep {
            let fleets = self.remove_fleets().await;
            return self.sandbox.remove().await.and(fleets);
        }
        self.sandbox.keep()?;
        let clusters =
            self.clusters().map(|cluster| (cluster.name.clone(), cluster.kubeconfig.display().to_string())).collect();
        self.events.emit(Event::Kept { run: self.sandbox.id.clone(), clusters });
        Ok(())
    }
}

impl Drop for World {
    /// Background tasks share the sandbox, and an aborted task lets go of it only when its runtime next turns.
    fn drop(&mut self) {
        lock(&self.background).abort_all();
        self.sandbox.remove_blocking();
    }
}
