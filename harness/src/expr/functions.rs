//! The functions that expressions can call: CEL's own, Kubernetes' for lists and quantities, and ours.
//!
//! The `kube-cel` crate has Kubernetes' too, for an older `cel` than the one whose behaviour scenarios rely on.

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
use crate::shape::{Quantity, is_encoding_of};
use crate::typo::{NearRegex, is_typo};

/// These stand in for `==` and `in`, which in CEL are simply false across types.
pub const EQUALS: &str = "@equals";
pub const MEMBER: &str = "@member";
/// The same, where a side is a quantity.
pub const SAME_QUANTITY: &str = "@same_quantity";
/// The same, for the second reading in which case, a typo and base64 make no difference.
pub const LOOSELY_EQUALS: &str = "@loosely_equals";
pub const LOOSE_MEMBER: &str = "@loose_member";
/// Takes the name of a method such as `contains`, its text and its argument.
pub const LOOSELY_MATCHES: &str = "@loosely_matches";
/// For the second reading in which a text that holds a number is that number.
pub const AS_NUMBER: &str = "@as_number";

/// For suggestions. Whether a function exists is the interpreter's to say.
pub const COMMON_NAMES: &str = "size has all exists exists_one filter map contains startsWith endsWith matches find \
    findAll split join replace trim substring indexOf lowerAscii upperAscii sort sortBy distinct isSorted sum min max \
    int double string bool timestamp duration quantity isQuantity isLessThan isGreaterThan compareTo asInteger \
    orValue hasValue yaml unbase64 sha256";

