//! Records what a step reads and changes: in the plan's needs, in the step's inputs, and in the planned state.
//! There is no planned state while a deferred step is planned again, so the checks of the steps' order are skipped.

use super::builder::StepBuilder;
use super::topology;
use crate::actions::{Changes, ClusterChange, Effects, PrepareNotes, Skip, WatchName};
use crate::cluster::faults::Fault;
use crate::error::{Result, UnknownName};
use crate::params::{ImageKey, RuntimeValue};
use crate::spec::{Capability, NodeTarget, Provider};

impl StepBuilder<'_> {
    pub(super) fn record_effects(&mut self, effects: Effects) -> Result<()> {
        // No `..` here, so that a new field cannot be forgotten. The first five are used when the step is parsed.
        let Effects {
            role: _,
            changes: _,
            waits: _,
            clusters: _,
            checks: _,
            skip,
            capability,
            needs_pods,
            nodes,
            targets,
            host,
            programs,
            chart,
            sent,
            installed,
            cluster_changes,
            saves,
            watch,
            is_timed,
            is_lost_with_pods,
        } = effects;

        if needs_pods || capability == Some(Capability::Pods) {
            self.reject_api_only_clusters()?;
        }
        capability.map_or(Ok(()), |capability| self.require(capability))?;
        nodes.iter().try_for_each(|target| self.check_node(target))?;
        cluster_changes.iter().try_for_each(|change| self.record_cluster_change(change))?;
        watch.map_or(Ok(()), |watch| self.define_watch(watch))?;
        if let Some(name) = saves {
            self.scope.add_saved(&name);
        }
        self.record_skip(skip);

        let tree = &mut *self.tree;
        if let Some(cluster) = self.clusters.first() {
            targets.into_iter().for_each(|target| tree.record_target(cluster, target));
        }
        tree.needs.programs.extend(programs);
        tree.needs.charts.record(chart, &host, || self.body.place());
        tree.needs.objects.extend(sent);
        tree.needs.is_timed |= is_timed;
        if let Some(state) = &mut tree.state {
            state.paths.extend(host.paths.iter().cloned());
        }
        tree.step_inputs.is_lost_with_pods |= is_lost_with_pods;
        tree.step_inputs.host.extend(host);
        for content in installed {
            tree.step_inputs.add_definition(&content);
            tree.step_inputs.add_effect(Changes::Clusters, content);
        }
        Ok(())
    }

    pub(super) fn record_notes(&mut self, PrepareNotes { runtime_values, files_read, warnings }: PrepareNotes) {
        self.runtime_values.extend(runtime_values);
        self.tree.needs.warnings.extend(warnings);
        if let Some(state) = &mut self.tree.state {
            state.paths.extend(files_read.iter().cloned());
        }
        self.tree.step_inputs.planned_files.extend(files_read);
    }

    pub(super) fn record_images(&mut self) {
        let (images, tree) = (self.images(), &mut *self.tree);
        let is_from_a_stack = |key: &String| !tree.inputs.scenario.file.images.contains_key(ImageKey::parse(key).name);
        tree.needs.uses_stack |= images.iter().any(is_from_a_stack);
        tree.step_inputs.images.extend(images.clone());
        if let Some(cluster) = self.clusters.first() {
            tree.needs.images.entry(cluster.clone()).or_default().extend(images);
        }
    }

    /// No checkpoint may come after this step. `reason` also tells the user what to do.
    pub(super) fn forbid_checkpoints(&mut self, reason: &str) {
        if let Some(state) = &mut self.tree.state {
            state.checkpoint_error.get_or_insert_with(|| format!("{}: {reason}", self.body.place()));
        }
    }

    fn record_skip(&mut self, skip: Skip) {
        match skip {
            Skip::Allowed | Skip::WithRestart => {}
            Skip::NotByCheckpoint { reason, .. } => self.forbid_checkpoints(reason),
            Skip::Never { reason } => {
                self.forbid_checkpoints(reason);
                self.tree.step_inputs.unknown.get_or_insert_with(|| format!("{}: {reason}", self.body.place()));
            }
        }
    }

    fn reject_api_only_clusters(&self) -> Result<()> {
        match self.clusters.iter().find(|cluster| self.tree.inputs.is_api_only(cluster)) {
            Some(cluster) => {
                Err(self.body.error(format!("{cluster} is an API-only cluster, and this step needs a node")))
            }
            None => Ok(()),
        }
    }

    fn require(&mut self, capability: Capability) -> Result<()> {
        if let Some(cluster) = self.clusters.iter().find(|cluster| !self.tree.inputs.supports(cluster, capability)) {
            return Err(self
                .body
                .error(format!("{cluster} is an existing cluster, and this step needs a kind cluster")));
        }
        if capability == Capability::Proxy {
            self.tree.needs.proxied.extend(self.clusters.iter().cloned());
        }
        Ok(())
    }

    fn check_node(&self, NodeTarget { cluster, node }: &NodeTarget) -> Result<()> {
        let settings = self.tree.inputs.topology.get(cluster).and_then(Provider::settings);
        let (Some(node), Some(settings)) = (node, settings) else { return Ok(()) };
        if settings.api_only {
            return Err(self.body.error(format!("{cluster} is an API-only cluster, and has no node `{node}`")));
        }
        // A saved value is only a placeholder until the step is planned again.
        let is_saved = |value: &RuntimeValue| matches!(value, RuntimeValue::Saved(_));
        let may_be_placeholder = self.tree.state.is_some() && self.runtime_values.iter().any(is_saved);
        let names = settings.node_names();
        if !may_be_placeholder && !names.contains(node) {
            return Err(self.body.error(UnknownName::new("node", node, &names)));
        }
        Ok(())
    }

    /// A stack's step names an image only to run it. A scenario may also name one in an object that another cluster runs.
    pub(super) fn check_images_can_run(&self) -> Result<()> {
        let cluster = self.clusters.first().filter(|cluster| self.tree.inputs.is_api_only(cluster));
        match (cluster, self.images().first()) {
            (Some(cluster), Some(image)) if !self.position.is_in_scenario() => Err(self.body.error(format!(
                "{cluster} is an API-only cluster, and cannot run the image {image}; run that controller in another \
                 cluster or on the host"
            ))),
            _ => Ok(()),
        }
    }

    fn record_cluster_change(&mut self, change: &ClusterChange) -> Result<()> {
        match change {
            ClusterChange::Upgrade { to, .. } => {
                topology::check_has_node_image(*to, &self.tree.inputs.options, &self.body)?;
                self.tree.needs.upgrades.insert(*to);
            }
            ClusterChange::Inject(Fault::ClockShift(_)) => self.tree.needs.shifts_clocks = true,
            _ => {}
        }
        let Some(state) = &mut self.tree.state else { return Ok(()) };
        if let ClusterChange::LiftRule(name) = change {
            self.clusters.extend(state.clusters.faults.rule(name).map(|rule| rule.cluster));
        }
        state.clusters.apply(change).map_err(|cause| self.body.error(cause))
    }

    /// `seen` reads a rule in the same way as a watch, so the two share their names.
    fn define_watch(&mut self, WatchName { name, must_be_read }: WatchName) -> Result<()> {
        self.tree.step_inputs.starts_a_watch |= self.position.is_in_scenario();
        let Some(state) = &mut self.tree.state else { return Ok(()) };
        if !state.watches.define(&name, self.position) {
            return Err(self.body.at("as").error(format!("another watch or rule is already named `{name}`")));
        }
        if must_be_read && self.position.is_in_scenario() {
            state.unread_watches.insert(name, self.body.place());
        }
        Ok(())
    }
}
