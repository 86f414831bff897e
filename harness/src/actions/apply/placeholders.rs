//! Implements `replace`, for manifests with placeholders such as `{{caBundle}}` that a script would fill in.
//!
//! Each placeholder becomes a plain word before the YAML is parsed, and that word becomes the value afterwards. So a value
//! can never change the structure of a manifest.

use std::collections::{BTreeMap, BTreeSet};

use regex::{Captures, Regex};
use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::spec::ScalarText;

const MARKER: &str = "hubspoke-replaced";

pub struct Placeholders<'a> {
    /// Each text with its replacement. The longest text comes first.
    entries: Vec<(&'a str, &'a str)>,
    unused: BTreeSet<&'a str>,
}

impl<'a> Placeholders<'a> {
    pub fn new(replace: &'a BTreeMap<String, ScalarText>) -> Self {
        let mut entries = Vec::from_iter(replace.iter().map(|(old, new)| (old.as_str(), new.0.as_str())));
        entries.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
        Self { entries, unused: replace.keys().map(String::as_str).collect() }
    }

    /// Call it before parsing.
    pub fn mark(&self, text: String) -> Result<String> {
        if self.entries.is_empty() {
            return Ok(text);
        }
        let any = Vec::from_iter(self.entries.iter().map(|(old, _)| regex::escape(old))).join("|");
        let index_of = |found: &str| self.entries.iter().position(|(old, _)| *old == found).unwrap_or_default();
        Ok(Regex::new(&any)
            .input("`replace`")?
            .replace_all(&text, |found: &Captures| marker(index_of(&found[0])))
            .into())
    }

    /// Call it on each parsed document.
    pub fn fill(&mut self, value: &mut Value) {
        match value {
            _ if self.entries.is_empty() => {}
            Value::String(text) => self.fill_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill(item)),
            Value::Object(fields) => {
                for (mut key, mut field) in std::mem::take(fields) {
                    self.fill_text(&mut key);
                    self.fill(&mut field);
                    fields.insert(key, field);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn fill_text(&mut self, text: &mut String) {
        for (index, (old, new)) in self.entries.iter().enumerate() {
            if text.contains(&marker(index)) {
                *text = text.replace(&marker(index), new);
                self.unused.remove(old);
            }
        }
    }

    /// Call it last. A text that is only in a comment does not count.
    pub fn check_all_used(&self) -> Result<()> {
        let missing = |old| Err(Error::input(format!("`replace`: the manifests do not contain `{old}`")));
        self.unused.first().map_or(Ok(()), missing)
    }
}

fn marker(index: usize) -> String {
    format!("{MARKER}-{index}-end")
}
