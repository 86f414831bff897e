//! Compares a partial object with a real one.

use std::fmt;

use serde_json::Value;

use crate::shape::{Format, Quantity, Shape, is_encoding_of};
use crate::typo::is_typo;

/// Keys that tell which element of a list is meant.
const IDENTITY_KEYS: [&str; 3] = ["type", "kind", "name"];
const NO_ELEMENT: &str = "no such element";

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub path: String,
    pub expected: String,
    pub found: String,
    pub gravity: Gravity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gravity {
    Plain,
    /// So close that the check probably means what was found.
    NearMiss,
    /// The check wants `false` or `0`, and the field is left out. Its schema does not say that this is the same.
    Unset,
    /// The two can never be equal, which is a mistake in the check and not a "not yet".
    Mistake,
    /// It gives the plain text of what is stored in base64.
    Unencoded,
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: expected {}, found {}", self.path, self.expected, self.found)
    }
}

/// The fields of `expected` that `actual` does not have. Empty means a match.
pub fn differences(expected: &Value, actual: &Value, shape: &Shape) -> Vec<Difference> {
    compare(expected, actual, &Place { path: String::new(), shape, secret: false, has_parent: true })
}

struct Place<'a> {
    path: String,
    shape: &'a Shape,
    /// Inside a Secret, values are never shown.
    secret: bool,
    /// The map that would hold this field is there.
    has_parent: bool,
}

impl Place<'_> {
    fn differ(&self, expected: &Value, actual: &Value, gravity: Gravity) -> Vec<Difference> {
        let hidden = self.secret && !self.path.contains("metadata.");
        let show = |value: &Value| describe(value, gravity == Gravity::Mistake, hidden);
        vec![Difference { path: self.path.clone(), expected: show(expected), found: show(actual), gravity }]
    }

    fn holds_base64(&self) -> bool {
        matches!(self.shape, Shape::Text(rules) if rules.format == Format::Base64)
    }

    fn is_condition(&self) -> bool {
        self.path.rsplit_once('[').is_some_and(|(list, _)| list.ends_with("conditions"))
    }
}

