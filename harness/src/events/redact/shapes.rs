//! Finds secrets that the run has never seen, by their own form or by the words before them.

use std::ops::Range;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Match, Regex};

use super::known::SHORTEST;
use super::names::{Announces, announces, could_be_a_name, is_credential, is_plain_word, looks_random, regex};

/// In each, the one group is the secret.
static CERTAIN: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        // Private keys, also in base64, and JSON web tokens.
        r"(?s:(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\z)))",
        r"(LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJVkFU|FQyBQUklWQVRF|PUEVOU1NI)[A-Za-z0-9+/=]*)",
        r"(eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*)",
        // A URL's password, a token in place of its user, and a password as MySQL's driver and curl take it.
        r#"://[^\s:/"']*:([^\s/"]+)@"#,
        r#"://([^\s:/@"']{16,})@"#,
        r":([^\s:]+)@tcp\(",
        r#"(?:^| )(?:-u|--user)[ =]["']?[^\s:]+:([^\s"']{6,})"#,
        r#"(?i-u:authorization)[\\"']* *[:=][ \\"'\[]*(?i-u:basic|bearer|token|apikey) +([^\s"'\\,\[\]]{6,})"#,
    ];
    regex(&shapes.join("|"))
});

static SCHEME: LazyLock<Regex> =
    LazyLock::new(|| regex("(?i-u)(?<scheme>bearer|basic) +(?<value>[a-z0-9._~+/-]{6,}=*)"));

/// Without the value, so that one which is no secret cannot hide the next name.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let words = "token|pass(?:wd|word|phrase)?|pwd|secret|key(?:[-_]?data)?|auth|authorization|credentials?";
    regex(&format!(r#"(?i-u)(?<name>[a-z0-9_.-]*(?:{words}))(?<sign>[\\"']* *[:=] *| +)"#))
});

/// In double quotes, in escaped ones, in single ones, or bare.
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"^(?:"((?:[^"\\\n]|\\.)*)|\\+"((?:[^"\\\n]|\\+[^"\\\n])*)|\\*'([^'\n]*)|(?<bare>[^\s"'\\,]+))"#)
});

pub struct Found {
    pub place: Range<usize>,
    /// It may as well be the first word of a cause, so it must not be blanked anywhere else.
    pub may_be_prose: bool,
}

pub fn find(text: &str) -> Vec<Found> {
    let certain = |value: Match| Found { place: value.range(), may_be_prose: false };
    let mut found: Vec<Found> =
        CERTAIN.captures_iter(text).filter_map(|shape| only_group(&shape)).map(certain).collect();
    for header in SCHEME.captures_iter(text) {
        let value = &header["value"];
        let is_basic = header["scheme"].eq_ignore_ascii_case("basic");
        if if is_basic { basic_password(value).is_some() } else { !is_plain_word(value) } {
            found.extend(header.name("value").map(certain));
        }
    }
    found.extend(NAME.captures_iter(text).filter_map(|announcement| announced(text, &announcement)));
    found
}

/// From `USER:PASSWORD` in base64, as HTTP and Docker's configuration have it.
pub fn basic_password(encoded: &str) -> Option<String> {
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(decoded.split_once(':')?.1.into())
}

fn only_group<'text>(captures: &Captures<'text>) -> Option<Match<'text>> {
    captures.iter().skip(1).flatten().next()
}

/// The value after a name, if it is a secret.
fn announced(text: &str, announcement: &Captures) -> Option<Found> {
    let (name, sign) = (&announcement["name"], &announcement["sign"]);
    let follows_a_space = sign.trim().is_empty();
    if announces(name) == Announces::Nothing || follows_a_space && !name.starts_with('-') {
        return None;
    }
    let offset = announcement.get(0)?.end();
    let written = VALUE.captures(&text[offset..])?;
    let value = only_group(&written)?;
    let place = offset + value.start()..offset + value.end();
    let value = value.as_str();
    // As Go prints a header.
    let is_a_scheme = ["[Basic", "[Bearer"].contains(&value);
    // The quote may have closed the text that held the name, and a flag may take no value.
    let is_something_else = is_a_scheme || value.starts_with([' ', ',']) || follows_a_space && value.starts_with('-');
    if value.len() < SHORTEST || is_something_else || !is_credential(name, value) {
        return None;
    }
    let stands_like_prose = written.name("bare").is_some() && (follows_a_space || sign == ": ");
    if !stands_like_prose {
        return Some(Found { place, may_be_prose: false });
    }
    let is_a_path = value.starts_with('/') && could_be_a_name(value);
    let may_be_prose = is_plain_word(value) || value.ends_with(':') || is_a_path;
    let ends_its_line = text[place.end..].chars().next().is_none_or(|next| "\r\n\\".contains(next));
    let is_secret = match announces(name) {
        Announces::Password => !may_be_prose || follows_a_space || ends_its_line,
        Announces::Perhaps => !may_be_prose && looks_random(value),
        _ => !may_be_prose,
    };
    is_secret.then_some(Found { place, may_be_prose })
}
