//! Defines the functions that expressions can call: CEL's standard library, the Kubernetes extensions for lists and
//! quantities, and hubspoke's own.
//!
//! The `kube-cel` crate has the Kubernetes extensions too, but it needs an older `cel` than the version whose behaviour
//! scenarios rely on.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::common::types::{DYN_TYPE, LIST_TYPE};
use cel::common::value::{CowVal, Val};
use cel::extractors::This;
use cel::objects::Opaque;
use cel::{Context, DeclarationError, Env, ExecutionError, Value, extensions};
use regex::Regex;

use super::convert::to_cel;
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

/// The names to suggest for a misspelt function. Only the interpreter decides whether a function exists.
pub const COMMON_NAMES: &str = "size has all exists exists_one filter map contains startsWith endsWith matches find \
    findAll split join replace trim substring indexOf lowerAscii upperAscii sort sortBy distinct isSorted sum min max \
    int double string bool timestamp duration quantity isQuantity isLessThan isGreaterThan compareTo asInteger \
    orValue hasValue yaml unbase64 sha256";

type CelResult<T = Value> = Result<T, ExecutionError>;
type CelList = Arc<Vec<Value>>;

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(environment().expect("no name is declared twice")));
pub static ROOT: LazyLock<Context> = LazyLock::new(|| root().expect("no name is declared twice"));

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math, extensions::encoders] {
        env.add_extension(extension)?;
    }
    // Strings already have these two methods, so the list versions must be overloads.
    env.add_member_overload("indexOf", "list.indexOf", LIST_TYPE, vec![DYN_TYPE], |args| {
        on_list(&args, |list, wanted| Ok(index(list.iter().position(|item| item == wanted))))
    })?;
    env.add_member_overload("lastIndexOf", "list.lastIndexOf", LIST_TYPE, vec![DYN_TYPE], |args| {
        on_list(&args, |list, wanted| Ok(index(list.iter().rposition(|item| item == wanted))))
    })?;
    env.add_overload("sets.contains", "sets.contains", vec![LIST_TYPE, LIST_TYPE], |args| {
        on_list(&args, |list, other| Ok(elements(other).iter().all(|item| list.contains(item)).into()))
    })?;
    env.add_overload("sets.intersects", "sets.intersects", vec![LIST_TYPE, LIST_TYPE], |args| {
        on_list(&args, |list, other| Ok(elements(other).iter().any(|item| list.contains(item)).into()))
    })?;
    env.add_overload("sets.equivalent", "sets.equivalent", vec![LIST_TYPE, LIST_TYPE], |args| {
        on_list(&args, |list, other| {
            let covers = |one: &[Value], other: &[Value]| other.iter().all(|item| one.contains(item));
            Ok((covers(list, elements(other)) && covers(elements(other), list)).into())
        })
    })?;
    Ok(env)
}

fn root() -> Result<Context<'static, 'static>, DeclarationError> {
    let mut root = Context::with_env(ENV.clone());
    root.add_function(EQUALS, |one: Value, other: Value| equals(&one, &other))?;
    root.add_function(MEMBER, |wanted: Value, collection: Value| member(&wanted, &collection, equals))?;
    root.add_function(LOOSELY_EQUALS, |one: Value, other: Value| loosely_equals(&one, &other))?;
    root.add_function(LOOSE_MEMBER, |wanted: Value, collection: Value| member(&wanted, &collection, loosely_equals))?;
    root.add_function(SAME_QUANTITY, same_quantity)?;
    root.add_function(LOOSELY_MATCHES, loosely_matches)?;
    root.add_function(AS_NUMBER, |value: Value| -> CelResult {
        Ok(to_quantity(&value).map_or(value, |number| Value::Float(number.as_approximate_float())))
    })?;
    root.add_function("sha256", |text: Arc<String>| -> CelResult { Ok(crate::host::sha256(&*text).into()) })?;
    root.add_function("unbase64", unbase64)?;
    root.add_function("yaml", yaml)?;
    add_regex_functions(&mut root)?;
    add_list_functions(&mut root)?;
    add_quantity_functions(&mut root)?;
    Ok(root)
}

fn add_regex_functions(root: &mut Context<'static, 'static>) -> Result<(), DeclarationError> {
    root.add_function("find", |This(text): This<Arc<String>>, pattern: Arc<String>| -> CelResult {
        Ok(regex(&pattern)?.find(&text).map_or("", |found| found.as_str()).into())
    })?;
    root.add_function("findAll", |This(text): This<Arc<String>>, pattern: Arc<String>| -> CelResult {
        Ok(regex(&pattern)?.find_iter(&text).map(|found| found.as_str()).collect::<Vec<_>>().into())
    })?;
    Ok(())
}

fn add_list_functions(root: &mut Context<'static, 'static>) -> Result<(), DeclarationError> {
    root.add_function("isSorted", |This(list): This<CelList>| list.is_sorted())?;
    root.add_function("min", |This(list): This<CelList>| min_or_max(&list, Ordering::Less))?;
    root.add_function("max", |This(list): This<CelList>| min_or_max(&list, Ordering::Greater))?;
    root.add_function("sum", sum)?;
    Ok(())
}

