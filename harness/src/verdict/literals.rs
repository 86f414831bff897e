//! Looks for a check's string literals anywhere in an object, to notice a check that reads the wrong field.

use serde_json::Value;

use super::likely_mistakes::Hint;
use crate::expr::ComparedLiteral;
use crate::json::{items, key, text};

/// People confuse these fields, because kubectl shows them all in one column.
const DESCRIPTIVE_FIELDS: [&str; 3] = ["type", "reason", "message"];

/// A field with one of these words in its name holds a past or future state, so any value in it is plausible.
const PAST_OR_FUTURE_WORDS: [&str; 7] = ["last", "prev", "old", "next", "desired", "target", "expected"];

impl ComparedLiteral {
    /// Whether the literal is compared with the field `name` of the object's conditions.
    pub(super) fn is_condition_field(&self, name: &str) -> bool {
        self.path == ["status", "conditions", name]
    }

    pub(super) fn is_in(&self, object: &Value) -> bool {
        values_at(object, &self.path).iter().any(|value| **value == self.text)
    }

    /// Returns a hint if `object` has the literal in another field, which the check probably means.
    pub(super) fn in_other_field(&self, object: &Value) -> Option<Hint> {
        let (field, parent) = self.path.split_last()?;
        // A version or a flag often appears in several fields, as the desired and as the observed state.
        let is_distinctive = self.text.len() > 2
            && !self.text.contains(char::is_numeric)
            && !["true", "false", "unknown", "yes"].contains(&self.text.to_lowercase().as_str());
        let is_descriptive = DESCRIPTIVE_FIELDS.contains(&field.as_str()) && self.path[0] != "spec";
        let is_unset = values_at(object, &self.path).is_empty();
        let is_a_state = self.text.starts_with(char::is_uppercase);
        if !is_distinctive || self.is_in(object) || !(is_descriptive || is_unset || is_a_state) {
            return None;
        }
        let is_related = |other: &Vec<&str>| match (self.path[0].as_str(), &other[..]) {
            ("metadata", ["metadata", "labels" | "annotations", key]) => key == field,
            ("metadata" | "spec", _) => false,
            ("status", ["status", .., last]) if is_descriptive => DESCRIPTIVE_FIELDS.contains(last) || *last == "phase",
            ("status", ["status", "conditions", "reason"]) if parent == ["status"] => true,
            (_, [other_parent @ .., name]) => {
                other_parent == parent && !PAST_OR_FUTURE_WORDS.iter().any(|word| name.to_lowercase().contains(word))
            }
            (_, []) => false,
        };
        let mut found = Vec::new();
        find_text(object, &self.text, &mut Vec::new(), &mut found);
        let other = found.into_iter().find(is_related)?.join(".");
        Some(Hint::typo(format!("{} has that value in `{other}`, and not in `{}`", key(object), self.path.join("."))))
    }
}

/// Returns a hint if the condition `name`, which a check lists without a status, is not true in `object`.
pub fn untrue_condition(name: &str, object: &Value) -> Option<Hint> {
    let condition = items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == name)?;
    let status = text(&condition["status"]);
    ["False", "Unknown"].contains(&status).then(|| {
        Hint::typo(format!(
            "it gives the condition `{name}` no status, so it matches {}, where that is {status}; add the status, such as \"True\"",
            key(object)
        ))
    })
}

/// The values at `path`, looking into every element of each list on the way.
fn values_at<'a>(value: &'a Value, path: &[String]) -> Vec<&'a Value> {
    match (value, path.split_first()) {
        (Value::Null, _) => Vec::new(),
        (Value::Array(items), _) => items.iter().flat_map(|item| values_at(item, path)).collect(),
        (_, Some((field, rest))) => values_at(&value[field], rest),
        (_, None) => vec![value],
    }
}

/// Adds to `found` the path of each field that holds `wanted`.
fn find_text<'a>(value: &'a Value, wanted: &str, path: &mut Vec<&'a str>, found: &mut Vec<Vec<&'a str>>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| find_text(item, wanted, path, found)),
        Value::Object(fields) => {
            for (name, field) in fields {
                path.push(name);
                find_text(field, wanted, path, found);
                path.pop();
            }
        }
        _ if value == wanted => found.push(path.clone()),
        _ => {}
    }
}
