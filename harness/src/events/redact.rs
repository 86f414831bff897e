//! Keeps secrets out of everything that a run writes: by place in an object, by known value, and by shape.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use regex::Regex;
use serde_json::{Map, Value};

use crate::host::lock;
use crate::json::as_text;

const MARK: &str = "[redacted]";
/// Anything shorter would blank out ordinary words.
const SHORTEST: usize = 6;
const SHORTEST_LINE: usize = 24;
/// base64 encodes this many bytes at a time.
const BASE64_GROUP: usize = 3;

/// Private keys, also in base64; JSON web tokens; and the value after a word that announces a credential.
static SHAPES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let shapes = [
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
        r"LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJVkFU|FQyBQUklWQVRF|PUEVOU1NI)[A-Za-z0-9+/=]*",
        r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
        r#"(?<keep>(?i-u:(?:token|password|passwd|key-data|api[_-]?key)[\\"']*[ ]*[:=][ ]*[\\"']*|bearer ))[^\s"'\\,]{6,}"#,
    ];
    Regex::new(&shapes.join("|")).ok()
});

#[derive(Clone, Default)]
pub struct Redactor(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    spellings: HashSet<String>,
    /// Dropped when a spelling is added.
    searcher: Option<AhoCorasick>,
}

impl Known {
    fn searcher(&mut self) -> Option<AhoCorasick> {
        if self.searcher.is_none() {
            self.searcher = AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .build(&self.spellings)
                .ok();
        }
        self.searcher.clone()
    }
}

/// The ways in which `secret` may turn up in a text.
fn spellings_of(secret: &[u8]) -> Vec<String> {
    let mut spellings = Vec::new();
    // Inside a longer base64 text, a value is spelled in one of three ways, by its offset.
    for skipped in 0..BASE64_GROUP {
        let whole_groups = (secret.len() - skipped) / BASE64_GROUP * BASE64_GROUP;
        spellings.push(BASE64_STANDARD_NO_PAD.encode(&secret[skipped..skipped + whole_groups]));
    }
    spellings.push(BASE64_STANDARD.encode(secret));
    if let Ok(text) = std::str::from_utf8(secret) {
        spellings.push(text.to_owned());
        let quoted = Value::from(text).to_string();
        let json_escaped = &quoted[1..quoted.len() - 1];
        spellings.push(json_escaped.to_owned());
        // A log has each line of a multi-line value behind its own prefix.
        let is_opaque = |line: &&str| line.len() >= SHORTEST_LINE && !line.contains(' ');
        spellings.extend(text.lines().map(str::trim).filter(is_opaque).map(Into::into));
    }
    spellings
}

fn names_a_credential(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace(['-', '_'], "");
    ["token", "password", "passwd", "apikey", "privatekey", "keydata"].iter().any(|word| key.ends_with(word))
}

