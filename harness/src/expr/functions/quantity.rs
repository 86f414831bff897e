//! Defines Kubernetes' functions for quantities. They also accept the text or the number that a quantity field holds.

use cel::Value;
use cel::objects::Opaque;

use super::call::{CallError, CallResult, Library, exactly, opaque};
use crate::shape::Quantity;

pub const FUNCTIONS: Library = &[
    ("quantity", |args| only_quantity(args).map(opaque)),
    ("isQuantity", |args| exactly(args).map(|[value]| quantity_of(value).is_some().into())),
    ("sign", |args| Ok(Value::Int(only_quantity(args)?.0.signum() as i64))),
    ("isInteger", |args| Ok(only_quantity(args)?.as_integer().is_some().into())),
    ("asApproximateFloat", |args| Ok(only_quantity(args)?.as_approximate_float().into())),
    ("asInteger", |args| {
        let integer = only_quantity(args)?.as_integer();
        integer.map(Value::Int).ok_or_else(|| CallError::invalid("the quantity is not an integer"))
    }),
    ("add", |args| two_quantities(args).map(|(one, other)| opaque(Quantity(one.0.saturating_add(other.0))))),
    ("sub", |args| two_quantities(args).map(|(one, other)| opaque(Quantity(one.0.saturating_sub(other.0))))),
];

impl Opaque for Quantity {
    fn runtime_type_name(&self) -> &str {
        "a quantity"
    }
}

pub fn quantity_of(value: &Value) -> Option<Quantity> {
    match value {
        Value::Opaque(opaque) => opaque.downcast_ref::<Quantity>().copied(),
        Value::String(text) => Quantity::parse(text),
        Value::Int(number) => Some(Quantity::from_integer(*number)),
        Value::Float(number) => Quantity::parse(&number.to_string()),
        _ => None,
    }
}

pub fn two_quantities(args: &[Value]) -> CallResult<(Quantity, Quantity)> {
    let [one, other] = exactly(args)?;
    Ok((to_quantity(one)?, to_quantity(other)?))
}

fn only_quantity(args: &[Value]) -> CallResult<Quantity> {
    let [value] = exactly(args)?;
    to_quantity(value)
}

fn to_quantity(value: &Value) -> CallResult<Quantity> {
    quantity_of(value).ok_or_else(|| CallError::invalid("the argument is not a quantity"))
}
