//! Builds the tree: parses each step, and plans it as an action or as a block with steps inside it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::parse::{Body, ParsedStep};
use super::state::PlannedState;
use super::{DeferredStep, Needs, PlanInputs, Step, StepInputs, StepKind};
use crate::actions::{Changes, ManifestCache, PrepareContext, Role, Waits};
use crate::error::Result;
use crate::events::StepId;
use crate::params::{KnownValues, RuntimeValue, Vars, WhenResult};
use crate::runtime::StepPosition;
use crate::spec::Located;

pub const MAX_STEPS: usize = 100_000;

#[derive(Clone)]
pub struct TreeBuilder {
    pub inputs: Arc<PlanInputs>,
    /// `None` while a deferred step is planned again: its order among the steps was checked with the whole plan.
    pub state: Option<PlannedState>,
    pub needs: Needs,
    pub step_count: usize,
    /// The inputs of the current top-level step.
    pub step_inputs: StepInputs,
    pub manifests: ManifestCache,
}

/// What the steps of one list share while they are planned: the scenario's steps, or those of one call to a stack.
#[derive(Clone, Default)]
pub struct PlanningScope {
    pub vars: Vars,
    /// The latest step with each name.
    pub named: imbl::OrdMap<String, StepId>,
    /// The name of each saved value, in order.
    pub saved: Vec<String>,
    /// The files of the `include` steps around the current step.
    pub including: Vec<PathBuf>,
}

/// One step while it is being planned.
pub struct StepBuilder<'a> {
    pub tree: &'a mut TreeBuilder,
    pub scope: &'a mut PlanningScope,
    /// The value under the verb, for errors and for relative paths.
    pub body: Located,
    pub id: StepId,
    /// The step's own `when` counts here, so this is the position of the steps inside it.
    pub position: StepPosition,
    pub clusters: Vec<String>,
    pub runtime_values: BTreeSet<RuntimeValue>,
}

impl PlanningScope {
    pub fn new(vars: Vars) -> Self {
        Self { vars, ..Self::default() }
    }

    /// From here on, `name` is a value that a step has saved.
    pub fn add_saved(&mut self, name: &str) {
        self.vars.insert_saved(name);
        self.saved.push(name.into());
    }
}

impl TreeBuilder {
    pub fn new(inputs: Arc<PlanInputs>, state: Option<PlannedState>) -> Self {
        let (needs, step_inputs, manifests) = Default::default();
        Self { inputs, state, needs, step_count: 0, step_inputs, manifests }
    }

    /// Plans the steps of `list`, and numbers them from 1 under `parent`.
    pub fn list(
        &mut self,
        list: &Located,
        parent: StepId,
        position: StepPosition,
        scope: &mut PlanningScope,
    ) -> Result<Vec<Step>> {
        (1..)
            .zip(list.elements())
            .map(|(number, step)| self.step(&step, parent.child(number), position, scope))
            .collect()
    }

    /// A step that needs a runtime value is deferred.
    pub fn step(
        &mut self,
        source: &Located,
        id: StepId,
        position: StepPosition,
        scope: &mut PlanningScope,
    ) -> Result<Step> {
        let vars = scope.vars.clone();
        let (mut step, runtime_values) = self.plan(source, id, position, scope)?;
        if !runtime_values.is_empty() {
            let preview = step.kind.into_children();
            step.kind = StepKind::Deferred(DeferredStep { vars: Arc::new(vars), runtime_values, preview });
        }
        Ok(step)
    }

    /// Also returns the runtime values that the step uses, whether or not they are placeholders.
    fn plan(
        &mut self,
        source: &Located,
        id: StepId,
        position: StepPosition,
        scope: &mut PlanningScope,
    ) -> Result<(Step, BTreeSet<RuntimeValue>)> {
        self.step_count += 1;
        if self.step_count > MAX_STEPS {
            return Err(source.error(format!("with its repeats, the scenario exceeds the limit of {MAX_STEPS} steps")));
        }
        let parsed = ParsedStep::of(source, &scope.vars)?;
        let effects = parsed.body.effects();
        self.check_references(source, &parsed, &effects, &id, position, scope)?;
        let ParsedStep { body, source: body_source, expanded, read_by_cel, name, title, when, runtime_values } = parsed;
        let is_undecided = matches!(when, Some(WhenResult::LikelyTrue | WhenResult::LikelyFalse));
        if when != Some(WhenResult::False) {
            // The text counts too, because all saved values have the same placeholder.
            self.step_inputs.add_definition(&json!([id, source.value(), expanded, read_by_cel]));
            self.step_inputs.add_text(&json!([source.value(), expanded, read_by_cel]));
            // A kept run stores saved values by the step's position, so that position is part of the effect.
            let key = (effects.changes == Changes::RunState || effects.saves.is_some()).then(|| id.below_top());
            let condition = is_undecided.then(|| &source.value()["when"]);
            self.step_inputs.add_effect(effects.changes, json!([expanded, key, condition]));
        }

        let mut builder = StepBuilder {
            tree: self,
            scope,
            body: body_source,
            id: id.clone(),
            position: StepPosition { is_conditional: position.is_conditional || when.is_some(), ..position },
            clusters: effects.clusters,
            runtime_values,
        };
        if is_undecided {
            builder.forbid_checkpoints("only the run knows whether this step is enabled; put the checkpoint before it");
        }
        let (kind, role) = match when {
            None | Some(WhenResult::True | WhenResult::LikelyTrue) => (builder.build(body)?, effects.role),
            Some(WhenResult::False) => (StepKind::Disabled, Role::Support),
            Some(WhenResult::LikelyFalse) => {
                builder.build_in_case_it_runs(body);
                (StepKind::Disabled, Role::Support)
            }
        };
        let (images, clusters, runtime_values) = (builder.images(), builder.clusters, builder.runtime_values);
        let (source, changes) = (source.clone(), effects.changes);
        let waits = match when {
            Some(WhenResult::False) => Waits::No,
            Some(WhenResult::LikelyFalse) => effects.waits.min(Waits::Maybe),
            None | Some(WhenResult::True | WhenResult::LikelyTrue) => effects.waits,
        };
        Ok((Step { id, source, position, name, title, clusters, images, role, changes, waits, kind }, runtime_values))
    }
}

