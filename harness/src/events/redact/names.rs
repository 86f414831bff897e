//! What a name, and the look of a value, say about whether that value is a secret.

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
/// These hold the name of a Secret, of a key in one or of a method as often as they hold a credential.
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
/// Of a hash in an object's name, such as a ReplicaSet's.
const LONGEST_HASH: usize = 10;

static PLAIN_WORD: LazyLock<Regex> = LazyLock::new(|| regex("^[A-Z]?[a-z]{1,16}(?:[A-Z][a-z]{2,16})*[.;)]?$"));
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| regex(r"^\$(?:[A-Z_]+|\([A-Za-z0-9_]+\)|\{[A-Za-z0-9_.]+\})$"));

/// With no login, no query and no path but Rancher's, any of which may hold a token.
static SERVER_ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^(?:https?://)?(?:[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+|\[[0-9a-f:]+\]|[a-z0-9-]+:[0-9]+)(?::[0-9]+)?(?:/|/k8s/clusters/[a-z0-9-]+)?$",
    )
});

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Announces {
    Password,
    Credential,
    Perhaps,
    Nothing,
}

fn squeezed(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_', '.'], "")
}

pub fn announces(name: &str) -> Announces {
    let squeezed = squeezed(name);
    let ends_with = |words: &[&str]| words.iter().any(|word| squeezed.ends_with(word));
    let ends_with_pass = ["_PASS", "_pass", "-pass", ".pass", "_PWD"].iter().any(|word| name.ends_with(word));
    if ends_with(&PASSWORDS) || ends_with_pass {
        Announces::Password
    } else if ends_with(&CREDENTIALS) {
        Announces::Credential
    } else if ends_with(&AMBIGUOUS) {
        Announces::Perhaps
    } else {
        Announces::Nothing
    }
}

pub fn is_credential(name: &str, value: &str) -> bool {
    match announces(name) {
        Announces::Nothing => false,
        _ if PLACEHOLDER.is_match(value) => false,
        Announces::Perhaps => !could_be_a_name(value) && !value.starts_with('/'),
        Announces::Password | Announces::Credential => true,
    }
}

/// Secrets carry plain identifiers too, and a report without its clusters' or its database's name is useless.
pub fn is_identifier(key: &str, value: &str) -> bool {
    let squeezed = squeezed(key);
    let is_named_so = IDENTIFIERS.iter().any(|word| squeezed.ends_with(word));
    let is_address = ADDRESSES.iter().any(|word| squeezed.ends_with(word)) && SERVER_ADDRESS.is_match(value.trim());
    is_address || key.ends_with("-name") || key == "namespace" || is_named_so && could_be_a_name(value.trim())
}

/// Such as `refused`, `Unauthorized` and `NotFound`.
pub fn is_plain_word(value: &str) -> bool {
    PLAIN_WORD.is_match(value)
}

/// Such as `postgres`, `default/hub-kubeconfig-secret` and `web-7d9f8`.
pub fn could_be_a_name(value: &str) -> bool {
    let parts: Vec<&str> = value.split(['-', '.', '/', '_', ':', ' ']).collect();
    let is_word = |part: &str| is_plain_word(part.trim_end_matches(|c: char| c.is_ascii_digit()));
    let is_hash = |part: &str| part.len() <= LONGEST_HASH && part.chars().all(|c| c.is_ascii_alphanumeric());
    let is_lower_case = !value.contains(|c: char| c.is_ascii_uppercase());
    is_plain_word(value) || is_lower_case && parts.iter().all(|part| is_word(part) || parts.len() > 1 && is_hash(part))
}

/// As a generator's output does.
pub fn looks_random(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let is_mixed = word.len() >= 10 && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
    let is_long = word.len() >= 20 && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    has(u8::is_ascii_digit) && (is_mixed || is_long)
}
