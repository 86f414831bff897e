//! Compares a partial object with a real object, and lists the fields that differ.

use std::fmt;

use serde_json::Value;

use crate::shape::{Quantity, Shape, TextFormat, is_base64_of};
use crate::typo::is_typo;

/// The keys that identify an element of a list.
const IDENTITY_KEYS: [&str; 3] = ["type", "kind", "name"];
const NO_ELEMENT: &str = "no such element";

#[derive(Clone, Debug, PartialEq)]
pub struct UnmatchedField {
    pub path: String,
    pub expected: String,
    pub found: String,
    pub kind: DifferenceKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DifferenceKind {
    Ordinary,
    /// The values are so close that the check probably means the one that was found.
    NearMiss,
    /// The check wants `false` or `0`, but the field is omitted, and its schema does not say that this is the same.
    Unset,
    /// The values can never be equal, so the check is wrong and waiting will not help.
    Mistake,
    /// The check gives plain text for a field that is stored in base64.
    Unencoded,
}

impl fmt::Display for UnmatchedField {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: expected {}, found {}", self.path, self.expected, self.found)
    }
}

/// The fields of `expected` that `actual` does not have. An empty list means that the object matches.
pub fn differences(expected: &Value, actual: &Value, shape: &Shape) -> Vec<UnmatchedField> {
    compare(expected, actual, &FieldContext { path: String::new(), shape, secret: false, has_parent: true })
}

struct FieldContext<'a> {
    path: String,
    shape: &'a Shape,
    /// Inside a Secret, values are never shown.
    secret: bool,
    /// The map that would hold this field exists.
    has_parent: bool,
}

impl FieldContext<'_> {
    fn difference(&self, expected: &Value, actual: &Value, kind: DifferenceKind) -> Vec<UnmatchedField> {
        let hidden = self.secret && !self.path.contains("metadata.");
        let show = |value: &Value| describe(value, kind == DifferenceKind::Mistake, hidden);
        vec![UnmatchedField { path: self.path.clone(), expected: show(expected), found: show(actual), kind }]
    }

    fn holds_base64(&self) -> bool {
        matches!(self.shape, Shape::Text(rules) if rules.format == TextFormat::Base64)
    }

    fn is_condition(&self) -> bool {
        self.path.rsplit_once('[').is_some_and(|(list, _)| list.ends_with("conditions"))
    }
}

fn compare(expected: &Value, actual: &Value, context: &FieldContext) -> Vec<UnmatchedField> {
    match (expected, actual) {
        (Value::Object(fields), Value::Null) if fields.is_empty() => {
            context.difference(expected, actual, DifferenceKind::Ordinary)
        }
        (Value::Object(_), Value::Object(_) | Value::Null) => compare_fields(expected, actual, context),
        (Value::Array(wanted), Value::Array(present)) if !wanted.is_empty() => compare_lists(wanted, present, context),
        _ if are_equal(expected, actual, context.shape) => Vec::new(),
        _ => context.difference(expected, actual, classify(expected, actual, context)),
    }
}

fn are_equal(expected: &Value, actual: &Value, shape: &Shape) -> bool {
    match (expected, actual) {
        _ if expected == actual => true,
        _ if *shape == Shape::Quantity => Quantity::of(expected).is_some_and(|one| Some(one) == Quantity::of(actual)),
        (Value::Number(one), Value::Number(other)) => one.is_f64() != other.is_f64() && one.as_f64() == other.as_f64(),
        _ => false,
    }
}

fn classify(expected: &Value, actual: &Value, context: &FieldContext) -> DifferenceKind {
    match (expected, actual) {
        (Value::Null, _) => DifferenceKind::Ordinary,
        (_, Value::Null) if context.has_parent && (*expected == false || *expected == 0) => DifferenceKind::Unset,
        (_, Value::Null) => DifferenceKind::Ordinary,
        (Value::String(one), Value::String(other))
            if context.holds_base64() && one.len() < other.len() && is_base64_of(one, other) =>
        {
            DifferenceKind::Unencoded
        }
        (Value::String(one), Value::String(other))
            if one.eq_ignore_ascii_case(other) && context.is_condition() && context.path.ends_with(".status") =>
        {
            DifferenceKind::Mistake
        }
        (Value::String(one), Value::String(other)) if nearly_matches(one, other, context) => DifferenceKind::NearMiss,
        _ if std::mem::discriminant(expected) == std::mem::discriminant(actual) => DifferenceKind::Ordinary,
        _ if *context.shape == Shape::Quantity => DifferenceKind::Ordinary,
        // A port's name is just a different value from its number, but the string "80" is a mistake for 80.
        (Value::String(text), Value::Number(number)) | (Value::Number(number), Value::String(text))
            if *context.shape == Shape::NumberOrText && *text != number.to_string() =>
        {
            DifferenceKind::Ordinary
        }
        _ => DifferenceKind::Mistake,
    }
}

