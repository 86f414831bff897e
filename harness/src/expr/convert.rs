//! Converts between JSON values and CEL values.

use std::collections::HashMap;

use cel::objects::Key;
use serde_json::Value;

/// Integers become `int`. The `cel` crate's own conversion makes them `uint`, which does not mix with `int` literals.
pub fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => cel::Value::Int(integer),
            None => cel::Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), to_cel(field))).collect::<HashMap<_, _>>().into()
        }
    }
}

/// Converts only the parts of `value` that `paths` lead to. Converting a whole object takes longer than most expressions.
pub fn parts_to_cel(value: &Value, paths: &[Vec<&str>]) -> cel::Value {
    let Some(fields) = value.as_object().filter(|_| !paths.iter().any(Vec::is_empty)) else { return to_cel(value) };
    let part = |(key, field): (&String, &Value)| {
        let below = Vec::from_iter(paths.iter().filter(|path| path[0] == key).map(|path| path[1..].to_vec()));
        (!below.is_empty()).then(|| (key.clone(), parts_to_cel(field, &below)))
    };
    fields.iter().filter_map(part).collect::<HashMap<_, _>>().into()
}

/// Returns `None` for a value that JSON cannot represent.
pub fn from_cel(value: &cel::Value) -> Option<Value> {
    Some(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) => (*number).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Timestamp(time) => time.to_rfc3339().into(),
        cel::Value::List(items) => Value::Array(items.iter().map(from_cel).collect::<Option<_>>()?),
        cel::Value::Map(map) => {
            let mut fields = serde_json::Map::new();
            for (key, field) in map.map.iter() {
                let Key::String(key) = key else { return None };
                fields.insert(key.to_string(), from_cel(field)?);
            }
            Value::Object(fields)
        }
        _ => return None,
    })
}
