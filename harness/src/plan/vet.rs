//! What a step alone shows about its expressions and selections, before any schema is known.

use std::sync::Arc;

use serde_json::Value;

use super::Vars;
use crate::expr::{Answer, Expr, Params};
use crate::shape::{Field, Record, Schema, Shape, TextRules};
use crate::spec::{Action, Check, Form, LabelSelector, Partial, names};

/// Gives the action's expressions their params, and refuses what can never be right.
pub fn action(action: &mut Action, vars: &Vars, enabled: bool) -> Result<(), String> {
    let vet = Vet { vars, enabled };
    match action {
        Action::Eventually(verb) => vet.check(&mut verb.check),
        Action::Holds(verb) | Action::Never(verb) => vet.check(&mut verb.check),
        Action::Watch(verb) => vet.check(&mut verb.check),
        Action::Judge(judge) => judge.symptom.iter_mut().chain(&mut judge.healthy).try_for_each(|one| vet.check(one)),
        Action::Delete(delete) => vet.selection(&delete.object, &mut None),
        Action::Approve(approve) => vet.selection(&approve.object, &mut approve.filter),
        Action::Save(save) => {
            vet.selection(&save.object, &mut None)?;
            vet.value(&mut save.value)
        }
        Action::Measure(measure) => measure.stages.iter_mut().try_for_each(|stage| {
            vet.selection(&stage.object, &mut stage.filter)?;
            vet.value(&mut stage.by)
        }),
        _ => Ok(()),
    }
}

/// The answer to a `when` or a `requires`.
pub fn holds(condition: &Expr, vars: &Vars) -> Result<bool, String> {
    let mut condition = condition.clone();
    condition.bind(params(vars));
    let program = condition.as_condition(None).map_err(|misfit| misfit.cause)?;
    if vars.pending.iter().any(|name| condition.reads_param(name)) {
        return Ok(condition.is_true_of_stand_ins());
    }
    match program.test(&Value::Null)? {
        Answer::Yes => Ok(true),
        Answer::No => Ok(false),
        Answer::Missing | Answer::Ambiguous => {
            Err(format!("`{}` reads a part of a param that does not exist; guard it with has()", condition.text))
        }
    }
}

fn params(vars: &Vars) -> Params {
    let mut record = Record::default();
    for (name, value) in &vars.values {
        let shape = if vars.pending.contains(name) { Shape::Any } else { shape_of(value, vars.allowed.get(name)) };
        record.fields.insert(name.clone(), Field { shape: Arc::new(shape), omitted: None });
    }
    Params { values: Arc::new(Value::Object(vars.values.clone())), shape: Arc::new(Shape::Record(record)) }
}

/// A text that is compared with a param has to be one of its allowed values.
fn shape_of(value: &Value, allowed: Option<&Vec<Value>>) -> Shape {
    let texts = |all: &Vec<Value>| all.iter().map(|one| one.as_str().map(Into::into)).collect::<Option<Vec<String>>>();
    match allowed.filter(|all| all.contains(value)).and_then(texts) {
        Some(choices) => Shape::Text(TextRules { choices, ..Default::default() }),
        None => Shape::of(value),
    }
}

struct Vet<'a> {
    vars: &'a Vars,
    /// A step that is off may name its object by a param that is empty.
    enabled: bool,
}

impl Vet<'_> {
    fn check(&self, check: &mut Check) -> Result<(), String> {
        match check {
            Check::Any(checks) | Check::All(checks) => checks.iter_mut().try_for_each(|check| self.check(check)),
            Check::Seen { .. } => Ok(()),
            Check::On { form, .. } => match &mut **form {
                Form::Objects { partial, filter, .. } | Form::Every { partial, filter } => {
                    self.selection(partial, filter)
                }
                Form::Log { query, .. } => {
                    names::namespace(&query.namespace)?;
                    LabelSelector::parse(&query.selector).map(drop)
                }
            },
        }
    }

    fn selection(&self, partial: &Partial, filter: &mut Option<Expr>) -> Result<(), String> {
        if self.enabled {
            names::selection(partial)?;
        }
        if let Some(filter) = filter {
            filter.bind(params(self.vars));
            filter.as_condition(Some(&Schema::unknown().root)).map_err(|misfit| misfit.cause)?;
        }
        Ok(())
    }

    fn value(&self, value: &mut Expr) -> Result<(), String> {
        value.bind(params(self.vars));
        value.as_value(&Schema::unknown().root).map(drop).map_err(|misfit| misfit.cause)
    }
}