/// Strings must be equal to match. People also write part of a message, an image without its registry or tag, or a
/// pattern, and those are near misses.
fn nearly_matches(expected: &str, actual: &str, context: &FieldContext) -> bool {
    let is_part = match context.path.rsplit('.').next() {
        Some("message") => !expected.is_empty() && actual.to_lowercase().contains(&expected.to_lowercase()),
        Some("image") => std::iter::once(actual)
            .chain(actual.match_indices('/').map(|(at, _)| &actual[at + 1..]))
            .any(|name| name.strip_prefix(expected).is_some_and(|tag| tag.is_empty() || tag.starts_with([':', '@']))),
        Some("name") if context.path == "involvedObject.name" => is_generated_from(expected, actual),
        // A finalizer or a type without its domain.
        _ => actual
            .strip_suffix(expected)
            .and_then(|start| start.strip_suffix('/'))
            .is_some_and(|domain| domain.contains('.')),
    };
    let is_pattern =
        expected.contains(['*', '|']) && expected.contains(char::is_alphabetic) && !actual.contains(['*', '|']);
    let matches_as_pattern = || {
        let pattern = expected.replace(".*", "*").replace('*', ".*");
        regex::Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|pattern| pattern.is_match(actual))
    };
    is_part || is_typo(expected, actual) || is_pattern && matches_as_pattern()
}

/// Whether `name` is that of a pod of the Deployment `owner`: it adds a template hash and five random characters.
fn is_generated_from(owner: &str, name: &str) -> bool {
    let suffix = name.strip_prefix(owner).and_then(|rest| rest.strip_prefix('-')).unwrap_or_default();
    matches!(suffix.split('-').collect::<Vec<_>>()[..], [hash, random] if hash.len() > 7 && random.len() == 5)
}

fn compare_fields(expected: &Value, actual: &Value, context: &FieldContext) -> Vec<UnmatchedField> {
    let secret = context.secret || actual["kind"] == "Secret" || expected["kind"] == "Secret";
    // A missing map has no fields, not even zero values: a running container does not have exit code 0.
    let shape = if actual.is_null() { &Shape::Any } else { context.shape };
    let mut found = Vec::new();
    for (key, wanted) in expected.as_object().into_iter().flatten() {
        let field = shape.field(key).unwrap_or_default();
        // `null` asks whether a field is omitted, and `running: {}` asks whether it is present.
        let asks_for_presence = wanted.is_null()
            || (matches!(*field.shape, Shape::Record(_)) && wanted.as_object().is_some_and(|fields| fields.is_empty()));
        let present = match &field.omitted {
            Some(empty) if actual[key].is_null() && !asks_for_presence => empty,
            _ => &actual[key],
        };
        let path = if context.path.is_empty() { key.clone() } else { format!("{}.{key}", context.path) };
        let inner = FieldContext { path, shape: &field.shape, secret, has_parent: !actual.is_null() };
        found.extend(compare(wanted, present, &inner));
    }
    found
}

fn describe(value: &Value, with_type: bool, hidden: bool) -> String {
    match value {
        Value::Null => "nothing".into(),
        Value::Object(_) => "a map".into(),
        Value::Array(items) => format!("a list of {}", items.len()),
        Value::String(_) if hidden => "[redacted]".into(),
        Value::String(_) if with_type => format!("the text {value}"),
        Value::Bool(_) if with_type => format!("the boolean {value}"),
        Value::Number(_) if with_type => format!("the number {value}"),
        _ => value.to_string(),
    }
}

