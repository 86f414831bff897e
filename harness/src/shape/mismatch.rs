//! Lists the ways in which a field name or a value can contradict a schema.

use serde_json::Value;

use crate::error::{UnknownName, nearest};

/// No object that follows the schema can have this field or this value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TypeMismatch {
    #[error("{}", UnknownName::new("field", name, known))]
    UnknownField { name: String, known: Vec<String> },
    #[error("{}", UnknownName::new("value", value, known))]
    UnknownValue { value: String, known: Vec<String> },
    #[error("{parent} has no field `{name}`")]
    NotAnObject { parent: &'static str, name: String },
    #[error("wrong type: it holds {expected}, but the value is {found}")]
    WrongType { expected: &'static str, found: &'static str },
    #[error("wrong type: it holds text, but the value is {found}; put it in quotes")]
    Unquoted { found: &'static str },
    #[error("{0} is not a quantity; write it like 500m, 2 or 1Gi")]
    NotAQuantity(Box<Value>),
    #[error("it holds a whole number, but the value is {0}")]
    NotAnInteger(f64),
    #[error("the schema allows no value below {0}")]
    BelowMinimum(f64),
    #[error("the schema allows no value above {0}")]
    AboveMaximum(f64),
    #[error("`{value}` does not match the schema's pattern /{pattern}/")]
    Pattern { value: String, pattern: String },
    /// The value is not included, because it may be a secret.
    #[error("it holds base64, but the value is not base64; use a Secret's `stringData` for plain text")]
    NotBase64,
    #[error("`{0}` is not a time; write it like 2026-01-31T12:00:00Z")]
    NotATime(String),
    #[error("{path}: {source}")]
    InField { path: String, source: Box<TypeMismatch> },
}

impl TypeMismatch {
    /// Whether the field or value resembles none in the schema. Then it is not a typo, and a CRD upgrade may add it.
    pub fn is_new_name(&self) -> bool {
        match self {
            Self::UnknownField { name, known } | Self::UnknownValue { value: name, known } => {
                nearest(name, known).is_none()
            }
            Self::InField { source, .. } => source.is_new_name(),
            _ => false,
        }
    }

    /// Puts the path of the field before the message.
    pub fn within(self, path: impl Into<String>) -> Self {
        Self::InField { path: path.into(), source: Box::new(self) }
    }
}
