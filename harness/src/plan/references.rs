//! Holds a step to the names that exist at its point: clusters, earlier steps and watches.

use std::sync::Arc;

use super::Late;
use super::needs::{Checked, LogSince, Named};
use super::reading::Reading;
use super::walk::{Frame, Place, Walk};
use crate::error::{Result, unknown};
use crate::spec::{Check, ClusterLog, Located, Selection};

/// Each history is a watch, so a long `repeat` must not have one for every round.
const ROUNDS_WITH_HISTORY: u32 = 2;

impl Walk {
    /// This holds for a step that is off too.
    pub(super) fn check_references(
        &mut self,
        source: &Located,
        reading: &Reading,
        place: &Place,
        frame: &mut Frame,
    ) -> Result<()> {
        let Reading { verb, body, name, when, .. } = reading;
        let checks = verb.checks();
        if !checks.is_empty() && (when.is_some() || place.position.is_conditional) {
            return Err(source
                .at("when")
                .error("`when` goes on actions only: every variant has to face the same checks"));
        }
        if let Some(name) = name {
            if self.ledger.as_mut().is_some_and(|ledger| !ledger.steps.give(name, place.position)) {
                return Err(source.at("name").error(format!("another step is already named `{name}`")));
            }
            frame.named.insert(name.clone(), place.id.clone());
        }
        let topology = &self.basis.topology;
        if let Some(cluster) = verb.clusters().into_iter().find(|name| !topology.contains_key(*name)) {
            return Err(place_of(cluster, body).error(unknown("cluster", cluster, topology.keys())));
        }
        for leaf in checks.iter().flat_map(|check| check.leaves()) {
            self.check_leaf(leaf, body)?;
            self.note_leaf(leaf, place);
        }
        if !checks.is_empty() {
            self.note_logs(body, frame);
        }
        Ok(())
    }

    fn check_leaf(&mut self, leaf: &Check, body: &Located) -> Result<()> {
        let Some(ledger) = &mut self.ledger else { return Ok(()) };
        if let Check::Seen { watch, .. } = leaf {
            if !ledger.watches.visible.contains(watch) {
                return Err(place_of(watch, body).error(unknown("earlier watch", watch, &ledger.watches.visible)));
            }
            ledger.unread_watches.remove(watch);
        }
        if let Some(since) = leaf.log_query().and_then(|query| query.since.as_ref())
            && !ledger.steps.visible.contains(since)
        {
            if ledger.before_checkpoint.contains(since) {
                let cause =
                    "a restored run has no logs from before its checkpoint; count from it, or from a later step";
                return Err(place_of(since, body).error(cause));
            }
            return Err(place_of(since, body).error(unknown("earlier step", since, &ledger.steps.visible)));
        }
        Ok(())
    }

    fn note_leaf(&mut self, leaf: &Check, place: &Place) {
        let Check::On { cluster, form, .. } = leaf else { return };
        if let Some(query) = leaf.log_query() {
            self.note_named(
                cluster,
                Named::Pods { namespace: query.namespace.clone(), selector: query.selector.clone() },
            );
        }
        let Some(partial) = form.partial() else { return };
        self.note_named(cluster, Named::Objects(Selection::of(partial)));
        self.needs.objects.insert(partial.0.clone());
        if place.position.is_in_scenario() && place.position.round < Some(ROUNDS_WITH_HISTORY) {
            self.needs.checked.push(Checked { cluster: cluster.clone(), partial: partial.clone() });
        }
    }

    pub(super) fn note_named(&mut self, cluster: &str, named: Named) {
        if self.basis.is_existing(cluster) {
            self.needs.named.entry(cluster.into()).or_default().insert(named);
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
            let check = Late { source: source.clone(), vars: Arc::new(frame.vars.clone()) };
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