impl StepBuilder<'_> {
    fn build(&mut self, body: Body) -> Result<StepKind> {
        if let Some(state) = &mut self.tree.state {
            state.any_step_runs = true;
        }
        let kind = match body {
            Body::Action(mut action) => {
                let (body, offline) = (self.body.clone(), self.tree.inputs.options.offline);
                let mut context =
                    PrepareContext::new(body, &self.scope.vars, self.position, offline, &mut self.tree.manifests);
                action.prepare(&mut context)?;
                let notes = context.notes;
                self.record_notes(notes);
                self.record_effects(action.effects())?;
                StepKind::Action(action)
            }
            Body::Block(block) => {
                self.record_effects(block.effects())?;
                block.build(self)?
            }
        };
        self.check_images_can_run()?;
        self.record_images();
        Ok(kind)
    }

    /// For a step whose `when` is false with placeholders, but may be true in the run. What the step needs may exist
    /// only if it does run, so an error in it is ignored for now, and the run gets its images when it reaches it.
    fn build_in_case_it_runs(&mut self, body: Body) {
        let inputs = self.tree.inputs.clone();
        let mut tree = TreeBuilder { step_count: self.tree.step_count, ..TreeBuilder::new(inputs.clone(), None) };
        let including = self.scope.including.clone();
        let mut scope = PlanningScope { including, ..PlanningScope::new(self.scope.vars.clone()) };
        let mut trial = StepBuilder {
            tree: &mut tree,
            scope: &mut scope,
            body: self.body.clone(),
            id: self.id.clone(),
            position: self.position,
            clusters: self.clusters.clone(),
            runtime_values: self.runtime_values.clone(),
        };
        let _ = trial.build(body);

        self.tree.step_count = tree.step_count;
        self.tree.step_inputs.merge(tree.step_inputs);
        for name in scope.saved {
            self.scope.vars.mark_unknown(&name);
            self.scope.saved.push(name);
        }
        let needs = &mut self.tree.needs;
        needs.uses_stack |= tree.needs.uses_stack;
        needs.objects.extend(tree.needs.objects);
        // A proxy cannot be added after the boot.
        needs.proxied.extend(tree.needs.proxied);
        // An image override that never runs has to fail the run.
        for (cluster, keys) in tree.needs.images {
            let overridden = keys.into_iter().filter(|key| inputs.image_is_chosen(key));
            needs.images.entry(cluster).or_default().extend(overridden);
        }
    }

    /// The keys of the images that the step names.
    pub(super) fn images(&self) -> BTreeSet<String> {
        let key = |value: &RuntimeValue| if let RuntimeValue::Image(key) = value { Some(key.clone()) } else { None };
        self.runtime_values.iter().filter_map(key).collect()
    }
}

impl DeferredStep {
    /// Plans `step` again with the `known` values. Returns it with what it needs from the run.
    pub fn resolve(&self, step: &Step, inputs: &Arc<PlanInputs>, known: &KnownValues) -> Result<(Step, Needs)> {
        let vars = self.vars.with_known(known);
        for value in &self.runtime_values {
            if let RuntimeValue::Saved(name) = value
                && vars.runtime_value(name).is_some()
            {
                return Err(step.source.error(format!("`{name}` has no value: the step that saves it did not run")));
            }
        }
        let mut tree = TreeBuilder::new(inputs.clone(), None);
        let (resolved, _) = tree.plan(&step.source, step.id.clone(), step.position, &mut PlanningScope::new(vars))?;
        Ok((resolved, tree.needs))
    }
}