fn add_quantity_functions(root: &mut Context<'static, 'static>) -> Result<(), DeclarationError> {
    root.add_function("quantity", |value: Value| to_quantity(&value).map(opaque))?;
    root.add_function("isQuantity", |value: Value| to_quantity(&value).is_ok())?;
    root.add_function("isLessThan", |This(one): This<Value>, other: Value| {
        compare_quantities(&one, &other).map(Ordering::is_lt)
    })?;
    root.add_function("isGreaterThan", |This(one): This<Value>, other: Value| {
        compare_quantities(&one, &other).map(Ordering::is_gt)
    })?;
    root.add_function("compareTo", |This(one): This<Value>, other: Value| {
        compare_quantities(&one, &other).map(|it| it as i64)
    })?;
    root.add_function("sign", |This(one): This<Value>| to_quantity(&one).map(|one| one.0.signum() as i64))?;
    root.add_function("isInteger", |This(one): This<Value>| to_quantity(&one).map(|one| one.as_integer().is_some()))?;
    root.add_function("asApproximateFloat", |This(one): This<Value>| {
        to_quantity(&one).map(Quantity::as_approximate_float)
    })?;
    root.add_function("asInteger", |This(one): This<Value>| {
        to_quantity(&one)?
            .as_integer()
            .ok_or_else(|| ExecutionError::function_error("asInteger", "the quantity is not an integer"))
    })?;
    root.add_function("add", |This(one): This<Value>, other: Value| -> CelResult {
        Ok(opaque(Quantity(to_quantity(&one)?.0.saturating_add(to_quantity(&other)?.0))))
    })?;
    root.add_function("sub", |This(one): This<Value>, other: Value| -> CelResult {
        Ok(opaque(Quantity(to_quantity(&one)?.0.saturating_sub(to_quantity(&other)?.0))))
    })?;
    Ok(())
}

fn on_list<'b, 'v>(
    args: &[CowVal<'b, 'v>],
    function: impl Fn(&[Value], &Value) -> CelResult,
) -> CelResult<CowVal<'b, 'v>> {
    let (list, argument) = (Value::try_from(args[0].as_ref())?, Value::try_from(args[1].as_ref())?);
    let result: Box<dyn Val> = function(elements(&list), &argument)?.try_into()?;
    Ok(CowVal::Owned(result))
}

fn elements(list: &Value) -> &[Value] {
    if let Value::List(items) = list { items } else { &[] }
}

fn index(position: Option<usize>) -> Value {
    Value::Int(position.map_or(-1, |position| position as i64))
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
    Ok(regex(&format!("(?i){pattern}"))?.is_match(&text)
        || NearRegex::new(&regex(&pattern)?).would_match(&text).is_some())
}

/// Admission policies compare a quantity with the empty string to test whether it is set.
fn same_quantity(one: Value, other: Value) -> CelResult<bool> {
    let is_empty = |value: &Value| matches!(value, Value::String(text) if text.is_empty());
    if is_empty(&one) || is_empty(&other) {
        return Ok(is_empty(&one) == is_empty(&other));
    }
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

fn min_or_max(list: &[Value], wanted: Ordering) -> CelResult {
    let mut best = list.first().ok_or(ExecutionError::IndexOutOfBounds(Value::Int(0)))?;
    for item in list {
        let Some(order) = item.partial_cmp(best) else {
            return Err(ExecutionError::ValuesNotComparable(item.clone(), best.clone()));
        };
        if order == wanted {
            best = item;
        }
    }
    Ok(best.clone())
}

fn sum(This(list): This<CelList>) -> CelResult {
    let Some((first, rest)) = list.split_first() else { return Ok(Value::Int(0)) };
    rest.iter().try_fold(first.clone(), |sum, item| sum + item.clone())
}

fn regex(pattern: &str) -> CelResult<Regex> {
    Regex::new(pattern).map_err(|error| ExecutionError::function_error("find", error))
}

impl Opaque for Quantity {
    fn runtime_type_name(&self) -> &str {
        "a quantity"
    }
}

fn opaque(quantity: Quantity) -> Value {
    Value::Opaque(Arc::new(quantity))
}

fn to_quantity(value: &Value) -> CelResult<Quantity> {
    let quantity = match value {
        Value::Opaque(opaque) => opaque.downcast_ref::<Quantity>().copied(),
        Value::String(text) => Quantity::parse(text),
        Value::Int(number) => Some(Quantity::from_integer(*number)),
        Value::Float(number) => Quantity::parse(&number.to_string()),
        _ => None,
    };
    quantity.ok_or_else(|| ExecutionError::function_error("quantity", "the argument is not a quantity"))
}

fn compare_quantities(one: &Value, other: &Value) -> CelResult<Ordering> {
    Ok(to_quantity(one)?.cmp(&to_quantity(other)?))
}

/// Decodes base64, such as the `data` of a Secret.
fn unbase64(text: Arc<String>) -> CelResult {
    let bytes = BASE64_STANDARD.decode(&*text).map_err(|error| ExecutionError::function_error("unbase64", error))?;
    Ok(String::from_utf8_lossy(&bytes).as_ref().into())
}

/// Parses YAML or JSON that an object holds in a string, such as a kubeconfig.
fn yaml(text: Arc<String>) -> CelResult {
    let parsed =
        serde_saphyr::from_str(&text).map_err(|_| ExecutionError::function_error("yaml", "the text is not YAML"))?;
    Ok(to_cel(&parsed))
}
