//! Walks CEL's syntax tree to find how deep an expression is, and which fields it reads.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr as Node, IdedEntryExpr, LiteralValue, operators};

use super::build;

const LOOKUPS: [&str; 3] = [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT];

/// A chain of fields and constant indexes from a variable, such as `object.spec.ports[0]`.
pub struct AccessPath {
    pub text: String,
    /// Evaluates to the value at the end of the path.
    pub code: IdedExpr,
}

fn children(code: &IdedExpr) -> Vec<&IdedExpr> {
    match &code.expr {
        Node::Select(selection) => vec![&selection.operand],
        Node::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Node::List(list) => list.elements.iter().collect(),
        Node::Map(map) => map.entries.iter().flat_map(keys_and_values).collect(),
        Node::Struct(message) => message.entries.iter().flat_map(keys_and_values).collect(),
        Node::Comprehension(each) => vec![&each.iter_range, &each.accu_init, &each.loop_step, &each.result],
        Node::Ident(_) | Node::Literal(_) | Node::Unspecified => Vec::new(),
    }
}

fn keys_and_values(entry: &IdedEntryExpr) -> Vec<&IdedExpr> {
    match &entry.expr {
        EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
        EntryExpr::StructField(field) => vec![&field.value],
    }
}

pub fn depth(code: &IdedExpr) -> usize {
    1 + children(code).into_iter().map(depth).max().unwrap_or(0)
}

pub fn calls(code: &IdedExpr, function: &str) -> bool {
    matches!(&code.expr, Node::Call(call) if call.func_name == function)
        || children(code).into_iter().any(|child| calls(child, function))
}

/// The fields that `code` reads from the variable `root`, or `None` if it uses the variable in any other way.
pub fn fields_of(code: &IdedExpr, root: &str) -> Option<Vec<String>> {
    let is_root = |code: &IdedExpr| matches!(&code.expr, Node::Ident(name) if name == root);
    match &code.expr {
        _ if is_root(code) => None,
        Node::Select(selection) if is_root(&selection.operand) => Some(vec![selection.field.clone()]),
        Node::Call(call)
            if let [operand, key] = &call.args[..]
                && is_root(operand)
                && let Node::Literal(LiteralValue::String(key)) = &key.expr =>
        {
            Some(vec![key.inner().into()])
        }
        _ => Some(children(code).into_iter().map(|child| fields_of(child, root)).collect::<Option<Vec<_>>>()?.concat()),
    }
}

/// The keys that lead to each part of the variable `root` that `code` can read. No keys mean the whole variable.
pub fn key_paths<'a>(code: &'a IdedExpr, root: &str) -> Vec<Vec<&'a str>> {
    match keys(code, root) {
        Some(keys) => vec![keys],
        None => children(code).into_iter().flat_map(|child| key_paths(child, root)).collect(),
    }
}

fn keys<'a>(code: &'a IdedExpr, root: &str) -> Option<Vec<&'a str>> {
    let (operand, key) = match &code.expr {
        Node::Ident(name) if name == root => return Some(Vec::new()),
        Node::Select(selection) => (&*selection.operand, selection.field.as_str()),
        Node::Call(call)
            if LOOKUPS.contains(&&*call.func_name)
                && let [operand, key] = &call.args[..]
                && let Node::Literal(LiteralValue::String(key)) = &key.expr =>
        {
            (operand, key.inner())
        }
        _ => return None,
    };
    Some([keys(operand, root)?, vec![key]].concat())
}

/// The longest chains of fields and constant indexes that start at the variable `root`.
pub fn paths(code: &IdedExpr, root: &str) -> Vec<AccessPath> {
    match path(code, root) {
        Some(path) => vec![path],
        None => children(code).into_iter().flat_map(|child| paths(child, root)).collect(),
    }
}

fn path(code: &IdedExpr, root: &str) -> Option<AccessPath> {
    match &code.expr {
        Node::Ident(name) if name == root => Some(AccessPath { text: name.clone(), code: code.clone() }),
        Node::Select(selection) => {
            let AccessPath { text, code: operand } = path(&selection.operand, root)?;
            Some(AccessPath {
                text: format!("{text}.{}", selection.field),
                code: build::select(operand, &selection.field),
            })
        }
        Node::Call(call) if LOOKUPS.contains(&&*call.func_name) => {
            let AccessPath { text, code: operand } = path(&call.args[0], root)?;
            let text = match &call.args[1].expr {
                Node::Literal(LiteralValue::String(key)) => format!("{text}.{}", key.inner()),
                Node::Literal(LiteralValue::Int(index)) => format!("{text}[{}]", index.inner()),
                _ => return None,
            };
            Some(AccessPath { text, code: build::call(operators::INDEX, vec![operand, call.args[1].clone()]) })
        }
        _ => None,
    }
}
