//! Defines [`Clusters`], with which a Rust test drives the executor one step at a time.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::cluster::{Environment, HealthCheckDepth};
use crate::docker::Engine;
use crate::error::{Context, Error, Result};
use crate::events::Event;
use crate::executor::{Backend, Outcome, RunContext, Stop};
use crate::options::{Keep, Options};
use crate::plan::{Plan, Planner};
use crate::provision::{self, ClusterSource, LiveExecutor, ProvidedClusters, announce};
use crate::report::{Reporter, RunRecording};
use crate::spec::Capability;
use crate::spec::{Located, Provider, Scenario, Topology, Verdict};

/// Running clusters on which a Rust test runs steps, either with a verb's method or with [`step`](Self::step).
///
/// Dropping this value removes the clusters, even during a panic. [`finish`](Self::finish) removes them too, and also
/// writes the reports and the evidence. A step that fails returns its error and leaves the clusters usable.
///
/// ```no_run
/// use hubspoke::{Check, Clusters, Options};
/// use serde_json::json;
/// use std::time::Duration;
///
/// # async fn example() -> hubspoke::Result<()> {
/// let mut clusters = Clusters::boot(&["hub", "spoke"], &Options::new()).await?;
/// clusters.install("hub", "hub", json!({})).await?;
/// clusters.import("hub", "spoke", json!({"leaseDurationSeconds": 2})).await?;
/// clusters.partition("hub", "spoke").await?;
/// let lost = json!({
///     "apiVersion": "cluster.open-cluster-management.io/v1",
///     "kind": "ManagedCluster",
///     "status": {"conditions": [{"type": "ManagedClusterConditionAvailable", "status": "Unknown"}]},
/// });
/// clusters.eventually(Duration::from_secs(30), Check::object("hub", lost)).await?;
/// clusters.finish().await
/// # }
/// ```
pub struct Clusters {
    executor: LiveExecutor,
    planner: Planner,
    reporter: Reporter,
    recording: RunRecording,
    last_failure: Option<Error>,
    next_name: Option<String>,
    budget_guard: BudgetGuard,
}

/// Budgets are checked when the run finishes, so a test that only dropped its clusters would pass whatever they cost.
#[derive(Default)]
struct BudgetGuard {
    is_armed: bool,
}

impl Drop for BudgetGuard {
    fn drop(&mut self) {
        let is_unchecked = self.is_armed && !std::thread::panicking();
        assert!(!is_unchecked, "the budgets of a `measure` were not checked; end the test with `Clusters::finish`");
    }
}

/// Takes the place of the scenario's file name in messages. Relative paths start from the current directory.
const FILE_NAME: &str = "(Rust)";
/// Takes the place of the scenario's name in reports.
const SCENARIO_NAME: &str = "clusters";

/// A run that has emitted its first event but has no clusters yet.
struct PendingRun {
    plan: Plan,
    reporter: Reporter,
    recording: RunRecording,
}

impl PendingRun {
    fn new(clusters: Value, options: &Options) -> Result<Self> {
        super::remove_earlier_reports(options)?;
        let file =
            Located::unlocated(Path::new(FILE_NAME), json!({"name": SCENARIO_NAME, "clusters": clusters, "steps": []}));
        // The timeout applies only to scenario files. A Rust test sets its own.
        let plan = Plan::without_steps(&Scenario::from_source(file)?, &Options { timeout: None, ..options.clone() })?;
        let mut reporter = super::reporter(SCENARIO_NAME, options)?;
        let recording = reporter.begin(SCENARIO_NAME, &plan.inputs.variant)?;
        announce(&plan, &std::env::args().collect::<Vec<_>>(), &recording.events);
        Ok(Self { plan, reporter, recording })
    }

