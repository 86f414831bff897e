//! Models what a kind's schema says about its fields: their types, their allowed values, and what an omitted field
//! means. Checks are validated against this model, so that a typo is an error instead of a check that never matches.

mod mismatch;
mod openapi;
mod quantity;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::Value;

pub use mismatch::TypeMismatch;
pub use quantity::Quantity;

/// The type of a value, with the constraints that the schema puts on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Shape {
    /// The schema does not specify a type.
    #[default]
    Any,
    Boolean,
    Number(NumberRules),
    Text(TextRules),
    /// An `IntOrString`, such as a port that is given by number or by name.
    NumberOrText,
    Quantity,
    List(Arc<Shape>),
    /// A map with arbitrary keys, such as `labels`.
    Map(Arc<Shape>),
    /// An object with named fields.
    Record(RecordShape),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NumberRules {
    pub is_integer: bool,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TextRules {
    /// The schema's `enum`. If it is empty, any value is allowed.
    pub choices: Vec<String>,
    pub pattern: Option<String>,
    pub format: TextFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TextFormat {
    #[default]
    Plain,
    Base64,
    Time,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordShape {
    pub fields: BTreeMap<String, FieldShape>,
    /// Whether the API server preserves fields that the schema does not declare.
    pub preserves_unknown_fields: bool,
    /// If a field is required, an omitted record is not the same as an empty one.
    pub has_required_fields: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldShape {
    pub shape: Arc<Shape>,
    /// The value that the field implies when an object omits it. `None` if omitting it means "not set".
    pub omitted: Option<Value>,
}

/// The schema of one kind, as one cluster serves it now.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub root: Arc<Shape>,
    /// Whether the schema comes from a CRD. A CRD can be upgraded, so a field that it lacks now may exist later.
    pub custom: bool,
}

impl Shape {
    /// An object with exactly these fields, none of which has a default.
    pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let field = |(name, shape): (&str, Self)| (name.into(), FieldShape { shape: Arc::new(shape), omitted: None });
        Self::Record(RecordShape { fields: fields.into_iter().map(field).collect(), ..RecordShape::default() })
    }

    /// Looks up the field or map key `name`. Fails if no value of this shape can have it.
    pub fn field(&self, name: &str) -> Result<FieldShape, TypeMismatch> {
        match self {
            Self::Any => Ok(FieldShape::default()),
            Self::Map(values) => Ok(FieldShape { shape: values.clone(), omitted: None }),
            Self::Record(record) => match record.fields.get(name) {
                Some(field) => Ok(field.clone()),
                None if record.preserves_unknown_fields => Ok(FieldShape::default()),
                None => Err(TypeMismatch::UnknownField {
                    name: name.into(),
                    known: record.fields.keys().cloned().collect(),
                }),
            },
            _ => Err(TypeMismatch::NotAnObject { parent: self.name(), name: name.into() }),
        }
    }

    /// Whether the schema allows a field `name` without declaring it.
    pub fn allows_undeclared(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Record(record) => record.preserves_unknown_fields && !record.fields.contains_key(name),
            _ => false,
        }
    }

    pub fn element(&self) -> Arc<Shape> {
        match self {
            Self::List(element) => element.clone(),
            _ => Arc::default(),
        }
    }

    /// The name of the type in error messages.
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

    /// Fails if no field of this shape can hold `value`. The contents of lists and maps are not checked.
    pub fn validate(&self, value: &Value) -> Result<(), TypeMismatch> {
        match (self, value) {
            (Self::Any, _) | (_, Value::Null) => Ok(()),
            (Self::Boolean, Value::Bool(_)) | (Self::List(_), Value::Array(_)) => Ok(()),
            (Self::Map(_) | Self::Record(_), Value::Object(_)) => Ok(()),
            (Self::NumberOrText, Value::Number(_) | Value::String(_)) => Ok(()),
            (Self::Number(rules), Value::Number(number)) => rules.validate(number.as_f64().unwrap_or_default()),
            (Self::Text(rules), Value::String(text)) => rules.validate(text),
            (Self::Quantity, Value::Number(_) | Value::String(_)) => match Quantity::of(value) {
                Some(_) => Ok(()),
                None => Err(TypeMismatch::NotAQuantity(Box::new(value.clone()))),
            },
            (Self::Text(_), Value::Bool(_) | Value::Number(_)) => {
                Err(TypeMismatch::Unquoted { found: Self::of(value).name() })
            }
            _ => Err(TypeMismatch::WrongType { expected: self.name(), found: Self::of(value).name() }),
        }
    }

    /// The type of a value, without its contents.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Boolean,
            Value::Number(_) => Self::Number(NumberRules::default()),
            Value::String(_) => Self::Text(TextRules::default()),
            Value::Array(_) => Self::List(Arc::default()),
            Value::Object(_) => Self::Map(Arc::default()),
        }
    }

    /// Go's zero value for a boolean, a number or a string.
    pub fn zero(&self) -> Option<Value> {
        match self {
            Self::Boolean => Some(false.into()),
            Self::Number(_) => Some(0.into()),
            Self::Text(rules) if rules.format != TextFormat::Time => Some("".into()),
            _ => None,
        }
    }

    /// The shape of `field.orValue(default)`. `default` is `None` unless it is a string literal.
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

    /// Converts words such as `yes` and `off` to booleans wherever the schema expects a boolean, as kubectl does.
    pub fn convert_yaml_booleans(&self, value: &mut Value) {
        match value {
            Value::String(word) if *self == Self::Boolean => {
                if let Some(flag) = parse_yaml_boolean(word) {
                    *value = flag.into();
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.element().convert_yaml_booleans(item);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.field(name).unwrap_or_default().shape.convert_yaml_booleans(field);
                }
            }
            _ => {}
        }
    }
}

