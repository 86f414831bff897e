//! Lists the mistakes that can make a partial object or its `where` impossible to match.

use super::diff::UnmatchedField;
use crate::expr::{CompileError, EvalError};
use crate::shape::TypeMismatch;
use crate::spec::names::InvalidName;

/// A mistake that the schema of the kind reveals, before any object is seen.
#[derive(Debug, thiserror::Error)]
pub enum InvalidMatcher {
    #[error("{kind} has no namespace, and the check gives one")]
    ClusterScoped { kind: String },
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error(transparent)]
    MisplacedKey(crate::spec::MisplacedKey),
    #[error(transparent)]
    Schema(#[from] TypeMismatch),
    #[error(transparent)]
    Expression(#[from] CompileError),
    #[error("the API server never returns `stringData`; read `unbase64(object.data.KEY)`")]
    ReadsStringData,
    #[error("`data` and `stringData` are maps")]
    SecretDataNotAMap,
    #[error("stringData.{key}: wrong type: it holds text; put it in quotes")]
    UnquotedStringData { key: String },
}

impl InvalidMatcher {
    /// See [`TypeMismatch::is_new_name`].
    pub fn is_new_name(&self) -> bool {
        match self {
            Self::Schema(mismatch) => mismatch.is_new_name(),
            Self::Expression(error) => error.is_new_name(),
            _ => false,
        }
    }
}

/// A mistake that is only revealed by comparing with a real object.
#[derive(Debug, thiserror::Error)]
pub enum MatchError {
    #[error("wrong type or spelling in {kind} {object}: {difference}")]
    WrongType { kind: String, object: String, difference: Box<UnmatchedField> },
    #[error("{path} holds base64, and is given the plain text; for a Secret, write plain text under `stringData`")]
    NotBase64 { path: String },
    #[error("{object}: {}", reasons.join("\n"))]
    Ambiguous { object: String, reasons: Vec<String> },
    #[error(transparent)]
    Filter(#[from] EvalError),
}