    /// Boots new clusters, unless `clusters` holds the ones of a kept run.
    async fn open(mut self, clusters: Option<ProvidedClusters>) -> Result<Clusters> {
        let (plan, events) = (&self.plan, &self.recording.events);
        let context = RunContext { events: events.clone(), out: self.recording.dir.clone(), stop: Stop::default() };
        let provided = async {
            match clusters {
                Some(attached) => Ok(attached),
                None => ClusterSource::New.provide(plan, events).await,
            }
        };
        let executor = match Box::pin(provision::open(plan, Box::pin(provided), &context)).await {
            Ok(executor) => executor,
            Err(outcome) => {
                self.reporter.end(&self.recording)?;
                return Err(outcome.error.unwrap_or(Error::Interrupted));
            }
        };
        let env = executor.backend().env();
        let planner = Planner::new(plan.inputs.clone(), env.active_faults(), env.backups());
        let Self { reporter, recording, .. } = self;
        Ok(Clusters {
            executor,
            planner,
            reporter,
            recording,
            last_failure: None,
            next_name: None,
            budget_guard: BudgetGuard::default(),
        })
    }
}

/// `topology`, written as the `clusters` of a scenario file.
fn as_written(topology: &Topology) -> Value {
    let mut clusters = json!({});
    for (name, provider) in topology {
        clusters[name] = match provider {
            Provider::Kind { settings, .. } => json!(settings),
            Provider::Existing { kubeconfig } => json!({"kubeconfig": kubeconfig.to_string_lossy()}),
        };
        if let Provider::Kind { kubernetes, .. } = provider {
            clusters[name]["kubernetes"] = json!(kubernetes);
        }
    }
    clusters
}

impl Clusters {
    /// Boots a kind cluster for each name, in parallel.
    pub async fn boot(names: &[&str], options: &Options) -> Result<Self> {
        Self::boot_with(names.iter().map(|name| (*name, json!({}))).collect(), options).await
    }

    /// Boots the clusters that `clusters` describes, in the form of a scenario file's `clusters`.
    ///
    /// ```no_run
    /// # async fn example() -> hubspoke::Result<()> {
    /// let described = serde_json::json!({"hub": {"apiOnly": true}, "spoke": {"workers": 2}});
    /// let clusters = hubspoke::Clusters::boot_with(described, &hubspoke::Options::new()).await?;
    /// # clusters.finish().await
    /// # }
    /// ```
    pub async fn boot_with(clusters: Value, options: &Options) -> Result<Self> {
        PendingRun::new(clusters, options)?.open(None).await
    }

    /// Attaches to clusters that [`Options::keep`], `hubspoke run --keep` or `hubspoke up` left running. Their faults
    /// are still active, and can be lifted.
    ///
    /// The clusters keep running after this value is dropped or finished, until `hubspoke down`. Only one process at a
    /// time can attach.
    pub async fn attach(id: &str, options: &Options) -> Result<Self> {
        let env = Arc::new(Box::pin(Environment::attach(id, Engine::connect().await?)).await?);
        let mut options = Options { keep: Keep::Always, kubernetes: Vec::new(), ..options.clone() };
        // The image of a version is still needed for an upgrade.
        options.node_images.retain(|flag| flag.contains('='));
        PendingRun::new(as_written(&env.topology()), &options)?.open(Some(ProvidedClusters::attached(env))).await
    }

    /// The run's ID, for [`attach`](Self::attach) and `hubspoke down`.
    pub fn id(&self) -> &str {
        self.executor.backend().env().id()
    }

    /// Gives the next step a name, for the reports and for [`Check::since`](crate::Check::since).
    pub fn named(&mut self, name: &str) -> &mut Self {
        self.next_name = Some(name.into());
        self
    }

