//! Describes the conditions of an object, including those that its status has for each of its parts.

use serde_json::Value;

use crate::json::{items, key, text};

const MAX_NESTED_LINES: usize = 20;

/// One line for each condition. Of the nested ones, those that are not true come first.
pub fn conditions(object: &Value) -> Vec<String> {
    let mut nested = Vec::new();
    for (name, field) in object["status"].as_object().into_iter().flatten().filter(|(name, _)| *name != "conditions") {
        find_nested(field, name, &mut nested);
    }
    nested.sort_by_key(|(_, condition)| condition["status"] == "True");
    let own = items(&object["status"]["conditions"]).iter().map(|condition| line(condition, ""));
    let shown = nested.iter().take(MAX_NESTED_LINES).map(|(part, condition)| line(condition, &format!(" of {part}")));
    let more = (nested.len() > MAX_NESTED_LINES).then(|| format!("  and {} more", nested.len() - MAX_NESTED_LINES));
    own.chain(shown).chain(more).collect()
}

/// Adds each condition under `value`, with the name of the part that it is about.
fn find_nested<'a>(value: &'a Value, path: &str, found: &mut Vec<(String, &'a Value)>) {
    for (index, item) in items(value).iter().enumerate() {
        find_nested(item, &format!("{path}[{index}]"), found);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        if name == "conditions" {
            let part = name_of_part(value).unwrap_or_else(|| path.into());
            found.extend(items(field).iter().map(|condition| (part.clone(), condition)));
        } else {
            find_nested(field, &format!("{path}.{name}"), found);
        }
    }
}

/// A part names its object in its own fields, or in a reference such as a ManifestWork's `resourceMeta`.
fn name_of_part(part: &Value) -> Option<String> {
    let mut candidates = std::iter::once(part).chain(part.as_object()?.values());
    let reference = candidates.find(|candidate| candidate["name"].is_string())?;
    let name = key(&serde_json::json!({"metadata": reference}));
    Some(format!("{} {}", text(&reference["kind"]), name.trim_start_matches('/')).trim_start().into())
}

fn line(condition: &Value, of_part: &str) -> String {
    let mut line = match text(&condition["type"]) {
        // Some kinds use their conditions as a history of phases.
        "" => format!("  condition {}", text(&condition["phase"])).trim_end().to_owned() + of_part,
        name => format!("  condition {name}{of_part} is {}", text(&condition["status"])),
    };
    for detail in [text(&condition["reason"]), text(&condition["message"])] {
        if !detail.is_empty() {
            line += &format!(": {detail}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_condition_without_a_type_shows_its_other_fields() {
        let all =
            json!([{"type": "Ready", "status": "True"}, {"phase": "Pending", "reason": "New"}, {"message": "Hi"}]);
        let lines = conditions(&json!({"status": {"conditions": all}}));
        assert_eq!(lines, ["  condition Ready is True", "  condition Pending: New", "  condition: Hi"]);
    }

    #[test]
    fn a_nested_condition_names_its_part() {
        let applied = |status: &str, message: &str| json!([{"type": "Applied", "status": status, "message": message}]);
        let meta = json!({"kind": "ConfigMap", "namespace": "gone", "name": "b"});
        let manifests =
            json!([{"conditions": applied("True", "")}, {"resourceMeta": meta, "conditions": applied("False", "404")}]);
        assert_eq!(
            conditions(&json!({"status": {"resourceStatus": {"manifests": manifests}}})),
            [
                "  condition Applied of ConfigMap gone/b is False: 404",
                "  condition Applied of resourceStatus.manifests[0] is True"
            ]
        );
    }
}
