//! Checks an expression against the shapes of its variables, and rewrites it to follow one [`Interpretation`].
//!
//! The CEL interpreter has no static types. To it, a misspelt field is just missing, and `"False" == false` is just
//! false, so both mistakes would go unnoticed.

use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr as Node, ListExpr, LiteralValue, operators};
use serde_json::Value;

use super::build::{call, has, ident, literal, method, node, or_on_error, select, select_or};
use super::convert::from_cel;
use super::errors::TypeError;
use super::functions::{
    AS_NUMBER, EQUALS, LOOSE_MEMBER, LOOSELY_EQUALS, LOOSELY_MATCHES, MEMBER, NOW, ROOT, SAME_QUANTITY,
    certificate_shape,
};
use super::interpretation::Interpretation;
use super::operands::{
    TypedExpr, check_equality, check_membership, comparable, expect_boolean, infer_call, is_optional,
};
use crate::error::UnknownName;
use crate::json::items;
use crate::shape::{Shape, TypeMismatch};

const NAMESPACES: [&str; 8] = ["math", "sets", "lists", "strings", "base64", "optional", "format", "ip"];

/// A field that an expression reads from `object`. The path has no list indexes.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldAccess {
    pub path: Vec<String>,
    pub known: FieldDeclaration,
}

/// What the schema says about a field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldDeclaration {
    /// The schema declares the field.
    Declared,
    /// The schema allows the field without declaring it.
    Undeclared,
    /// The field is a key of a map.
    Key,
}

impl FieldDeclaration {
    pub fn of(parent: &Shape, field: &str) -> Self {
        match parent {
            Shape::Map(_) => Self::Key,
            _ if parent.allows_undeclared(field) => Self::Undeclared,
            _ => Self::Declared,
        }
    }
}

/// A string literal that a check compares a field of `object` with. The path has no list indexes.
#[derive(Clone, Debug, PartialEq)]
pub struct ComparedLiteral {
    pub path: Vec<String>,
    pub text: String,
}

struct ScopedVariable {
    name: String,
    value: TypedExpr,
}

pub struct TypeChecker {
    interpretation: Interpretation,
    /// The variables in scope, with the innermost one last.
    variables: Vec<ScopedVariable>,
    /// The params whose presence the expression tests, for example with `has`. They do not have to exist.
    guarded: Vec<String>,
    /// The defaults given to `orValue`. The field itself does not have to be able to hold them.
    defaults: Vec<String>,
    pub accesses: Vec<FieldAccess>,
    pub literals: Vec<ComparedLiteral>,
}

impl TypeChecker {
    pub fn new(object: Option<(&str, &Arc<Shape>)>, params: &Arc<Shape>, interpretation: Interpretation) -> Self {
        let variable = |name: &str, shape: &Arc<Shape>, path| ScopedVariable {
            name: name.into(),
            value: TypedExpr { code: ident(name), shape: shape.clone(), path, constant: None },
        };
        let mut variables = vec![variable("params", params, None)];
        if let Some((name, shape)) = object {
            variables.push(variable(name, shape, Some(Vec::new())));
        }
        Self {
            interpretation,
            variables,
            guarded: Vec::new(),
            defaults: Vec::new(),
            accesses: Vec::new(),
            literals: Vec::new(),
        }
    }

