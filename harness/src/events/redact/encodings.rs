//! Lists the encoded and escaped forms in which a secret may appear in text.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use serde_json::Value;

/// base64 encodes this many bytes at a time.
const BASE64_GROUP: usize = 3;
/// A longer secret is a file. It is not escaped as a whole, because its lines and values are also matched individually.
const MAX_ESCAPED_BYTES: usize = 512;
const MIN_LINE_LENGTH: usize = 24;

/// The ways in which programs escape a special character. `None` leaves the character unchanged.
const ESCAPES: [fn(char) -> Option<String>; 15] = [
    // JSON, as Go and as Python write it.
    |c| "<>&".contains(c).then(|| unicode_escape(c)).or_else(|| json_escape(c)),
    |c| (!c.is_ascii()).then(|| unicode_escape(c)).or_else(|| json_escape(c)),
    json_escape,
    // URLs: strict, form encoding, Go's userinfo, Python's `quote`, and JavaScript's two functions.
    |c| percent_escape(c, "-._~"),
    |c| if c == ' ' { Some("+".into()) } else { percent_escape(c, "-._~") },
    |c| percent_escape(c, "-._~$&+,;="),
    |c| percent_escape(c, "-._~/"),
    |c| percent_escape(c, "-._~!*'()"),
    |c| percent_escape(c, "-._~!*'();/?:@&=+$,#"),
    // HTML, as Go and as Python write it.
    |c| html_escape(c, "&#34;", "&#39;"),
    |c| html_escape(c, "&quot;", "&#x27;"),
    // The shell's `set -x` and `printf %q`, and the single quotes of YAML and SQL.
    |c| (c == '\'').then(|| r"'\''".into()),
    |c| (c == '\'').then(|| r#"'"'"'"#.into()),
    |c| " !\"$&'()*,;<>?[\\]^`{|}".contains(c).then(|| format!("\\{c}")),
    |c| (c == '\'').then(|| "''".into()),
];

pub fn of(secret: &[u8]) -> BTreeSet<String> {
    let is_short = secret.len() <= MAX_ESCAPED_BYTES;
    let mut encodings = BTreeSet::from([BASE64_STANDARD.encode(secret)]);
    // Inside a longer base64 string, a value has one of three encodings, depending on its offset.
    for skipped in 0..BASE64_GROUP.min(secret.len()) {
        let whole_groups = (secret.len() - skipped) / BASE64_GROUP * BASE64_GROUP;
        let encoded = BASE64_STANDARD_NO_PAD.encode(&secret[skipped..skipped + whole_groups]);
        if is_short {
            encodings.insert(encoded.replace('+', "-").replace('/', "_"));
        }
        encodings.insert(encoded);
    }
    if is_short {
        encodings.insert(hex::encode(secret));
        // Go prints a Secret's data as decimal bytes.
        encodings.insert(secret.iter().map(u8::to_string).collect::<Vec<_>>().join(" "));
    }
    let Ok(text) = std::str::from_utf8(secret) else { return encodings };
    encodings.insert(text.into());
    if is_short && !text.chars().all(|c| c.is_ascii_alphanumeric()) {
        for escape in ESCAPES {
            let once = escaped(text, escape);
            // A JSON log escapes the escaped text a second time.
            encodings.extend([escaped(&once, json_escape), escaped(&once, ESCAPES[0]), once]);
        }
    }
    // When a file is logged, each line gets its own prefix, so match the lines individually.
    let is_opaque = |line: &&str| line.len() >= MIN_LINE_LENGTH && !line.contains(' ');
    encodings.extend(text.lines().map(str::trim).filter(is_opaque).map(Into::into));
    encodings
}

fn escaped(text: &str, escape: fn(char) -> Option<String>) -> String {
    let mut result = String::new();
    for character in text.chars() {
        let written = if character.is_ascii_alphanumeric() { None } else { escape(character) };
        match written {
            Some(written) => result += &written,
            None => result.push(character),
        }
    }
    result
}

fn json_escape(character: char) -> Option<String> {
    let quoted = Value::from(character.to_string()).to_string();
    Some(quoted[1..quoted.len() - 1].into())
}

fn unicode_escape(character: char) -> String {
    character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
}

fn percent_escape(character: char, kept: &str) -> Option<String> {
    let encoded = || character.to_string().bytes().map(percent_encoding::percent_encode_byte).collect();
    (!kept.contains(character)).then(encoded)
}

fn html_escape(character: char, quote: &str, apostrophe: &str) -> Option<String> {
    let entity = match character {
        '&' => "&amp;",
        '<' => "&lt;",
        '>' => "&gt;",
        '"' => quote,
        '\'' => apostrophe,
        _ => return None,
    };
    Some(entity.into())
}
