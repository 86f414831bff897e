//! Keeps secrets out of everything that a run writes: by place in an object, by known value, and by shape.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex};

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use regex::Regex;
use serde_json::Value;

use crate::host::lock;
use crate::json::as_text;
use crate::plan::Plan;

const MARK: &str = "[redacted]";
/// Anything shorter would blank out ordinary words.
const SHORTEST: usize = 6;
const SHORTEST_LINE: usize = 24;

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

fn names_a_credential(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace(['-', '_'], "");
    ["token", "password", "passwd", "apikey", "privatekey", "keydata"].iter().any(|word| key.ends_with(word))
}

impl Redactor {
    pub fn learn_plan(&self, plan: &Plan) {
        plan.needs.objects.iter().for_each(|object| self.learn(object));
        self.learn(&plan.params.clone().into());
        self.learn(&plan.stack_params.clone().into());
    }

    /// Remembers the secrets in `value`, at any depth, so that they are found in any text from now on.
    pub fn learn(&self, value: &Value) {
        match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    match field {
                        Value::Object(data) if value["kind"] == "Secret" && (key == "data" || key == "stringData") => {
                            // Secrets carry plain identifiers too, and a report without its clusters' names is useless.
                            for (_, datum) in
                                data.iter().filter(|(name, _)| !name.ends_with("-name") && *name != "namespace")
                            {
                                let text = as_text(datum);
                                let decoded = BASE64_STANDARD.decode(&text).ok().filter(|_| key == "data");
                                self.learn_bytes(decoded.as_deref().unwrap_or(text.as_bytes()));
                            }
                        }
                        Value::String(text) if names_a_credential(key) => self.learn_bytes(text.as_bytes()),
                        _ => self.learn(field),
                    }
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.learn(item)),
            Value::String(text) => embedded_secret(text).iter().for_each(|inner| self.learn(inner)),
            _ => {}
        }
    }

    pub fn learn_bytes(&self, secret: &[u8]) {
        let secret = secret.trim_ascii();
        if secret.len() < SHORTEST {
            return;
        }
        // Inside a longer base64 text, a value is spelled in one of three ways, by its offset.
        let encoded = (0..3).map(|skipped| {
            let whole_groups = (secret.len() - skipped) / 3 * 3;
            BASE64_STANDARD_NO_PAD.encode(&secret[skipped..skipped + whole_groups])
        });
        let mut spellings: Vec<String> = encoded.chain([BASE64_STANDARD.encode(secret)]).collect();
        if let Ok(text) = std::str::from_utf8(secret) {
            let quoted = Value::from(text).to_string();
            spellings.extend([text.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
            // A log has each line of a multi-line value behind its own prefix.
            let is_opaque = |line: &&str| line.len() >= SHORTEST_LINE && !line.contains(' ');
            spellings.extend(text.lines().map(str::trim).filter(is_opaque).map(Into::into));
        }
        let mut known = lock(&self.0);
        for spelling in spellings.into_iter().filter(|spelling| spelling.len() >= SHORTEST) {
            if known.spellings.insert(spelling) {
                known.searcher = None;
            }
        }
    }

    pub fn text(&self, text: &str) -> String {
        let searcher = {
            let mut known = lock(&self.0);
            if known.searcher.is_none() {
                let mut builder = AhoCorasick::builder();
                builder
                    .match_kind(aho_corasick::MatchKind::LeftmostLongest)
                    .kind(Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA));
                known.searcher = builder.build(&known.spellings).ok();
            }
            known.searcher.clone()
        };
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
                            data.values_mut().for_each(|datum| *datum = MARK.into());
                        }
                        Value::String(_) if names_a_credential(key) => *field = MARK.into(),
                        _ => self.value(field),
                    }
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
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
    (text.starts_with('{') && text.contains("\"Secret\"")).then(|| serde_json::from_str(text).ok())?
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