type Outcome<T = Value> = Result<T, ExecutionError>;
type List = Arc<Vec<Value>>;

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(environment().expect("no name is declared twice")));
pub static ROOT: LazyLock<Context> = LazyLock::new(|| root().expect("no name is declared twice"));

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math, extensions::encoders] {
        env.add_extension(extension)?;
    }
    // Text has these two already, so they have to be overloads.
    env.add_member_overload("indexOf", "list.indexOf", LIST_TYPE, vec![DYN_TYPE], |given| {
        on_list(&given, |list, wanted| Ok(index(list.iter().position(|item| item == wanted))))
    })?;
    env.add_member_overload("lastIndexOf", "list.lastIndexOf", LIST_TYPE, vec![DYN_TYPE], |given| {
        on_list(&given, |list, wanted| Ok(index(list.iter().rposition(|item| item == wanted))))
    })?;
    env.add_overload("sets.contains", "sets.contains", vec![LIST_TYPE, LIST_TYPE], |given| {
        on_list(&given, |list, other| Ok(elements(other).iter().all(|item| list.contains(item)).into()))
    })?;
    env.add_overload("sets.intersects", "sets.intersects", vec![LIST_TYPE, LIST_TYPE], |given| {
        on_list(&given, |list, other| Ok(elements(other).iter().any(|item| list.contains(item)).into()))
    })?;
    env.add_overload("sets.equivalent", "sets.equivalent", vec![LIST_TYPE, LIST_TYPE], |given| {
        on_list(&given, |list, other| {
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
    root.add_function(AS_NUMBER, |value: Value| -> Outcome {
        Ok(amount(&value).map_or(value, |number| Value::Float(number.approximately())))
    })?;
    root.add_function("sha256", |text: Arc<String>| -> Outcome { Ok(crate::host::sha256(&*text).into()) })?;
    root.add_function("unbase64", unbase64)?;
    root.add_function("yaml", yaml)?;
    add_regex_functions(&mut root)?;
    add_list_functions(&mut root)?;
    add_quantity_functions(&mut root)?;
    Ok(root)
}

fn add_regex_functions(root: &mut Context<'static, 'static>) -> Result<(), DeclarationError> {
    root.add_function("find", |This(text): This<Arc<String>>, pattern: Arc<String>| -> Outcome {
        Ok(regex(&pattern)?.find(&text).map_or("", |found| found.as_str()).into())
    })?;
    root.add_function("findAll", |This(text): This<Arc<String>>, pattern: Arc<String>| -> Outcome {
        Ok(regex(&pattern)?.find_iter(&text).map(|found| found.as_str()).collect::<Vec<_>>().into())
    })?;
    Ok(())
}

fn add_list_functions(root: &mut Context<'static, 'static>) -> Result<(), DeclarationError> {
    root.add_function("isSorted", |This(list): This<List>| list.is_sorted())?;
    root.add_function("min", |This(list): This<List>| extreme(&list, Ordering::Less))?;
    root.add_function("max", |This(list): This<List>| extreme(&list, Ordering::Greater))?;
    root.add_function("sum", sum)?;
    Ok(())
}

fn add_quantity_functions(root: &mut Context<'static, 'static>) -> Result<(), DeclarationError> {
    root.add_function("quantity", |value: Value| amount(&value).map(opaque))?;
    root.add_function("isQuantity", |value: Value| amount(&value).is_ok())?;
    root.add_function("isLessThan", |This(one): This<Value>, other: Value| order(&one, &other).map(Ordering::is_lt))?;
    root.add_function("isGreaterThan", |This(one): This<Value>, other: Value| {
        order(&one, &other).map(Ordering::is_gt)
    })?;
    root.add_function("compareTo", |This(one): This<Value>, other: Value| order(&one, &other).map(|it| it as i64))?;
    root.add_function("sign", |This(one): This<Value>| amount(&one).map(|one| one.0.signum() as i64))?;
    root.add_function("isInteger", |This(one): This<Value>| amount(&one).map(|one| one.as_whole().is_some()))?;
    root.add_function("asApproximateFloat", |This(one): This<Value>| amount(&one).map(Quantity::approximately))?;
    root.add_function("asInteger", |This(one): This<Value>| {
        amount(&one)?.as_whole().ok_or_else(|| ExecutionError::function_error("asInteger", "it is no whole number"))
    })?;
    root.add_function("add", |This(one): This<Value>, other: Value| -> Outcome {
        Ok(opaque(Quantity(amount(&one)?.0.saturating_add(amount(&other)?.0))))
    })?;
    root.add_function("sub", |This(one): This<Value>, other: Value| -> Outcome {
        Ok(opaque(Quantity(amount(&one)?.0.saturating_sub(amount(&other)?.0))))
    })?;
    Ok(())
}

fn on_list<'b, 'v>(
    given: &[CowVal<'b, 'v>],
    function: impl Fn(&[Value], &Value) -> Outcome,
) -> Outcome<CowVal<'b, 'v>> {
    let (list, argument) = (Value::try_from(given[0].as_ref())?, Value::try_from(given[1].as_ref())?);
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

fn equals(one: &Value, other: &Value) -> Outcome<bool> {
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

fn loosely_equals(one: &Value, other: &Value) -> Outcome<bool> {
    match (one, other) {
        (Value::String(one), Value::String(other)) => {
            Ok(one == other || is_typo(one, other) || is_encoding_of(one, other))
        }
        _ => equals(one, other),
    }
}

fn loosely_matches(method: Arc<String>, text: Arc<String>, argument: Arc<String>) -> Outcome<bool> {
    let pattern = match method.as_str() {
        "contains" => regex::escape(&argument),
        "startsWith" => format!("^{}", regex::escape(&argument)),
        "endsWith" => format!("{}$", regex::escape(&argument)),
        _ => argument.to_string(),
    };
    Ok(regex(&format!("(?i){pattern}"))?.is_match(&text)
        || NearRegex::new(&regex(&pattern)?).would_match(&text).is_some())
}

/// Admission policies compare a quantity with empty text to ask whether it is set.
fn same_quantity(one: Value, other: Value) -> Outcome<bool> {
    let is_empty = |value: &Value| matches!(value, Value::String(text) if text.is_empty());
    if is_empty(&one) || is_empty(&other) {
        return Ok(is_empty(&one) == is_empty(&other));
    }
    Ok(amount(&one)? == amount(&other)?)
}

/// A list may mix types, so it is an error only if no element has the type that is looked for.
fn member(wanted: &Value, collection: &Value, equals: fn(&Value, &Value) -> Outcome<bool>) -> Outcome<bool> {
    let candidates: Vec<Value> = match collection {
        Value::List(items) => items.to_vec(),
        Value::Map(map) => map.map.keys().map(Value::from).collect(),
        other => return Err(ExecutionError::function_error(MEMBER, format!("`in` is given {}", type_name(other)))),
    };
    let answers: Vec<Outcome<bool>> = candidates.iter().map(|candidate| equals(wanted, candidate)).collect();
    match answers.first() {
        Some(error) if answers.iter().all(Result::is_err) => error.clone(),
        _ => Ok(answers.contains(&Ok(true))),
    }
}

fn extreme(list: &[Value], wanted: Ordering) -> Outcome {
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

fn sum(This(list): This<List>) -> Outcome {
    let Some((first, rest)) = list.split_first() else { return Ok(Value::Int(0)) };
    rest.iter().try_fold(first.clone(), |sum, item| sum + item.clone())
}

fn regex(pattern: &str) -> Outcome<Regex> {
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

fn amount(value: &Value) -> Outcome<Quantity> {
    let quantity = match value {
        Value::Opaque(opaque) => opaque.downcast_ref::<Quantity>().copied(),
        Value::String(text) => Quantity::parse(text),
        Value::Int(number) => Some(Quantity::from_whole(*number)),
        Value::Float(number) => Quantity::parse(&number.to_string()),
        _ => None,
    };
    quantity.ok_or_else(|| ExecutionError::function_error("quantity", "it is given what is not a quantity"))
}

fn order(one: &Value, other: &Value) -> Outcome<Ordering> {
    Ok(amount(one)?.cmp(&amount(other)?))
}

/// For the data of Secrets.
fn unbase64(text: Arc<String>) -> Outcome {
    let bytes = BASE64_STANDARD.decode(&*text).map_err(|error| ExecutionError::function_error("unbase64", error))?;
    Ok(String::from_utf8_lossy(&bytes).as_ref().into())
}

/// For YAML or JSON that an object holds as text, such as a kubeconfig.
fn yaml(text: Arc<String>) -> Outcome {
    let parsed =
        serde_saphyr::from_str(&text).map_err(|_| ExecutionError::function_error("yaml", "the text is not YAML"))?;
    Ok(to_cel(&parsed))
}