    /// Runs any step, written as in a scenario file. Use it for the verbs and keys that the other methods do not offer.
    ///
    /// ```no_run
    /// # async fn example(clusters: &mut hubspoke::Clusters) -> hubspoke::Result<()> {
    /// clusters.step(serde_json::json!({"import": {"hub": "hub", "cluster": "spoke", "tryFor": "30s"}})).await
    /// # }
    /// ```
    pub async fn step(&mut self, mut step: Value) -> Result<()> {
        if let (Some(name), Some(keys)) = (self.next_name.take(), step.as_object_mut()) {
            keys.insert("name".into(), name.into());
        }
        let source = Located::unlocated(Path::new(FILE_NAME), step);
        // Plan on a copy, so that a rejected step does not affect how later steps are validated.
        let mut planner = self.planner.clone();
        let step = planner.add(&source)?;
        let (needs, executor, events) = (planner.take_needs(), &self.executor, &self.recording.events);
        if needs.uses_stack {
            events.emit(Event::StackUsed { stack: executor.inputs().stacks.label() });
        }
        executor.backend().provide(&needs).await?;
        self.planner = planner;

        let result =
            Box::pin(executor.supervise(executor.step(&step))).await.and(executor.backend().take_likely_mistakes());
        let depth = if result.is_err() { HealthCheckDepth::Inside } else { HealthCheckDepth::InsideIfDue };
        // If a node is broken, report that instead of the step's result.
        let result =
            executor.backend().check_health(depth).await.and(result).map_err(|error| events.clean_error(error));
        self.last_failure = result.clone().err();
        // A panic would hide the error of a step that ends the test.
        self.budget_guard.is_armed = result.is_ok() && executor.backend().has_budgets();
        result
    }

    /// Returns an admin client. Get a new one after [`create`](Self::create), because the cluster then has new CAs.
    pub fn client(&self, cluster: &str) -> Result<kube::Client> {
        self.executor.backend().env().cluster(cluster)?.api.client().environment(cluster)
    }

    /// Returns the path of an admin kubeconfig, for other programs.
    pub fn kubeconfig(&self, cluster: &str) -> Result<PathBuf> {
        Ok(self.executor.backend().env().cluster(cluster)?.kubeconfig.clone())
    }

    /// Returns the control plane's address on the run's Docker network. The API server listens there on port 6443.
    pub fn address(&self, cluster: &str) -> Result<Ipv4Addr> {
        Ok(self.executor.backend().env().cluster(cluster)?.control_plane_for(Capability::Exclusive)?.address)
    }

    /// Returns the name of the run's Docker network. Pods can reach its containers by IP address, and nothing outside
    /// it.
    pub fn network(&self) -> Result<&str> {
        Ok(&self.executor.backend().env().run_network()?.network.name)
    }

    /// Returns the run's Docker labels. Any container that has them is removed with the run.
    pub fn labels(&self) -> HashMap<String, String> {
        self.executor.backend().env().sandbox.labels()
    }

    /// Writes the reports and removes the clusters. If the last step failed, it collects evidence and returns that error.
    ///
    /// It also fails if no container ran an image given by [`Options::image`], or if there was a warning and
    /// [`Options::strict`] is set.
    pub async fn finish(self) -> Result<()> {
        self.into_outcome().await?.error.map_or(Ok(()), Err)
    }

    /// Like [`finish`](Self::finish), but returns an [`Outcome`] that holds any failure, the warnings and the output
    /// directory. Returns an error only if the reports cannot be written.
    pub async fn into_outcome(mut self) -> Result<Outcome> {
        self.budget_guard.is_armed = false;
        let steps = match self.last_failure.take() {
            Some(error) => Err(error),
            None => self.executor.backend().check_overrides_were_named().and(self.planner.check_watches_are_read()),
        };
        // A Rust test draws its own conclusions from each judge, so the judges need not agree.
        self.executor.take_judgment();
        let outcome = Box::pin(self.executor.finish(steps)).await;
        self.reporter.end(&self.recording)?;
        self.reporter.close()?;
        Ok(outcome)
    }

    pub(super) fn saved(&self, name: &str) -> Value {
        self.executor.saved(name).unwrap_or_default()
    }

    pub(super) fn take_verdict(&self) -> Verdict {
        self.executor.take_judgment().map_or(Verdict::Inconclusive, |judgment| judgment.verdict)
    }
}
