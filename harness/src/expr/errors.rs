//! Lists the ways in which a CEL expression can fail: when it is parsed, when it is type-checked, and when it runs.

use cel::ExecutionError;

use super::{MAX_DEPTH, MAX_LENGTH};
use crate::error::UnknownName;
use crate::shape::TypeMismatch;

#[derive(Debug, thiserror::Error)]
pub enum ExprParseError {
    #[error("a CEL expression may have at most {MAX_LENGTH} characters")]
    TooLong,
    #[error("`{expression}` is not valid CEL: it is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep { expression: String },
    /// `message` is the parser's first error. Its full report repeats the expression over several lines.
    #[error("`{expression}` is not valid CEL: {message}")]
    Syntax { expression: String, message: String },
    #[error("`{expression}` is not valid CEL: the parser crashed or could not be started")]
    ParserFailed { expression: String },
}

/// An expression does not fit the types of `object` and `params`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("CEL error in `{expression}`: {source}")]
pub struct CompileError {
    pub(super) expression: String,
    pub(super) source: TypeError,
}

impl CompileError {
    /// See [`TypeMismatch::is_new_name`].
    pub fn is_new_name(&self) -> bool {
        matches!(&self.source, TypeError::Schema(mismatch) if mismatch.is_new_name())
    }
}

/// What is wrong with one part of an expression.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TypeError {
    #[error(transparent)]
    Schema(#[from] TypeMismatch),
    #[error("{0} (text goes in quotes)")]
    UnknownVariable(#[source] UnknownName),
    #[error(transparent)]
    UnknownParam(UnknownName),
    #[error(transparent)]
    UnknownFunction(UnknownName),
    #[error("it must give true or false, but gives {0}")]
    NotBoolean(&'static str),
    #[error("it compares {0} with {1}")]
    Incomparable(&'static str, &'static str),
    #[error("`in` needs a list or a map, but is given {0}")]
    NotACollection(&'static str),
    #[error("{0} has no elements to iterate over")]
    NotIterable(&'static str),
    #[error("protobuf messages cannot be constructed; use a map instead")]
    MessageLiteral,
    /// A function rejected its constant arguments, or example arguments of the same types.
    #[error(transparent)]
    Call(Box<ExecutionError>),
    #[error("the type checker crashed or could not be started")]
    CheckerFailed,
}

/// An expression failed on the object that it was evaluated for. A missing field is not a failure.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EvalError {
    #[error("CEL error in `{expression}`: {source}")]
    Execution { expression: String, source: Box<ExecutionError> },
    /// `==` or `in` failed. The interpreter's error is not kept as a source, because it names an internal function.
    #[error("CEL error in `{expression}`: {message}")]
    Comparison { expression: String, message: String },
    #[error("CEL error in `{expression}`: its result cannot be represented as JSON")]
    NotJson { expression: String },
    #[error("CEL error in `{expression}`: it must give true or false")]
    NotBoolean { expression: String },
}
