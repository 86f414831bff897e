//! Defines Kubernetes' functions for lists and sets.

use std::cmp::Ordering;

use cel::common::types::{DYN_TYPE, LIST_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError, Value};

use super::CelResult;
use super::call::{CallError, CallResult, Library};

pub const FUNCTIONS: Library = &[
    ("isSorted", |args| Ok(only_list(args)?.is_sorted().into())),
    ("min", |args| Ok(min_or_max(only_list(args)?, Ordering::Less)?)),
    ("max", |args| Ok(min_or_max(only_list(args)?, Ordering::Greater)?)),
    ("sum", |args| Ok(sum(only_list(args)?)?)),
];

pub fn add_overloads(env: &mut Env) -> Result<(), DeclarationError> {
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
    Ok(())
}

fn only_list(args: &[Value]) -> CallResult<&[Value]> {
    match args {
        [Value::List(list)] => Ok(list),
        _ => Err(CallError::NoOverload),
    }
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

fn sum(list: &[Value]) -> CelResult {
    let Some((first, rest)) = list.split_first() else { return Ok(Value::Int(0)) };
    rest.iter().try_fold(first.clone(), |sum, item| sum + item.clone())
}
