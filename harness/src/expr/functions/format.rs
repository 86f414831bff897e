//! Defines Kubernetes' named formats for strings, such as `format.dns1123Label()`.

use std::sync::LazyLock;

use cel::objects::{Opaque, OptionalValue};
use cel::{Context, DeclarationError, Value};
use regex::Regex;

use super::call::{self, CallError, CallResult, Library, downcast, exactly, only_text, opaque};
use super::url::is_url;

pub const FUNCTIONS: Library = &[("format.named", named), ("validate", validate)];

const MAX_LABEL_LENGTH: usize = 63;
const MAX_SUBDOMAIN_LENGTH: usize = 253;

const LABEL: &str = "up to 63 lower-case letters, digits and `-`, with a letter or digit at each end";
const SUBDOMAIN: &str =
    "up to 253 lower-case letters, digits, `-` and `.`, with a letter or digit at each end of a part";
const LETTER_LABEL: &str = "up to 63 lower-case letters, digits and `-`, from a letter to a letter or digit";
const LABEL_VALUE: &str = "up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

struct FormatRule {
    name: &'static str,
    accepts: fn(&str) -> bool,
    /// Completes the message "must be ...".
    expected: &'static str,
}

const fn rule(name: &'static str, accepts: fn(&str) -> bool, expected: &'static str) -> FormatRule {
    FormatRule { name, accepts, expected }
}

static FORMATS: [FormatRule; 13] = [
    rule("dns1123Label", is_label, LABEL),
    rule("dns1123Subdomain", is_subdomain, SUBDOMAIN),
    rule("dns1035Label", is_letter_label, LETTER_LABEL),
    rule("dns1123LabelPrefix", |text| is_label(&complete_prefix(text)), LABEL),
    rule("dns1123SubdomainPrefix", |text| is_subdomain(&complete_prefix(text)), SUBDOMAIN),
    rule("dns1035LabelPrefix", |text| is_letter_label(&complete_prefix(text)), LETTER_LABEL),
    rule("qualifiedName", is_qualified_name, "a name such as `app` or `example.com/app`"),
    rule("labelValue", |text| text.is_empty() || is_label_part(text), LABEL_VALUE),
    rule("uri", is_url, "an absolute URL or an absolute path"),
    rule("uuid", |text| UUID.is_match(text), "a UUID"),
    rule("byte", |text| !text.is_empty() && BASE64.is_match(text), "base64"),
    rule("date", is_date, "a date such as 2026-01-31"),
    rule("datetime", is_date_and_time, "a time such as 2026-01-31T12:00:00Z"),
];

static DNS_LABEL: LazyLock<Regex> = LazyLock::new(|| anchored("[a-z0-9]([-a-z0-9]*[a-z0-9])?"));
static LABEL_PART: LazyLock<Regex> = LazyLock::new(|| anchored("[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"));
static UUID: LazyLock<Regex> = LazyLock::new(|| anchored("[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12}"));
static BASE64: LazyLock<Regex> =
    LazyLock::new(|| anchored("([[:alnum:]+/]{4})*([[:alnum:]+/]{2}==|[[:alnum:]+/]{3}=)?"));
static DATE: LazyLock<Regex> = LazyLock::new(|| anchored("[0-9]{4}-[0-9]{2}-[0-9]{2}"));
static TIME: LazyLock<Regex> =
    LazyLock::new(|| anchored(r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2})"));

/// An index into [`FORMATS`].
#[derive(Debug, PartialEq, Eq)]
struct Format(usize);

impl Opaque for Format {
    fn runtime_type_name(&self) -> &str {
        "a format"
    }
}

pub fn constructor_names() -> impl Iterator<Item = String> {
    FORMATS.iter().map(|rule| format!("format.{}", rule.name))
}

pub fn add_constructors(root: &mut Context<'static, 'static>) -> Result<(), DeclarationError> {
    for (index, name) in constructor_names().enumerate() {
        call::add(root, &name, move |args| exactly::<0>(args).map(|_| opaque(Format(index))))?;
    }
    Ok(())
}

fn named(args: &[Value]) -> CallResult {
    let name = only_text(args)?;
    Ok(optional(FORMATS.iter().position(|rule| rule.name == name).map(|index| opaque(Format(index)))))
}

/// Gives no value for valid text, and otherwise a list of messages.
fn validate(args: &[Value]) -> CallResult {
    let [format, Value::String(text)] = args else { return Err(CallError::NoOverload) };
    let rule = &FORMATS[downcast::<Format>(format)?.0];
    Ok(optional((!(rule.accepts)(text)).then(|| vec![format!("must be {}", rule.expected)].into())))
}

fn optional(value: Option<Value>) -> Value {
    opaque(value.map_or_else(OptionalValue::none, OptionalValue::of))
}

fn anchored(pattern: &str) -> Regex {
    Regex::new(&format!("^{pattern}$")).expect("the pattern is valid")
}

fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && DNS_LABEL.is_match(text)
}

fn is_letter_label(text: &str) -> bool {
    is_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_LENGTH && text.split('.').all(|part| DNS_LABEL.is_match(part))
}

/// A prefix may end with `-`. Kubernetes then replaces its last two characters with a letter.
fn complete_prefix(text: &str) -> String {
    match text.strip_suffix('-').and_then(|rest| rest.strip_suffix(|c: char| c.is_ascii())) {
        Some(rest) => format!("{rest}a"),
        None => text.into(),
    }
}

fn is_label_part(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && LABEL_PART.is_match(text)
}

fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_part(name),
        None => is_label_part(text),
    }
}

fn is_date(text: &str) -> bool {
    DATE.is_match(text) && text.parse::<jiff::civil::Date>().is_ok()
}

fn is_date_and_time(text: &str) -> bool {
    text.split_once(['T', 't']).is_some_and(|(date, time)| is_date(date) && TIME.is_match(time))
}
