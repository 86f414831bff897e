//! Builds nodes of CEL's syntax tree, from which the type checker assembles a rewritten expression.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr as Node, ListExpr, LiteralValue, MapExpr, SelectExpr, operators};
use serde_json::Value;

pub fn node(expr: Node) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub fn ident(name: &str) -> IdedExpr {
    node(Node::Ident(name.into()))
}

pub fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Node::Call(CallExpr { func_name: function.into(), target: None, args }))
}

pub fn method(target: IdedExpr, function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Node::Call(CallExpr { func_name: function.into(), target: Some(Box::new(target)), args }))
}

/// `operand.field`
pub fn select(operand: IdedExpr, field: &str) -> IdedExpr {
    node(Node::Select(SelectExpr { operand: Box::new(operand), field: field.into(), test: false }))
}

/// `has(operand.field)`
pub fn has(operand: IdedExpr, field: &str) -> IdedExpr {
    node(Node::Select(SelectExpr { operand: Box::new(operand), field: field.into(), test: true }))
}

/// `operand.?field.orValue(otherwise)`
pub fn select_or(operand: IdedExpr, field: &str, otherwise: &Value) -> IdedExpr {
    method(call(operators::OPT_SELECT, vec![operand, literal(&field.into())]), "orValue", vec![literal(otherwise)])
}

/// Builds a literal. A list or a map becomes an empty one, because its contents are ignored.
pub fn literal(value: &Value) -> IdedExpr {
    node(match value {
        Value::Null => Node::Literal(LiteralValue::Null),
        Value::Bool(flag) => Node::Literal(LiteralValue::Boolean((*flag).into())),
        Value::Number(number) => Node::Literal(LiteralValue::Int(number.as_i64().unwrap_or_default().into())),
        Value::String(text) => Node::Literal(LiteralValue::String(text.clone().into())),
        Value::Array(_) => Node::List(ListExpr::default()),
        Value::Object(_) => Node::Map(MapExpr::default()),
    })
}

/// Evaluates to `attempt`, or to `otherwise` if `attempt` fails.
pub fn or_on_error(attempt: IdedExpr, otherwise: IdedExpr) -> IdedExpr {
    let size = call("size", vec![node(Node::List(ListExpr::new(vec![attempt.clone()])))]);
    // `size([attempt]) == 0` is either false or an error, and this operator turns an error into true.
    let failed = call(operators::NOT_STRICTLY_FALSE, vec![call(operators::EQUALS, vec![size, literal(&0.into())])]);
    call(operators::CONDITIONAL, vec![failed, otherwise, attempt])
}
