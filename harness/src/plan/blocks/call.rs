//! Plans a call to a stack: the steps that the stack provides for an `install`, `import`, `detach` or `fleet`.

use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::Value;

use crate::error::{Result, UnknownName};
use crate::params::{DeferredValue, RuntimeValue, Validator, Vars};
use crate::plan::builder::{PlanningScope, StepBuilder};
use crate::plan::{StackOrigin, Step};
use crate::runtime::StepPosition;
use crate::spec::Located;
use crate::spec::spelling::Spelled;
use crate::spec::stack::Procedure;

const MAX_CALL_DEPTH: usize = 8;

/// The steps that one cluster's stack contributes to a call.
pub struct StackPart<'a> {
    pub cluster: &'a str,
    pub procedure: &'a Procedure,
    /// The key of the list of steps in the procedure.
    pub key: &'static str,
}

/// A call whose steps have been planned.
pub struct CallBuilder {
    pub steps: Vec<Step>,
    /// The params of the hub's part or the only part, with the values that all parts have saved.
    scope: PlanningScope,
    is_planned: bool,
    /// Names the stack of the current part in errors.
    stack: String,
}

impl StepBuilder<'_> {
    /// Plans the parts in order. Each sees its own stack's params, the step's `with`, the values that the verb has
    /// `given`, and the values that earlier parts have saved. No part sees the scenario's params.
    pub fn call(&mut self, parts: &[StackPart], given: &Value) -> Result<CallBuilder> {
        self.tree.needs.uses_stack = true;
        if self.position.call_depth >= MAX_CALL_DEPTH {
            return Err(self.body.error("components install each other in a cycle"));
        }
        let with = self.scope.vars.expander().for_step(&self.body).expand_spelled(&self.body)?.at("with");
        self.check_keys(&with, parts)?;
        let mut all_vars = Vec::new();
        for part in parts {
            match self.params_of(part, &with, given)? {
                Some(vars) => all_vars.push(vars),
                None => {
                    self.tree.needs.has_unplanned_call = true;
                    return Ok(CallBuilder::unplanned());
                }
            }
        }
        // A part may use a param that only another declares.
        for other in all_vars.clone() {
            for vars in &mut all_vars {
                vars.fill_from(&other);
            }
        }

        let mut call =
            CallBuilder { steps: Vec::new(), scope: PlanningScope::default(), is_planned: true, stack: String::new() };
        for (part, vars) in parts.iter().zip(&all_vars) {
            call.switch_params(vars.clone());
            call.stack = self.stack_of(part);
            let steps = self.steps_of(&part.procedure.part(part.key), &mut call)?;
            call.steps.extend(steps);
        }
        let of_hub = parts.iter().position(|part| part.key == "hub").unwrap_or_default();
        if let Some(vars) = all_vars.into_iter().nth(of_hub) {
            call.switch_params(vars);
        }
        Ok(call)
    }

    /// Plans more steps for `call`, and numbers them after its existing steps.
    pub fn steps_of(&mut self, list: &Located, call: &mut CallBuilder) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        if !call.is_planned {
            return Ok(steps);
        }
        let position = StepPosition { call_depth: self.position.call_depth + 1, ..StepPosition::default() };
        for (number, source) in (call.steps.len() + 1..).zip(list.elements()) {
            let step = self.tree.step(&source, self.id.child(number), position, &mut call.scope);
            steps.push(step.map_err(|error| error.within(format!("{}: {}", self.body.place(), call.stack)))?);
        }
        Ok(steps)
    }

    fn stack_of(&self, part: &StackPart) -> String {
        format!("stack {}", self.tree.inputs.stacks.of(part.cluster).name)
    }

    fn check_keys(&self, with: &Spelled, parts: &[StackPart]) -> Result<()> {
        let known: Vec<&String> = parts.iter().flat_map(|part| part.procedure.param_names()).collect();
        for key in with.value.as_object().into_iter().flat_map(|fields| fields.keys()) {
            if !known.contains(&key) {
                let stacks: IndexSet<String> = parts.iter().map(|part| self.stack_of(part)).collect();
                let (stacks, unknown) = (Vec::from_iter(stacks).join(" and "), UnknownName::new("param", key, &known));
                return Err(self.body.at("with").at(key).error(format!("{unknown} ({stacks})")));
            }
        }
        Ok(())
    }

    /// The params for the steps of `part`. `None` if only a variant names the stack, and it needs a `--set` from the
    /// user.
    fn params_of(&self, part: &StackPart, with: &Spelled, given: &Value) -> Result<Option<Vars>> {
        let inputs = &self.tree.inputs;
        let procedure = part.procedure;
        let mut vars = Vars {
            images: self.scope.vars.images.clone(),
            declared_images: self.scope.vars.declared_images.clone(),
            flagged_images: self.scope.vars.flagged_images.clone(),
            ..inputs.scopes.of(part.cluster)
        };
        for (name, value) in given.as_object().into_iter().flatten() {
            vars.insert(name, Spelled::plain(value.clone()));
        }
        vars.insert("offline", Spelled::plain(inputs.options.offline.into()));
        vars.insert_run_id("run");
        for name in procedure.param_names() {
            let bound = self.bind(name, procedure, with, &mut vars);
            bound.map_err(|error| error.followed_by(format!(" ({})", self.stack_of(part))))?;
        }
        Arc::make_mut(&mut vars.allowed).extend(procedure.allowed().clone());

        for requirement in procedure.requirements() {
            let condition = Validator::new(&vars, self.body.clone()).condition(&requirement.that)?;
            if condition.is_taken_as_true() {
                continue;
            }
            let depends_on_caller = procedure.param_names().any(|name| requirement.that.reads_param(name));
            if inputs.stacks.origin == StackOrigin::NamedByVariant && !depends_on_caller {
                return Ok(None);
            }
            return Err(self.body.error(format!("{} ({})", requirement.otherwise.trim_end(), self.stack_of(part))));
        }
        Ok(Some(vars))
    }

    /// Sets a param of the procedure to the caller's value, or else to its default.
    fn bind(&self, name: &str, procedure: &Procedure, with: &Spelled, vars: &mut Vars) -> Result<()> {
        let is_given = with.value.get(name).is_some();
        let value = if is_given { with.at(name) } else { procedure.default_of(name) };
        let source = self.body.at("with").at(name);
        let is_pending = is_given && self.needs_saved_value(&source);
        if is_given && !is_pending {
            procedure.check_allowed(name, &value).map_err(|cause| source.error(cause))?;
        }
        if value.value.is_null() {
            return Err(self.body.error(format!("`with` needs `{name}`")));
        }
        vars.shadow(name, value);
        if is_pending {
            vars.mark_unknown(name);
        }
        Ok(())
    }

    pub(super) fn needs_saved_value(&self, source: &Located) -> bool {
        let mut expander = self.scope.vars.expander();
        expander.expand(source).is_ok()
            && expander.runtime_values.iter().any(|value| matches!(value, RuntimeValue::Saved(_)))
    }
}

impl CallBuilder {
    /// A call whose steps `hubspoke check` cannot plan, because the stack is not configured.
    fn unplanned() -> Self {
        Self { steps: Vec::new(), scope: PlanningScope::default(), is_planned: false, stack: String::new() }
    }

    /// Continues with the params of another part, and keeps the values saved so far.
    fn switch_params(&mut self, vars: Vars) {
        self.scope.vars = vars;
        for name in &self.scope.saved {
            self.scope.vars.insert_saved(name);
        }
    }

    /// Keeps a part of the procedure for expansion after its steps have run. `None` if the call is not planned.
    pub fn defer(&self, source: Located) -> Option<DeferredValue> {
        self.is_planned.then(|| DeferredValue::new(source, &self.scope.vars))
    }
}