fn compare(expected: &Value, actual: &Value, place: &Place) -> Vec<Difference> {
    match (expected, actual) {
        (Value::Object(fields), Value::Null) if fields.is_empty() => place.differ(expected, actual, Gravity::Plain),
        (Value::Object(_), Value::Object(_) | Value::Null) => compare_fields(expected, actual, place),
        (Value::Array(wanted), Value::Array(present)) if !wanted.is_empty() => compare_lists(wanted, present, place),
        _ if are_equal(expected, actual, place.shape) => Vec::new(),
        _ => place.differ(expected, actual, gravity(expected, actual, place)),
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

fn gravity(expected: &Value, actual: &Value, place: &Place) -> Gravity {
    match (expected, actual) {
        (Value::Null, _) => Gravity::Plain,

        (_, Value::Null) if place.has_parent && (*expected == false || *expected == 0) => Gravity::Unset,
        (_, Value::Null) => Gravity::Plain,
        (Value::String(one), Value::String(other))
            if place.holds_base64() && one.len() < other.len() && is_encoding_of(one, other) =>
        {
            Gravity::Unencoded
        }
        (Value::String(one), Value::String(other))
            if one.eq_ignore_ascii_case(other) && place.is_condition() && place.path.ends_with(".status") =>
        {
            Gravity::Mistake
        }
        (Value::String(one), Value::String(other)) if nearly_matches(one, other, place) => Gravity::NearMiss,
        _ if std::mem::discriminant(expected) == std::mem::discriminant(actual) => Gravity::Plain,
        _ if *place.shape == Shape::Quantity => Gravity::Plain,
        // A port's name is simply not its number; but "80" is meant to be 80.
        (Value::String(text), Value::Number(number)) | (Value::Number(number), Value::String(text))
            if *place.shape == Shape::NumberOrText && *text != number.to_string() =>
        {
            Gravity::Plain
        }
        _ => Gravity::Mistake,
    }
}

/// Texts have to be equal, but people also write a part of a message, an image without its registry or tag, or a pattern.
fn nearly_matches(expected: &str, actual: &str, place: &Place) -> bool {
    let is_part = match place.path.rsplit('.').next() {
        Some("message") => !expected.is_empty() && actual.to_lowercase().contains(&expected.to_lowercase()),
        Some("image") => std::iter::once(actual)
            .chain(actual.match_indices('/').map(|(at, _)| &actual[at + 1..]))
            .any(|name| name.strip_prefix(expected).is_some_and(|tag| tag.is_empty() || tag.starts_with([':', '@']))),
        Some("name") if place.path == "involvedObject.name" => is_generated_from(expected, actual),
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

/// As a Deployment's pod is named: a hash of its template, and five random characters.
fn is_generated_from(owner: &str, name: &str) -> bool {
    let suffix = name.strip_prefix(owner).and_then(|rest| rest.strip_prefix('-')).unwrap_or_default();
    matches!(suffix.split('-').collect::<Vec<_>>()[..], [hash, random] if hash.len() > 7 && random.len() == 5)
}

fn compare_fields(expected: &Value, actual: &Value, place: &Place) -> Vec<Difference> {
    let secret = place.secret || actual["kind"] == "Secret" || expected["kind"] == "Secret";
    // What is not there has no fields, not even empty ones: a container that runs has no exit code of 0.
    let shape = if actual.is_null() { &Shape::Any } else { place.shape };
    let mut found = Vec::new();
    for (key, wanted) in expected.as_object().into_iter().flatten() {
        let field = shape.field(key).unwrap_or_default();
        // `null` asks whether a field is left out, and `running: {}` whether it is there.
        let asks_for_presence = wanted.is_null()
            || (matches!(*field.shape, Shape::Record(_)) && wanted.as_object().is_some_and(|fields| fields.is_empty()));
        let present = match &field.omitted {
            Some(empty) if actual[key].is_null() && !asks_for_presence => empty,
            _ => &actual[key],
        };
        let path = if place.path.is_empty() { key.clone() } else { format!("{}.{key}", place.path) };
        let inner = Place { path, shape: &field.shape, secret, has_parent: !actual.is_null() };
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
fn compare_lists(wanted: &[Value], present: &[Value], list: &Place) -> Vec<Difference> {
    let shape = list.shape.element();
    let place = |index: usize| Place { path: format!("{}[{index}]", list.path), shape: &shape, ..*list };
    let mut fits: Vec<Vec<bool>> = Vec::new();
    for (index, one) in wanted.iter().enumerate() {
        fits.push(present.iter().map(|other| compare(one, other, &place(index)).is_empty()).collect());
    }
    let mut owners = vec![None; present.len()];
    let mut unmatched = Vec::new();
    for index in 0..wanted.len() {
        let mut tried = vec![false; present.len()];
        if !assign(index, &fits, &mut owners, &mut tried) {
            unmatched.push(index);
        }
    }
    let free: Vec<&Value> =
        present.iter().zip(&owners).filter(|(_, owner)| owner.is_none()).map(|(item, _)| item).collect();
    unmatched.into_iter().flat_map(|index| explain_element(&wanted[index], &free, &place(index))).collect()
}

/// Finds the wanted element `index` a slot among those present, if need be by moving that slot's owner to another.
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

/// The field that tells which element of a list is meant, such as `type: Ready`.
#[derive(Clone, Copy)]
struct Identity<'a> {
    key: &'static str,
    value: &'a str,
}

impl<'a> Identity<'a> {
    fn of(element: &'a Value) -> Option<Self> {
        IDENTITY_KEYS.into_iter().find_map(|key| Some(Self { key, value: element[key].as_str()? }))
    }
}

/// How the nearest free element differs; never empty.
fn explain_element(wanted: &Value, free: &[&Value], place: &Place) -> Vec<Difference> {
    let identity = Identity::of(wanted);
    let candidates = free.iter().filter(|item| identity.is_none_or(|identity| item[identity.key] == identity.value));
    let nearest = candidates.map(|item| compare(wanted, item, place)).min_by_key(|found| Distance::of(found));
    if let Some(found) = nearest
        && !found.is_empty()
        && (wanted.is_object() || !has_gravity(&found, Gravity::Plain))
    {
        return found;
    }
    let difference = match identity {
        Some(identity) => missing_identity(identity, free, place),
        None => Difference {
            path: place.path.clone(),
            expected: describe(wanted, false, place.secret),
            found: NO_ELEMENT.into(),
            gravity: Gravity::Plain,
        },
    };
    vec![difference]
}

/// How far an element is from the wanted one. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    has_mistake: bool,
    differences: usize,
    has_plain_difference: bool,
}

impl Distance {
    fn of(found: &[Difference]) -> Self {
        Self {
            has_mistake: has_gravity(found, Gravity::Mistake),
            differences: found.len(),
            has_plain_difference: has_gravity(found, Gravity::Plain),
        }
    }
}

fn has_gravity(found: &[Difference], gravity: Gravity) -> bool {
    found.iter().any(|difference| difference.gravity == gravity)
}

fn missing_identity(Identity { key, value }: Identity, free: &[&Value], place: &Place) -> Difference {
    let (found, gravity) = match free.iter().filter_map(|item| item[key].as_str()).find(|other| is_typo(value, other)) {
        Some(other) => (format!("one with {key} {other:?}"), Gravity::NearMiss),
        None => (NO_ELEMENT.into(), Gravity::Plain),
    };
    Difference { path: place.path.clone(), expected: format!("one with {key} {value:?}"), found, gravity }
}

#[cfg(test)]
#[path = "matcher_tests.rs"]
mod tests;
