//! Keeps secrets out of the files that a search writes, although it has to play them and to compare them.

use serde_json::{Value, json};

use crate::events::Redactor;
use crate::host::sha256;
use crate::json::{key, text};
use crate::spec::{FROM_BESIDE, Located};

const HASH_PREFIX: &str = "sha256:";

/// `file`, with a reference to the scenario `original` in place of each text that holds a secret.
pub fn with_references(file: &Value, original: &Located, redactor: &Redactor) -> Value {
    let mut redacted = file.clone();
    redactor.value(&mut redacted);
    restore(file, redacted, original)
}

fn restore(plain: &Value, redacted: Value, original: &Located) -> Value {
    match redacted {
        _ if *plain == redacted => redacted,
        Value::Array(items) => {
            items.into_iter().enumerate().map(|(at, item)| restore(&plain[at], item, original)).collect()
        }
        Value::Object(fields) => {
            fields.into_iter().map(|(name, field)| (name.clone(), restore(&plain[&name], field, original))).collect()
        }
        // A Secret's key without a value, for example.
        _ if !plain.is_string() => plain.clone(),
        _ => find(plain, original).map_or(redacted, |pointer| json!({FROM_BESIDE: pointer})),
    }
}

fn find(wanted: &Value, source: &Located) -> Option<String> {
    if source.value() == wanted {
        return Some(source.pointer().into());
    }
    source.parts().iter().find_map(|part| find(wanted, part))
}

/// The `data` of a Secret, with a hash in place of each value.
pub fn hashed_data(secret: &Value) -> Value {
    let hash = |name: &str, value: &Value| format!("{HASH_PREFIX}{}", sha256(salt(&key(secret), name) + text(value)));
    secret["data"].as_object().into_iter().flatten().map(|(name, value)| (name, hash(name, value))).collect()
}

/// CEL that is true of the Secret `id` if it has the data of which `hashes` are a part.
pub fn has_hashed_data(id: &str, hashes: &Value) -> String {
    let condition = |(name, hash): (&String, &Value)| {
        let (salt, hash) = (json!(salt(id, name)), text(hash).trim_start_matches(HASH_PREFIX));
        format!("sha256({salt} + object.data[{}]) == '{hash}'", json!(name))
    };
    hashes.as_object().into_iter().flatten().take(MAX_KEYS).map(condition).collect::<Vec<_>>().join(" && ")
}

/// An expression has a limited length.
const MAX_KEYS: usize = 4;

/// So that a table of the hashes of common passwords is of no use.
fn salt(id: &str, name: &str) -> String {
    format!("{id}/{name}:")
}
