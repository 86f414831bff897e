//! Holds a step to the names that exist at its point: clusters, earlier steps and watches.

use super::builder::{Frame, TreeBuilder};
use super::needs::{CheckedObjects, LogSince};
use super::parse::ParsedStep;
use crate::actions::Effects;
use crate::error::{Result, UnknownName};
use crate::events::StepId;
use crate::params::DeferredValue;
use crate::runtime::{Position, ReadTarget};
use crate::spec::{Capability, Check, ClusterLog, Located, Selection};

/// Each history is a watch, so a long `repeat` must not have one for every round.
const ROUNDS_WITH_HISTORY: u32 = 2;

impl TreeBuilder {
    /// This holds for a step that is off too.
    pub(super) fn check_references(
        &mut self,
        source: &Located,
        ParsedStep { source: body, name, when, .. }: &ParsedStep,
        Effects { checks, clusters, .. }: &Effects,
        id: &StepId,
        position: Position,
        frame: &mut Frame,
    ) -> Result<()> {
        if !checks.is_empty() && (when.is_some() || position.is_conditional) {
            return Err(source
                .at("when")
                .error("`when` goes on actions only: every variant has to face the same checks"));
        }
        if let Some(name) = name {
            if self.state.as_mut().is_some_and(|state| !state.steps.define(name, position)) {
                return Err(source.at("name").error(format!("another step is already named `{name}`")));
            }
            frame.named.insert(name.clone(), id.clone());
        }
        let topology = &self.inputs.topology;
        if let Some(cluster) = clusters.iter().find(|name| !topology.contains_key(*name)) {
            return Err(place_of(cluster, body).error(UnknownName::new("cluster", cluster, topology.keys())));
        }
        for leaf in checks.iter().flat_map(|check| check.leaves()) {
            self.check_leaf(leaf, body)?;
            self.note_leaf(leaf, position);
        }
        if !checks.is_empty() {
            self.note_logs(body, frame);
        }
        Ok(())
    }

    fn check_leaf(&mut self, leaf: &Check, body: &Located) -> Result<()> {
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
        if let Some(since) = leaf.log_query().and_then(|query| query.since.as_ref())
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

    fn note_leaf(&mut self, leaf: &Check, position: Position) {
        let Check::On { cluster, form, .. } = leaf else { return };
        if let Some(query) = leaf.log_query() {
            self.record_target(
                cluster,
                ReadTarget::Pods { namespace: query.namespace.clone(), selector: query.selector.clone() },
            );
        }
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

    /// Each log is noted apart from its step, which may need values that are saved only after the log has begun.
    fn note_logs(&mut self, source: &Located, frame: &Frame) {
        if source.value()["log"]["since"].is_null() {
            for part in source.parts() {
                self.note_logs(&part, frame);
            }
            return;
        }
        let log = frame.vars.expander().expand(source).and_then(|expanded| source.decode::<ClusterLog>(expanded));
        let since = log.ok().and_then(|log| log.query.since);
        if let Some(step) = since.and_then(|name| frame.named.get(&name)) {
            let check = DeferredValue::new(source.clone(), &frame.vars);
            self.needs.logs.push(LogSince { step: step.clone(), check });
        }
    }
}

/// Where `text` stands under `source`, for a precise line; else `source` itself.
fn place_of(text: &str, source: &Located) -> Located {
    fn search(text: &str, source: &Located) -> Option<Located> {
        if source.value() == text {
            return Some(source.clone());
        }
        source.parts().iter().find_map(|part| search(text, part))
    }
    search(text, source).unwrap_or_else(|| source.clone())
}
