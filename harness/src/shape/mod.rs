//! What a kind's schema says about its fields: their types, their values, and what it means that one is left out.

mod openapi;
mod quantity;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::Value;

pub use quantity::Quantity;

use crate::error::{nearest, unknown};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Shape {
    /// The schema does not say.
    #[default]
    Any,
    Boolean,
    Number(Range),
    Text(TextRules),
    /// A port's number or its name, for example.
    NumberOrText,
    Quantity,
    List(Arc<Shape>),
    /// Any keys, as in labels.
    Map(Arc<Shape>),
    Record(Record),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Range {
    pub whole: bool,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TextRules {
    /// Empty allows any.
    pub choices: Vec<String>,
    pub pattern: Option<String>,
    pub format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Format {
    #[default]
    Plain,
    Base64,
    Time,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub fields: BTreeMap<String, Field>,
    /// It keeps fields that the schema does not name.
    pub open: bool,
    /// Some field is required, so a record that is left out is not the same as an empty one.
    pub never_empty: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Field {
    pub shape: Arc<Shape>,
    /// What it stands for when an object leaves it out. `None` where that means "not set", and no value.
    pub omitted: Option<Value>,
}

/// The schema of one kind, as one cluster serves it now.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub root: Arc<Shape>,
    /// A definition can be upgraded, so a field that it lacks now may be there later.
    pub custom: bool,
}

/// Why a check does not fit a schema.
#[derive(Clone, Debug, PartialEq)]
pub struct TypeMismatch {
    pub cause: String,
    /// It names a field or a value that is like none in the schema. That is no slip, and an upgrade may bring it.
    pub is_new_name: bool,
}

impl TypeMismatch {
    fn unknown<'a>(what: &str, given: &str, known: impl Iterator<Item = &'a String> + Clone) -> Self {
        Self { is_new_name: nearest(given, known.clone()).is_none(), cause: unknown(what, given, known) }
    }

    pub fn within(self, context: impl std::fmt::Display) -> Self {
        Self { cause: format!("{context}: {}", self.cause), ..self }
    }
}

impl From<String> for TypeMismatch {
    fn from(cause: String) -> Self {
        Self { cause, is_new_name: false }
    }
}

impl From<&str> for TypeMismatch {
    fn from(cause: &str) -> Self {
        cause.to_owned().into()
    }
}

impl Shape {
    /// The field or key `name` of a value of this shape. An error if there can be none.
    pub fn field(&self, name: &str) -> Result<Field, TypeMismatch> {
        match self {
            Self::Any => Ok(Field::default()),
            Self::Map(values) => Ok(Field { shape: values.clone(), omitted: None }),
            Self::Record(record) => match record.fields.get(name) {
                Some(field) => Ok(field.clone()),
                None if record.open => Ok(Field::default()),
                None => Err(TypeMismatch::unknown("field", name, record.fields.keys())),
            },
            _ => Err(format!("{} has no field `{name}`", self.name()).into()),
        }
    }

    /// Whether the schema leaves it open if there is a field `name`.
    pub fn is_silent_on(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Record(record) => record.open && !record.fields.contains_key(name),
            _ => false,
        }
    }

    pub fn element(&self) -> Arc<Shape> {
        match self {
            Self::List(element) => element.clone(),
            _ => Arc::default(),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Any => "anything",
            Self::Boolean => "a boolean",
            Self::Number(_) => "a number",
            Self::Text(_) => "text",
            Self::NumberOrText => "a number or text",
            Self::Quantity => "a quantity",
            Self::List(_) => "a list",
            Self::Map(_) | Self::Record(_) => "a map",
        }
    }

    /// Why no object can hold `value` here. It does not look inside lists and maps.
    pub fn admit(&self, value: &Value) -> Result<(), TypeMismatch> {
        match (self, value) {
            (Self::Any, _) | (_, Value::Null) => Ok(()),
            (Self::Boolean, Value::Bool(_)) | (Self::List(_), Value::Array(_)) => Ok(()),
            (Self::Map(_) | Self::Record(_), Value::Object(_)) => Ok(()),
            (Self::NumberOrText, Value::Number(_) | Value::String(_)) => Ok(()),
            (Self::Number(range), Value::Number(number)) => range.admit(number.as_f64().unwrap_or_default()),
            (Self::Text(rules), Value::String(text)) => rules.admit(text),
            (Self::Quantity, Value::Number(_) | Value::String(_)) => match Quantity::of(value) {
                Some(_) => Ok(()),
                None => Err(format!("{value} is not a quantity; write it like 500m, 2 or 1Gi").into()),
            },
            (Self::Text(_), Value::Bool(_) | Value::Number(_)) => {
                Err(format!("wrong type: it holds text, and is given {}; put it in quotes", Self::of(value).name())
                    .into())
            }
            _ => Err(format!("wrong type: it holds {}, and is given {}", self.name(), Self::of(value).name()).into()),
        }
    }

    /// The type of a value, without its contents.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Boolean,
            Value::Number(_) => Self::Number(Range::default()),
            Value::String(_) => Self::Text(TextRules::default()),
            Value::Array(_) => Self::List(Arc::default()),
            Value::Object(_) => Self::Map(Arc::default()),
        }
    }

    /// The empty value of a boolean, a number or a text.
    pub fn zero(&self) -> Option<Value> {
        match self {
            Self::Boolean => Some(false.into()),
            Self::Number(_) => Some(0.into()),
            Self::Text(rules) if rules.format != Format::Time => Some("".into()),
            _ => None,
        }
    }

    /// The shape of `field.orValue(default)`. `default` is `None` unless it is a literal text.
    pub fn or_default(&self, default: Option<&str>) -> Self {
        match self {
            Self::Text(TextRules { choices, .. })
                if !choices.is_empty()
                    && let Some(default) = default =>
            {
                Self::Text(TextRules {
                    choices: choices.iter().cloned().chain((!default.is_empty()).then(|| default.into())).collect(),
                    ..TextRules::default()
                })
            }
            Self::Text(_) => Self::Text(TextRules::default()),
            other => other.clone(),
        }
    }

    /// Turns `yes`, `off` and the like into booleans where a boolean belongs. kubectl reads them so.
    pub fn read_booleans(&self, value: &mut Value) {
        match value {
            Value::String(word) if *self == Self::Boolean => {
                if let Some(flag) = boolean_word(word) {
                    *value = flag.into();
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.element().read_booleans(item);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.field(name).unwrap_or_default().shape.read_booleans(field);
                }
            }
            _ => {}
        }
    }
}

