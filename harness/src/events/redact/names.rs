//! Guesses whether a value is a secret from its name and from what it looks like.

use std::sync::LazyLock;

use regex::Regex;

const PASSWORDS: [&str; 3] = ["password", "passwd", "passphrase"];
const CREDENTIALS: [&str; 11] = [
    "token",
    "apikey",
    "privatekey",
    "keydata",
    "accountkey",
    "secretaccesskey",
    "clientsecret",
    "apisecret",
    "appsecret",
    "jwtsecret",
    "sharedsecret",
];
/// Fields with these names hold the name of a Secret, of a key or of an auth method as often as they hold a credential.
const AMBIGUOUS: [&str; 12] = [
    "secret",
    "secretkey",
    "accesskey",
    "encryptionkey",
    "signingkey",
    "licensekey",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "pass",
    "pwd",
];
const IDENTIFIERS: [&str; 15] = [
    "name",
    "user",
    "login",
    "host",
    "port",
    "database",
    "db",
    "region",
    "type",
    "provider",
    "mode",
    "cluster",
    "project",
    "context",
    "namespaces",
];
const ADDRESSES: [&str; 5] = ["server", "address", "endpoint", "host", "url"];
/// The maximum length of a hash in an object's name, such as a ReplicaSet's.
const MAX_HASH_LENGTH: usize = 10;

static PLAIN_WORD: LazyLock<Regex> = LazyLock::new(|| regex("^[A-Z]?[a-z]{1,16}(?:[A-Z][a-z]{2,16})*[.;)]?$"));
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| regex(r"^\$(?:[A-Z_]+|\([A-Za-z0-9_]+\)|\{[A-Za-z0-9_.]+\})$"));

/// Matches a server address without userinfo, query or path, any of which may hold a token. Rancher's cluster path is
/// allowed.
static SERVER_ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^(?:https?://)?(?:[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+|\[[0-9a-f:]+\]|[a-z0-9-]+:[0-9]+)(?::[0-9]+)?(?:/|/k8s/clusters/[a-z0-9-]+)?$",
    )
});

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the built-in pattern is valid")
}

/// What a field's or flag's name suggests about its value.
#[derive(Clone, Copy, PartialEq)]
pub enum NameHint {
    Password,
    Credential,
    Ambiguous,
    NotSecret,
}

fn normalized(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_', '.'], "")
}

pub fn name_hint(name: &str) -> NameHint {
    let normalized = normalized(name);
    let ends_with = |words: &[&str]| words.iter().any(|word| normalized.ends_with(word));
    let ends_with_pass = ["_PASS", "_pass", "-pass", ".pass", "_PWD"].iter().any(|word| name.ends_with(word));
    if ends_with(&PASSWORDS) || ends_with_pass {
        NameHint::Password
    } else if ends_with(&CREDENTIALS) {
        NameHint::Credential
    } else if ends_with(&AMBIGUOUS) {
        NameHint::Ambiguous
    } else {
        NameHint::NotSecret
    }
}

pub fn is_credential(name: &str, value: &str) -> bool {
    match name_hint(name) {
        NameHint::NotSecret => false,
        _ if PLACEHOLDER.is_match(value) => false,
        NameHint::Ambiguous => !could_be_a_name(value) && !value.starts_with('/'),
        NameHint::Password | NameHint::Credential => true,
    }
}

/// Whether an entry of a Secret is a plain identifier. A report would be useless with its cluster or database names
/// redacted.
pub fn is_identifier(key: &str, value: &str) -> bool {
    let normalized = normalized(key);
    let has_identifier_key = IDENTIFIERS.iter().any(|word| normalized.ends_with(word));
    let is_address = ADDRESSES.iter().any(|word| normalized.ends_with(word)) && SERVER_ADDRESS.is_match(value.trim());
    is_address || key.ends_with("-name") || key == "namespace" || has_identifier_key && could_be_a_name(value.trim())
}

/// Whether `value` is an ordinary word, such as `refused`, `Unauthorized` or `NotFound`.
pub fn is_plain_word(value: &str) -> bool {
    PLAIN_WORD.is_match(value)
}

/// Whether `value` looks like a name, such as `postgres`, `default/hub-kubeconfig-secret` or `web-7d9f8`.
pub fn could_be_a_name(value: &str) -> bool {
    let parts: Vec<&str> = value.split(['-', '.', '/', '_', ':', ' ']).collect();
    let is_word = |part: &str| is_plain_word(part.trim_end_matches(|c: char| c.is_ascii_digit()));
    let is_hash = |part: &str| part.len() <= MAX_HASH_LENGTH && part.chars().all(|c| c.is_ascii_alphanumeric());
    let is_lower_case = !value.contains(|c: char| c.is_ascii_uppercase());
    is_plain_word(value) || is_lower_case && parts.iter().all(|part| is_word(part) || parts.len() > 1 && is_hash(part))
}

/// Whether `word` looks like a generated password or token.
pub fn looks_random(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let is_mixed = word.len() >= 10 && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
    let is_long = word.len() >= 20 && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    has(u8::is_ascii_digit) && (is_mixed || is_long)
}
