//! Keeps secrets out of everything that a run writes.
//!
//! A secret is recognized by its location in an object (`objects`), because the run has seen its value before
//! (`index`), or by its format (`patterns`).

mod encodings;
mod index;
mod names;
mod objects;
mod patterns;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::host::lock;
use index::{MIN_SECRET_LENGTH, SecretIndex};
use objects::SecretCollector;

pub const REDACTED: &str = "[redacted]";

/// Whether a field or a param with this name may hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    names::name_hint(name) != names::NameHint::NotSecret
}

/// Learns secrets from objects and files, and replaces them in text and JSON. Clones share what they have learned.
#[derive(Clone, Default)]
pub struct Redactor {
    index: Arc<Mutex<SecretIndex>>,
    /// The secrets that are already in `index`. Most secrets are seen many times, and computing their encodings is
    /// expensive.
    learned: Arc<Mutex<HashSet<Vec<u8>>>>,
    /// Values that are never treated as secrets: the names and addresses of the run's clusters.
    public: Arc<Mutex<HashSet<Vec<u8>>>>,
}

/// The secrets that a redactor has learned, in base64, for a later run on the same clusters. Store them only in a
/// private file.
#[derive(Default, Deserialize, Serialize)]
pub struct Secrets(Vec<String>);

impl Redactor {
    /// Remembers the secrets in `value`, at any depth, so that they are found in any text from now on.
    pub fn learn(&self, value: &Value) {
        let mut collector = SecretCollector::default();
        collector.value(value);
        self.remember(collector);
    }

    /// Remembers the whole file as a secret, and also the individual secrets in it.
    pub fn learn_file(&self, content: &str) {
        let mut collector = SecretCollector::default();
        collector.secret_entry("", content.into());
        self.remember(collector);
    }

    pub fn secrets(&self) -> Secrets {
        Secrets(lock(&self.learned).iter().map(|secret| BASE64_STANDARD.encode(secret)).collect())
    }

    pub fn learn_all(&self, secrets: &Secrets) {
        self.remember(SecretCollector(
            secrets.0.iter().filter_map(|secret| BASE64_STANDARD.decode(secret).ok()).collect(),
        ));
    }

    /// Stops `text` from being learned as a secret from now on, even if it is a value in a Secret.
    pub fn keep_readable(&self, text: &str) {
        lock(&self.public).insert(text.into());
    }

    fn remember(&self, collector: SecretCollector) {
        for secret in &collector.0 {
            let secret = secret.trim_ascii();
            // Hold this lock until the secret is indexed, so that another thread that finds it in `learned` can rely on
            // the index.
            let mut learned = lock(&self.learned);
            let is_public = secret == REDACTED.as_bytes() || lock(&self.public).contains(secret);
            if secret.len() < MIN_SECRET_LENGTH || is_public || !learned.insert(secret.into()) {
                continue;
            }
            let encodings = encodings::of(secret);
            let mut index = lock(&self.index);
            for encoding in encodings {
                index.insert(&encoding);
            }
        }
    }

    /// Returns `text` with every secret replaced by [`REDACTED`].
    pub fn text(&self, text: &str) -> String {
        let mut ranges = lock(&self.index).find(text);
        ranges.extend(patterns::find(text).into_iter().map(|found| found.range));
        ranges.sort_by_key(|range| range.start);
        let mut result = String::new();
        let mut done = 0;
        for range in ranges {
            // Overlapping ranges share one marker.
            if range.start >= done {
                result += &text[done..range.start];
                result += REDACTED;
            }
            done = done.max(range.end);
        }
        result + &text[done..]
    }

    /// Redacts `value` in place, at any depth.
    pub fn value(&self, value: &mut Value) {
        match value {
            Value::Object(fields) => self.fields(fields),
            Value::Array(items) => {
                // Go backwards, so that the flag before each value has not been redacted yet.
                for index in (0..items.len()).rev() {
                    if objects::follows_a_credential_flag(items, index) {
                        items[index] = REDACTED.into();
                    } else {
                        self.value(&mut items[index]);
                    }
                }
            }
            Value::String(text) => match objects::embedded_object(text) {
                Some(mut inner) => {
                    self.value(&mut inner);
                    *text = inner.to_string();
                }
                None => *text = self.text(text),
            },
            // A param such as a PIN is a number in its file, and text in the Secret that it goes into.
            Value::Number(number) if !lock(&self.index).find(&number.to_string()).is_empty() => {
                *value = REDACTED.into()
            }
            _ => {}
        }
    }

    fn fields(&self, fields: &mut Map<String, Value>) {
        let keys: Vec<String> = fields.keys().cloned().collect();
        for key in &keys {
            if objects::is_secret_data(fields, key)
                && let Value::Object(data) = &mut fields[key]
            {
                for entry in data.values_mut() {
                    *entry = REDACTED.into();
                }
            } else if objects::holds_a_credential(fields, key) {
                fields[key] = REDACTED.into();
            } else {
                self.value(&mut fields[key]);
            }
        }
    }
}
