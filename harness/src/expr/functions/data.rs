//! Defines hubspoke's own functions, which encode, decode or hash the text in a field, or tell the time.

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::Value;

use super::call::{CallError, CallResult, Library, exactly, only_text};
use crate::expr::convert::to_cel;
use crate::host::sha256;

pub const FUNCTIONS: Library = &[
    ("sha256", |args| Ok(sha256(only_text(args)?).into())),
    ("base64", |args| Ok(BASE64_STANDARD.encode(only_text(args)?).into())),
    ("unbase64", unbase64),
    ("yaml", yaml),
    ("now", now),
];

/// Only code that has not been type-checked gets here. Any other reads [`NOW`](super::NOW).
fn now(args: &[Value]) -> CallResult {
    let [] = exactly(args)?;
    timestamp(jiff::Timestamp::now())
}

pub fn timestamp(time: jiff::Timestamp) -> CallResult {
    time.to_string().parse().map(Value::Timestamp).map_err(CallError::invalid)
}

/// Decodes base64, such as the `data` of a Secret.
fn unbase64(args: &[Value]) -> CallResult {
    let bytes = BASE64_STANDARD.decode(only_text(args)?).map_err(CallError::invalid)?;
    Ok(String::from_utf8_lossy(&bytes).as_ref().into())
}

/// Parses YAML or JSON that an object holds in a string, such as a kubeconfig.
fn yaml(args: &[Value]) -> CallResult {
    let parsed = serde_saphyr::from_str(only_text(args)?).map_err(|_| CallError::invalid("the text is not YAML"))?;
    Ok(to_cel(&parsed))
}
