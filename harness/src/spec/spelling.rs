//! Keeps a value together with how it was typed. As a number `1.10` equals 1.1, but as a version or a tag it does not.

use serde_json::Value;

use super::reader;
use crate::json::as_text;

#[derive(Clone, Debug, PartialEq)]
pub struct Spelled {
    pub value: Value,
    /// The same value, with text in place of each number that was typed differently from how JSON prints it.
    pub written: Value,
}

/// The text of a `--set` does not have the type of the param's default.
#[derive(Debug, thiserror::Error)]
pub enum ParamTypeError {
    #[error("`{given}` is not of the same type as its default, {default}; put the default in quotes if it is text")]
    NotANumber { given: String, default: String },
    /// The default is a boolean, a list or a map.
    #[error("`{given}` is not of the same type as its default, {default}")]
    WrongType { given: String, default: String },
}

impl Spelled {
    /// Wraps a computed value, whose numbers have no spelling of their own.
    pub fn plain(value: Value) -> Self {
        Self { written: value.clone(), value }
    }

    /// Parses the `text` of a `--set` as the type of `old`, the value that it replaces.
    pub fn typed_like(old: &Self, text: &str) -> Result<Self, ParamTypeError> {
        let json = serde_json::from_str::<Value>(text).ok();
        let parsed = match &old.value {
            Value::String(_) => Some(text.into()),
            Value::Null => json.or_else(|| Some(text.into())),
            // 008 is not a valid octal number, but a user who counts on from 007 means 8.
            Value::Number(_) => json
                .filter(Value::is_number)
                .or_else(|| reader::number(text))
                .or(text.parse::<i64>().ok().map(Value::from)),
            other => json.filter(|new| std::mem::discriminant(new) == std::mem::discriminant(other)),
        };
        let Some(value) = parsed else {
            let (given, default) = (text.to_owned(), old.text());
            return Err(match old.value {
                Value::Number(_) => ParamTypeError::NotANumber { given, default },
                _ => ParamTypeError::WrongType { given, default },
            });
        };
        if value.is_number() && as_text(&value) != text.trim() {
            return Ok(Self { value, written: text.trim().into() });
        }
        if is_nested(&value)
            && let Some(written) = reader::as_written(text)
        {
            return Ok(Self { value, written });
        }
        Ok(Self::plain(value))
    }

    /// The text that `${name}` expands to inside a longer string. A list or a map expands to JSON.
    pub fn text(&self) -> String {
        if is_nested(&self.value) { json_text(&self.value, &self.written) } else { as_text(&self.written) }
    }

    /// A field of a map.
    pub fn at(&self, key: &str) -> Self {
        Self { value: self.value[key].clone(), written: self.written[key].clone() }
    }
}

fn is_nested(value: &Value) -> bool {
    value.is_array() || value.is_object()
}

/// Prints `value` as JSON. A number keeps its spelling if that is valid JSON: `1.10` and `1e3`, but not `0x1F`.
fn json_text(value: &Value, written: &Value) -> String {
    match (value, written) {
        (Value::Array(items), _) => {
            let items: Vec<String> = items.iter().enumerate().map(|(at, item)| json_text(item, &written[at])).collect();
            format!("[{}]", items.join(","))
        }
        (Value::Object(fields), _) => {
            let mut entries = Vec::new();
            for (key, field) in fields {
                let quoted_key = Value::from(key.as_str());
                entries.push(format!("{quoted_key}:{}", json_text(field, &written[key])));
            }
            format!("{{{}}}", entries.join(","))
        }
        (Value::Number(_), Value::String(text)) if text.parse::<serde_json::Number>().is_ok() => text.clone(),
        _ => value.to_string(),
    }
}
