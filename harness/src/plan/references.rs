//! Checks that the clusters, steps and watches that a step names exist at that point of the scenario. It also records
//! which objects and logs the step's checks read.

use super::builder::{PlanningScope, TreeBuilder};
use super::needs::{CheckSince, CheckedObjects};
use super::parse::ParsedStep;
use crate::actions::{Effects, Role};
use crate::error::{Result, UnknownName};
use crate::events::StepId;
use crate::params::{DeferredValue, KnownValues};
use crate::runtime::{ReadTarget, StepPosition};
use crate::spec::{Capability, Check, Located, Probe, Selection};

/// Recording an object's history takes a watch, so a long `repeat` records it only for its first rounds.
const ROUNDS_WITH_HISTORY: u32 = 2;
const FORMS_WITH_SINCE: [&str; 4] = ["log", "metric", "usage", "requests"];

impl TreeBuilder {
    /// Disabled steps are checked too.
    pub(super) fn check_references(
        &mut self,
        source: &Located,
        ParsedStep { source: body, name, when, .. }: &ParsedStep,
        Effects { checks, clusters, role, .. }: &Effects,
        id: &StepId,
        position: StepPosition,
        scope: &mut PlanningScope,
    ) -> Result<()> {
        if !checks.is_empty() && *role != Role::Operation && (when.is_some() || position.is_conditional) {
            return Err(source
                .at("when")
                .error("`when` goes on actions only: every variant has to run the same checks"));
        }
        if let Some(name) = name {
            if self.state.as_mut().is_some_and(|state| !state.steps.define(name, position)) {
                return Err(source.at("name").error(format!("another step is already named `{name}`")));
            }
            scope.named.insert(name.clone(), id.clone());
        }
        let topology = &self.inputs.topology;
        if let Some(cluster) = clusters.iter().find(|name| !topology.contains_key(*name)) {
            return Err(place_of(cluster, body).error(UnknownName::new("cluster", cluster, topology.keys())));
        }
        for leaf in checks.iter().flat_map(|check| check.leaves()) {
            self.check_leaf(leaf, body)?;
            self.record_leaf(leaf, position);
        }
        if !checks.is_empty() {
            self.record_since(body, id, scope);
        }
        Ok(())
    }

    pub(super) fn check_leaf(&mut self, leaf: &Check, body: &Located) -> Result<()> {
        if let Check::On { cluster, form, as_written, .. } = leaf
            && self.inputs.is_api_only(cluster)
        {
            let reject =
                |cause: &str| Err(place_of(cluster, body).error(format!("{cluster} is an API-only cluster, {cause}")));
            if form.pods().is_some() {
                return reject("and runs no pod that this check could read");
            }
            if !as_written && form.depends_on_pods() {
                return reject(
                    "so its Pods never run; if something else writes the status that this check reads, add `asWritten: true`",
                );
            }
        }
        if let Some((cluster, _)) = leaf.query()
            && leaf.probe().is_some_and(Probe::needs_kind_cluster)
            && !self.inputs.supports(cluster, Capability::NodeLogs)
        {
            let cause = format!("{cluster} is an existing cluster, and this check needs a kind cluster");
            return Err(place_of(cluster, body).error(cause));
        }
        let Some(state) = &mut self.state else { return Ok(()) };
        if let Check::Seen { watch, .. } = leaf {
            if !state.watches.visible.contains(watch) {
                return Err(place_of(watch, body).error(UnknownName::new(
                    "earlier watch",
                    watch,
                    &state.watches.visible,
                )));
            }
            state.unread_watches.remove(watch);
        }
        if let Some(since) = leaf.query().and_then(|(_, query)| query.since())
            && !state.steps.visible.contains(since)
        {
            if state.before_checkpoint.contains(since) {
                let cause =
                    "a restored run has no logs from before its checkpoint; count from it, or from a later step";
                return Err(place_of(since, body).error(cause));
            }
            return Err(place_of(since, body).error(UnknownName::new("earlier step", since, &state.steps.visible)));
        }
        Ok(())
    }

    fn record_leaf(&mut self, leaf: &Check, position: StepPosition) {
        let Check::On { cluster, form, .. } = leaf else { return };
        if let Some((namespace, Some(selector))) = form.pods() {
            self.record_target(cluster, ReadTarget::Pods { namespace: namespace.into(), selector: selector.into() });
        }
        self.needs.objects.extend(leaf.probe().map(Probe::sent));
        let Some(partial) = form.partial() else { return };
        self.record_target(cluster, ReadTarget::Objects(Selection::of(partial)));
        self.needs.objects.insert(partial.0.clone());
        if position.is_in_scenario() && position.round < Some(ROUNDS_WITH_HISTORY) {
            self.needs.checked.push(CheckedObjects { cluster: cluster.clone(), partial: partial.clone() });
        }
    }

    pub(super) fn record_target(&mut self, cluster: &str, target: ReadTarget) {
        if !self.inputs.supports(cluster, Capability::Exclusive) {
            self.needs.targets.entry(cluster.into()).or_default().insert(target);
        }
    }

    /// Records each check that has a `since`. It is kept separately from its step, because the step may need values that
    /// are saved only after the check has to start reading.
    fn record_since(&mut self, source: &Located, id: &StepId, scope: &PlanningScope) {
        let Some(form) = source.keys().into_iter().find(|key| FORMS_WITH_SINCE.contains(&key.as_str())) else {
            return source.parts().iter().for_each(|part| self.record_since(part, id, scope));
        };
        let check = CheckSince { step: id.clone(), form, source: DeferredValue::new(source.clone(), &scope.vars) };
        let since = check.read(&KnownValues::default()).and_then(|check| check.query()?.1.since().cloned());
        if let Some(step) = since.and_then(|name| scope.named.get(&name)) {
            self.needs.since.push((step.clone(), check));
        }
    }
}

/// Finds the value `text` under `source`, so that an error has the exact line. Falls back on `source` itself.
fn place_of(text: &str, source: &Located) -> Located {
    fn search(text: &str, source: &Located) -> Option<Located> {
        if source.value() == text {
            return Some(source.clone());
        }
        source.parts().iter().find_map(|part| search(text, part))
    }
    search(text, source).unwrap_or_else(|| source.clone())
}
