//! Values as they were typed. As a number `1.10` is 1.1, but as a version or a tag it is not.

use serde_json::Value;

use super::reader;
use crate::json::as_text;

#[derive(Clone, Debug, PartialEq)]
pub struct Spelled {
    pub value: Value,
    /// The same, but a number that would be printed otherwise than it was typed is text.
    pub written: Value,
}

impl Spelled {
    /// A value that nobody typed.
    pub fn plain(value: Value) -> Self {
        Self { written: value.clone(), value }
    }

    /// `--set` gives text. It takes the type of the value that it replaces.
    pub fn typed_like(old: &Self, text: &str) -> Result<Self, String> {
        let json = serde_json::from_str::<Value>(text).ok();
        let parsed = match &old.value {
            Value::String(_) => Some(text.into()),
            Value::Null => json.or_else(|| Some(text.into())),
            // 008 is no octal number, but may well follow 007.
            Value::Number(_) => json
                .filter(Value::is_number)
                .or_else(|| reader::number(text))
                .or(text.parse::<i64>().ok().map(Value::from)),
            other => json.filter(|new| std::mem::discriminant(new) == std::mem::discriminant(other)),
        };
        let Some(value) = parsed else {
            let hint = if old.value.is_number() { "; put the default in quotes if it is text" } else { "" };
            return Err(format!("`{text}` is not of the same type as its default, {}{hint}", old.text()));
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

    /// What `${name}` gives inside a longer text. A list or a map gives JSON.
    pub fn text(&self) -> String {
        if is_nested(&self.value) { json(&self.value, &self.written) } else { as_text(&self.written) }
    }

    /// A field of a map.
    pub fn at(&self, key: &str) -> Self {
        Self { value: self.value[key].clone(), written: self.written[key].clone() }
    }
}

fn is_nested(value: &Value) -> bool {
    value.is_array() || value.is_object()
}

/// Numbers keep their spelling where JSON has it: `1.10` and `1e3`, but not `0x1F`.
fn json(value: &Value, written: &Value) -> String {
    match (value, written) {
        (Value::Array(items), _) => {
            let items: Vec<String> = items.iter().enumerate().map(|(at, item)| json(item, &written[at])).collect();
            format!("[{}]", items.join(","))
        }
        (Value::Object(fields), _) => {
            let mut entries = Vec::new();
            for (key, field) in fields {
                let quoted_key = Value::from(key.as_str());
                entries.push(format!("{quoted_key}:{}", json(field, &written[key])));
            }
            format!("{{{}}}", entries.join(","))
        }
        (Value::Number(_), Value::String(text)) if text.parse::<serde_json::Number>().is_ok() => text.clone(),
        _ => value.to_string(),
    }
}
