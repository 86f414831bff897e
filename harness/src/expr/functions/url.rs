//! Defines Kubernetes' functions for URLs.
//!
//! Kubernetes parses a URL as Go does. The `url` crate follows the browsers' standard instead, so it would drop a default
//! port, rewrite the host and the path, and reject a path without a host.

use std::collections::HashMap;

use cel::Value;
use cel::objects::Opaque;
use percent_encoding::percent_decode_str;

use super::call::{CallError, CallResult, Library, only, only_text, opaque};

pub const FUNCTIONS: Library = &[
    ("url", url),
    ("isURL", |args| Ok(is_url(only_text(args)?).into())),
    ("getScheme", |args| Ok(only::<Url>(args)?.scheme.as_str().into())),
    ("getHost", |args| Ok(only::<Url>(args)?.host.as_str().into())),
    ("getHostname", |args| Ok(only::<Url>(args)?.hostname().into())),
    ("getPort", |args| Ok(split_port(&only::<Url>(args)?.host).1.into())),
    ("getEscapedPath", |args| Ok(only::<Url>(args)?.escaped_path().into())),
    ("getQuery", |args| Ok(only::<Url>(args)?.query_values().into())),
];

/// The punctuation that each part may contain, besides letters and digits.
const USER_PUNCTUATION: &str = "-._:~!$&'()*+,;=%@";
const HOST_PUNCTUATION: &str = "-._:~!$&'()*+,;=%[]<>\"";
const PATH_PUNCTUATION: &str = "-._:~!$&'()*+,;=%[]@/";
/// The punctuation that stays as it is when a path has to be escaped.
const UNESCAPED_PUNCTUATION: &str = "-._:~$&+,;=@/";

#[derive(Debug, Default, PartialEq, Eq)]
struct Url {
    scheme: String,
    user: String,
    /// Includes the port.
    host: String,
    path: String,
    /// What follows the scheme in a URL such as `mailto:a@example.com`.
    opaque: String,
    query: String,
    fragment: String,
}

impl Opaque for Url {
    fn runtime_type_name(&self) -> &str {
        "a URL"
    }
}

/// True for an absolute URL and for an absolute path.
pub fn is_url(text: &str) -> bool {
    // In a request, a leading `//` starts a path and not a host.
    let request = if text.starts_with('/') { format!("/.{text}") } else { text.into() };
    Url::parse(&request).is_some()
}

fn url(args: &[Value]) -> CallResult {
    let text = only_text(args)?;
    let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
    match Url::parse(rest) {
        Some(url) if is_url(text) && has_valid_escapes(fragment) => {
            Ok(opaque(Url { fragment: fragment.into(), ..url }))
        }
        _ => Err(CallError::Invalid(format!("`{text}` is neither an absolute URL nor an absolute path"))),
    }
}

impl Url {
    fn parse(text: &str) -> Option<Self> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return None;
        }
        let is_scheme = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic()) && consists_of(name, "+-.");
        let (scheme, rest) = text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", text));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let url = Self { scheme: scheme.to_ascii_lowercase(), query: query.into(), ..Self::default() };
        if !rest.starts_with('/') {
            return (!scheme.is_empty()).then(|| Self { opaque: rest.into(), ..url });
        }
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if !scheme.is_empty() || !rest.starts_with('/') => {
                rest.split_at(rest.find('/').unwrap_or(rest.len()))
            }
            _ => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_valid = consists_of(user, USER_PUNCTUATION)
            && is_host(host)
            && [user, host, path].into_iter().all(has_valid_escapes);
        is_valid.then(|| Self { user: user.into(), host: decode(host), path: path.into(), ..url })
    }

    fn hostname(&self) -> &str {
        let (name, _) = split_port(&self.host);
        name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name)
    }

    fn escaped_path(&self) -> String {
        if consists_of(&self.path, PATH_PUNCTUATION) {
            return self.path.clone();
        }
        let escape = |byte: u8| match char::from(byte) {
            c if c.is_ascii_alphanumeric() || UNESCAPED_PUNCTUATION.contains(c) => c.to_string(),
            _ => format!("%{byte:02X}"),
        };
        percent_decode_str(&self.path).map(escape).collect()
    }

    /// Malformed pairs are left out.
    fn query_values(&self) -> HashMap<String, Vec<String>> {
        let mut values: HashMap<String, Vec<String>> = HashMap::new();
        let query = self.query.replace('+', " ");
        for pair in query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';') && has_valid_escapes(pair)) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            values.entry(decode(key)).or_default().push(decode(value));
        }
        values
    }
}

fn is_host(host: &str) -> bool {
    let (name, _) = split_port(host);
    let has_valid_port = if name.starts_with('[') { name.ends_with(']') } else { !name.contains(':') };
    has_valid_port && consists_of(&host.replace(|c: char| !c.is_ascii(), ""), HOST_PUNCTUATION)
}

fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit())).unwrap_or((host, ""))
}

fn consists_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn has_valid_escapes(text: &str) -> bool {
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
    text.split('%').skip(1).all(is_escape)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
