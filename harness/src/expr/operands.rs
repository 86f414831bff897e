//! Whether the operands of a comparison or a function have types that it takes.

use std::sync::Arc;

use cel::common::ast::{Expr as Node, operators};
use cel::{ExecutionError, IdedExpr};
use serde_json::{Value, json};

use super::build::{literal, name};
use super::convert::from_cel;
use super::functions::{COMMON_NAMES, ROOT};
use crate::error::unknown;
use crate::shape::{Shape, TypeMismatch};

#[derive(Clone)]
pub struct Typed {
    pub code: IdedExpr,
    pub shape: Arc<Shape>,
    /// From `object`, if it is a part of that.
    pub path: Option<Vec<String>>,
    /// If it is a literal, or a list of them.
    pub constant: Option<Value>,
}

impl Typed {
    pub fn new(code: IdedExpr, shape: Shape) -> Self {
        Self { code, shape: Arc::new(shape), path: None, constant: None }
    }

    pub fn constant_text(&self) -> Option<&str> {
        self.constant.as_ref()?.as_str()
    }
}

/// After `.?`, every further field is optional too, and stays so.
pub fn is_optional(code: &IdedExpr) -> bool {
    match &code.expr {
        Node::Select(selection) => is_optional(&selection.operand),
        Node::Call(call) if call.func_name == operators::INDEX => is_optional(&call.args[0]),
        Node::Call(call) => [operators::OPT_SELECT, operators::OPT_INDEX, "or"].contains(&call.func_name.as_str()),
        _ => false,
    }
}

pub fn expect_boolean(shape: &Shape) -> Result<(), TypeMismatch> {
    match shape {
        Shape::Any | Shape::Boolean => Ok(()),
        other => Err(format!("it must give true or false, and gives {}", other.name()).into()),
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

pub fn can_be_equal(one: &Typed, other: &Typed) -> Result<(), TypeMismatch> {
    if !comparable(&one.shape, &other.shape) {
        return Err(format!("it compares {} with {}", one.shape.name(), other.shape.name()).into());
    }
    for (side, opposite) in [(one, other), (other, one)] {
        // Arithmetic may take a number out of its field's range.
        // Any text field, and a quantity too, may be compared with empty text.
        if let Some(text @ Value::String(_)) = &opposite.constant
            && *text != ""
        {
            side.shape.admit(text)?;
        }
    }
    Ok(())
}

pub fn membership(wanted: &Typed, collection: &Typed) -> Result<(), TypeMismatch> {
    match (&*collection.shape, &collection.constant) {
        (_, Some(Value::Array(choices))) => {
            let alike: Vec<&Value> = choices.iter().filter(|one| comparable(&wanted.shape, &Shape::of(one))).collect();
            if alike.is_empty()
                && let Some(first) = choices.first()
            {
                return Err(format!("it compares {} with {}", wanted.shape.name(), Shape::of(first).name()).into());
            }
            for choice in alike {
                if choice.is_string() && *choice != "" {
                    wanted.shape.admit(choice)?;
                }
            }
            Ok(())
        }
        (Shape::List(element), _) => can_be_equal(wanted, &Typed::new(name("element"), (**element).clone())),
        (Shape::Any | Shape::Map(_) | Shape::Record(_), _) => Ok(()),
        (other, _) => Err(format!("`in` needs a list or a map, and is given {}", other.name()).into()),
    }
}

/// Calls a function on examples of its arguments, which shows whether it exists, takes them, and what it gives.
pub fn try_out(
    function: &str,
    given: &[Typed],
    call_on: impl Fn(Vec<IdedExpr>) -> IdedExpr,
) -> Result<Shape, TypeMismatch> {
    let examples: Vec<Option<IdedExpr>> = given.iter().map(example).collect();
    let all_known = examples.iter().all(Option::is_some);
    let all_constant = given.iter().all(|argument| argument.constant.is_some());
    let code = call_on(examples.into_iter().map(|example| example.unwrap_or_else(|| literal(&Value::Null))).collect());
    match ROOT.resolve(&code) {
        Err(ExecutionError::UndeclaredReference(_)) => {
            Err(unknown("function", function, COMMON_NAMES.split_whitespace()).into())
        }
        _ if !all_known => Ok(if function == "size" { Shape::of(&0.into()) } else { Shape::Any }),
        Err(error @ (ExecutionError::NoSuchOverload(_) | ExecutionError::UnsupportedBinaryOperator(..))) => {
            Err(error.to_string().into())
        }
        Err(error) if all_constant || function == "matches" => Err(error.to_string().into()),
        Ok(cel::Value::Timestamp(_)) | Err(_) => Ok(Shape::Any),
        // What comes out of a list or a text depends on what is in it.
        Ok(_) if ["yaml", "sum", "dyn"].contains(&function) => Ok(Shape::Any),
        Ok(result) => Ok(from_cel(&result).as_ref().map(Shape::of).unwrap_or_default()),
    }
}

fn example(argument: &Typed) -> Option<IdedExpr> {
    if argument.constant.is_some() {
        return Some(argument.code.clone());
    }
    let value = match &*argument.shape {
        _ if is_optional(&argument.code) => return None,
        Shape::Boolean => json!(true),
        Shape::Number(range) if range.whole => json!(1),
        Shape::Text(_) => json!("1"),
        Shape::List(_) => json!([]),
        Shape::Map(_) | Shape::Record(_) => json!({}),
        _ => return None,
    };
    Some(literal(&value))
}