    pub fn check(&mut self, code: &IdedExpr) -> Result<TypedExpr, TypeError> {
        match &code.expr {
            Node::Literal(value) => {
                let constant = ROOT.resolve(code).ok().as_ref().and_then(from_cel);
                let shape = constant.as_ref().map(Shape::of).unwrap_or_default();
                Ok(TypedExpr { constant, ..TypedExpr::new(node(Node::Literal(value.clone())), shape) })
            }
            Node::Ident(name) => self.variable(name),
            Node::Select(selection) if selection.test => {
                let operand = self.check(&selection.operand)?;
                self.mark_guarded(&operand, &selection.field);
                self.field(operand.clone(), &selection.field)?;
                Ok(TypedExpr::new(has(operand.code, &selection.field), Shape::Boolean))
            }
            Node::Select(selection) => {
                let operand = self.check(&selection.operand)?;
                self.field(operand, &selection.field)
            }
            Node::Call(call) => self.call(call),
            Node::Comprehension(comprehension) => self.comprehension(comprehension),
            Node::List(list) => self.list(list),
            Node::Map(map) => {
                let mut map = map.clone();
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err(TypeError::MessageLiteral) };
                    entry.key = self.check(&entry.key)?.code;
                    entry.value = self.check(&entry.value)?.code;
                }
                Ok(TypedExpr::new(node(Node::Map(map)), Shape::Map(Arc::default())))
            }
            Node::Struct(_) | Node::Unspecified => Err(TypeError::MessageLiteral),
        }
    }

    fn variable(&self, name: &str) -> Result<TypedExpr, TypeError> {
        if let Some(variable) = self.variables.iter().rfind(|variable| variable.name == name) {
            return Ok(variable.value.clone());
        }
        // The name of a type, as in `type(x) == int`.
        if ROOT.resolve(&ident(name)).is_ok() {
            return Ok(TypedExpr::new(ident(name), Shape::Any));
        }
        // Do not suggest the internal variables that macros add.
        let known = self.variables.iter().map(|variable| &variable.name).filter(|known| !known.starts_with(['@', '#']));
        Err(TypeError::UnknownVariable(UnknownName::new("name", name, known)))
    }

    fn mark_guarded(&mut self, operand: &TypedExpr, field: &str) {
        if operand.code == ident("params") {
            self.guarded.push(field.into());
        }
    }

    fn field(&mut self, operand: TypedExpr, name: &str) -> Result<TypedExpr, TypeError> {
        let is_param = operand.code == ident("params");
        let field = match operand.shape.field(name) {
            Ok(field) => field,
            Err(_) if is_param && self.guarded.iter().any(|guarded| guarded == name) => Default::default(),
            Err(TypeMismatch::UnknownField { known, .. }) if is_param => {
                return Err(TypeError::UnknownParam(UnknownName::new("param", name, known)));
            }
            Err(mismatch) => return Err(mismatch.into()),
        };
        let path = operand.path.map(|path| [path, vec![name.to_owned()]].concat());
        let known = FieldDeclaration::of(&operand.shape, name);
        if let Some(path) = &path {
            self.accesses.push(FieldAccess { path: path.clone(), known });
        }
        let omitted = match self.interpretation {
            Interpretation::Strict => None,
            Interpretation::UnsetAsEmpty => field.omitted.or(field.shape.zero()),
            _ => field.omitted,
        };
        let code = match omitted {
            Some(empty) if !is_optional(&operand.code) => select_or(operand.code, name, &empty),
            // A name that is not an identifier needs the index syntax.
            _ if name.contains('.') => call(operators::INDEX, vec![operand.code, literal(&name.into())]),
            _ => select(operand.code, name),
        };
        Ok(TypedExpr { code, shape: field.shape, path, constant: None })
    }

    fn list(&mut self, list: &ListExpr) -> Result<TypedExpr, TypeError> {
        let items = self.check_all(&list.elements)?;
        let shape = match &items[..] {
            [only] => Shape::List(only.shape.clone()),
            _ => Shape::List(Arc::default()),
        };
        let constant = items.iter().map(|item| item.constant.clone()).collect();
        let elements = items.into_iter().map(|item| item.code).collect();
        let code = node(Node::List(ListExpr::new_with_optionals(elements, list.optional_indices.clone())));
        Ok(TypedExpr { constant, ..TypedExpr::new(code, shape) })
    }

    fn check_all(&mut self, all: &[IdedExpr]) -> Result<Vec<TypedExpr>, TypeError> {
        all.iter().map(|one| self.check(one)).collect()
    }

    fn call(&mut self, written: &CallExpr) -> Result<TypedExpr, TypeError> {
        let function = written.func_name.as_str();
        if let Some(target) = &written.target {
            return self.method(target, written);
        }
        if let (operators::EQUALS | operators::NOT_EQUALS, [one, other]) = (function, &written.args[..]) {
            let equal = self.equality(one, other)?;
            let code = if function == operators::EQUALS { equal } else { call(operators::LOGICAL_NOT, vec![equal]) };
            return Ok(TypedExpr::new(code, Shape::Boolean));
        }
        let arguments = self.check_all(&written.args)?;
        let codes = || arguments.iter().map(|argument| argument.code.clone()).collect();
        match (function, &arguments[..]) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, index]) => {
                self.index(function, operand, index)
            }
            ("now", []) => Ok(TypedExpr::new(call("timestamp", vec![ident(NOW)]), Shape::Any)),
            ("certificate", [pem]) if comparable(&pem.shape, &Shape::of(&"".into())) => {
                Ok(TypedExpr::new(call(function, codes()), certificate_shape()))
            }
            (operators::IN, [wanted, collection]) => {
                if let Some(key) = wanted.constant_text() {
                    self.mark_guarded(collection, key);
                    if let (Shape::Map(_), Some(path)) = (&*collection.shape, &collection.path) {
                        self.accesses.push(FieldAccess {
                            path: [&path[..], &[key.into()]].concat(),
                            known: FieldDeclaration::Key,
                        });
                    }
                }
                check_membership(wanted, collection)?;
                self.record_literals(wanted, collection);
                let member = if self.interpretation == Interpretation::LooseText { LOOSE_MEMBER } else { MEMBER };
                Ok(TypedExpr::new(call(member, codes()), Shape::Boolean))
            }
            (operators::LOGICAL_AND | operators::LOGICAL_OR | operators::LOGICAL_NOT, _) => {
                for argument in &arguments {
                    expect_boolean(&argument.shape)?;
                }
                Ok(TypedExpr::new(call(function, codes()), Shape::Boolean))
            }
            (operators::CONDITIONAL, [condition, one, other]) => {
                expect_boolean(&condition.shape)?;
                let shape = if one.shape == other.shape { (*one.shape).clone() } else { Shape::Any };
                Ok(TypedExpr::new(call(function, codes()), shape))
            }
            (
                operators::LESS | operators::LESS_EQUALS | operators::GREATER | operators::GREATER_EQUALS,
                [one, other],
            ) if *one.shape == Shape::Quantity || *other.shape == Shape::Quantity => {
                let order = method(one.code.clone(), "compareTo", vec![other.code.clone()]);
                Ok(TypedExpr::new(call(function, vec![order, literal(&0.into())]), Shape::Boolean))
            }
            (operators::LESS | operators::LESS_EQUALS | operators::GREATER | operators::GREATER_EQUALS, _)
                if self.interpretation == Interpretation::TextAsNumber =>
            {
                Ok(TypedExpr::new(call(function, arguments.iter().map(as_number).collect()), Shape::Boolean))
            }
            _ => {
                let shape = infer_call(function, &arguments, |examples| call(function, examples))?;
                Ok(TypedExpr::new(call(function, codes()), shape))
            }
        }
    }

    /// `operand[index]`, `operand[?index]` or `operand.?index`.
    fn index(&mut self, operator: &str, operand: &TypedExpr, index: &TypedExpr) -> Result<TypedExpr, TypeError> {
        let as_written = call(operator, vec![operand.code.clone(), index.code.clone()]);
        if let Some(field) = index.constant_text() {
            if operator == operators::INDEX {
                return self.field(operand.clone(), field);
            }
            self.mark_guarded(operand, field);
            return Ok(TypedExpr { code: as_written, ..self.field(operand.clone(), field)? });
        }
        Ok(match &*operand.shape {
            Shape::Map(values) => TypedExpr::new(as_written, (**values).clone()),
            Shape::Record(_) => TypedExpr::new(as_written, Shape::Any),
            shape => TypedExpr { code: as_written, shape: shape.element(), path: operand.path.clone(), constant: None },
        })
    }

    fn method(&mut self, target: &IdedExpr, written: &CallExpr) -> Result<TypedExpr, TypeError> {
        let function = written.func_name.as_str();
        // `math.abs(x)` is a function in a namespace, not a method.
        if let Node::Ident(namespace) = &target.expr
            && NAMESPACES.contains(&namespace.as_str())
            && self.variable(namespace).is_err()
        {
            let func_name = format!("{namespace}.{function}");
            return self.call(&CallExpr { func_name, target: None, args: written.args.clone() });
        }
        let target = self.check(target)?;
        let arguments = self.check_all(&written.args)?;
        let code = method(target.code.clone(), function, arguments.iter().map(|one| one.code.clone()).collect());
        if matches!(function, "orValue" | "value" | "or") {
            let default = arguments.first().and_then(TypedExpr::constant_text);
            self.defaults.extend(default.map(Into::into));
            let shape = if arguments.iter().all(|one| comparable(&one.shape, &target.shape)) {
                if arguments.is_empty() { (*target.shape).clone() } else { target.shape.or_default(default) }
            } else {
                Shape::Any
            };
            return Ok(TypedExpr { path: target.path, ..TypedExpr::new(code, shape) });
        }
        if let (Interpretation::LooseText, "matches" | "contains" | "startsWith" | "endsWith", [argument]) =
            (self.interpretation, function, &arguments[..])
        {
            let arguments = vec![literal(&function.into()), target.code, argument.code.clone()];
            return Ok(TypedExpr::new(call(LOOSELY_MATCHES, arguments), Shape::Boolean));
        }
        let given = [vec![target], arguments].concat();
        let shape = infer_call(function, &given, |mut examples| method(examples.remove(0), function, examples))?;
        Ok(TypedExpr::new(code, shape))
    }

    fn equality(&mut self, one: &IdedExpr, other: &IdedExpr) -> Result<IdedExpr, TypeError> {
        for (side, opposite) in [(one, other), (other, one)] {
            // As in a partial object, null means that the field is absent.
            if let (Node::Select(selection), Node::Literal(LiteralValue::Null)) = (&side.expr, &opposite.expr) {
                let operand = self.check(&selection.operand)?;
                self.field(operand.clone(), &selection.field)?;
                let value = select_or(operand.code, &selection.field, &Value::Null);
                return Ok(call(operators::EQUALS, vec![value, opposite.clone()]));
            }
        }
        let (one, other) = (self.check(one)?, self.check(other)?);
        check_equality(&one, &other)?;
        self.record_literals(&one, &other);
        self.record_literals(&other, &one);
        let either_is = |shape: Shape| *one.shape == shape || *other.shape == shape;
        Ok(if either_is(Shape::Quantity) {
            call(SAME_QUANTITY, vec![one.code, other.code])
        } else if either_is(Shape::NumberOrText) && self.interpretation == Interpretation::TextAsNumber {
            call(operators::EQUALS, vec![as_number(&one), as_number(&other)])
        } else if either_is(Shape::NumberOrText) {
            call(operators::EQUALS, vec![one.code, other.code])
        } else if self.interpretation == Interpretation::LooseText {
            call(LOOSELY_EQUALS, vec![one.code, other.code])
        } else {
            call(EQUALS, vec![one.code, other.code])
        })
    }

    /// Records the string, or the list of strings, that `field` is compared with.
    fn record_literals(&mut self, field: &TypedExpr, other: &TypedExpr) {
        let (Some(path), Some(constant)) = (&field.path, &other.constant) else { return };
        for text in items(constant).iter().chain([constant]).filter_map(Value::as_str) {
            if !self.defaults.iter().any(|default| default == text) {
                self.literals.push(ComparedLiteral { path: path.clone(), text: text.into() });
            }
        }
    }

    /// Checks a loop. The macros `all`, `exists`, `filter`, `map` and `sortBy` expand to comprehensions.
    fn comprehension(&mut self, written: &ComprehensionExpr) -> Result<TypedExpr, TypeError> {
        let range = self.check(&written.iter_range)?;
        let start = self.check(&written.accu_init)?;
        let element = match &*range.shape {
            Shape::Any | Shape::List(_) => TypedExpr {
                code: ident(&written.iter_var),
                shape: range.shape.element(),
                constant: None,
                ..range.clone()
            },
            Shape::Map(_) | Shape::Record(_) => TypedExpr::new(ident(&written.iter_var), Shape::Any),
            other => return Err(TypeError::NotIterable(other.name())),
        };
        let accumulator = TypedExpr { code: ident(&written.accu_var), constant: None, ..start.clone() };
        let outer_variables = self.variables.len();
        self.variables.push(ScopedVariable { name: written.accu_var.clone(), value: accumulator });
        self.variables.push(ScopedVariable { name: written.iter_var.clone(), value: element });
        let mut loop_step = self.check(&written.loop_step)?.code;
        let mut result = self.check(&written.result)?;
        self.variables.truncate(outer_variables);

        let is_all = start.constant == Some(Value::Bool(true));
        let is_in_status = range.path.as_ref().is_some_and(|path| path.first().is_some_and(|top| top == "status"));
        let mut accu_init = start.code;
        // A list that `filter` has emptied is not evidence of a status that is still unset.
        let is_filtered = matches!(range.code.expr, Node::Comprehension(_));
        if self.interpretation == Interpretation::NoEmptyAll && is_all && is_in_status && !is_filtered {
            accu_init = call(operators::GREATER, vec![call("size", vec![range.code.clone()]), literal(&0.into())]);
        }
        if self.interpretation == Interpretation::SkippingElements {
            let when_skipped = if is_all { literal(&false.into()) } else { ident(&written.accu_var) };
            loop_step = or_on_error(loop_step, when_skipped);
        }
        if is_filter(written) && matches!(*range.shape, Shape::List(_) | Shape::Any) {
            result.shape = range.shape;
            result.path = range.path;
        }
        let rewritten = ComprehensionExpr {
            iter_range: range.code,
            accu_init,
            loop_step,
            result: result.code.clone(),
            ..written.clone()
        };
        Ok(TypedExpr { code: node(Node::Comprehension(Box::new(rewritten))), ..result })
    }
}

fn as_number(operand: &TypedExpr) -> IdedExpr {
    call(AS_NUMBER, vec![operand.code.clone()])
}

/// Recognizes the `filter` macro by its loop step, which is `condition ? result + [element] : result`.
fn is_filter(comprehension: &ComprehensionExpr) -> bool {
    let Node::Call(choice) = &comprehension.loop_step.expr else { return false };
    let Some(Node::Call(append)) = choice.args.get(1).map(|argument| &argument.expr) else { return false };
    let Some(Node::List(added)) = append.args.get(1).map(|argument| &argument.expr) else { return false };
    added.elements.first().is_some_and(|element| element.expr == Node::Ident(comprehension.iter_var.clone()))
}
