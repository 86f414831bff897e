//! Splits the YAML parser's output into a JSON value and the details that JSON cannot hold: line numbers, and the
//! spelling of numbers.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, de};
use serde_json::{Map, Value};
use serde_saphyr::{Location, Spanned};

/// The line numbers and spellings of a value, as a tree with the same shape as that value.
#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    pub line: Option<u64>,
    /// Set for a number that was typed differently from how JSON prints it, such as `1.10`.
    pub spelling: Option<Box<str>>,
    /// The entries for a map's fields by key, or for a list's elements by index.
    pub inner: HashMap<String, SourceMap>,
}

impl SourceMap {
    /// Returns `value` with text in place of each number that has its own spelling.
    pub fn as_written(&self, value: &Value) -> Value {
        let inner = |key: &str, value: &Value| match self.inner.get(key) {
            Some(source_map) => source_map.as_written(value),
            None => value.clone(),
        };
        match value {
            Value::Array(items) => items.iter().enumerate().map(|(at, item)| inner(&at.to_string(), item)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), inner(key, field))).collect(),
            scalar => match self.spelling.as_deref() {
                Some(spelling) => spelling.into(),
                None => scalar.clone(),
            },
        }
    }
}

pub struct ParsedValue {
    pub value: Value,
    pub source_map: SourceMap,
}

pub enum YamlNode {
    Scalar(Value),
    List(Vec<Spanned<YamlNode>>),
    Map(Vec<(Spanned<String>, Spanned<YamlNode>)>),
}

/// The text that was parsed.
#[derive(Clone, Copy)]
pub struct YamlText<'a> {
    pub text: &'a str,
    /// The number of lines in the file before this text.
    pub lines_before: u64,
}

impl YamlText<'_> {
    /// `place` is where an error about the node should point: for a field, at its key.
    pub fn split(self, node: Spanned<YamlNode>, place: Location) -> ParsedValue {
        let mut source_map = SourceMap { line: Some(self.lines_before + place.line()), ..SourceMap::default() };
        let mut nested = |key: String, node: Spanned<YamlNode>, place: Location| {
            let parsed = self.split(node, place);
            source_map.inner.insert(key, parsed.source_map);
            parsed.value
        };
        let value = match node.value {
            YamlNode::List(items) => {
                let mut values = Vec::new();
                for (index, item) in items.into_iter().enumerate() {
                    let place = item.referenced;
                    values.push(nested(index.to_string(), item, place));
                }
                values.into()
            }
            YamlNode::Map(fields) => {
                let mut values = Map::new();
                for (key, field) in fields {
                    values.insert(key.value.clone(), nested(key.value, field, key.referenced));
                }
                values.into()
            }
            YamlNode::Scalar(Value::Number(number)) => {
                let printed = number.to_string();
                source_map.spelling = self.word_at(node.defined).filter(|word| *word != printed).map(Into::into);
                number.into()
            }
            // The parser reads a commit hash such as 123e4567 as infinity. Restore the text that was typed.
            YamlNode::Scalar(Value::String(text)) if text.ends_with(".inf") => match self.word_at(node.defined) {
                Some(word) => word.into(),
                None => text.into(),
            },
            YamlNode::Scalar(other) => other,
        };
        ParsedValue { value, source_map }
    }

    /// The text at `location`, if it is one word without quotes.
    fn word_at(&self, location: Location) -> Option<&str> {
        let start = usize::try_from(location.span().byte_offset()?).ok()?;
        let length = usize::try_from(location.span().byte_len()?).ok()?;
        let word = self.text.get(start..start + length)?;
        let is_word = length > 0 && word.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
        if is_word { Some(word) } else { None }
    }
}

impl<'de> Deserialize<'de> for YamlNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlNodeVisitor)
    }
}

struct YamlNodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<YamlNode, E> {
            Ok(YamlNode::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for YamlNodeVisitor {
    type Value = YamlNode;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a plain YAML value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    // JSON has no integer this large. The value becomes a float, and its spelling keeps the exact digits.
    fn visit_i128<E: de::Error>(self, value: i128) -> Result<YamlNode, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<YamlNode, E> {
        self.visit_f64(value as f64)
    }

    fn visit_unit<E: de::Error>(self) -> Result<YamlNode, E> {
        Ok(YamlNode::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<YamlNode, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<YamlNode, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(YamlNode::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<YamlNode, A::Error> {
        let mut fields = Vec::new();
        while let Some(field) = access.next_entry()? {
            fields.push(field);
        }
        Ok(YamlNode::Map(fields))
    }
}