/// Whether one is the other in base64, as when a check gives a Secret's data in plain text.
pub fn is_encoding_of(one: &str, other: &str) -> bool {
    !one.is_empty() && (BASE64_STANDARD.encode(one) == other || BASE64_STANDARD.encode(other) == one)
}

pub fn has_boolean_word(value: &Value) -> bool {
    match value {
        Value::String(word) => boolean_word(word).is_some(),
        Value::Array(items) => items.iter().any(has_boolean_word),
        Value::Object(fields) => fields.values().any(has_boolean_word),
        _ => false,
    }
}

/// The booleans that YAML 1.1 has beside `true` and `false`.
fn boolean_word(word: &str) -> Option<bool> {
    match word {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

impl Range {
    fn admit(&self, number: f64) -> Result<(), TypeMismatch> {
        if self.whole && number.fract() != 0.0 {
            return Err(format!("it holds a whole number, and is given {number}").into());
        }
        // Zero is how an omitted field is asked for.
        if number == 0.0 {
            return Ok(());
        }
        if let Some(min) = self.min
            && number < min
        {
            return Err(format!("it is never below {min}").into());
        }
        if let Some(max) = self.max
            && number > max
        {
            return Err(format!("it is never above {max}").into());
        }
        Ok(())
    }
}

impl TextRules {
    fn admit(&self, text: &str) -> Result<(), TypeMismatch> {
        if text.is_empty() {
            return Ok(());
        }
        if !self.choices.is_empty() && !self.choices.iter().any(|choice| choice == text) {
            return Err(TypeMismatch::unknown("value", text, self.choices.iter()));
        }
        if let Some(pattern) = &self.pattern
            && Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
        {
            return Err(format!("it always matches /{pattern}/, and `{text}` does not").into());
        }
        match self.format {
            // The value is not shown: it may be a secret.
            Format::Base64 if BASE64_STANDARD.decode(text).is_err() => {
                Err("it holds base64, which this is not; a Secret's `stringData` takes plain text".into())
            }
            Format::Time if text.parse::<jiff::Timestamp>().is_err() => {
                Err(format!("`{text}` is not a time; write it like 2026-01-31T12:00:00Z").into())
            }
            _ => Ok(()),
        }
    }
}
