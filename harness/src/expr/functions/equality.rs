//! Defines the internal functions that the type checker puts in place of `==`, `in` and some string methods.

use std::sync::Arc;

use cel::{Context, DeclarationError, ExecutionError, Value};
use regex::Regex;

use super::CelResult;
use super::quantity::quantity_of;
use crate::shape::{Quantity, is_base64_of};
use crate::typo::{NearRegex, is_typo};

/// Replaces `==`. CEL's own operator is false for operands of different types, which would hide a mistake.
pub const EQUALS: &str = "@equals";
/// Replaces `in`, for the same reason.
pub const MEMBER: &str = "@member";
/// Replaces `==` if either operand is a quantity.
pub const SAME_QUANTITY: &str = "@same_quantity";
/// Replaces `==` in the interpretation that ignores case, typos and base64 encoding.
pub const LOOSELY_EQUALS: &str = "@loosely_equals";
/// Replaces `in` in that interpretation.
pub const LOOSE_MEMBER: &str = "@loose_member";
/// Replaces methods such as `contains` in that interpretation. It takes the method's name, receiver and argument.
pub const LOOSELY_MATCHES: &str = "@loosely_matches";
/// Converts a string that contains a number, for the interpretation that compares such strings as numbers.
pub const AS_NUMBER: &str = "@as_number";

pub fn add_to(root: &mut Context<'static, 'static>) -> Result<(), DeclarationError> {
    root.add_function(EQUALS, |one: Value, other: Value| equals(&one, &other))?;
    root.add_function(MEMBER, |wanted: Value, collection: Value| member(&wanted, &collection, equals))?;
    root.add_function(LOOSELY_EQUALS, |one: Value, other: Value| loosely_equals(&one, &other))?;
    root.add_function(LOOSE_MEMBER, |wanted: Value, collection: Value| member(&wanted, &collection, loosely_equals))?;
    root.add_function(SAME_QUANTITY, same_quantity)?;
    root.add_function(LOOSELY_MATCHES, loosely_matches)?;
    root.add_function(AS_NUMBER, |value: Value| -> CelResult {
        Ok(quantity_of(&value).map_or(value, |number| Value::Float(number.as_approximate_float())))
    })?;
    Ok(())
}

fn type_name(value: &Value) -> String {
    match value {
        Value::Int(_) | Value::UInt(_) | Value::Float(_) => "a number".into(),
        Value::String(_) => "text".into(),
        Value::Bool(_) => "a boolean".into(),
        Value::Opaque(opaque) => opaque.runtime_type_name().into(),
        other => format!("a {}", other.type_of()),
    }
}

fn equals(one: &Value, other: &Value) -> CelResult<bool> {
    if *one != Value::Null && *other != Value::Null && type_name(one) != type_name(other) {
        let cause = format!("it compares {} with {}", type_name(one), type_name(other));
        return Err(ExecutionError::function_error(EQUALS, cause));
    }
    match (one, other) {
        (Value::List(one), Value::List(other)) if one.len() == other.len() => {
            for (one, other) in one.iter().zip(other.iter()) {
                if !equals(one, other)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        _ => Ok(one == other),
    }
}

fn loosely_equals(one: &Value, other: &Value) -> CelResult<bool> {
    match (one, other) {
        (Value::String(one), Value::String(other)) => {
            Ok(one == other || is_typo(one, other) || is_base64_of(one, other))
        }
        _ => equals(one, other),
    }
}

fn loosely_matches(method: Arc<String>, text: Arc<String>, argument: Arc<String>) -> CelResult<bool> {
    let pattern = match method.as_str() {
        "contains" => regex::escape(&argument),
        "startsWith" => format!("^{}", regex::escape(&argument)),
        "endsWith" => format!("{}$", regex::escape(&argument)),
        _ => argument.to_string(),
    };
    let regex = |pattern: &str| Regex::new(pattern).map_err(|error| ExecutionError::function_error(&method, error));
    Ok(regex(&format!("(?i){pattern}"))?.is_match(&text)
        || NearRegex::new(&regex(&pattern)?).would_match(&text).is_some())
}

/// Admission policies compare a quantity with the empty string to test whether it is set.
fn same_quantity(one: Value, other: Value) -> CelResult<bool> {
    let is_empty = |value: &Value| matches!(value, Value::String(text) if text.is_empty());
    if is_empty(&one) || is_empty(&other) {
        return Ok(is_empty(&one) == is_empty(&other));
    }
    let to_quantity = |value| -> CelResult<Quantity> {
        quantity_of(value).ok_or_else(|| ExecutionError::function_error("quantity", "the argument is not a quantity"))
    };
    Ok(to_quantity(&one)? == to_quantity(&other)?)
}

/// A list may mix types, so this fails only if no element has the type of `wanted`.
fn member(wanted: &Value, collection: &Value, equals: fn(&Value, &Value) -> CelResult<bool>) -> CelResult<bool> {
    let candidates: Vec<Value> = match collection {
        Value::List(items) => items.to_vec(),
        Value::Map(map) => map.map.keys().map(Value::from).collect(),
        other => {
            return Err(ExecutionError::function_error(
                MEMBER,
                format!("`in` needs a list or a map, but is given {}", type_name(other)),
            ));
        }
    };
    let results: Vec<CelResult<bool>> = candidates.iter().map(|candidate| equals(wanted, candidate)).collect();
    match results.first() {
        Some(error) if results.iter().all(Result::is_err) => error.clone(),
        _ => Ok(results.contains(&Ok(true))),
    }
}
