//! Defines the comparison methods that quantities and versions share.

use std::cmp::Ordering;

use cel::Value;

use super::call::{CallError, CallResult, Library, downcast, exactly};
use super::quantity::two_quantities;
use super::semver::Semver;

pub const FUNCTIONS: Library = &[
    ("isLessThan", |args| Ok(compare(args)?.is_lt().into())),
    ("isGreaterThan", |args| Ok(compare(args)?.is_gt().into())),
    ("compareTo", |args| Ok(Value::Int(compare(args)? as i64))),
];

fn compare(args: &[Value]) -> CallResult<Ordering> {
    let [one, other] = exactly(args)?;
    match (downcast::<Semver>(one), downcast::<Semver>(other)) {
        (Ok(one), Ok(other)) => Ok(one.cmp(other)),
        (Err(_), Err(_)) => two_quantities(args).map(|(one, other)| one.cmp(&other)),
        _ => Err(CallError::NoOverload),
    }
}
