//! Defines Kubernetes' functions for semantic versions.

use cel::Value;
use cel::objects::Opaque;
use semver::{BuildMetadata, Version};

use super::call::{CallError, CallResult, Library, only, opaque};

pub const FUNCTIONS: Library = &[
    ("semver", |args| {
        let text = text_to_parse(args)?;
        let hint = "semver(text, true) accepts a leading `v` and a missing minor or patch number";
        Semver::parse(&text).map(opaque).map_err(|cause| CallError::Invalid(format!("`{text}`: {cause}; {hint}")))
    }),
    ("isSemver", |args| Ok(Semver::parse(&text_to_parse(args)?).is_ok().into())),
    ("major", |args| integer(only::<Semver>(args)?.0.major)),
    ("minor", |args| integer(only::<Semver>(args)?.0.minor)),
    ("patch", |args| integer(only::<Semver>(args)?.0.patch)),
];

/// A version without its build metadata, which no comparison may consider.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Semver(Version);

impl Opaque for Semver {
    fn runtime_type_name(&self) -> &str {
        "a version"
    }
}

impl Semver {
    fn parse(text: &str) -> Result<Self, semver::Error> {
        Ok(Self(Version { build: BuildMetadata::EMPTY, ..Version::parse(text)? }))
    }
}

fn text_to_parse(args: &[Value]) -> CallResult<String> {
    match args {
        [Value::String(text)] | [Value::String(text), Value::Bool(false)] => Ok(text.to_string()),
        [Value::String(text), Value::Bool(true)] => Ok(normalize(text)),
        _ => Err(CallError::NoOverload),
    }
}

/// Removes a leading `v` and leading zeros, and adds a missing minor or patch number.
fn normalize(text: &str) -> String {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let without_zeros = |number: &str| number.parse::<u64>().map_or(number.to_owned(), |number| number.to_string());
    let mut numbers: Vec<String> = numbers.split('.').map(without_zeros).collect();
    // Kubernetes rejects a short version that has a suffix.
    if suffix.is_empty() && numbers.len() < 3 {
        numbers.resize(3, "0".into());
    }
    numbers.join(".") + suffix
}

fn integer(number: u64) -> CallResult {
    i64::try_from(number).map(Value::Int).map_err(CallError::invalid)
}
