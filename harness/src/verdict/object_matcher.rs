//! Validates a partial object and its `where` against the schema of their kind, and matches objects against them.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::ServedKind;
use super::diff::{DifferenceKind, differences};
use super::errors::{InvalidMatcher, MatchError};
use super::likely_mistakes::Hint;
use super::literals::untrue_condition;
use crate::expr::{
    AlternativeInterpretation, ComparedLiteral, ConditionResult, Expr, ExprInput, FieldAccess, FieldDeclaration,
    Program,
};
use crate::json::{items, key, text};
use crate::shape::{Shape, TypeMismatch};
use crate::spec::{PartialObject, names};

const MAX_VALUE_SHOWN: usize = 600;

#[derive(Clone, Debug)]
pub struct ObjectMatcher {
    /// The partial object, in the form that the API server would return.
    object: Value,
    shape: Arc<Shape>,
    filter: Option<Program>,
    /// The fields that the check reads.
    pub accesses: Vec<FieldAccess>,
    /// The fields that the check requires to be absent.
    pub absent_fields: Vec<FieldAccess>,
    /// The strings that the check compares fields with.
    pub literals: Vec<ComparedLiteral>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MatchResult {
    Matches,
    Differs,
    /// The `where` expression is neither true nor false for this object.
    Ambiguous,
}

impl ObjectMatcher {
    pub fn new(partial: &PartialObject, filter: Option<&Expr>, kind: &ServedKind) -> Result<Self, InvalidMatcher> {
        let partial = &kind.resolved.as_ref().map_or_else(|| partial.clone(), |name| partial.with_kind(name));
        if !kind.namespaced && partial.namespace().is_some() {
            return Err(InvalidMatcher::ClusterScoped { kind: partial.kind().into() });
        }
        if kind.schema.custom
            && let Some(name) = partial.name()
        {
            names::subdomain(name)?;
        }
        let shape = kind.schema.root.clone();
        if let Some(misplaced) = partial.misplaced_key(|key| shape.field(key).is_err() || shape.allows_undeclared(key))
        {
            return Err(InvalidMatcher::MisplacedKey(misplaced));
        }
        let mut object = partial.0.clone();
        shape.convert_yaml_booleans(&mut object);
        if is_secret(&object) {
            encode_string_data(&mut object)?;
        }
        let filter = filter.map(|filter| filter.as_condition(Some(&shape))).transpose()?;
        let accesses = filter.as_ref().map(|filter| filter.accesses.clone()).unwrap_or_default();
        if is_secret(&object) && accesses.iter().any(|access| access.path == ["stringData"]) {
            return Err(InvalidMatcher::ReadsStringData);
        }
        let literals = filter.as_ref().map(|filter| filter.literals.clone()).unwrap_or_default();
        let mut matcher = Self {
            object: object.clone(),
            shape: shape.clone(),
            filter,
            accesses,
            absent_fields: Vec::new(),
            literals,
        };
        matcher.validate(&object, &shape, &[])?;
        Ok(matcher)
    }

    /// Fails if `value` has a part that no object can have. Records the fields and strings that `value` names.
    fn validate(&mut self, value: &Value, shape: &Shape, path: &[String]) -> Result<(), TypeMismatch> {
        let with_path = |mismatch: TypeMismatch| {
            if path.is_empty() { mismatch } else { mismatch.within(path.join(".")) }
        };
        shape.validate(value).map_err(with_path)?;
        if let Value::String(text) = value {
            self.literals.push(ComparedLiteral { path: path.into(), text: text.clone() });
        }
        for item in items(value) {
            self.validate(item, &shape.element(), path)?;
        }
        for (name, inner) in value.as_object().into_iter().flatten() {
            let field = shape.field(name).map_err(with_path)?;
            let access = FieldAccess {
                path: [path, std::slice::from_ref(name)].concat(),
                known: FieldDeclaration::of(shape, name),
            };
            if inner.is_null() {
                self.absent_fields.push(access.clone());
            }
            self.accesses.push(access.clone());
            self.validate(inner, &field.shape, &access.path)?;
        }
        Ok(())
    }

    /// An error means that the check has a mistake.
    pub fn evaluate(&self, object: &Value) -> Result<MatchResult, MatchError> {
        let found = differences(&self.object, object, &self.shape);
        if let Some(difference) = found.iter().find(|difference| difference.kind == DifferenceKind::Mistake) {
            return Err(MatchError::WrongType {
                kind: text(&self.object["kind"]).into(),
                object: key(object),
                difference: Box::new(difference.clone()),
            });
        }
        if let Some(plain) = found.iter().find(|difference| difference.kind == DifferenceKind::Unencoded) {
            return Err(MatchError::NotBase64 { path: plain.path.clone() });
        }
        if !found.is_empty() {
            return Ok(MatchResult::Differs);
        }
        let Some(filter) = &self.filter else { return Ok(MatchResult::Matches) };
        Ok(match filter.test(object)? {
            ConditionResult::Yes => MatchResult::Matches,
            ConditionResult::No | ConditionResult::Missing => MatchResult::Differs,
            ConditionResult::Ambiguous => MatchResult::Ambiguous,
        })
    }

    /// Fails on an ambiguous object. Use it in a step that has to act now, and cannot wait for a clear result.
    pub fn matches(&self, object: &Value) -> Result<bool, MatchError> {
        match self.evaluate(object)? {
            MatchResult::Ambiguous => {
                Err(MatchError::Ambiguous { object: key(object), reasons: self.mismatch_reasons(object) })
            }
            result => Ok(result == MatchResult::Matches),
        }
    }

