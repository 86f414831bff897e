//! Compares a partial object with a real one. Pure.

use std::fmt;

use serde_json::Value;

/// Keys that tell which element of a list is meant.
const IDENTITY: [&str; 3] = ["type", "kind", "name"];

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub path: String,
    pub expected: String,
    pub found: String,
    /// The two can never be equal, which is a mistake in the check and not a "not yet".
    pub wrong_type: bool,
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: expected {}, found {}", self.path, self.expected, self.found)
    }
}

/// The fields of `expected` that `actual` does not have. Empty means a match.
pub fn differences(expected: &Value, actual: &Value) -> Vec<Difference> {
    compare(expected, actual, "", false)
}

/// Inside a Secret, values are never shown.
fn compare(expected: &Value, actual: &Value, path: &str, secret: bool) -> Vec<Difference> {
    let differ = |wrong_type: bool| {
        let show = |value: &Value| describe(value, wrong_type, secret && !path.contains("metadata."));
        vec![Difference { path: path.into(), expected: show(expected), found: show(actual), wrong_type }]
    };
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_) | Value::Null) if !(fields.is_empty() && actual.is_null()) => {
            let secret = secret || actual["kind"] == "Secret" || expected["kind"] == "Secret";
            let field = |(key, value): (&String, &Value)| {
                compare(
                    value,
                    &actual[key],
                    &if path.is_empty() { key.clone() } else { format!("{path}.{key}") },
                    secret,
                )
            };
            fields.iter().flat_map(field).collect()
        }
        (Value::Array(wanted), Value::Array(present)) if !wanted.is_empty() => {
            compare_lists(wanted, present, path, secret)
        }
        (Value::Number(one), Value::Number(other))
            if one.is_f64() != other.is_f64() && one.as_f64() == other.as_f64() =>
        {
            Vec::new()
        }
        _ if expected == actual => Vec::new(),
        (Value::Null, _) | (_, Value::Null) => differ(false),
        _ => differ(std::mem::discriminant(expected) != std::mem::discriminant(actual)),
    }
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
fn compare_lists(wanted: &[Value], present: &[Value], path: &str, secret: bool) -> Vec<Difference> {
    let fits: Vec<Vec<bool>> = wanted
        .iter()
        .map(|one| present.iter().map(|other| compare(one, other, "", secret).is_empty()).collect())
        .collect();
    let mut owners = vec![None; present.len()];
    let unmatched: Vec<usize> = (0..wanted.len())
        .filter(|index| !assign(*index, &fits, &mut owners, &mut vec![false; present.len()]))
        .collect();
    let free: Vec<&Value> =
        present.iter().zip(&owners).filter(|(_, owner)| owner.is_none()).map(|(item, _)| item).collect();
    unmatched
        .into_iter()
        .flat_map(|index| explain_element(&wanted[index], &free, &format!("{path}[{index}]"), secret))
        .collect()
}

fn assign(index: usize, fits: &[Vec<bool>], owners: &mut [Option<usize>], tried: &mut [bool]) -> bool {
    (0..owners.len()).any(|slot| {
        let available = fits[index][slot]
            && !std::mem::replace(&mut tried[slot], true)
            && owners[slot].is_none_or(|owner| assign(owner, fits, owners, tried));
        if available {
            owners[slot] = Some(index);
        }
        available
    })
}

/// How the nearest free element differs; never empty.
fn explain_element(wanted: &Value, free: &[&Value], path: &str, secret: bool) -> Vec<Difference> {
    let identity = IDENTITY.iter().find_map(|key| Some((key, wanted.get(key).filter(|value| value.is_string())?)));
    let candidates = free.iter().filter(|item| identity.is_none_or(|(key, value)| item.get(key) == Some(value)));
    let mistyped = |differences: &Vec<Difference>| differences.iter().any(|difference| difference.wrong_type);
    let nearest =
        (candidates.map(|item| compare(wanted, item, path, secret))).min_by_key(|found| (mistyped(found), found.len()));
    nearest.filter(|found| !found.is_empty() && (wanted.is_object() || mistyped(found))).unwrap_or_else(|| {
        let expected =
            identity.map_or_else(|| describe(wanted, false, secret), |(key, value)| format!("one with {key} {value}"));
        vec![Difference { path: path.into(), expected, found: "no such element".into(), wrong_type: false }]
    })
}

#[cfg(test)]
#[path = "matcher_tests.rs"]
mod tests;