impl Redactor {
    /// Remembers the secrets in `value`, at any depth, so that they are found in any text from now on.
    pub fn learn(&self, value: &Value) {
        match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    match field {
                        Value::Object(data) if value["kind"] == "Secret" && (key == "data" || key == "stringData") => {
                            self.learn_secret_data(key, data);
                        }
                        Value::String(text) if names_a_credential(key) => self.learn_bytes(text.as_bytes()),
                        _ => self.learn(field),
                    }
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.learn(item);
                }
            }
            Value::String(text) => {
                if let Some(inner) = embedded_secret(text) {
                    self.learn(&inner);
                }
            }
            _ => {}
        }
    }

    /// `section` is `data` or `stringData`.
    fn learn_secret_data(&self, section: &str, data: &Map<String, Value>) {
        for (name, datum) in data {
            // Secrets carry plain identifiers too, and a report without its clusters' names is useless.
            if name.ends_with("-name") || name == "namespace" {
                continue;
            }
            let text = as_text(datum);
            if section == "data"
                && let Ok(decoded) = BASE64_STANDARD.decode(&text)
            {
                self.learn_bytes(&decoded);
            } else {
                self.learn_bytes(text.as_bytes());
            }
        }
    }

    pub fn learn_bytes(&self, secret: &[u8]) {
        let secret = secret.trim_ascii();
        if secret.len() < SHORTEST {
            return;
        }
        let spellings = spellings_of(secret);
        let mut known = lock(&self.0);
        for spelling in spellings.into_iter().filter(|spelling| spelling.len() >= SHORTEST) {
            if known.spellings.insert(spelling) {
                known.searcher = None;
            }
        }
    }

    pub fn text(&self, text: &str) -> String {
        let searcher = lock(&self.0).searcher();
        // What cannot be searched is hidden whole.
        let (Some(searcher), Some(shapes)) = (searcher, &*SHAPES) else { return MARK.into() };
        let mut result = String::new();
        searcher.replace_all_with(text, &mut result, |_, _, result| {
            result.push_str(MARK);
            true
        });
        shapes.replace_all(&result, format!("${{keep}}{MARK}")).into_owned()
    }

    pub fn value(&self, value: &mut Value) {
        let is_secret = value["kind"] == "Secret";
        match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    match field {
                        Value::Object(data) if is_secret && (key == "data" || key == "stringData") => {
                            for datum in data.values_mut() {
                                *datum = MARK.into();
                            }
                        }
                        Value::String(_) if names_a_credential(key) => *field = MARK.into(),
                        _ => self.value(field),
                    }
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.value(item);
                }
            }
            Value::String(text) => match embedded_secret(text) {
                Some(mut inner) => {
                    self.value(&mut inner);
                    *text = inner.to_string();
                }
                None => *text = self.text(text),
            },
            _ => {}
        }
    }
}

/// kubectl keeps a copy of what it applied in an annotation.
fn embedded_secret(text: &str) -> Option<Value> {
    if !text.starts_with('{') || !text.contains("\"Secret\"") {
        return None;
    }
    serde_json::from_str(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;
    use serde_json::json;

    const PLANTED: &str = "planted-\"value\"-1234567890";

    #[rstest]
    fn a_known_value_is_found_in_base64_at_any_offset(#[values("", "a", "ab")] prefix: &str) {
        let redactor = Redactor::default();
        redactor.learn(&json!({"spec": [{"kind": "Secret", "stringData": {"k": PLANTED}}]}));
        let redacted = redactor.text(&BASE64_STANDARD.encode(format!("{prefix}{PLANTED} tail")));
        assert!(redacted.contains(MARK) && redacted.len() < 30, "{redacted}");
        assert_eq!(redactor.text(&json!({"x": PLANTED}).to_string()), r#"{"x":"[redacted]"}"#);
    }

    #[rstest]
    #[case("a -----BEGIN EC PRIVATE KEY-----\nxyz\n-----END EC PRIVATE KEY----- b", "a [redacted] b")]
    #[case("got eyJhbGciOiJSUzI1.eyJhdWQiOlsiaHR0.c2ln now", "got [redacted] now")]
    #[case("Authorization: Bearer abcdef.123456", "Authorization: Bearer [redacted]")]
    #[case(r#"{\"client-key-data\": \"QUJDREVGRw==\"}"#, r#"{\"client-key-data\": \"[redacted]\"}"#)]
    #[case("the token expired", "the token expired")]
    fn an_unknown_value_is_found_by_its_shape(#[case] text: &str, #[case] expected: &str) {
        assert_eq!(Redactor::default().text(text), expected);
    }

    #[test]
    fn even_short_data_is_blanked_inside_objects_and_annotations() {
        let secret = json!({"kind": "Secret", "data": {"k": "eA=="}});
        let mut work = json!({"metadata": {"annotations": {"last": secret.to_string()}}, "manifests": [secret]});
        Redactor::default().value(&mut work);
        assert_eq!(work.to_string().matches(MARK).count(), 2, "{work}");
    }
}
