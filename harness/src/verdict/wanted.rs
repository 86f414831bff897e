//! A partial object with its `where`, checked against the schema of its kind.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Kind;
use super::likely_mistakes::Hint;
use super::literals::untrue_condition;
use super::matcher::{Gravity, differences};
use crate::expr::{Answer, Expr, Input, Known, Literal, Program, Reach, SecondReading};
use crate::json::{items, key, text};
use crate::shape::{Shape, TypeMismatch};
use crate::spec::{PartialObject, names};

const LONGEST_VALUE_SHOWN: usize = 600;

#[derive(Clone, Debug)]
pub struct Wanted {
    /// As the API server would give it back.
    object: Value,
    shape: Arc<Shape>,
    filter: Option<Program>,
    /// The fields that it asks about.
    pub reaches: Vec<Reach>,
    /// Those that it wants not to be there.
    pub absences: Vec<Reach>,
    /// The texts that it compares fields with.
    pub literals: Vec<Literal>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    Matches,
    Differs,
    /// The `where` has no answer for this object.
    Unclear,
}

impl Wanted {
    pub fn new(partial: &PartialObject, filter: Option<&Expr>, kind: &Kind) -> Result<Self, TypeMismatch> {
        if !kind.namespaced && partial.namespace().is_some() {
            return Err(format!("{} has no namespace, and the check gives one", partial.kind()).into());
        }
        if kind.schema.custom
            && let Some(name) = partial.name()
        {
            names::subdomain(name)?;
        }
        let shape = kind.schema.root.clone();
        if let Some(cause) = partial.misplaced_key(|key| shape.field(key).is_err() || shape.is_silent_on(key)) {
            return Err(cause.into());
        }
        let mut object = partial.0.clone();
        shape.read_booleans(&mut object);
        if is_secret(&object) {
            encode_string_data(&mut object)?;
        }
        let filter = filter.map(|filter| filter.as_condition(Some(&shape))).transpose()?;
        let reaches = filter.as_ref().map(|filter| filter.reaches.clone()).unwrap_or_default();
        if is_secret(&object) && reaches.iter().any(|reach| reach.path == ["stringData"]) {
            return Err("the API server never returns `stringData`; read `unbase64(object.data.KEY)`".into());
        }
        let literals = filter.as_ref().map(|filter| filter.literals.clone()).unwrap_or_default();
        let mut wanted =
            Self { object: object.clone(), shape: shape.clone(), filter, reaches, absences: Vec::new(), literals };
        wanted.admit(&object, &shape, &[])?;
        Ok(wanted)
    }

    /// Fails on a part of `value` that no object can have, and notes the fields that it names.
    fn admit(&mut self, value: &Value, shape: &Shape, path: &[String]) -> Result<(), TypeMismatch> {
        let here = |type_mismatch: TypeMismatch| {
            if path.is_empty() { type_mismatch } else { type_mismatch.within(path.join(".")) }
        };
        shape.admit(value).map_err(here)?;
        if let Value::String(text) = value {
            self.literals.push(Literal { path: path.into(), text: text.clone() });
        }
        for item in items(value) {
            self.admit(item, &shape.element(), path)?;
        }
        for (name, inner) in value.as_object().into_iter().flatten() {
            let field = shape.field(name).map_err(here)?;
            let reach = Reach { path: [path, std::slice::from_ref(name)].concat(), known: Known::of(shape, name) };
            if inner.is_null() {
                self.absences.push(reach.clone());
            }
            self.reaches.push(reach.clone());
            self.admit(inner, &field.shape, &reach.path)?;
        }
        Ok(())
    }

    /// An error is a mistake in the check.
    pub fn fit(&self, object: &Value) -> Result<Fit, String> {
        let found = differences(&self.object, object, &self.shape);
        if let Some(mistake) = found.iter().find(|difference| difference.gravity == Gravity::Mistake) {
            return Err(format!("wrong type or spelling in {} {}: {mistake}", text(&self.object["kind"]), key(object)));
        }
        if let Some(plain) = found.iter().find(|difference| difference.gravity == Gravity::Unencoded) {
            return Err(format!(
                "{} holds base64, and is given the plain text; a Secret's `stringData` takes that",
                plain.path
            ));
        }
        if !found.is_empty() {
            return Ok(Fit::Differs);
        }
        let Some(filter) = &self.filter else { return Ok(Fit::Matches) };
        Ok(match filter.test(object)? {
            Answer::Yes => Fit::Matches,
            Answer::No | Answer::Missing => Fit::Differs,
            Answer::Ambiguous => Fit::Unclear,
        })
    }

    /// For a step that has to act on the answer, and cannot wait for a better one.
    pub fn matches(&self, object: &Value) -> Result<bool, String> {
        match self.fit(object)? {
            Fit::Unclear => Err(format!("{}: {}", key(object), self.objections(object).join("\n"))),
            fit => Ok(fit == Fit::Matches),
        }
    }

