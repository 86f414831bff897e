//! A call to a stack: what `install`, `import`, `detach` and `fleet` stand for.

use std::sync::Arc;

use serde_json::Value;

use crate::error::{Result, unknown};
use crate::params::{DeferredValue, RuntimeValue, Validator, Vars};
use crate::plan::builder::{Frame, StepBuilder};
use crate::plan::{StackOrigin, Step};
use crate::runtime::Position;
use crate::spec::Located;
use crate::spec::spelling::Spelled;
use crate::spec::stack::Procedure;

const MAX_CALL_DEPTH: usize = 8;

/// The steps that one cluster's stack gives to a call.
pub struct StackPart<'a> {
    pub cluster: &'a str,
    pub procedure: &'a Procedure,
    /// Of the list in the procedure.
    pub key: &'static str,
}

/// A call whose parts have been walked.
pub struct CallBuilder {
    pub steps: Vec<Step>,
    /// As the first part sees things at the end.
    frame: Frame,
    is_open: bool,
}

impl StepBuilder<'_> {
    /// Walks the parts in step. Each sees its own stack's params, the step's `with`, what the verb has `given`, and
    /// what the parts before it have saved; never the scenario's params.
    pub fn call(&mut self, parts: &[StackPart], given: &Value) -> Result<CallBuilder> {
        self.tree.needs.uses_stack = true;
        if self.position.call_depth >= MAX_CALL_DEPTH {
            return Err(self.body.error("components install each other in a circle"));
        }
        let with = self.frame.vars.expander().about(&self.body).expand_spelled(&self.body)?.at("with");
        self.check_keys(&with, parts)?;
        let mut all_vars = Vec::new();
        for part in parts {
            match self.vars_of(part, &with, given)? {
                Some(vars) => all_vars.push(vars),
                None => {
                    self.tree.needs.has_unopened_call = true;
                    return Ok(CallBuilder::unopened());
                }
            }
        }
        // A part may use a param that only another declares.
        for other in all_vars.clone() {
            for vars in &mut all_vars {
                vars.fill_from(&other);
            }
        }

        let mut call = CallBuilder { steps: Vec::new(), frame: Frame::default(), is_open: true };
        for (part, vars) in parts.iter().zip(&all_vars) {
            call.look_through(vars.clone());
            let steps = self.steps_of(&part.procedure.part(part.key), &mut call)?;
            call.steps.extend(steps);
        }
        if let Some(first) = all_vars.into_iter().next() {
            call.look_through(first);
        }
        Ok(call)
    }

    /// More steps of `call`, which are numbered after those that it has.
    pub fn steps_of(&mut self, list: &Located, call: &mut CallBuilder) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        if !call.is_open {
            return Ok(steps);
        }
        let position = Position { call_depth: self.position.call_depth + 1, ..Position::default() };
        for (number, source) in (call.steps.len() + 1..).zip(list.elements()) {
            let step = self.tree.step(&source, self.id.child(number), position, &mut call.frame);
            steps.push(step.map_err(|error| error.within(self.body.place()))?);
        }
        Ok(steps)
    }

    fn check_keys(&self, with: &Spelled, parts: &[StackPart]) -> Result<()> {
        let known: Vec<&String> = parts.iter().flat_map(|part| part.procedure.param_names()).collect();
        for key in with.value.as_object().into_iter().flat_map(|fields| fields.keys()) {
            if !known.contains(&key) {
                return Err(self.body.at("with").at(key).error(unknown("param", key, &known)));
            }
        }
        Ok(())
    }

    /// `None` if the stack is only borrowed, and needs something that its user would set up.
    fn vars_of(&self, part: &StackPart, with: &Spelled, given: &Value) -> Result<Option<Vars>> {
        let inputs = &self.tree.inputs;
        let procedure = part.procedure;
        let mut vars = Vars {
            images: self.frame.vars.images.clone(),
            declared_images: self.frame.vars.declared_images.clone(),
            flagged_images: self.frame.vars.flagged_images.clone(),
            ..inputs.scopes.of(part.cluster)
        };
        for (name, value) in given.as_object().into_iter().flatten() {
            vars.insert(name, Spelled::plain(value.clone()));
        }
        vars.insert("offline", Spelled::plain(inputs.options.offline.into()));
        vars.insert_run_id("run");
        for name in procedure.param_names() {
            self.bind(name, procedure, with, &mut vars)?;
        }
        Arc::make_mut(&mut vars.allowed).extend(procedure.allowed().clone());

        for requirement in procedure.requirements() {
            let condition = Validator::new(&vars, self.body.clone()).condition(&requirement.that)?;
            if condition.is_taken_as_true() {
                continue;
            }
            let is_callers_affair = procedure.param_names().any(|name| requirement.that.reads_param(name));
            if inputs.stacks.origin == StackOrigin::Borrowed && !is_callers_affair {
                return Ok(None);
            }
            return Err(self.body.error(&requirement.otherwise));
        }
        Ok(Some(vars))
    }

    /// Gives a procedure's param the caller's value, or else its default.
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
        vars.insert(name, value);
        if is_pending {
            vars.doubt(name);
        }
        // It hides a param of the stack that has its name.
        Arc::make_mut(&mut vars.allowed).shift_remove(name);
        Ok(())
    }

    fn needs_saved_value(&self, source: &Located) -> bool {
        let mut expander = self.frame.vars.expander();
        expander.expand(source).is_ok()
            && expander.runtime_values.iter().any(|runtime_value| matches!(runtime_value, RuntimeValue::Saved(_)))
    }
}

impl CallBuilder {
    /// One that `check` cannot look into.
    fn unopened() -> Self {
        Self { steps: Vec::new(), frame: Frame::default(), is_open: false }
    }

    /// Goes on with the params of another part, and with all that was saved so far.
    fn look_through(&mut self, vars: Vars) {
        self.frame.vars = vars;
        for name in &self.frame.saved {
            self.frame.vars.insert_saved(name);
        }
    }

    /// A part of the procedure that is read after its steps. `None` if the call is unopened.
    pub fn defer(&self, source: Located) -> Option<DeferredValue> {
        self.is_open.then(|| DeferredValue::new(source, &self.frame.vars))
    }
}
