//! Defines an editable YAML value that keeps the spelling of its numbers, and writes such a value as text.

use std::ops::{Index, IndexMut};
use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Number, Value};
use serde_saphyr::SerializeError;

use super::Located;
use super::node::SourceMap;
use super::spelling::Spelled;

/// Like a JSON value, except that `1.10` and `007` do not turn into `1.1` and `7`.
#[derive(Clone, Debug, PartialEq)]
pub enum YamlValue {
    Null,
    Bool(bool),
    Number {
        value: Number,
        /// Set if the number was typed differently from how JSON prints it.
        spelling: Option<String>,
    },
    Text(String),
    List(Vec<YamlValue>),
    Map(IndexMap<String, YamlValue>),
}

impl YamlValue {
    pub fn map<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Map(fields.into_iter().map(|(key, field)| (key.to_owned(), field)).collect())
    }

    /// `written` has the same shape as `value`, with text in place of each number that has its own spelling.
    fn with_spellings(value: &Value, written: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(value) => Self::Number { value: value.clone(), spelling: written.as_str().map(Into::into) },
            Value::String(text) => Self::Text(text.clone()),
            Value::Array(items) => Self::List(
                items.iter().enumerate().map(|(at, item)| Self::with_spellings(item, &written[at])).collect(),
            ),
            Value::Object(fields) => {
                Self::map(fields.iter().map(|(key, field)| (key.as_str(), Self::with_spellings(field, &written[key]))))
            }
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The elements of a list. Any other value has none.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Self::Map(fields) = self { fields.get(key) } else { None }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        if let Self::Map(fields) = self { fields.get_mut(key) } else { None }
    }

    /// Removes a field of a map, and keeps the order of the other fields.
    pub fn remove(&mut self, key: &str) -> Option<Self> {
        if let Self::Map(fields) = self { fields.shift_remove(key) } else { None }
    }

    pub fn to_spelled(&self) -> Spelled {
        Spelled {
            value: self.to_json(&mut |value, _| value.clone().into()),
            written: self.to_json(&mut |value, spelling| spelling.map_or_else(|| value.clone().into(), Into::into)),
        }
    }

    /// The value as if it had been read from a file at `path`, but without line numbers.
    pub fn to_located(&self, path: &Path) -> Located {
        Located::new(path, self.to_json(&mut |value, _| value.clone().into()), self.source_map())
    }

    pub fn to_yaml(&self) -> Result<String, SerializeError> {
        // serde-saphyr cannot write a number in a given spelling. So the value is written twice, with 0 and then with 1
        // for every number. The two texts differ exactly where the numbers belong, whatever the strings contain.
        let mut spellings = Vec::new();
        let zeros = serde_saphyr::to_string(&self.to_json(&mut |value, spelling| {
            spellings.push(spelling.map_or_else(|| value.to_string(), Into::into));
            0.into()
        }))?;
        let ones = serde_saphyr::to_string(&self.to_json(&mut |_, _| 1.into()))?;
        let (mut yaml, mut spellings) = (String::new(), spellings.into_iter());
        for (in_zeros, in_ones) in zeros.chars().zip(ones.chars()) {
            if in_zeros == in_ones {
                yaml.push(in_zeros);
            } else {
                yaml.extend(spellings.next());
            }
        }
        Ok(yaml)
    }

    /// Calls `number` to convert each number, in the order of the document.
    fn to_json(&self, number: &mut impl FnMut(&Number, Option<&str>) -> Value) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Number { value, spelling } => number(value, spelling.as_deref()),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => items.iter().map(|item| item.to_json(number)).collect(),
            Self::Map(fields) => fields.iter().map(|(key, field)| (key, field.to_json(number))).collect(),
        }
    }

    fn source_map(&self) -> SourceMap {
        let mut source_map = SourceMap::default();
        match self {
            Self::Number { spelling, .. } => source_map.spelling = spelling.as_deref().map(Into::into),
            Self::List(items) => {
                source_map.inner.extend(items.iter().enumerate().map(|(at, item)| (at.to_string(), item.source_map())));
            }
            Self::Map(fields) => {
                source_map.inner.extend(fields.iter().map(|(key, field)| (key.clone(), field.source_map())))
            }
            Self::Null | Self::Bool(_) | Self::Text(_) => {}
        }
        source_map
    }
}

impl From<&Located> for YamlValue {
    fn from(source: &Located) -> Self {
        let Spelled { value, written } = source.spelled();
        Self::with_spellings(&value, &written)
    }
}

impl From<Value> for YamlValue {
    fn from(value: Value) -> Self {
        Self::with_spellings(&value, &Value::Null)
    }
}

impl From<&str> for YamlValue {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// A missing field reads as null.
impl Index<&str> for YamlValue {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(&Self::Null)
    }
}

/// A missing field is added at the end. A value that is not a map is first replaced by an empty map.
impl IndexMut<&str> for YamlValue {
    fn index_mut(&mut self, key: &str) -> &mut Self {
        match self {
            Self::Map(fields) => fields.entry(key.into()).or_insert(Self::Null),
            other => {
                *other = Self::map([]);
                &mut other[key]
            }
        }
    }
}
