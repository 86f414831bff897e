//! CEL expressions over an object and the params.

mod build;
mod convert;
mod functions;
mod reading;
#[cfg(test)]
mod tests;
mod typing;

use std::sync::Arc;

use cel::common::ast::{EntryExpr, Expr as Node, IdedEntryExpr, LiteralValue, operators};
use cel::{ExecutionError, IdedExpr};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use typing::{Known, Reach};

use crate::shape::{Misfit, Shape};
use convert::{from_cel, to_cel};
use functions::{ENV, ROOT};
use reading::{Reading, SECOND_READINGS};
use typing::{Typing, expect_boolean};

/// The parser recurses, so an expression's size is bounded before it sees it.
const MAX_LENGTH: usize = 2000;
const MAX_DEPTH: usize = 100;
const PARSER_STACK: usize = 64 << 20;

#[derive(Clone, Debug, schemars::JsonSchema)]
#[schemars(with = "String")]
pub struct Expr {
    pub text: String,
    code: Arc<IdedExpr>,
    params: Params,
}

/// What `params` stands for.
#[derive(Clone, Debug, Default)]
pub struct Params {
    pub values: Arc<Value>,
    pub shape: Arc<Shape>,
}

/// An expression that has been checked against a shape.
#[derive(Clone, Debug)]
pub struct Program {
    expr: Expr,
    code: IdedExpr,
    /// The same, passing over elements of lists that lack a field.
    skipping: IdedExpr,
    second_readings: Vec<(IdedExpr, &'static str)>,
    pub reaches: Vec<Reach>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Yes,
    No,
    /// It reads a field that is not there.
    Missing,
    /// It is true if the elements of a list that lack a field do not count, and has no value if they do.
    Ambiguous,
}

impl Expr {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("a CEL expression may have at most {MAX_LENGTH} characters"));
        }
        let compile = || match ENV.compile(text) {
            Ok(program) if depth(program.expression()) <= MAX_DEPTH => Ok(program.expression().clone()),
            Ok(_) => Err(format!("it passes the limit of {MAX_DEPTH} levels")),
            Err(errors) => Err(errors.errors.first().map(|error| error.msg.clone()).unwrap_or_default()),
        };
        match on_a_large_stack(compile) {
            Ok(code) => Ok(Self { text: text.to_owned(), code: Arc::new(code), params: Params::default() }),
            Err(cause) => Err(format!("`{text}` is not valid CEL: {cause}")),
        }
    }

    pub fn bind(&mut self, params: Params) {
        self.params = params;
    }

    pub fn reads_param(&self, name: &str) -> bool {
        paths(&self.code, "params").iter().any(|(path, _)| {
            path == "params" || *path == format!("params.{name}") || path.starts_with(&format!("params.{name}."))
        })
    }

    /// For a `where`, or without an object for a `when`. An omitted field is empty where its schema says so.
    pub fn as_condition(&self, object: Option<&Arc<Shape>>) -> Result<Program, Misfit> {
        let (program, shape) = self.compile(object, Reading::BySchema)?;
        expect_boolean(&shape).map_err(|misfit| self.misfit(misfit))?;
        Ok(program)
    }

    /// For a value to keep. An omitted field gives none, so that a step can wait for it.
    pub fn as_value(&self, object: &Arc<Shape>) -> Result<Program, Misfit> {
        Ok(self.compile(Some(object), Reading::Literal)?.0)
    }

    fn compile(&self, object: Option<&Arc<Shape>>, reading: Reading) -> Result<(Program, Arc<Shape>), Misfit> {
        let compiled = on_a_large_stack(|| {
            let mut typing = Typing::new(object, &self.params.shape, reading);
            let typed = typing.check(&self.code)?;
            let read = |reading| Typing::new(object, &self.params.shape, reading).check(&self.code);
            let skipping = read(Reading::SkippingElements)?.code;
            let mut second_readings = Vec::new();
            for (reading, condition) in SECOND_READINGS {
                second_readings.push((read(reading)?.code, condition));
            }
            let program =
                Program { expr: self.clone(), code: typed.code, skipping, second_readings, reaches: typing.reaches };
            Ok((program, typed.shape))
        });
        compiled.map_err(|misfit| self.misfit(misfit))
    }

    /// Whether it is true with stand-ins for params that only the run will know, whatever their types.
    pub fn is_true_of_stand_ins(&self) -> bool {
        self.run(&self.code, &Value::Null) == Ok(Some(cel::Value::Bool(true)))
    }

    /// The parts of `object` and of the params that it names, each with its value.
    pub fn inputs(&self, object: &Value) -> Vec<(String, Option<Value>)> {
        let value = |code: &IdedExpr| from_cel(&self.run(code, object).ok()??);
        let named = [paths(&self.code, "object"), paths(&self.code, "params")].concat();
        let mut inputs: Vec<(String, Option<Value>)> = Vec::new();
        for (path, code) in named {
            if !inputs.iter().any(|(known, _)| *known == path) {
                inputs.push((path, value(&code)));
            }
        }
        inputs
    }

    fn run(&self, code: &IdedExpr, object: &Value) -> Result<Option<cel::Value>, String> {
        let mut scope = ROOT.new_inner_scope();
        scope.add_variable_from_value("object", to_cel(object));
        scope.add_variable_from_value("params", to_cel(&self.params.values));
        match scope.resolve(code) {
            Ok(result) => Ok(Some(result)),
            Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_)) => Ok(None),
            Err(ExecutionError::FunctionError { function, message }) if function.starts_with('@') => {
                Err(self.error(message))
            }
            Err(error) => Err(self.error(error)),
        }
    }

    fn misfit(&self, misfit: Misfit) -> Misfit {
        Misfit { cause: self.error(&misfit.cause), ..misfit }
    }

    fn error(&self, cause: impl std::fmt::Display) -> String {
        format!("CEL error in `{}`: {cause}", self.text)
    }
}

