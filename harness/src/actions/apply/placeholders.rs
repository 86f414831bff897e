//! Implements `replace`, for manifests with placeholders such as `{{caBundle}}` that a script would fill in.
//!
//! Each placeholder becomes a plain word before the YAML is parsed, and that word becomes the value afterwards. So a value
//! can never change the structure of a manifest.

use std::collections::BTreeMap;

use regex::{Captures, Regex};
use serde_json::Value;

use super::source::ManifestText;
use crate::error::{Context, Error, Result};
use crate::spec::ScalarText;

const MARKER: &str = "hubspoke-replaced";

pub struct Placeholders<'a> {
    /// Each text with its replacement. The longest text comes first.
    entries: Vec<(&'a str, &'a str)>,
}

impl<'a> Placeholders<'a> {
    pub fn new(replace: &'a BTreeMap<String, ScalarText>) -> Self {
        let mut entries = Vec::from_iter(replace.iter().map(|(old, new)| (old.as_str(), new.0.as_str())));
        entries.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
        Self { entries }
    }

    /// Call it before parsing. Fails if no file has one of the texts.
    pub fn mark(&self, files: &mut [ManifestText]) -> Result<()> {
        if self.entries.is_empty() {
            return Ok(());
        }
        let any = Vec::from_iter(self.entries.iter().map(|(old, _)| regex::escape(old))).join("|");
        let (any, mut is_used) = (Regex::new(&any).input("`replace`")?, vec![false; self.entries.len()]);
        for file in files {
            let marked = any.replace_all(&file.text, |found: &Captures| {
                let index = self.entries.iter().position(|(old, _)| *old == &found[0]).unwrap_or_default();
                is_used[index] = !found[0].is_empty();
                marker(index)
            });
            file.text = marked.into_owned();
        }
        match self.entries.iter().zip(is_used).find(|(_, is_used)| !is_used) {
            Some(((old, _), _)) => Err(Error::input(format!("`replace`: the manifests do not contain `{old}`"))),
            None => Ok(()),
        }
    }

    /// Call it on each parsed document.
    pub fn fill(&self, value: &mut Value) {
        let filled = |text: &str| {
            self.entries
                .iter()
                .enumerate()
                .fold(text.to_owned(), |text, (index, (_, new))| text.replace(&marker(index), new))
        };
        match value {
            _ if self.entries.is_empty() => {}
            Value::String(text) => *text = filled(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.fill(field));
                *fields = std::mem::take(fields).into_iter().map(|(key, field)| (filled(&key), field)).collect();
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

fn marker(index: usize) -> String {
    format!("{MARKER}-{index}-end")
}
