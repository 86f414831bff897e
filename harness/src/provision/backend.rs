//! Implements the executor's [`Backend`] for real clusters.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use tokio::time::Instant;

use super::ProvidedClusters;
use super::checkpoints::Checkpoints;
use super::existing::lock_existing_clusters;
use super::images::{ImageUsage, WorkloadImages, pack_program};
use super::kept_state::{KeptFile, KeptState};
use super::reuse::{ImageSwap, RewindPoint, RewindPoints};
use super::watches::BackgroundWatches;
use crate::actions::{self, Action, Output, UnmetCheck};
use crate::cluster::faults::{CLOCK_PROGRAM, Fault};
use crate::cluster::{Environment, HealthCheckDepth};
use crate::error::{Error, Result};
use crate::events::{Event, Secrets, StepId};
use crate::executor::{Backend, Executor, RunContext, StartPoint, StepHistory, Stop};
use crate::host::{Lock, lock};
use crate::options::Keep;
use crate::params::KnownValues;
use crate::plan::{CheckSince, Needs, Plan, PlanInputs, Step, StepKind};
use crate::runtime::{RunningStep, Scope, Services, StepContext};
use crate::spec::{Capability, Check, Span, Variant, Verdict};
use crate::verdict::Claim;

const PODS_SHOWN: usize = 5;

pub type LiveExecutor = Executor<LiveBackend>;

pub struct LiveBackend {
    services: Services,
    inputs: Arc<PlanInputs>,
    images: WorkloadImages,
    checkpoints: Checkpoints,
    kept: Mutex<KeptState>,
    /// The checks that count from each step.
    checks_since: Mutex<HashMap<StepId, Vec<CheckSince>>>,
    /// The diagnostics start with the first step, so that a run without steps does not pay for them.
    diagnostics: Once,
    rewind_points: Mutex<RewindPoints>,
    is_reused: bool,
    is_shared: bool,
    _existing_clusters: Vec<Lock>,
}

impl LiveBackend {
    pub(super) async fn new(
        plan: &Plan,
        clusters: ProvidedClusters,
        context: &RunContext,
    ) -> Result<(Self, StartPoint)> {
        let ProvidedClusters { env, images, checkpoints, kept, rewind_points, start, is_reused, is_shared } = clusters;
        let locks = lock_existing_clusters(&env, &context.events).await?;
        let mut services = Services::new(env, context.events.clone(), context.out.clone());
        services.options = plan.inputs.options.clone();
        services.symptom_claim = symptom_claim(&plan.inputs);
        services.earlier_counts = kept.counts.clone();
        let backend = Self {
            services,
            inputs: plan.inputs.clone(),
            images,
            checkpoints,
            kept: Mutex::new(kept),
            checks_since: Mutex::default(),
            diagnostics: Once::new(),
            rewind_points: Mutex::new(rewind_points),
            is_reused,
            is_shared,
            _existing_clusters: locks,
        };
        Ok((backend, start))
    }

    pub fn env(&self) -> &Environment {
        &self.services.env
    }

    pub(super) fn images_that_ran(&self) -> ImageUsage {
        self.images.ran()
    }

    /// For a Rust test, which may never finish its run: fails on a check that is doubtful so far.
    pub fn take_likely_mistakes(&self) -> Result<()> {
        self.services.observer.take_likely_mistakes()
    }

    pub fn has_budgets(&self) -> bool {
        self.services.has_budgets()
    }

    /// For a Rust test, whose steps are not known in advance: fails on an image override that no step has named.
    pub fn check_overrides_were_named(&self) -> Result<()> {
        self.images.check_overrides_named(&self.inputs)
    }

    async fn provide_images(&self, needs: &Needs) -> Result<()> {
        self.images.obtain(needs, &self.inputs, &self.env().sandbox.engine, &self.services.events).await?;
        if needs.shifts_clocks && !self.env().has_clock_image() {
            let (engine, offline) = (&self.env().sandbox.engine, self.inputs.options.offline);
            self.env().set_clock_image(pack_program(CLOCK_PROGRAM, engine, offline, &self.services.events).await?);
        }
        self.images.assign(needs, self.env())
    }

    fn check_proxies(&self, needs: &Needs) -> Result<()> {
        for cluster in &needs.proxied {
            if !self.env().cluster(cluster)?.has(Capability::Proxy) {
                return Err(Error::input(format!(
                    "cluster {cluster} was booted without the proxy that `inject` needs; boot it with `--proxy {cluster}`, \
                     or with `Options::proxy`"
                )));
            }
        }
        Ok(())
    }

