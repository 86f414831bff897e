//! Parses, type-checks and evaluates CEL expressions over a Kubernetes object and the params. This module does no I/O.

mod build;
mod convert;
mod errors;
mod functions;
mod interpretation;
#[cfg(test)]
mod library_tests;
mod operands;
#[cfg(test)]
mod tests;
mod tree;
mod type_checker;

use std::sync::Arc;

use cel::{ExecutionError, IdedExpr};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use errors::{CompileError, EvalError};
pub use interpretation::AlternativeInterpretation;
pub use type_checker::{ComparedLiteral, FieldAccess, FieldDeclaration};

use crate::shape::Shape;
use convert::{from_cel, parts_to_cel};
use errors::{ExprParseError, TypeError};
use functions::{ENV, NOW, ROOT};
use interpretation::{ALTERNATIVES, Interpretation};
use operands::expect_boolean;
use tree::{calls, depth, fields_of, key_paths, paths};
use type_checker::TypeChecker;

/// The parser is recursive, so the length of an expression is limited before it is parsed.
const MAX_LENGTH: usize = 2000;
const MAX_DEPTH: usize = 100;
const PARSER_STACK: usize = 64 << 20;

/// A CEL expression.
#[derive(Clone, Debug, schemars::JsonSchema)]
#[schemars(with = "String")]
pub struct Expr {
    pub text: String,
    code: Arc<IdedExpr>,
    params: Params,
    /// The name by which it refers to the value that it is evaluated on.
    variable: &'static str,
    /// `None` unless it calls `now()`, so that other expressions do not read a clock for each object.
    clock: Option<Clock>,
}

/// Tells the time for `now()`.
#[derive(Clone)]
pub struct Clock(pub Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl std::fmt::Debug for Clock {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("Clock")
    }
}

/// The value and the type of the CEL variable `params`.
#[derive(Clone, Debug, Default)]
pub struct Params {
    pub values: Arc<Value>,
    pub shape: Arc<Shape>,
}

/// An expression that has been type-checked against a shape, and can be evaluated.
#[derive(Clone, Debug)]
pub struct Program {
    expr: Expr,
    code: IdedExpr,
    /// The same code, except that it skips the list elements that lack a field.
    skipping: IdedExpr,
    alternatives: Vec<AlternativeProgram>,
    pub accesses: Vec<FieldAccess>,
    pub literals: Vec<ComparedLiteral>,
}

/// The code of the expression under an alternative interpretation.
#[derive(Clone, Debug)]
struct AlternativeProgram {
    code: IdedExpr,
    alternative: AlternativeInterpretation,
}

struct TypedProgram {
    program: Program,
    /// The type of the expression's result.
    shape: Arc<Shape>,
}

/// The result of evaluating a condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConditionResult {
    Yes,
    No,
    /// The condition reads a field that is missing.
    Missing,
    /// The condition is true if the list elements that lack a field are skipped, and has no value otherwise.
    Ambiguous,
}

/// A part of the object or of the params that an expression reads.
pub struct ExprInput {
    pub path: String,
    /// `None` if the field is missing.
    pub value: Option<Value>,
}

impl Expr {
    pub fn parse(text: &str) -> Result<Self, ExprParseError> {
        if text.len() > MAX_LENGTH {
            return Err(ExprParseError::TooLong);
        }
        let code = on_large_stack(|| syntax_tree(text))
            .ok_or_else(|| ExprParseError::ParserFailed { expression: text.into() })??;
        let clock = calls(&code, "now").then(|| Clock(Arc::new(Timestamp::now)));
        Ok(Self { text: text.to_owned(), code: Arc::new(code), params: Params::default(), variable: "object", clock })
    }

    /// Makes the expression refer to its input as `variable`, and not as `object`.
    pub fn over(self, variable: &'static str) -> Self {
        Self { variable, ..self }
    }

    /// Makes `now()` read `clock`, and not this machine's clock.
    pub fn with_clock(&self, clock: Clock) -> Self {
        Self { clock: self.reads_time().then_some(clock), ..self.clone() }
    }

    /// Whether its result can change while its input stays the same.
    pub fn reads_time(&self) -> bool {
        self.clock.is_some()
    }

    pub fn bind(&mut self, params: Params) {
        self.params = params;
    }

    /// The names of the params that the expression reads, or `None` if it reads `params` as a whole.
    pub fn param_names(&self) -> Option<Vec<String>> {
        fields_of(&self.code, "params")
    }

    pub fn reads_param(&self, name: &str) -> bool {
        self.param_names().is_none_or(|names| names.iter().any(|read| read == name))
    }

    /// Compiles a `where`, or a `when` if there is no object. An omitted field is empty if its schema says so.
    pub fn as_condition(&self, object: Option<&Arc<Shape>>) -> Result<Program, CompileError> {
        let TypedProgram { program, shape } = self.compile(object, Interpretation::BySchema)?;
        expect_boolean(&shape).map_err(|source| self.compile_error(source))?;
        Ok(program)
    }

    /// Compiles an expression whose value a step saves. An omitted field gives no value, so the step can wait for it.
    pub fn as_value(&self, object: &Arc<Shape>) -> Result<Program, CompileError> {
        Ok(self.compile(Some(object), Interpretation::Strict)?.program)
    }

    /// Like [`Self::as_value`], for an expression that reads no object.
    pub fn as_value_of_params(&self) -> Result<Program, CompileError> {
        Ok(self.compile(None, Interpretation::Strict)?.program)
    }

    fn compile(
        &self,
        object: Option<&Arc<Shape>>,
        interpretation: Interpretation,
    ) -> Result<TypedProgram, CompileError> {
        on_large_stack(|| self.type_check(object, interpretation))
            .unwrap_or(Err(TypeError::CheckerFailed))
            .map_err(|source| self.compile_error(source))
    }