    /// How many fields differ.
    pub fn distance(&self, object: &Value) -> usize {
        differences(&self.object, object, &self.shape).len()
    }

    /// Set if whether `object` matches depends on what looks like a mistake in the check.
    pub fn near_miss(&self, object: &Value, fit: Fit) -> Option<Hint> {
        let found = differences(&self.object, object, &self.shape);
        if let Some(first) = found.first()
            && found.iter().all(|difference| matches!(difference.gravity, Gravity::NearMiss | Gravity::Unset))
        {
            let is_typo = found.iter().all(|difference| difference.gravity == Gravity::NearMiss);
            return Some(Hint { text: format!("it only just missed {}: {first}", key(object)), is_typo });
        }
        if let (Some(filter), true) = (&self.filter, found.is_empty())
            && let Some(SecondReading { condition, is_typo, .. }) = filter.second_opinion(object)
        {
            let (expression, opposite) = (&filter.expr().text, fit != Fit::Matches);
            return Some(Hint {
                text: format!("for {}, `{expression}` would be {opposite} {condition}", key(object)),
                is_typo,
            });
        }
        match fit {
            Fit::Matches => {
                self.conditions_without_status().into_iter().find_map(|name| untrue_condition(name, object))
            }
            _ if found.len() > 1 => None,
            _ => self.literals.iter().find_map(|literal| literal.in_other_field(object)),
        }
    }

    /// The types of the conditions of which it asks only that they are there.
    fn conditions_without_status(&self) -> Vec<&str> {
        let has_only_a_type = |condition: &&Value| condition.as_object().is_some_and(|fields| fields.len() == 1);
        let conditions = items(&self.object["status"]["conditions"]).iter().filter(has_only_a_type);
        let mut types: Vec<&str> = conditions.map(|condition| text(&condition["type"])).collect();
        let is_another_field =
            |reach: &Reach| matches!(&reach.path[..], [_, list, field] if list == "conditions" && field != "type");
        if !self.reaches.iter().any(is_another_field) {
            types.extend(self.condition_types());
        }
        types
    }

    pub fn condition_types(&self) -> impl Iterator<Item = &str> {
        self.literals.iter().filter(|literal| literal.is_condition_field("type")).map(|literal| literal.text.as_str())
    }

    /// Why `object` does not match, a line for each reason.
    pub fn objections(&self, object: &Value) -> Vec<String> {
        let found = differences(&self.object, object, &self.shape);
        if !found.is_empty() {
            return found.iter().map(ToString::to_string).collect();
        }
        let Some(filter) = &self.filter else { return Vec::new() };
        let problem = match filter.test(object) {
            Ok(Answer::Yes) | Err(_) => return Vec::new(),
            Ok(Answer::No) => "is false",
            Ok(Answer::Missing) => "reads a field that is not there",
            Ok(Answer::Ambiguous) => "reads a field that some elements of a list lack; guard it with has() or .?",
        };
        let mut lines = vec![format!("`{}` {problem}", filter.expr().text)];
        for Input { path, value } in filter.expr().inputs(object) {
            let hidden = is_secret(&self.object) && (path == "object" || path.starts_with("object.data"));
            lines.push(format!("  {path} is {}", if hidden { "[redacted]".into() } else { show(value) }));
        }
        lines
    }
}

/// A long value is left out whole: redaction would not recognise a secret that is cut in two.
fn show(value: Option<Value>) -> String {
    let Some(value) = value else { return "not there".into() };
    let shown = value.to_string();
    // An object can carry a Secret, whose short values only their place gives away.
    if shown.len() > LONGEST_VALUE_SHOWN || shown.contains(r#""kind":"Secret""#) {
        return format!("{}, not shown", Shape::of(&value).name());
    }
    shown
}

fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// The API server stores `stringData` under `data`, and never returns it.
fn encode_string_data(secret: &mut Value) -> Result<(), String> {
    let Some(plain) = secret.as_object_mut().and_then(|fields| fields.shift_remove("stringData")) else {
        return Ok(());
    };
    let is_map_or_absent = |value: &Value| value.is_object() || value.is_null();
    if !is_map_or_absent(&plain) || !is_map_or_absent(&secret["data"]) {
        return Err("`data` and `stringData` are maps".into());
    }
    for (name, value) in plain.as_object().into_iter().flatten() {
        secret["data"][name] = match value {
            Value::String(text) => BASE64_STANDARD.encode(text).into(),
            Value::Null => Value::Null,
            _ => return Err(format!("stringData.{name}: wrong type: it holds text; put it in quotes")),
        };
    }
    Ok(())
}

#[cfg(test)]
#[path = "wanted_tests.rs"]
mod tests;