    fn report_images(&self) {
        let mut images = self.images.record_nodes(self.env(), &self.inputs.options);
        images.extend(self.images.records());
        self.services.events.emit(Event::Images { images });
    }

    fn watches(&self) -> BackgroundWatches<'_> {
        BackgroundWatches { services: &self.services, images: &self.images }
    }

    fn image_swap(&self) -> ImageSwap<'_> {
        ImageSwap { services: &self.services, images: &self.images, kept: &self.kept }
    }

    fn may_be_kept(&self) -> bool {
        self.inputs.options.keep != Keep::Never
    }

    fn save_secrets(&self) -> Result<()> {
        if self.may_be_kept() { self.services.events.redactor.secrets().write(self.env()) } else { Ok(()) }
    }
}

#[async_trait]
impl Backend for LiveBackend {
    async fn start(&self, needs: &Needs) -> Result<()> {
        let Services { env, events, observer, rules, background, .. } = &self.services;
        let clusters = env.clusters().map(|cluster| cluster.name.clone()).collect();
        events.emit(Event::Booting { run: env.id().into(), clusters });
        events.redactor.learn_all(&Secrets::read(env)?);
        self.provide_images(needs).await?;
        self.report_images();
        self.checkpoints.boot(env, events).await?;

        let has_overrides = self.images.any_is_chosen() || !self.inputs.options.images.is_empty();
        for cluster in env.clusters() {
            events.redactor.keep_readable(&cluster.endpoint().server);
            let cluster_observer = observer.add(cluster);
            lock(&cluster_observer.pods).reused_at = self.is_reused.then(Instant::now);
            self.watches().start(&cluster_observer, has_overrides);
        }
        rules.take_over(events, background).await?;
        self.provide(needs).await.map(drop)
    }

    async fn resume(&self, needs: &Needs) -> Result<()> {
        self.image_swap().run(needs).await
    }

    async fn provide(&self, needs: &Needs) -> Result<bool> {
        let Services { events, evidence, observer, background, .. } = &self.services;
        for object in &needs.objects {
            events.redactor.learn(object);
        }
        self.check_proxies(needs)?;
        let lacked_images = !self.images.has_all(needs);
        self.provide_images(needs).await?;
        for (cluster, targets) in &needs.targets {
            self.watches().extend(cluster, targets).await?;
        }
        for (step, check) in &needs.since {
            lock(&self.checks_since).entry(step.clone()).or_default().push(check.clone());
        }
        if needs.is_timed {
            evidence.history.limit_to_selected();
        }
        for checked in &needs.checked {
            evidence.history.follow_selection(&checked.cluster, &checked.partial, observer, background)?;
        }
        Ok(lacked_images)
    }

    fn is_active(&self, fault: &Fault) -> bool {
        self.env().active_faults().has(fault.clone())
    }

    fn known_values(&self, scope: &Scope) -> KnownValues {
        let run_id = lock(&self.kept).first_run.clone().unwrap_or_else(|| self.env().id().into());
        KnownValues { run_id, images: self.images.references(), saved: scope.all_saved() }
    }

    async fn begin_step(&self, step: &Step, running: &RunningStep<'_>) -> Result<()> {
        self.diagnostics.call_once(|| {
            if !self.services.evidence.history.is_limited() {
                self.services.observer.cluster_observers().iter().for_each(|one| self.watches().start_diagnostics(one));
            }
        });
        if let Some(name) = &step.name {
            let checks = lock(&self.checks_since).get(&step.id).cloned().unwrap_or_default();
            let known = self.known_values(running.scope);
            let checks = checks.iter().filter_map(|check| check.read(&known)).collect();
            self.services.observer.record_step_start(name, checks, running.name_owner()).await;
        }
        match step.clusters.first().filter(|_| !matches!(step.kind, StepKind::Disabled)) {
            Some(cluster) => self.env().cluster(cluster)?.load(&self.images.archives(&step.images)).await,
            None => Ok(()),
        }
    }

    fn restore_step_start(&self, name: &str, start: Instant, running: &RunningStep<'_>) {
        self.services.observer.restore_step_start(name, start, running.name_owner());
    }

    async fn run_action(&self, action: &dyn Action, running: &RunningStep<'_>) -> Result<Output> {
        let topology_before = self.env().topology();
        let output = action.run(&StepContext::new(&self.services, running)).await?;
        // An upgrade gives a node another image.
        if self.env().topology() != topology_before {
            self.report_images();
        }
        Ok(output)
    }

