//! Finds secrets that the run has never seen, by their format or by the name that precedes them.

use std::ops::Range;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Match, Regex};

use super::index::MIN_SECRET_LENGTH;
use super::names::{NameHint, could_be_a_name, is_credential, is_plain_word, looks_random, name_hint, regex};

/// Matches text that is certainly a secret. Each alternative has one group, which captures the secret.
static CERTAIN_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        // Private keys in PEM or base64-encoded PEM, and JSON web tokens.
        r"(?s:(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\z)))",
        r"(LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJVkFU|FQyBQUklWQVRF|PUEVOU1NI)[A-Za-z0-9+/=]*)",
        r"(eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*)",
        // A password or token in a URL, a password in a MySQL DSN or curl's `-u`, and an Authorization header.
        r#"://[^\s:/"']*:([^\s/"]+)@"#,
        r#"://([^\s:/@"']{16,})@"#,
        r":([^\s:]+)@tcp\(",
        r#"(?:^| )(?:-u|--user)[ =]["']?[^\s:]+:([^\s"']{6,})"#,
        r#"(?i-u:authorization)[\\"']* *[:=][ \\"'\[]*(?i-u:basic|bearer|token|apikey) +([^\s"'\\,\[\]]{6,})"#,
    ];
    regex(&patterns.join("|"))
});

static SCHEME: LazyLock<Regex> =
    LazyLock::new(|| regex("(?i-u)(?<scheme>bearer|basic) +(?<value>[a-z0-9._~+/-]{6,}=*)"));

/// Matches a name that suggests a secret. The value is matched separately, so that a harmless value cannot swallow the
/// next name.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let words = "token|pass(?:wd|word|phrase)?|pwd|secret|key(?:[-_]?data)?|auth|authorization|credentials?";
    regex(&format!(r#"(?i-u)(?<name>[a-z0-9_.-]*(?:{words}))(?<sign>[\\"']* *[:=] *| +)"#))
});

/// Matches a value in double quotes, in escaped double quotes, in single quotes, or unquoted.
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"^(?:"((?:[^"\\\n]|\\.)*)|\\+"((?:[^"\\\n]|\\+[^"\\\n])*)|\\*'([^'\n]*)|(?<bare>[^\s"'\\,]+))"#)
});

pub struct SecretMatch {
    pub range: Range<usize>,
    /// The match may be an ordinary word of an error message, so it must not be redacted anywhere else.
    pub may_be_prose: bool,
}

pub fn find(text: &str) -> Vec<SecretMatch> {
    let certain = |value: Match| SecretMatch { range: value.range(), may_be_prose: false };
    let mut found: Vec<SecretMatch> =
        CERTAIN_SECRET.captures_iter(text).filter_map(|captures| only_group(&captures)).map(certain).collect();
    for header in SCHEME.captures_iter(text) {
        let value = &header["value"];
        let is_basic = header["scheme"].eq_ignore_ascii_case("basic");
        if if is_basic { basic_password(value).is_some() } else { !is_plain_word(value) } {
            found.extend(header.name("value").map(certain));
        }
    }
    found.extend(NAME.captures_iter(text).filter_map(|name_match| value_after_name(text, &name_match)));
    found
}

/// Extracts the password from base64-encoded `USER:PASSWORD`, as used by HTTP basic auth and Docker's config.
pub fn basic_password(encoded: &str) -> Option<String> {
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(decoded.split_once(':')?.1.into())
}

fn only_group<'text>(captures: &Captures<'text>) -> Option<Match<'text>> {
    captures.iter().skip(1).flatten().next()
}

/// Returns the value that follows a match of [`NAME`], if that value is a secret.
fn value_after_name(text: &str, name_match: &Captures) -> Option<SecretMatch> {
    let (name, sign) = (&name_match["name"], &name_match["sign"]);
    let follows_a_space = sign.trim().is_empty();
    if name_hint(name) == NameHint::NotSecret || follows_a_space && !name.starts_with('-') {
        return None;
    }
    let offset = name_match.get(0)?.end();
    let written = VALUE.captures(&text[offset..])?;
    let value = only_group(&written)?;
    let range = offset + value.start()..offset + value.end();
    let value = value.as_str();
    // Go prints a header as `[Basic ...]`. The scheme is not the secret.
    let is_a_scheme = ["[Basic", "[Bearer"].contains(&value);
    // What looks like an opening quote may close the string that holds the name, and a flag may have no value.
    let is_something_else = is_a_scheme || value.starts_with([' ', ',']) || follows_a_space && value.starts_with('-');
    if value.len() < MIN_SECRET_LENGTH || is_something_else || !is_credential(name, value) {
        return None;
    }
    let looks_like_prose = written.name("bare").is_some() && (follows_a_space || sign == ": ");
    if !looks_like_prose {
        return Some(SecretMatch { range, may_be_prose: false });
    }
    let is_a_path = value.starts_with('/') && could_be_a_name(value);
    let may_be_prose = is_plain_word(value) || value.ends_with(':') || is_a_path;
    let ends_its_line = text[range.end..].chars().next().is_none_or(|next| "\r\n\\".contains(next));
    let is_secret = match name_hint(name) {
        NameHint::Password => !may_be_prose || follows_a_space || ends_its_line,
        NameHint::Ambiguous => !may_be_prose && looks_random(value),
        _ => !may_be_prose,
    };
    is_secret.then_some(SecretMatch { range, may_be_prose })
}