/// Each wanted element needs an element of its own, so this is a bipartite matching and not a greedy search.
fn compare_lists(wanted: &[Value], present: &[Value], list: &FieldContext) -> Vec<UnmatchedField> {
    let shape = list.shape.element();
    let context = |index: usize| FieldContext { path: format!("{}[{index}]", list.path), shape: &shape, ..*list };
    let mut fits: Vec<Vec<bool>> = Vec::new();
    for (index, one) in wanted.iter().enumerate() {
        fits.push(present.iter().map(|other| compare(one, other, &context(index)).is_empty()).collect());
    }
    let mut owners = vec![None; present.len()];
    let mut unmatched = Vec::new();
    for index in 0..wanted.len() {
        let mut tried = vec![false; present.len()];
        if !assign(index, &fits, &mut owners, &mut tried) {
            unmatched.push(index);
        }
    }
    let unassigned: Vec<&Value> =
        present.iter().zip(&owners).filter(|(_, owner)| owner.is_none()).map(|(item, _)| item).collect();
    unmatched.into_iter().flat_map(|index| explain_element(&wanted[index], &unassigned, &context(index))).collect()
}

/// Assigns a present element to the wanted element `index`, reassigning other wanted elements if necessary.
fn assign(index: usize, fits: &[Vec<bool>], owners: &mut [Option<usize>], tried: &mut [bool]) -> bool {
    for slot in 0..owners.len() {
        if !fits[index][slot] || tried[slot] {
            continue;
        }
        tried[slot] = true;
        let is_available = match owners[slot] {
            None => true,
            Some(owner) => assign(owner, fits, owners, tried),
        };
        if is_available {
            owners[slot] = Some(index);
            return true;
        }
    }
    false
}

/// The field that identifies an element of a list, such as `type: Ready`.
#[derive(Clone, Copy)]
struct ElementKey<'a> {
    key: &'static str,
    value: &'a str,
}

impl<'a> ElementKey<'a> {
    fn of(element: &'a Value) -> Option<Self> {
        IDENTITY_KEYS.into_iter().find_map(|key| Some(Self { key, value: element[key].as_str()? }))
    }
}

/// How the nearest unassigned element differs from `wanted`. The result is never empty.
fn explain_element(wanted: &Value, unassigned: &[&Value], context: &FieldContext) -> Vec<UnmatchedField> {
    let identity = ElementKey::of(wanted);
    let candidates =
        unassigned.iter().filter(|item| identity.is_none_or(|identity| item[identity.key] == identity.value));
    let nearest = candidates.map(|item| compare(wanted, item, context)).min_by_key(|found| Distance::of(found));
    if let Some(found) = nearest
        && !found.is_empty()
        && (wanted.is_object() || !has_kind(&found, DifferenceKind::Ordinary))
    {
        return found;
    }
    let difference = match identity {
        Some(identity) => missing_identity(identity, unassigned, context),
        None => UnmatchedField {
            path: context.path.clone(),
            expected: describe(wanted, false, context.secret),
            found: NO_ELEMENT.into(),
            kind: DifferenceKind::Ordinary,
        },
    };
    vec![difference]
}

/// How far an element is from the wanted one. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    has_mistake: bool,
    differences: usize,
    has_ordinary_difference: bool,
}

impl Distance {
    fn of(found: &[UnmatchedField]) -> Self {
        Self {
            has_mistake: has_kind(found, DifferenceKind::Mistake),
            differences: found.len(),
            has_ordinary_difference: has_kind(found, DifferenceKind::Ordinary),
        }
    }
}

fn has_kind(found: &[UnmatchedField], kind: DifferenceKind) -> bool {
    found.iter().any(|difference| difference.kind == kind)
}

fn missing_identity(
    ElementKey { key, value }: ElementKey,
    unassigned: &[&Value],
    context: &FieldContext,
) -> UnmatchedField {
    let (found, kind) =
        match unassigned.iter().filter_map(|item| item[key].as_str()).find(|other| is_typo(value, other)) {
            Some(other) => (format!("one with {key} {other:?}"), DifferenceKind::NearMiss),
            None => (NO_ELEMENT.into(), DifferenceKind::Ordinary),
        };
    UnmatchedField { path: context.path.clone(), expected: format!("one with {key} {value:?}"), found, kind }
}

#[cfg(test)]
#[path = "diff_tests.rs"]
mod tests;