    async fn wait_for(&self, check: Check, within: Span, running: &RunningStep<'_>) -> Result<Option<UnmetCheck>> {
        actions::wait_for(&StepContext::new(&self.services, running), check, within).await
    }

    async fn checkpoint(&self, id: &StepId, history: StepHistory) -> Result<String> {
        let first_run = self.known_values(&Scope::default()).run_id;
        self.checkpoints.pass(id, history, first_run, &self.inputs, &self.services).await
    }

    fn save_history(&self, history: &StepHistory) -> Result<()> {
        if !self.may_be_kept() {
            return Ok(());
        }
        let mut kept = lock(&self.kept);
        kept.counts = self.services.observer.watch_counts();
        for (key, reference) in self.images.references() {
            kept.images.entry(key).or_insert(reference);
        }
        self.save_secrets()?;
        kept.write(self.env())?;
        history.write(self.env())
    }

    async fn record_state(&self, number: usize, history: StepHistory) -> Result<()> {
        if !self.may_be_kept() {
            return Ok(());
        }
        let point = RewindPoint::record(self.env(), number, history, &self.kept).await;
        let mut points = lock(&self.rewind_points);
        points.set(number, point);
        points.write(self.env())
    }

    async fn check_health(&self, depth: HealthCheckDepth) -> Result<()> {
        self.services.check_health(depth).await
    }

    fn describe_problems(&self) -> String {
        let mut text = String::new();
        for observer in self.services.observer.cluster_observers() {
            let problems = lock(&observer.pods).startup_problems();
            if !problems.is_empty() {
                text += &format!("\npods on {} that cannot pull or start ({}):", observer.cluster.name, problems.len());
            }
            for line in problems.iter().take(PODS_SHOWN) {
                text += &format!("\n  {line}");
            }
        }
        text
    }

    fn doubtful_steps(&self) -> Vec<usize> {
        self.services.observer.likely_mistakes().iter().map(|(origin, _)| origin.step).collect()
    }

    async fn conclude(&self, steps: Result<()>, stop: &Stop) -> Result<()> {
        let Services { observer, rules, events, .. } = &self.services;
        let end_watches = async {
            steps?;
            self.image_swap().check_no_former_image_runs().await?;
            observer.conclude().await
        };
        let mut result = stop.unless_requested(end_watches).await;
        match stop.unless_requested(rules.conclude(|_| true)).await {
            Err(error) if result.is_ok() => result = Err(error),
            // A rule that never fired may be why the steps failed.
            Err(Error::Inconclusive(cause)) => events.warn(cause.to_string()),
            _ => {}
        }
        result = result.and(stop.unless_requested(self.services.conclude_measurements()).await);
        if !self.images.overrides_ran(&[]) {
            stop.unless_requested(self.watches().catch_up_on_images().map(Ok)).await?;
        }
        result?;
        self.images.check_overrides_ran(&self.inputs.scenario.file.may_not_run, events)
    }

    fn chosen_images_ran(&self) -> bool {
        self.images.overrides_ran(&self.inputs.scenario.file.may_not_run)
    }

    async fn report_changes(&self, limit: Duration) {
        self.services.evidence.report_changes(self.env(), limit).await;
    }

    async fn collect_evidence(&self, limit: Duration) {
        self.services.evidence.collect_final(self.env(), limit).await;
    }

    fn end_background_work(&self) -> Result<()> {
        self.report_images();
        self.services.background.end();
        self.save_secrets()
    }

    async fn release(&self, keep: bool) -> Result<()> {
        let env = self.env();
        if self.is_shared {
            return Ok(());
        }
        if !keep {
            return env.remove().await;
        }
        env.keep()?;
        let clusters = env.clusters().map(|cluster| (cluster.name.clone(), cluster.kubeconfig.display().to_string()));
        let rewindable = env.clusters().all(|cluster| cluster.has(Capability::Snapshots));
        self.services.events.emit(Event::Kept { run: env.id().into(), clusters: clusters.collect(), rewindable });
        Ok(())
    }
}

fn symptom_claim(inputs: &PlanInputs) -> Claim {
    let is_control =
        |(name, variant): (&String, &Variant)| *name != inputs.variant && variant.expect == Some(Verdict::Healthy);
    if inputs.scenario.file.variants.iter().any(is_control) { Claim::SymptomWithControl } else { Claim::Symptom }
}
