//! What a step alone shows about its expressions and selections, before any schema is known.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::vars::{Hole, Vars};
use crate::expr::{Answer, Expr, Params};
use crate::shape::{Field, Record, Schema, Shape, TextRules};
use crate::spec::{Check, Form, LabelSelector, Partial, names};

/// The answer to a `when` or a `requires`.
#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    True,
    False,
    /// It reads a value that only the run will know. With stand-ins, it is true.
    LikelyTrue,
    /// The same, and with stand-ins it is not.
    LikelyFalse,
}

impl Condition {
    pub fn is_taken_as_true(self) -> bool {
        matches!(self, Self::True | Self::LikelyTrue)
    }
}

/// Gives expressions their params, and refuses what can never be right.
pub struct Vet<'a> {
    vars: &'a Vars,
    /// A step that is off may name its object by a param that is empty.
    pub(super) is_on: bool,
    pub(super) holes: BTreeSet<Hole>,
    /// The params that its expressions read.
    pub(super) read: Map<String, Value>,
}

impl<'a> Vet<'a> {
    pub(super) fn new(vars: &'a Vars) -> Self {
        Self { vars, is_on: true, holes: BTreeSet::new(), read: Map::new() }
    }

    pub(super) fn condition(&mut self, condition: &Expr) -> Result<Condition, String> {
        let mut condition = condition.clone();
        let is_open = self.bind(&mut condition);
        let program = condition.as_condition(None).map_err(|misfit| misfit.cause)?;
        if is_open {
            return Ok(if condition.is_true_of_stand_ins() { Condition::LikelyTrue } else { Condition::LikelyFalse });
        }
        match program.test(&Value::Null)? {
            Answer::Yes => Ok(Condition::True),
            Answer::No => Ok(Condition::False),
            Answer::Missing | Answer::Ambiguous => {
                Err(format!("`{}` reads a part of a param that does not exist; guard it with has()", condition.text))
            }
        }
    }

    pub fn check(&mut self, check: &mut Check) -> Result<(), String> {
        match check {
            Check::Any(checks) | Check::All(checks) => checks.iter_mut().try_for_each(|check| self.check(check)),
            Check::Seen { .. } => Ok(()),
            Check::On { form, .. } => match &mut **form {
                Form::Objects { partial, filter, .. } | Form::Every { partial, filter } => {
                    self.selection(partial, filter.as_mut())
                }
                Form::Log { query, .. } => {
                    names::namespace(&query.namespace)?;
                    LabelSelector::parse(&query.selector)?;
                    Ok(())
                }
            },
        }
    }

    pub fn selection(&mut self, partial: &Partial, filter: Option<&mut Expr>) -> Result<(), String> {
        if self.is_on {
            names::selection(partial)?;
        }
        if let Some(filter) = filter {
            self.bind(filter);
            filter.as_condition(Some(&Schema::unknown().root)).map_err(|misfit| misfit.cause)?;
        }
        Ok(())
    }

    /// An expression that gives a value to keep.
    pub fn value(&mut self, value: &mut Expr) -> Result<(), String> {
        self.bind(value);
        value.as_value(&Schema::unknown().root).map_err(|misfit| misfit.cause)?;
        Ok(())
    }

    /// Returns whether it reads a param that only the run will know.
    fn bind(&mut self, expr: &mut Expr) -> bool {
        let read = expr.param_names().unwrap_or_else(|| self.all_names());
        // The message for an unknown param names the others.
        let bound = if read.iter().all(|name| self.vars.has(name)) { &read } else { &self.all_names() };
        expr.bind(params(self.vars, bound));
        self.read.extend(read.iter().filter_map(|name| Some((name.clone(), self.vars.get(name)?.value))));
        let holes: Vec<Hole> = read.iter().filter_map(|name| self.vars.hole(name)).collect();
        let is_open = !holes.is_empty();
        self.holes.extend(holes);
        is_open
    }

    fn all_names(&self) -> Vec<String> {
        self.vars.names().into_iter().cloned().collect()
    }
}

fn params(vars: &Vars, names: &[String]) -> Params {
    let (mut record, mut values) = (Record::default(), Map::new());
    for name in names {
        let Some(value) = vars.get(name).map(|param| param.value) else { continue };
        let shape = if vars.hole(name).is_some() { Shape::Any } else { shape_of(&value, vars.allowed.get(name)) };
        record.fields.insert(name.clone(), Field { shape: Arc::new(shape), omitted: None });
        values.insert(name.clone(), value);
    }
    Params { values: Arc::new(Value::Object(values)), shape: Arc::new(Shape::Record(record)) }
}

/// A text that is compared with a param has to be one of its allowed values.
fn shape_of(value: &Value, allowed: Option<&Vec<Value>>) -> Shape {
    let texts = |all: &Vec<Value>| all.iter().map(|one| one.as_str().map(Into::into)).collect::<Option<Vec<String>>>();
    match allowed.filter(|all| all.contains(value)).and_then(texts) {
        Some(choices) => Shape::Text(TextRules { choices, ..Default::default() }),
        None => Shape::of(value),
    }
}