impl Program {
    pub fn expr(&self) -> &Expr {
        &self.expr
    }

    /// `None` if it reads a field that is not there.
    pub fn value(&self, object: &Value) -> Result<Option<Value>, String> {
        let as_json = |result| from_cel(&result).ok_or_else(|| self.expr.error("it gives a value that is not JSON"));
        self.expr.run(&self.code, object)?.map(as_json).transpose()
    }

    pub fn test(&self, object: &Value) -> Result<Answer, String> {
        let result = match self.expr.run(&self.code, object) {
            // An omitted text is empty, and `int('')` is an error; but the field may be set a moment later.
            Err(_) if self.expr.run(&self.expr.code, object) == Ok(None) => None,
            other => other?,
        };
        match result {
            Some(cel::Value::Bool(true)) => Ok(Answer::Yes),
            Some(cel::Value::Bool(false)) => Ok(Answer::No),
            Some(_) => Err(self.expr.error("it must give true or false")),
            None if self.expr.run(&self.skipping, object) == Ok(Some(cel::Value::Bool(true))) => Ok(Answer::Ambiguous),
            None => Ok(Answer::Missing),
        }
    }

    /// Set if another reading, which its author may have had in mind, gives the opposite for `object`.
    pub fn second_opinion(&self, object: &Value) -> Option<String> {
        let opposite = self.test(object) != Ok(Answer::Yes);
        let gives_opposite = |code| self.expr.run(code, object) == Ok(Some(cel::Value::Bool(opposite)));
        let (_, condition) = self.second_readings.iter().find(|(code, _)| gives_opposite(code))?;
        Some(format!("`{}` would be {opposite} {condition}", self.expr.text))
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

fn on_a_large_stack<T: Send, E: Send + From<&'static str>>(work: impl FnOnce() -> Result<T, E> + Send) -> Result<T, E> {
    let done = std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, work).ok()?.join().ok()
    });
    done.unwrap_or_else(|| Err("it cannot be read".into()))
}

fn children(code: &IdedExpr) -> Vec<&IdedExpr> {
    match &code.expr {
        Node::Select(selection) => vec![&selection.operand],
        Node::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Node::List(list) => list.elements.iter().collect(),
        Node::Map(map) => map.entries.iter().flat_map(keys_and_values).collect(),
        Node::Struct(message) => message.entries.iter().flat_map(keys_and_values).collect(),
        Node::Comprehension(each) => vec![&each.iter_range, &each.accu_init, &each.loop_step],
        Node::Ident(_) | Node::Literal(_) | Node::Unspecified => Vec::new(),
    }
}

fn keys_and_values(entry: &IdedEntryExpr) -> Vec<&IdedExpr> {
    match &entry.expr {
        EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
        EntryExpr::StructField(field) => vec![&field.value],
    }
}

fn depth(code: &IdedExpr) -> usize {
    1 + children(code).into_iter().map(depth).max().unwrap_or(0)
}

/// The longest chains of fields and fixed indexes from `root`, as text and as code.
fn paths(code: &IdedExpr, root: &str) -> Vec<(String, IdedExpr)> {
    match path(code, root) {
        Some(path) => vec![path],
        None => children(code).into_iter().flat_map(|child| paths(child, root)).collect(),
    }
}

fn path(code: &IdedExpr, root: &str) -> Option<(String, IdedExpr)> {
    match &code.expr {
        Node::Ident(name) if name == root => Some((name.clone(), code.clone())),
        Node::Select(selection) => {
            let (text, operand) = path(&selection.operand, root)?;
            Some((format!("{text}.{}", selection.field), build::select(operand, &selection.field, false)))
        }
        Node::Call(call)
            if [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT].contains(&&*call.func_name) =>
        {
            let (text, operand) = path(&call.args[0], root)?;
            let text = match &call.args[1].expr {
                Node::Literal(LiteralValue::String(key)) => format!("{text}.{}", key.inner()),
                Node::Literal(LiteralValue::Int(index)) => format!("{text}[{}]", index.inner()),
                _ => return None,
            };
            Some((text, build::call(operators::INDEX, vec![operand, call.args[1].clone()])))
        }
        _ => None,
    }
}