    /// How many fields differ.
    pub fn distance(&self, object: &Value) -> usize {
        differences(&self.object, object, &self.shape).len()
    }

    /// Returns a hint if the result for `object` depends on what looks like a mistake in the check.
    pub fn near_miss(&self, object: &Value, result: MatchResult) -> Option<Hint> {
        let found = differences(&self.object, object, &self.shape);
        if let Some(first) = found.first()
            && found
                .iter()
                .all(|difference| matches!(difference.kind, DifferenceKind::NearMiss | DifferenceKind::Unset))
        {
            let is_typo = found.iter().all(|difference| difference.kind == DifferenceKind::NearMiss);
            return Some(Hint { text: format!("it only just missed {}: {first}", key(object)), is_typo });
        }
        if let (Some(filter), true) = (&self.filter, found.is_empty())
            && let Some(hint) = describe_interpretation(filter, object, &key(object))
        {
            return Some(hint);
        }
        match result {
            MatchResult::Matches => {
                self.conditions_without_status().into_iter().find_map(|name| untrue_condition(name, object))
            }
            _ if found.len() > 1 => None,
            _ => self.literals.iter().find_map(|literal| literal.in_other_field(object)),
        }
    }

    /// The condition types that the check only requires to be present, with any status.
    fn conditions_without_status(&self) -> Vec<&str> {
        let has_only_a_type = |condition: &&Value| condition.as_object().is_some_and(|fields| fields.len() == 1);
        let conditions = items(&self.object["status"]["conditions"]).iter().filter(has_only_a_type);
        let mut types: Vec<&str> = conditions.map(|condition| text(&condition["type"])).collect();
        let is_another_field = |access: &FieldAccess| matches!(&access.path[..], [_, list, field] if list == "conditions" && field != "type");
        if !self.accesses.iter().any(is_another_field) {
            types.extend(self.condition_types());
        }
        types
    }

    pub fn condition_types(&self) -> impl Iterator<Item = &str> {
        self.literals.iter().filter(|literal| literal.is_condition_field("type")).map(|literal| literal.text.as_str())
    }

    /// Why `object` does not match, with one line for each reason.
    pub fn mismatch_reasons(&self, object: &Value) -> Vec<String> {
        let found = differences(&self.object, object, &self.shape);
        if !found.is_empty() {
            return found.iter().map(ToString::to_string).collect();
        }
        let Some(filter) = &self.filter else { return Vec::new() };
        let problem = match filter.test(object) {
            Ok(ConditionResult::Yes) | Err(_) => return Vec::new(),
            Ok(ConditionResult::No) => "is false",
            Ok(ConditionResult::Missing) => "reads a field that is not there",
            Ok(ConditionResult::Ambiguous) => {
                "reads a field that some elements of a list lack; guard it with has() or .?"
            }
        };
        let mut lines = vec![format!("`{}` {problem}", filter.expr().text)];
        let is_hidden = |path: &str| is_secret(&self.object) && (path == "object" || path.starts_with("object.data"));
        lines.extend(describe_inputs(filter.expr(), object, is_hidden));
        lines
    }
}

/// Describes how `filter` would give the opposite result for `input` if it meant what its author may have meant.
pub(super) fn describe_interpretation(filter: &Program, input: &Value, subject: &str) -> Option<Hint> {
    let AlternativeInterpretation { condition, is_typo, .. } = filter.conflicting_interpretation(input)?;
    let (expression, opposite) = (&filter.expr().text, filter.test(input) != Ok(ConditionResult::Yes));
    Some(Hint { text: format!("for {subject}, `{expression}` would be {opposite} {condition}"), is_typo })
}

/// One line for each part of `input` that `expression` reads.
pub(super) fn describe_inputs(expression: &Expr, input: &Value, is_hidden: impl Fn(&str) -> bool) -> Vec<String> {
    let line = |ExprInput { path, value }| {
        format!("  {path} is {}", if is_hidden(&path) { "[redacted]".into() } else { show(value) })
    };
    expression.inputs(input).into_iter().map(line).collect()
}

/// A long value is omitted rather than truncated, because redaction would not recognise half of a secret.
fn show(value: Option<Value>) -> String {
    let Some(value) = value else { return "not there".into() };
    let shown = value.to_string();
    // An object can embed a Secret, and redaction recognises its short values only by their position.
    if shown.len() > MAX_VALUE_SHOWN || shown.contains(r#""kind":"Secret""#) {
        return format!("{}, not shown", Shape::of(&value).name());
    }
    shown
}

fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// The API server stores `stringData` under `data`, and never returns it.
fn encode_string_data(secret: &mut Value) -> Result<(), InvalidMatcher> {
    let Some(plain) = secret.as_object_mut().and_then(|fields| fields.shift_remove("stringData")) else {
        return Ok(());
    };
    let is_map_or_absent = |value: &Value| value.is_object() || value.is_null();
    if !is_map_or_absent(&plain) || !is_map_or_absent(&secret["data"]) {
        return Err(InvalidMatcher::SecretDataNotAMap);
    }
    for (name, value) in plain.as_object().into_iter().flatten() {
        secret["data"][name] = match value {
            Value::String(text) => BASE64_STANDARD.encode(text).into(),
            Value::Null => Value::Null,
            _ => return Err(InvalidMatcher::UnquotedStringData { key: name.clone() }),
        };
    }
    Ok(())
}

#[cfg(test)]
#[path = "object_matcher_tests.rs"]
mod tests;