/// Whether either string is the base64 encoding of the other, as when a check gives a Secret's data in plain text.
pub fn is_base64_of(one: &str, other: &str) -> bool {
    !one.is_empty() && (BASE64_STANDARD.encode(one) == other || BASE64_STANDARD.encode(other) == one)
}

pub fn has_yaml_boolean(value: &Value) -> bool {
    match value {
        Value::String(word) => parse_yaml_boolean(word).is_some(),
        Value::Array(items) => items.iter().any(has_yaml_boolean),
        Value::Object(fields) => fields.values().any(has_yaml_boolean),
        _ => false,
    }
}

/// Parses the booleans that YAML 1.1 has in addition to `true` and `false`.
fn parse_yaml_boolean(word: &str) -> Option<bool> {
    match word {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

impl NumberRules {
    fn validate(&self, number: f64) -> Result<(), TypeMismatch> {
        if self.is_integer && number.fract() != 0.0 {
            return Err(TypeMismatch::NotAnInteger(number));
        }
        // A check uses zero to match an omitted field, so zero is allowed even if it is out of range.
        if number == 0.0 {
            return Ok(());
        }
        if let Some(min) = self.min
            && number < min
        {
            return Err(TypeMismatch::BelowMinimum(min));
        }
        if let Some(max) = self.max
            && number > max
        {
            return Err(TypeMismatch::AboveMaximum(max));
        }
        Ok(())
    }
}

impl TextRules {
    fn validate(&self, text: &str) -> Result<(), TypeMismatch> {
        if text.is_empty() {
            return Ok(());
        }
        if !self.choices.is_empty() && !self.choices.iter().any(|choice| choice == text) {
            return Err(TypeMismatch::UnknownValue { value: text.into(), known: self.choices.clone() });
        }
        if let Some(pattern) = &self.pattern
            && Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
        {
            return Err(TypeMismatch::Pattern { value: text.into(), pattern: pattern.clone() });
        }
        match self.format {
            TextFormat::Base64 if BASE64_STANDARD.decode(text).is_err() => Err(TypeMismatch::NotBase64),
            TextFormat::Time if text.parse::<jiff::Timestamp>().is_err() => Err(TypeMismatch::NotATime(text.into())),
            _ => Ok(()),
        }
    }
}
