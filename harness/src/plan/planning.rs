//! What a verb may ask of the walk, and tell it, while its step is planned.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::ledger::Ledger;
use super::step::Position;
use super::vars::Hole;
use super::walk::{Frame, Walk};
use super::{Basis, Expander, Leaves, Named, Needs};
use crate::error::Result;
use crate::events::StepId;
use crate::pace;
use crate::spec::{Located, Partial, Rule, Span};

pub struct Planning<'a> {
    /// The value under the verb, for errors and for relative paths.
    pub body: Located,
    pub(super) walk: &'a mut Walk,
    pub(super) frame: &'a mut Frame,
    pub(super) id: StepId,
    pub(super) position: Position,
    /// Those of the step.
    pub(super) clusters: Vec<String>,
    pub(super) holes: BTreeSet<Hole>,
}

impl Planning<'_> {
    pub fn basis(&self) -> Arc<Basis> {
        self.walk.basis.clone()
    }

    pub fn needs(&mut self) -> &mut Needs {
        &mut self.walk.needs
    }

    /// For `${...}` outside the step's own body.
    pub fn expand<T>(&mut self, work: impl FnOnce(&mut Expander) -> Result<T>) -> Result<T> {
        let mut expander = self.frame.vars.expander().about(&self.body);
        let result = work(&mut expander);
        self.holes.extend(expander.holes);
        result
    }

    /// Has the step planned again when its turn comes, so that it gets what its files hold then.
    pub fn reads_files(&mut self) {
        self.holes.insert(Hole::Files);
    }

    /// The documents of a file of objects.
    pub fn read_manifests(&mut self, path: &Path) -> Result<Vec<Located>> {
        self.reads_files();
        self.depends_on_path(path.into());
        if !self.walk.manifests.contains_key(path) {
            self.walk.manifests.insert(path.into(), Located::read_manifests(path)?);
        }
        Ok(self.walk.manifests[path].clone())
    }

    /// For objects that come from files, and so do not show in the step itself.
    pub fn writes(&mut self, objects: &[Partial]) {
        for object in objects {
            self.installs(&object.0);
        }
    }

    /// For anything else that the step puts into a cluster, and that does not show in the step itself.
    pub fn installs(&mut self, content: &Value) {
        self.walk.tracer.take(Leaves::Changes, content);
        self.depends_on(content);
    }

    /// Lets the run read it for the evidence, also where the cluster is not the run's own.
    pub fn names(&mut self, cluster: &str, named: Named) {
        self.walk.note_named(cluster, named);
    }

    /// The limit under `key`. To whoever runs a scenario, those that a stack writes are built in too, so they are scaled.
    pub fn limit(&self, key: &str, limit: Span) -> Span {
        let is_a_stacks = !self.position.is_in_scenario() && self.body.value().get(key).is_some();
        if is_a_stacks { Span(pace::scaled(limit.0)) } else { limit }
    }

    /// The step gives later ones the param `name`.
    pub fn saves(&mut self, name: &str) {
        self.frame.vars.insert_saved(name);
        self.frame.saved.push(name.into());
    }

    /// The step can fail on what the clusters do.
    pub fn decides(&mut self) {
        self.walk.tracer.has_check |= self.position.is_in_scenario();
        if let Some(ledger) = &mut self.walk.ledger {
            ledger.any_check_runs |= self.position.is_in_scenario();
        }
    }

    /// The step has a part in the run's verdict.
    pub fn judges(&mut self) {
        self.bars_checkpoints("a restored run would not have this verdict; put the checkpoint before the judge");
        self.decides();
        self.needs().has_judge = true;
    }

    /// Whether the step, or one around it, has a `when`.
    pub fn is_conditional(&self) -> bool {
        self.position.is_conditional
    }

    pub fn starts_watch(&mut self, name: &str, has_to_be_read: bool) -> Result<()> {
        let Some(ledger) = &mut self.walk.ledger else { return Ok(()) };
        if !ledger.watches.give(name, self.position) {
            return Err(self.body.at("as").error(format!("another watch is already named `{name}`")));
        }
        if self.position.is_in_scenario() && has_to_be_read {
            ledger.unread_watches.insert(name.into(), self.body.place());
        }
        Ok(())
    }

    /// `seen` reads a rule as it reads a watch, so the two share their names.
    pub fn injects_rule(&mut self, rule: &Rule) -> Result<()> {
        self.needs().proxied.insert(rule.cluster.clone());
        self.note(|ledger| ledger.inject(&rule.clone().into()))?;
        let Some(ledger) = &mut self.walk.ledger else { return Ok(()) };
        if !ledger.watches.give(&rule.id, self.position) {
            return Err(self.body.at("as").error(format!("another rule or a watch is already named `{}`", rule.id)));
        }
        Ok(())
    }

    /// Enters the lift of a rule. The step then belongs to the rule's cluster.
    pub fn lifts_rule(&mut self, id: &str) -> Result<()> {
        let Some(ledger) = &self.walk.ledger else { return Ok(()) };
        let rule = ledger.faults.rule(id).map_err(|cause| self.body.error(cause))?;
        self.clusters.push(rule.cluster.clone());
        self.note(|ledger| ledger.lift(&rule.into()))
    }

    /// Enters what the step does to a cluster, so that a `start` without a `stop` is a mistake in the file, and not a
    /// failed run.
    pub fn note(&mut self, entry: impl FnOnce(&mut Ledger) -> Result<(), String>) -> Result<()> {
        let Some(ledger) = &mut self.walk.ledger else { return Ok(()) };
        entry(ledger).map_err(|cause| self.body.error(cause))
    }
}
