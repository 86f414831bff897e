//! What a step alone shows about its expressions and selections, before any schema is known.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::vars::{RuntimeValue, Vars};
use crate::error::{Error, Result};
use crate::expr::{Answer, Expr, Params};
use crate::shape::{Field, Record, Schema, Shape, TextRules};
use crate::spec::{Check, Form, LabelSelector, Located, PartialObject, names};

/// The answer to a `when` or a `requires`.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenResult {
    True,
    False,
    /// It reads a value that only the run will know. With stand-ins, it is true.
    LikelyTrue,
    /// The same, and with stand-ins it is not.
    LikelyFalse,
}

impl WhenResult {
    pub fn is_taken_as_true(self) -> bool {
        matches!(self, Self::True | Self::LikelyTrue)
    }
}

/// Gives expressions their params, and refuses what can never be right.
pub struct Validator<'a> {
    vars: &'a Vars,
    /// Where in its file a mistake is reported.
    pub source: Located,
    /// A step that is off may name its object by a param that is empty.
    pub is_on: bool,
    pub runtime_values: BTreeSet<RuntimeValue>,
    /// The params that its expressions read.
    pub read: Map<String, Value>,
}

impl<'a> Validator<'a> {
    pub fn new(vars: &'a Vars, source: Located) -> Self {
        Self { vars, source, is_on: true, runtime_values: BTreeSet::new(), read: Map::new() }
    }

    pub fn error(&self, cause: impl Display) -> Error {
        self.source.error(cause)
    }

    pub fn condition(&mut self, condition: &Expr) -> Result<WhenResult> {
        let mut condition = condition.clone();
        let is_open = self.bind(&mut condition);
        let program = condition.as_condition(None).map_err(|mismatch| self.error(mismatch.cause))?;
        if is_open {
            return Ok(if condition.is_true_of_stand_ins() { WhenResult::LikelyTrue } else { WhenResult::LikelyFalse });
        }
        match program.test(&Value::Null).map_err(|cause| self.error(cause))? {
            Answer::Yes => Ok(WhenResult::True),
            Answer::No => Ok(WhenResult::False),
            Answer::Missing | Answer::Ambiguous => {
                let text = &condition.text;
                Err(self.error(format!("`{text}` reads a part of a param that does not exist; guard it with has()")))
            }
        }
    }

    pub fn check(&mut self, check: &mut Check) -> Result<()> {
        match check {
            Check::Any(checks) | Check::All(checks) => checks.iter_mut().try_for_each(|check| self.check(check)),
            Check::Seen { .. } => Ok(()),
            Check::On { form, .. } => match &mut **form {
                Form::Objects { partial, filter, .. } | Form::Every { partial, filter } => {
                    self.selection(partial, filter.as_mut())
                }
                Form::Log { query, .. } => {
                    names::namespace(&query.namespace).map_err(|cause| self.error(cause))?;
                    LabelSelector::parse(&query.selector).map_err(|cause| self.error(cause))?;
                    Ok(())
                }
            },
        }
    }

    pub fn selection(&mut self, partial: &PartialObject, filter: Option<&mut Expr>) -> Result<()> {
        if self.is_on {
            names::selection(partial).map_err(|cause| self.error(cause))?;
        }
        if let Some(filter) = filter {
            self.bind(filter);
            filter.as_condition(Some(&Schema::unknown().root)).map_err(|mismatch| self.error(mismatch.cause))?;
        }
        Ok(())
    }

    /// An expression that gives a value to keep.
    pub fn value(&mut self, value: &mut Expr) -> Result<()> {
        self.bind(value);
        value.as_value(&Schema::unknown().root).map_err(|mismatch| self.error(mismatch.cause))?;
        Ok(())
    }

    /// Returns whether it reads a param that only the run will know.
    fn bind(&mut self, expr: &mut Expr) -> bool {
        let read = expr.param_names().unwrap_or_else(|| self.all_names());
        // The message for an unknown param names the others.
        let bound = if read.iter().all(|name| self.vars.has(name)) { &read } else { &self.all_names() };
        expr.bind(params(self.vars, bound));
        self.read.extend(read.iter().filter_map(|name| Some((name.clone(), self.vars.get(name)?.value))));
        let runtime_values: Vec<RuntimeValue> = read.iter().filter_map(|name| self.vars.runtime_value(name)).collect();
        let is_open = !runtime_values.is_empty();
        self.runtime_values.extend(runtime_values);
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
        let shape =
            if vars.runtime_value(name).is_some() { Shape::Any } else { shape_of(&value, vars.allowed.get(name)) };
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
