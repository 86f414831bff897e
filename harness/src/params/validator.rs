//! Validates the CEL expressions and object selections of a step, as far as that is possible without a cluster's
//! schemas.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::vars::{RuntimeValue, Vars};
use crate::error::{Error, Result};
use crate::expr::{ConditionResult, Expr, Params};
use crate::shape::{FieldShape, RecordShape, Schema, Shape, TextRules};
use crate::spec::{Check, ClusterQuery, LabelSelector, Located, PartialObject, names};

/// The result of a `when` or a `requires`.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenResult {
    True,
    False,
    /// The condition reads a runtime value, and is true with placeholders.
    LikelyTrue,
    /// The condition reads a runtime value, and is not true with placeholders.
    LikelyFalse,
}

impl WhenResult {
    pub fn is_taken_as_true(self) -> bool {
        matches!(self, Self::True | Self::LikelyTrue)
    }
}

/// Binds params to a step's expressions, and rejects expressions and selections that can never be valid.
pub struct Validator<'a> {
    vars: &'a Vars,
    /// The place in the file at which errors are reported.
    pub source: Located,
    /// Object names are not checked in a disabled step, because it may take a name from an empty param.
    pub is_enabled: bool,
    pub runtime_values: BTreeSet<RuntimeValue>,
    /// The params that the step's expressions read.
    pub read: Map<String, Value>,
}

impl<'a> Validator<'a> {
    pub fn new(vars: &'a Vars, source: Located) -> Self {
        Self { vars, source, is_enabled: true, runtime_values: BTreeSet::new(), read: Map::new() }
    }

    pub fn error(&self, cause: impl Display) -> Error {
        self.source.error(cause)
    }

    pub fn condition(&mut self, condition: &Expr) -> Result<WhenResult> {
        let mut condition = condition.clone();
        let reads_runtime_value = self.bind(&mut condition);
        let program = condition.as_condition(None).map_err(|cause| self.error(cause))?;
        if reads_runtime_value {
            return Ok(if condition.is_true_with_placeholders() {
                WhenResult::LikelyTrue
            } else {
                WhenResult::LikelyFalse
            });
        }
        match program.test(&Value::Null).map_err(|cause| self.error(cause))? {
            ConditionResult::Yes => Ok(WhenResult::True),
            ConditionResult::No => Ok(WhenResult::False),
            ConditionResult::Missing | ConditionResult::Ambiguous => {
                let text = &condition.text;
                Err(self.error(format!("`{text}` reads a part of a param that does not exist; guard it with has()")))
            }
        }
    }

    pub fn check(&mut self, check: &mut Check) -> Result<()> {
        for leaf in check.leaves_mut() {
            if let Check::On { form, .. } = leaf {
                self.query(form)?;
            }
        }
        Ok(())
    }

    fn query(&mut self, query: &mut ClusterQuery) -> Result<()> {
        match query {
            ClusterQuery::Objects { partial, filter, .. } | ClusterQuery::Every { partial, filter } => {
                self.selection(partial, filter.as_mut())?;
            }
            ClusterQuery::Log { query, .. } => {
                names::namespace(&query.namespace).map_err(|cause| self.error(cause))?;
                LabelSelector::parse(&query.selector).map_err(|cause| self.error(cause))?;
            }
            ClusterQuery::Polled(query) => {
                if let Some(filter) = &mut query.filter {
                    self.bind(filter);
                    filter.as_condition(Some(&query.probe.shape())).map_err(|cause| self.error(cause))?;
                }
            }
        }
        Ok(())
    }

    pub fn selection(&mut self, partial: &PartialObject, filter: Option<&mut Expr>) -> Result<()> {
        if self.is_enabled {
            names::selection(partial).map_err(|cause| self.error(cause))?;
        }
        if let Some(filter) = filter {
            self.bind(filter);
            filter.as_condition(Some(&Schema::unknown().root)).map_err(|cause| self.error(cause))?;
        }
        Ok(())
    }

    /// Validates an expression that returns any value, such as that of a `save`.
    pub fn value(&mut self, value: &mut Expr) -> Result<()> {
        self.value_over(value, &Schema::unknown().root)
    }

    /// Like [`Self::value`], for an input whose type is already known.
    pub fn value_over(&mut self, value: &mut Expr, input: &Arc<Shape>) -> Result<()> {
        self.bind(value);
        value.as_value(input).map_err(|cause| self.error(cause))?;
        Ok(())
    }

    /// Like [`Self::value`], for an expression that reads no object.
    pub fn value_of_params(&mut self, value: &mut Expr) -> Result<()> {
        self.bind(value);
        value.as_value_of_params().map_err(|cause| self.error(cause))?;
        Ok(())
    }

    /// Binds the params to `expr`, and returns whether it reads a runtime value.
    fn bind(&mut self, expr: &mut Expr) -> bool {
        let read = expr.param_names().unwrap_or_else(|| self.all_names());
        // If a param is unknown, all params are bound, so that the error can suggest one.
        let bound = if read.iter().all(|name| self.vars.has(name)) { &read } else { &self.all_names() };
        expr.bind(params(self.vars, bound));
        self.read.extend(read.iter().filter_map(|name| Some((name.clone(), self.vars.get(name)?.value))));
        let runtime_values: Vec<RuntimeValue> = read.iter().filter_map(|name| self.vars.runtime_value(name)).collect();
        let reads_runtime_value = !runtime_values.is_empty();
        self.runtime_values.extend(runtime_values);
        reads_runtime_value
    }

    fn all_names(&self) -> Vec<String> {
        self.vars.names().into_iter().cloned().collect()
    }
}

fn params(vars: &Vars, names: &[String]) -> Params {
    let (mut record, mut values) = (RecordShape::default(), Map::new());
    for name in names {
        let Some(value) = vars.get(name).map(|param| param.value) else { continue };
        let shape =
            if vars.runtime_value(name).is_some() { Shape::Any } else { shape_of(&value, vars.allowed.get(name)) };
        record.fields.insert(name.clone(), FieldShape { shape: Arc::new(shape), omitted: None });
        values.insert(name.clone(), value);
    }
    Params { values: Arc::new(Value::Object(values)), shape: Arc::new(Shape::Record(record)) }
}

/// The CEL type of a param. A string that is compared with the param has to be one of its allowed values.
fn shape_of(value: &Value, allowed: Option<&Vec<Value>>) -> Shape {
    let texts = |all: &Vec<Value>| all.iter().map(|one| one.as_str().map(Into::into)).collect::<Option<Vec<String>>>();
    match allowed.filter(|all| all.contains(value)).and_then(texts) {
        Some(choices) => Shape::Text(TextRules { choices, ..Default::default() }),
        None => Shape::of(value),
    }
}
