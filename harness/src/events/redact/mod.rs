//! Keeps secrets out of everything that a run writes: by place in an object, by known value, and by shape.

mod known;
mod names;
mod places;
mod shapes;
mod spellings;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::host::lock;
use known::{Known, SHORTEST};
use places::Harvest;

pub const MARK: &str = "[redacted]";

/// Clones share what they know.
#[derive(Clone, Default)]
pub struct Redactor {
    known: Arc<Mutex<Known>>,
    /// Most secrets are seen many times, and spelling one out is the costly part.
    learnt: Arc<Mutex<HashSet<Vec<u8>>>>,
    /// The names and addresses of the run's clusters.
    public: Arc<Mutex<HashSet<Vec<u8>>>>,
}

/// What a redactor has learnt, in base64, for a later run on the same clusters. It belongs only in a private file.
#[derive(Default, Deserialize, Serialize)]
pub struct Secrets(Vec<String>);

impl Redactor {
    /// Remembers the secrets in `value`, at any depth, so that they are found in any text from now on.
    pub fn learn(&self, value: &Value) {
        let mut harvest = Harvest::default();
        harvest.value(value);
        self.remember(harvest);
    }

    /// Remembers a file that is secret as a whole, and the secrets in it.
    pub fn learn_file(&self, content: &str) {
        let mut harvest = Harvest::default();
        harvest.datum("", content.into());
        self.remember(harvest);
    }

    pub fn secrets(&self) -> Secrets {
        Secrets(lock(&self.learnt).iter().map(|secret| BASE64_STANDARD.encode(secret)).collect())
    }

    pub fn learn_all(&self, secrets: &Secrets) {
        self.remember(Harvest(secrets.0.iter().filter_map(|secret| BASE64_STANDARD.decode(secret).ok()).collect()));
    }

    /// From now on, a Secret that holds just this text does not make it a secret.
    pub fn keep_readable(&self, text: &str) {
        lock(&self.public).insert(text.into());
    }

    fn remember(&self, harvest: Harvest) {
        for secret in &harvest.0 {
            let secret = secret.trim_ascii();
            // Held throughout, so that whoever finds a secret learnt can rely on its being known.
            let mut learnt = lock(&self.learnt);
            let is_public = secret == MARK.as_bytes() || lock(&self.public).contains(secret);
            if secret.len() < SHORTEST || is_public || !learnt.insert(secret.into()) {
                continue;
            }
            let spellings = spellings::of(secret);
            let mut known = lock(&self.known);
            for spelling in spellings {
                known.insert(&spelling);
            }
        }
    }

    pub fn text(&self, text: &str) -> String {
        let mut places = lock(&self.known).find(text);
        places.extend(shapes::find(text).into_iter().map(|found| found.place));
        places.sort_by_key(|place| place.start);
        let mut result = String::new();
        let mut done = 0;
        for place in places {
            // One mark stands for places that overlap.
            if place.start >= done {
                result += &text[done..place.start];
                result += MARK;
            }
            done = done.max(place.end);
        }
        result + &text[done..]
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::Object(fields) => self.fields(fields),
            Value::Array(items) => {
                // Backwards, so that each flag is still as it was written.
                for index in (0..items.len()).rev() {
                    if places::follows_a_credential_flag(items, index) {
                        items[index] = MARK.into();
                    } else {
                        self.value(&mut items[index]);
                    }
                }
            }
            Value::String(text) => match places::embedded_object(text) {
                Some(mut inner) => {
                    self.value(&mut inner);
                    *text = inner.to_string();
                }
                None => *text = self.text(text),
            },
            _ => {}
        }
    }

    fn fields(&self, fields: &mut Map<String, Value>) {
        let keys: Vec<String> = fields.keys().cloned().collect();
        for key in &keys {
            if places::is_secret_data(fields, key)
                && let Value::Object(data) = &mut fields[key]
            {
                for datum in data.values_mut() {
                    *datum = MARK.into();
                }
            } else if places::holds_a_credential(fields, key) {
                fields[key] = MARK.into();
            } else {
                self.value(&mut fields[key]);
            }
        }
    }
}
