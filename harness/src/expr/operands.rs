//! Checks that the operands of a comparison or a function have types that it accepts.

use std::sync::Arc;

use cel::common::ast::{Expr as Node, operators};
use cel::{ExecutionError, IdedExpr};
use serde_json::{Value, json};

use super::build::{ident, literal};
use super::convert::from_cel;
use super::errors::TypeError;
use super::functions::{ROOT, common_names, example_result};
use crate::error::UnknownName;
use crate::shape::Shape;

/// A rewritten part of an expression, with what the type checker knows about it.
#[derive(Clone)]
pub struct TypedExpr {
    pub code: IdedExpr,
    pub shape: Arc<Shape>,
    /// The path from `object`, if the value is a part of `object`.
    pub path: Option<Vec<String>>,
    /// The value, if the code is a literal or a list of literals.
    pub constant: Option<Value>,
}

impl TypedExpr {
    pub fn new(code: IdedExpr, shape: Shape) -> Self {
        Self { code, shape: Arc::new(shape), path: None, constant: None }
    }

    pub fn constant_text(&self) -> Option<&str> {
        self.constant.as_ref()?.as_str()
    }
}

/// Whether `code` gives a CEL optional. After a `.?`, every further field selection gives an optional too.
pub fn is_optional(code: &IdedExpr) -> bool {
    match &code.expr {
        Node::Select(selection) => is_optional(&selection.operand),
        Node::Call(call) if call.func_name == operators::INDEX => is_optional(&call.args[0]),
        Node::Call(call) => [operators::OPT_SELECT, operators::OPT_INDEX, "or"].contains(&call.func_name.as_str()),
        _ => false,
    }
}

pub fn expect_boolean(shape: &Shape) -> Result<(), TypeError> {
    match shape {
        Shape::Any | Shape::Boolean => Ok(()),
        other => Err(TypeError::NotBoolean(other.name())),
    }
}

pub fn comparable(one: &Shape, other: &Shape) -> bool {
    let is_number_or_text = |shape: &Shape| matches!(shape, Shape::NumberOrText | Shape::Quantity);
    let is_scalar = |shape: &Shape| matches!(shape, Shape::Number(_) | Shape::Text(_)) || is_number_or_text(shape);
    *one == Shape::Any
        || *other == Shape::Any
        || one.name() == other.name()
        || is_number_or_text(one) && is_scalar(other)
        || is_number_or_text(other) && is_scalar(one)
}

pub fn check_equality(one: &TypedExpr, other: &TypedExpr) -> Result<(), TypeError> {
    if !comparable(&one.shape, &other.shape) {
        return Err(TypeError::Incomparable(one.shape.name(), other.shape.name()));
    }
    for (side, opposite) in [(one, other), (other, one)] {
        // Only strings are validated, because arithmetic may take a number out of its field's range.
        // Any string or quantity field may be compared with the empty string.
        if let Some(text @ Value::String(_)) = &opposite.constant
            && *text != ""
        {
            side.shape.validate(text)?;
        }
    }
    Ok(())
}

pub fn check_membership(wanted: &TypedExpr, collection: &TypedExpr) -> Result<(), TypeError> {
    match (&*collection.shape, &collection.constant) {
        (_, Some(Value::Array(choices))) => {
            let comparable_choices: Vec<&Value> =
                choices.iter().filter(|one| comparable(&wanted.shape, &Shape::of(one))).collect();
            if comparable_choices.is_empty()
                && let Some(first) = choices.first()
            {
                return Err(TypeError::Incomparable(wanted.shape.name(), Shape::of(first).name()));
            }
            for choice in comparable_choices {
                if choice.is_string() && *choice != "" {
                    wanted.shape.validate(choice)?;
                }
            }
            Ok(())
        }
        (Shape::List(element), _) => check_equality(wanted, &TypedExpr::new(ident("element"), (**element).clone())),
        (Shape::Any | Shape::Map(_) | Shape::Record(_), _) => Ok(()),
        (other, _) => Err(TypeError::NotACollection(other.name())),
    }
}

/// Calls a function with example arguments, to learn whether it exists, whether it accepts their types, and what type
/// it returns.
pub fn infer_call(
    function: &str,
    given: &[TypedExpr],
    call_on: impl Fn(Vec<IdedExpr>) -> IdedExpr,
) -> Result<Shape, TypeError> {
    let examples: Vec<Option<IdedExpr>> = given.iter().map(example).collect();
    let all_known = examples.iter().all(Option::is_some);
    let all_constant = given.iter().all(|argument| argument.constant.is_some());
    let code = call_on(examples.into_iter().map(|example| example.unwrap_or_else(|| literal(&Value::Null))).collect());
    match ROOT.resolve(&code) {
        Err(ExecutionError::UndeclaredReference(_)) => {
            Err(TypeError::UnknownFunction(UnknownName::new("function", function, common_names())))
        }
        _ if !all_known => Ok(if function == "size" { Shape::of(&0.into()) } else { Shape::Any }),
        Err(error @ (ExecutionError::NoSuchOverload(_) | ExecutionError::UnsupportedBinaryOperator(..))) => {
            Err(TypeError::Call(Box::new(error)))
        }
        Err(error) if all_constant || function == "matches" => Err(TypeError::Call(Box::new(error))),
        Ok(cel::Value::Timestamp(_)) | Err(_) => Ok(Shape::Any),
        // The result type of these functions depends on the contents of their argument.
        Ok(_) if ["yaml", "sum", "dyn"].contains(&function) => Ok(Shape::Any),
        Ok(result) => Ok(from_cel(&result).as_ref().map(Shape::of).unwrap_or_default()),
    }
}

/// The argument itself if it is constant, and otherwise some value of its type, if that type is known.
fn example(argument: &TypedExpr) -> Option<IdedExpr> {
    if argument.constant.is_some() {
        return Some(argument.code.clone());
    }
    if let Node::Call(call) = &argument.code.expr
        && let Some(example) = example_result(&call.func_name)
    {
        return Some(example);
    }
    let value = match &*argument.shape {
        _ if is_optional(&argument.code) => return None,
        Shape::Boolean => json!(true),
        Shape::Number(rules) if rules.is_integer => json!(1),
        Shape::Text(_) => json!("1"),
        Shape::List(_) => json!([]),
        Shape::Map(_) | Shape::Record(_) => json!({}),
        _ => return None,
    };
    Some(literal(&value))
}