    fn type_check(
        &self,
        object: Option<&Arc<Shape>>,
        interpretation: Interpretation,
    ) -> Result<TypedProgram, TypeError> {
        let object = object.map(|shape| (self.variable, shape));
        let mut checker = TypeChecker::new(object, &self.params.shape, interpretation);
        let typed = checker.check(&self.code)?;
        let interpret = |other| TypeChecker::new(object, &self.params.shape, other).check(&self.code);
        let skipping = interpret(Interpretation::SkippingElements)?.code;
        let mut alternatives = Vec::new();
        for alternative in ALTERNATIVES {
            let code = interpret(alternative.interpretation)?.code;
            if code != typed.code {
                alternatives.push(AlternativeProgram { code, alternative });
            }
        }
        let TypeChecker { accesses, literals, .. } = checker;
        let program = Program { expr: self.clone(), code: typed.code, skipping, alternatives, accesses, literals };
        Ok(TypedProgram { program, shape: typed.shape })
    }

    /// Whether the expression is true with placeholders for the params that are only known at run time. Types are not
    /// checked, because a placeholder may not have the type of the real value.
    pub fn is_true_with_placeholders(&self) -> bool {
        self.evaluates_to(true, &self.code, &Value::Null)
    }

    /// The parts of `object` and of the params that the expression reads, each with its value.
    pub fn inputs(&self, object: &Value) -> Vec<ExprInput> {
        let mut inputs: Vec<ExprInput> = Vec::new();
        for path in paths(&self.code, self.variable).into_iter().chain(paths(&self.code, "params")) {
            if inputs.iter().any(|input| input.path == path.text) {
                continue;
            }
            let value = match self.run(&path.code, object) {
                Ok(Some(value)) => from_cel(&value),
                Ok(None) | Err(_) => None,
            };
            inputs.push(ExprInput { path: path.text, value });
        }
        inputs
    }

    /// Whether `code` evaluates to `expected`. An error or a missing field is neither true nor false.
    fn evaluates_to(&self, expected: bool, code: &IdedExpr, object: &Value) -> bool {
        self.run(code, object) == Ok(Some(cel::Value::Bool(expected)))
    }

    /// Returns `None` if the expression reads a field that is missing.
    fn run(&self, code: &IdedExpr, object: &Value) -> Result<Option<cel::Value>, EvalError> {
        let mut scope = ROOT.new_inner_scope();
        scope.add_variable_from_value(self.variable, parts_to_cel(object, &key_paths(code, self.variable)));
        if let Some(Clock(now)) = &self.clock {
            scope.add_variable_from_value(NOW, now().to_string());
        }
        scope.add_variable_from_value("params", parts_to_cel(&self.params.values, &key_paths(code, "params")));
        match scope.resolve(code) {
            Ok(result) => Ok(Some(result)),
            Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_)) => Ok(None),
            Err(ExecutionError::FunctionError { function, message }) if function.starts_with('@') => {
                Err(EvalError::Comparison { expression: self.text.clone(), message })
            }
            Err(error) => Err(EvalError::Execution { expression: self.text.clone(), source: Box::new(error) }),
        }
    }

    fn compile_error(&self, source: TypeError) -> CompileError {
        CompileError { expression: self.text.clone(), source }
    }
}

impl Program {
    pub fn expr(&self) -> &Expr {
        &self.expr
    }

    /// Returns `None` if the expression reads a field that is missing.
    pub fn value(&self, object: &Value) -> Result<Option<Value>, EvalError> {
        let Some(result) = self.expr.run(&self.code, object)? else { return Ok(None) };
        match from_cel(&result) {
            Some(value) => Ok(Some(value)),
            None => Err(EvalError::NotJson { expression: self.expr.text.clone() }),
        }
    }

    pub fn test(&self, object: &Value) -> Result<ConditionResult, EvalError> {
        let result = match self.expr.run(&self.code, object) {
            // An omitted string is empty, and `int('')` is an error. Treat the field as missing: it may be set later.
            Err(_) if self.expr.run(&self.expr.code, object) == Ok(None) => None,
            other => other?,
        };
        match result {
            Some(cel::Value::Bool(true)) => Ok(ConditionResult::Yes),
            Some(cel::Value::Bool(false)) => Ok(ConditionResult::No),
            Some(_) => Err(EvalError::NotBoolean { expression: self.expr.text.clone() }),
            None if self.expr.evaluates_to(true, &self.skipping, object) => Ok(ConditionResult::Ambiguous),
            None => Ok(ConditionResult::Missing),
        }
    }

    /// Finds an interpretation that the author may have meant, and that gives the opposite result for `object`.
    pub fn conflicting_interpretation(&self, object: &Value) -> Option<AlternativeInterpretation> {
        let opposite = self.test(object) != Ok(ConditionResult::Yes);
        self.alternatives
            .iter()
            .find(|other| self.expr.evaluates_to(opposite, &other.code, object))
            .map(|other| other.alternative)
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

fn syntax_tree(text: &str) -> Result<IdedExpr, ExprParseError> {
    match ENV.compile(text) {
        Ok(program) if depth(program.expression()) <= MAX_DEPTH => Ok(program.expression().clone()),
        Ok(_) => Err(ExprParseError::TooDeep { expression: text.into() }),
        Err(errors) => {
            let message = errors.errors.first().map(|error| error.msg.clone()).unwrap_or_default();
            Err(ExprParseError::Syntax { expression: text.into(), message })
        }
    }
}

/// Runs deeply recursive `work` on its own thread. Returns `None` if the thread cannot be started, or panics.
fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, work).ok()?;
        thread.join().ok()
    })
}
