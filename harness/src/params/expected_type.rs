//! Where text is wanted. There a number becomes the text that was typed, and elsewhere it stays a number.

use serde_json::{Map, Value};

use crate::json::as_text;

/// The keys of verbs and checks that hold text, or a list or a map of it.
const TEXT_KEYS: &str = "as chart client cluster command component configMap dirs env file from hub kubernetes lift matches \
                         name namespace refused release repo revision seen selector serviceAccount since version";

/// What a place in a step takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExpectedType {
    /// The keys of a verb or a check, which decide for what is under them.
    Step,
    /// Text, at any depth.
    Text,
    /// Values of any type.
    Typed,
    /// The same, but a number such as `1.10` as text.
    Written,
    /// StackPart of a Kubernetes object. Only a param becomes text: a manifest that kubectl refuses stays wrong.
    Object(FieldHint),
    /// StackPart of a chart's values. No type is known here, so a number becomes text only to save its spelling.
    Chart(FieldHint),
}

/// What the name of a field says about it. No cluster, and so no schema, is at hand when a file is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldHint {
    Other,
    /// Text, or a list of it.
    Text,
    TextMap,
    /// Text, unless it is a switch such as `shareProcessNamespace`.
    Name,
    /// A list of `name` and `value`.
    Env,
    /// A spec whose `selector` is a map of labels.
    SelectingSpec,
    /// It may be a number, but then not one that is spelled like `4.10`.
    Version,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueOrigin {
    Param,
    Literal,
}

impl ExpectedType {
    pub const OBJECT: Self = Self::Object(FieldHint::Other);

    /// What is wanted under `key` of `parent`. The elements of a list want what the list does.
    pub fn under(self, parent: &Map<String, Value>, key: &str) -> Self {
        match self {
            Self::Step => match key {
                "manifest" | "object" | "absent" | "every" => Self::OBJECT,
                "values" => Self::Chart(FieldHint::Other),
                "with" => Self::Typed,
                _ if TEXT_KEYS.split(' ').any(|text_key| text_key == key) => Self::Text,
                _ => Self::Step,
            },
            Self::Object(field) => Self::Object(field.under(parent, key)),
            Self::Chart(field) => Self::Chart(field.under(parent, key)),
            Self::Text | Self::Typed | Self::Written => self,
        }
    }

    /// `value` in the form that this place takes. `written` is the same with its spellings.
    pub fn shape(self, value: &Value, written: &Value, origin: ValueOrigin) -> Value {
        match value {
            Value::Null | Value::String(_) => value.clone(),
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, item)| self.shape(item, &written[index], origin)).collect()
            }
            Value::Object(fields) => {
                let mut shaped = Map::new();
                for (key, field) in fields {
                    shaped.insert(key.clone(), self.under(fields, key).shape(field, &written[key], origin));
                }
                shaped.into()
            }
            Value::Bool(_) if self == Self::Object(FieldHint::Name) => value.clone(),
            Value::Bool(_) | Value::Number(_) => match (self, origin) {
                (Self::Text, _) | (Self::Object(FieldHint::Text | FieldHint::Name), ValueOrigin::Param) => {
                    as_text(written).into()
                }
                (Self::Written | Self::Chart(FieldHint::Text | FieldHint::Name | FieldHint::Version), _)
                | (Self::Object(FieldHint::Version), ValueOrigin::Param) => written.clone(),
                _ => value.clone(),
            },
        }
    }
}

impl FieldHint {
    fn under(self, parent: &Map<String, Value>, key: &str) -> Self {
        let kind = parent.get("kind").and_then(Value::as_str).unwrap_or_default();
        let ends_with = |ends: &[&str]| ends.iter().any(|end| key.ends_with(end));
        match (self, key) {
            (Self::TextMap, _) | (Self::Env, "value") => Self::Text,
            (Self::SelectingSpec, "selector") | (_, "labels" | "annotations" | "nodeSelector") => Self::TextMap,
            (_, "name" | "namespace" | "image" | "command" | "args") => Self::Text,
            (_, "value" | "values") if parent.contains_key("key") && is_selection(parent) => Self::Text,
            (_, "data" | "stringData") if ["ConfigMap", "Secret"].contains(&kind) => Self::TextMap,
            (_, "spec") if ["Service", "ReplicationController"].contains(&kind) => Self::SelectingSpec,
            (_, "env" | "httpHeaders" | "sysctls") => Self::Env,
            // Charts often take the environment as a map.
            (Self::Env, _) => Self::Version,
            _ if ends_with(&["Labels", "Annotations"]) => Self::TextMap,
            _ if ends_with(&["Name", "Namespace"]) => Self::Name,
            _ if ends_with(&["version", "Version", "tag", "Tag", "channel"]) => Self::Version,
            _ => Self::Other,
        }
    }
}

/// A selector's expression, a toleration or a taint.
fn is_selection(fields: &Map<String, Value>) -> bool {
    let operator = fields.get("operator").and_then(Value::as_str);
    fields.contains_key("effect") || matches!(operator, Some("In" | "NotIn" | "Gt" | "Lt" | "Equal"))
}
