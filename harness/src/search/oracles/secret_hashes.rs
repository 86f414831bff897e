//! Compares the data of Secrets by salted hashes, so that the values stay out of the files that a search writes.

use serde_json::{Value, json};

use crate::host::sha256;
use crate::json::{key, text};

const HASH_PREFIX: &str = "sha256:";
/// A check compares at most this many keys, because the length of a CEL expression is limited.
const MAX_KEYS: usize = 4;

/// The `data` of a Secret, with a hash in place of each value.
pub fn hashed_data(secret: &Value) -> Value {
    let hash = |name: &str, value: &Value| format!("{HASH_PREFIX}{}", sha256(salt(&key(secret), name) + text(value)));
    secret["data"].as_object().into_iter().flatten().map(|(name, value)| (name, hash(name, value))).collect()
}

/// A CEL expression that is true if the data of the Secret `id` matches `hashes`, which may cover only some keys.
pub fn has_hashed_data(id: &str, hashes: &Value) -> String {
    let condition = |(name, hash): (&String, &Value)| {
        let (salt, hash) = (json!(salt(id, name)), text(hash).trim_start_matches(HASH_PREFIX));
        format!("sha256({salt} + object.data[{}]) == '{hash}'", json!(name))
    };
    hashes.as_object().into_iter().flatten().take(MAX_KEYS).map(condition).collect::<Vec<_>>().join(" && ")
}

/// The salt defeats precomputed tables of the hashes of common passwords.
fn salt(id: &str, name: &str) -> String {
    format!("{id}/{name}:")
}
