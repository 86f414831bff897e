//! `parallel` runs lists of steps at the same time. Planning it rejects branches whose outcome would depend on a race.

use imbl::{OrdSet, ordmap, ordset};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Block;
use crate::actions::{Changes, Effects, Role, Skip};
use crate::cluster::faults::Fault;
use crate::error::Result;
use crate::params::Expander;
use crate::plan::builder::{PlanningScope, StepBuilder};
use crate::plan::state::PlannedState;
use crate::plan::{Branch, StepKind};
use crate::spec::{Located, WrittenStep};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Parallel(#[schemars(with = "Vec<Vec<WrittenStep>>")] Vec<Vec<IgnoredAny>>);

impl Block for Parallel {
    /// Each step inside it is expanded when that step is planned.
    fn expand(body: &Located, _: &mut Expander) -> Result<Value> {
        let usage = "`parallel` takes two or more lists of steps, as in [[STEP, STEP], [STEP]]";
        if body.elements().len() < 2 {
            return Err(body.error(usage));
        }
        match body.elements().iter().find(|branch| branch.elements().is_empty()) {
            Some(branch) => Err(branch.error(format!("this branch is not a list with a step in it: {usage}"))),
            None => Ok(body.value().clone()),
        }
    }

    fn subject(&self) -> String {
        format!("in {} branches", self.0.len())
    }

    fn effects(&self) -> Effects {
        Effects::new(Role::Support, Changes::Nothing, Skip::Allowed)
    }

    /// A branch sees no name or value of another branch, which may not have got that far. Later steps see them all.
    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        let mut before = VisibleNames::default();
        before.swap_with(&mut step.tree.state);
        let mut after = before.clone();
        let start = PlanningScope { saved: Vec::new(), ..step.scope.clone() };
        let (mut branches, mut faults, mut saved) = (Vec::new(), Vec::new(), Vec::new());
        for (number, list) in (1..).zip(&step.body.elements()) {
            let (mut scope, mut visible) = (start.clone(), before.clone());
            let faults_before = changed_faults(step).len();
            visible.swap_with(&mut step.tree.state);
            let steps = step.tree.list(list, step.id.child(number), step.position, &mut scope)?;
            visible.swap_with(&mut step.tree.state);

            let own_faults = &changed_faults(step)[faults_before..];
            check_faults_do_not_clash(own_faults, &faults, list)?;
            if let Some(name) = scope.saved.iter().find(|name| saved.contains(*name)) {
                return Err(list.error(format!("two branches save `{name}`; give each value its own name")));
            }
            faults.extend_from_slice(own_faults);
            saved.extend_from_slice(&scope.saved);
            branches.push(Branch { steps, saves: scope.saved });
            after.steps.extend(added(&before.steps, &visible.steps));
            after.watches.extend(added(&before.watches, &visible.watches));
            for change in start.named.diff(&scope.named) {
                if let ordmap::DiffItem::Add(name, id) | ordmap::DiffItem::Update { new: (name, id), .. } = change {
                    step.scope.named.insert(name.clone(), id.clone());
                }
            }
        }
        after.swap_with(&mut step.tree.state);
        for name in saved {
            step.scope.add_saved(&name);
        }
        Ok(StepKind::Parallel(branches))
    }
}

/// The names of steps and watches that a step may refer to.
#[derive(Clone, Default)]
struct VisibleNames {
    steps: OrdSet<String>,
    watches: OrdSet<String>,
}

impl VisibleNames {
    fn swap_with(&mut self, state: &mut Option<PlannedState>) {
        if let Some(state) = state {
            std::mem::swap(&mut self.steps, &mut state.steps.visible);
            std::mem::swap(&mut self.watches, &mut state.watches.visible);
        }
    }
}

fn changed_faults<'a>(step: &'a StepBuilder) -> &'a [Fault] {
    step.tree.state.as_ref().map_or(&[], |state| &state.clusters.changed_faults)
}

/// The names that only `after` has. `diff` skips shared nodes, so the cost depends only on the number of new names.
fn added(before: &OrdSet<String>, after: &OrdSet<String>) -> Vec<String> {
    before
        .diff(after)
        .filter_map(|change| if let ordset::DiffItem::Add(name) = change { Some(name.clone()) } else { None })
        .collect()
}

fn check_faults_do_not_clash(own: &[Fault], of_others: &[Fault], branch: &Located) -> Result<()> {
    let Some(clashing) = own.iter().find(|fault| of_others.iter().any(|other| fault.clashes_with(other))) else {
        return Ok(());
    };
    let clusters = clashing.effect().clusters().join(" and ");
    Err(branch.error(format!(
        "two branches change the same fault on {clusters}, or one takes a node down while the other has a fault on it; \
         put those steps into one branch"
    )))
}
