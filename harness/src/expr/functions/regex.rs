//! Defines Kubernetes' functions that search text for a regex.

use cel::Value;
use regex::Regex;

use super::call::{CallError, CallResult, Library};

pub const FUNCTIONS: Library = &[("find", find), ("findAll", find_all)];

fn find(args: &[Value]) -> CallResult {
    let [Value::String(text), Value::String(pattern)] = args else { return Err(CallError::NoOverload) };
    Ok(compile(pattern)?.find(text).map_or("", |found| found.as_str()).into())
}

fn find_all(args: &[Value]) -> CallResult {
    let [Value::String(text), Value::String(pattern), rest @ ..] = args else { return Err(CallError::NoOverload) };
    let limit = match rest {
        [] => usize::MAX,
        // A negative limit means no limit.
        [Value::Int(limit)] => usize::try_from(*limit).unwrap_or(usize::MAX),
        _ => return Err(CallError::NoOverload),
    };
    Ok(compile(pattern)?.find_iter(text).take(limit).map(|found| found.as_str()).collect::<Vec<_>>().into())
}

fn compile(pattern: &str) -> CallResult<Regex> {
    Regex::new(pattern).map_err(CallError::invalid)
}
