//! CEL expressions over an object and the params.

mod build;
mod convert;
mod functions;
mod operands;
mod reading;
#[cfg(test)]
mod tests;
mod tree;
mod typing;

use std::sync::Arc;

use cel::{ExecutionError, IdedExpr};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use reading::SecondReading;
pub use typing::{Known, Literal, Reach};

use crate::shape::{Shape, TypeMismatch};
use convert::{from_cel, to_cel};
use functions::{ENV, ROOT};
use operands::expect_boolean;
use reading::{Reading, SECOND_READINGS};
use tree::{depth, fields_of, paths};
use typing::Typing;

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
    second_readings: Vec<Alternative>,
    pub reaches: Vec<Reach>,
    pub literals: Vec<Literal>,
}

/// The expression under a second reading.
#[derive(Clone, Debug)]
struct Alternative {
    code: IdedExpr,
    reading: SecondReading,
}

struct Compiled {
    program: Program,
    /// Of the value that it gives.
    shape: Arc<Shape>,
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

/// A part of the object or of the params that an expression names.
pub struct Input {
    pub path: String,
    /// `None` if it is not there.
    pub value: Option<Value>,
}

impl Expr {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("a CEL expression may have at most {MAX_LENGTH} characters"));
        }
        match on_a_large_stack(|| syntax_tree(text)) {
            Ok(code) => Ok(Self { text: text.to_owned(), code: Arc::new(code), params: Params::default() }),
            Err(cause) => Err(format!("`{text}` is not valid CEL: {cause}")),
        }
    }

    pub fn bind(&mut self, params: Params) {
        self.params = params;
    }

    /// The names of the params that it reads. `None` if it reads `params` as a whole.
    pub fn param_names(&self) -> Option<Vec<String>> {
        fields_of(&self.code, "params")
    }

    pub fn reads_param(&self, name: &str) -> bool {
        self.param_names().is_none_or(|names| names.iter().any(|read| read == name))
    }

    /// For a `where`, or without an object for a `when`. An omitted field is empty where its schema says so.
    pub fn as_condition(&self, object: Option<&Arc<Shape>>) -> Result<Program, TypeMismatch> {
        let Compiled { program, shape } = self.compile(object, Reading::BySchema)?;
        expect_boolean(&shape).map_err(|type_mismatch| self.type_mismatch(type_mismatch))?;
        Ok(program)
    }

    /// For a value to keep. An omitted field gives none, so that a step can wait for it.
    pub fn as_value(&self, object: &Arc<Shape>) -> Result<Program, TypeMismatch> {
        Ok(self.compile(Some(object), Reading::Literal)?.program)
    }

    fn compile(&self, object: Option<&Arc<Shape>>, reading: Reading) -> Result<Compiled, TypeMismatch> {
        on_a_large_stack(|| self.check_readings(object, reading))
            .map_err(|type_mismatch| self.type_mismatch(type_mismatch))
    }

    fn check_readings(&self, object: Option<&Arc<Shape>>, reading: Reading) -> Result<Compiled, TypeMismatch> {
        let mut typing = Typing::new(object, &self.params.shape, reading);
        let typed = typing.check(&self.code)?;
        let read = |reading| Typing::new(object, &self.params.shape, reading).check(&self.code);
        let skipping = read(Reading::SkippingElements)?.code;
        let mut second_readings = Vec::new();
        for reading in SECOND_READINGS {
            let code = read(reading.reading)?.code;
            if code != typed.code {
                second_readings.push(Alternative { code, reading });
            }
        }
        let Typing { reaches, literals, .. } = typing;
        let program = Program { expr: self.clone(), code: typed.code, skipping, second_readings, reaches, literals };
        Ok(Compiled { program, shape: typed.shape })
    }

    /// Whether it is true with stand-ins for params that only the run will know, whatever their types.
    pub fn is_true_of_stand_ins(&self) -> bool {
        self.gives(true, &self.code, &Value::Null)
    }

    /// The parts of `object` and of the params that it names, each with its value.
    pub fn inputs(&self, object: &Value) -> Vec<Input> {
        let mut inputs: Vec<Input> = Vec::new();
        for path in paths(&self.code, "object").into_iter().chain(paths(&self.code, "params")) {
            if inputs.iter().any(|input| input.path == path.text) {
                continue;
            }
            let value = match self.run(&path.code, object) {
                Ok(Some(value)) => from_cel(&value),
                Ok(None) | Err(_) => None,
            };
            inputs.push(Input { path: path.text, value });
        }
        inputs
    }

    /// An error or a missing field gives neither true nor false.
    fn gives(&self, answer: bool, code: &IdedExpr, object: &Value) -> bool {
        self.run(code, object) == Ok(Some(cel::Value::Bool(answer)))
    }

    /// `None` if it reads a field that is not there.
    fn run(&self, code: &IdedExpr, object: &Value) -> Result<Option<cel::Value>, String> {
        let mut scope = ROOT.new_inner_scope();
        scope.add_variable_from_value("object", to_cel(object));
        scope.add_variable_from_value("params", to_cel(&self.params.values));
        match scope.resolve(code) {
            Ok(result) => Ok(Some(result)),
            Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_)) => Ok(None),
            // The user never wrote the stand-ins for `==` and `in`, so their names are left out.
            Err(ExecutionError::FunctionError { function, message }) if function.starts_with('@') => {
                Err(self.error(message))
            }
            Err(error) => Err(self.error(error)),
        }
    }

    fn type_mismatch(&self, type_mismatch: TypeMismatch) -> TypeMismatch {
        TypeMismatch { cause: self.error(&type_mismatch.cause), ..type_mismatch }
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
        let Some(result) = self.expr.run(&self.code, object)? else { return Ok(None) };
        match from_cel(&result) {
            Some(value) => Ok(Some(value)),
            None => Err(self.expr.error("it gives a value that is not JSON")),
        }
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
            None if self.expr.gives(true, &self.skipping, object) => Ok(Answer::Ambiguous),
            None => Ok(Answer::Missing),
        }
    }

    /// Another reading, which its owner may have had in mind, and which gives the opposite for `object`.
    pub fn second_opinion(&self, object: &Value) -> Option<SecondReading> {
        let opposite = self.test(object) != Ok(Answer::Yes);
        self.second_readings
            .iter()
            .find(|other| self.expr.gives(opposite, &other.code, object))
            .map(|other| other.reading)
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

fn syntax_tree(text: &str) -> Result<IdedExpr, String> {
    match ENV.compile(text) {
        Ok(program) if depth(program.expression()) <= MAX_DEPTH => Ok(program.expression().clone()),
        Ok(_) => Err(format!("it passes the limit of {MAX_DEPTH} levels")),
        Err(errors) => Err(errors.errors.first().map(|error| error.msg.clone()).unwrap_or_default()),
    }
}

fn on_a_large_stack<T: Send, E: Send + From<&'static str>>(work: impl FnOnce() -> Result<T, E> + Send) -> Result<T, E> {
    let done = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, work).ok()?;
        thread.join().ok()
    });
    done.unwrap_or_else(|| Err("it cannot be read".into()))
}
