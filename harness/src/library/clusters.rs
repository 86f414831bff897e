use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::error::{Context, Error, Result};
use crate::events::Event;
use crate::options::Options;
use crate::plan::{Plan, Validator, Vars};
use crate::report::{Recording, Reporter};
use crate::runner::{Stop, World, finish};
use crate::spec::{Located, Scenario, Verdict};

/// Running clusters, with a method for each verb of a scenario file.
///
/// Dropping it removes the clusters, also in a panic. [`finish`](Self::finish) does that too, and writes the reports
/// and the evidence. A step that fails returns its error and leaves the clusters usable.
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
    world: World,
    vars: Vars,
    validator: Validator,
    reporter: Reporter,
    recording: Recording,
    last_failure: Option<Error>,
}

/// Stands for the file in messages. Relative paths start from the current directory.
const ORIGIN: &str = "(Rust)";

impl Clusters {
    /// Boots a kind cluster for each name, side by side.
    pub async fn boot(names: &[&str], options: &Options) -> Result<Self> {
        let clusters: Value = names.iter().map(|name| (*name, json!({}))).collect();
        let file = json!({"name": "clusters", "clusters": clusters, "steps": []});
        let mut plans =
            Plan::all(&Scenario::from_source(Located::unlocated(Path::new(ORIGIN), file))?, &options.choices)?;
        options.check_names(&plans)?;
        // The steps are yet to come, and the checks may be the test's own assertions.
        plans[0].needs.warnings.clear();
        let plan = &plans[0];
        let reporter = super::reporter("clusters", options)?;
        let recording = reporter.begin(plan, &std::env::args().collect::<Vec<_>>())?;
        recording.events.announce(plan);
        let world = World::prepare(plan, &options.settings, &recording.events, recording.dir.clone()).await?;
        world.boot().await?;
        Ok(Self { vars: world.vars(), validator: Validator::default(), last_failure: None, world, reporter, recording })
    }

    /// Any step, as a scenario file would have it. This reaches the keys that the other methods leave out.
    ///
    /// ```no_run
    /// # async fn example(clusters: &mut hubspoke::Clusters) -> hubspoke::Result<()> {
    /// clusters.step(serde_json::json!({"import": {"hub": "hub", "cluster": "spoke", "tryFor": "30s"}})).await
    /// # }
    /// ```
    pub async fn step(&mut self, step: Value) -> Result<()> {
        let source = Located::unlocated(Path::new(ORIGIN), step);
        // A step that is refused must leave no trace in what later steps are checked against.
        let mut validator = self.validator.clone();
        validator.add(&self.world.plan, &source, &mut self.vars.clone())?;
        let needs = std::mem::take(&mut validator.needs);
        self.validator = validator;
        needs.objects.iter().for_each(|object| self.world.events.redactor.learn(object));
        needs.warnings.iter().for_each(|warning| self.world.events.warn(warning.clone()));
        if needs.uses_stack {
            self.world.events.emit(Event::StackUsed { stack: self.world.plan.stack_label() });
        }
        self.world.add_images(&needs.images).await?;
        self.vars.images = self.world.vars().images;
        self.world.follow_histories(&needs.checked)?;
        let result = self.world.while_healthy(self.world.step(&source, &mut self.vars)).await;
        let result = self
            .world
            .check_health(result.is_err())
            .await
            .and(result)
            .map_err(|error| self.world.events.clean_error(error));
        self.last_failure = result.clone().err();
        result
    }

    /// An administrator's client. After `create`, ask again: the cluster has new authorities.
    pub fn client(&self, cluster: &str) -> Result<kube::Client> {
        self.world.cluster(cluster)?.api.client().environment(cluster)
    }

    /// An administrator's kubeconfig, for other programs.
    pub fn kubeconfig(&self, cluster: &str) -> Result<PathBuf> {
        Ok(self.world.cluster(cluster)?.kubeconfig.clone())
    }

    /// The node's address on the run's network. The API server listens on its port 6443.
    pub fn address(&self, cluster: &str) -> Result<Ipv4Addr> {
        Ok(self.world.cluster(cluster)?.node()?.address)
    }

    /// The run's Docker network. Pods can reach containers on it, by address, and nothing beyond it.
    pub fn network(&self) -> Result<&str> {
        Ok(&self.world.site()?.network.name)
    }

    /// Give these to a side container, and it is removed with the run.
    pub fn labels(&self) -> HashMap<String, String> {
        self.world.sandbox.labels()
    }

    /// Writes the reports and removes the clusters. If the last step failed, it collects evidence and returns that error.
    ///
    /// It also fails if no container ran an [`Options::image`], and with [`Options::strict`] after a warning.
    pub async fn finish(mut self) -> Result<()> {
        self.validator.unread_watches().into_iter().for_each(|warning| self.world.events.warn(warning));
        let steps = self.last_failure.take().map_or(Ok(()), Err);
        let steps = steps
            .and_then(|()| self.world.images.check_overrides_named(&self.world.plan, &self.world.settings.overrides));
        self.world.forget_verdicts();
        let result = finish(&self.world, steps, self.world.settings.keep, &Stop::default()).await;
        self.reporter.end(&self.recording).and_then(|()| self.reporter.close()).and(result)
    }

    pub(super) fn saved(&self, name: &str) -> Value {
        self.vars.values.get(name).cloned().unwrap_or_default()
    }

    pub(super) fn take_verdict(&self) -> Verdict {
        let verdict = self.world.verdict().unwrap_or(Verdict::Inconclusive);
        self.world.forget_verdicts();
        verdict
    }
}
