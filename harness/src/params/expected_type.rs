//! Decides which fields take a string. In those fields a number becomes the text that was typed, such as `1.10`.
//! Everywhere else it stays a number.

use serde_json::{Map, Value};

use crate::json::as_text;
use crate::spec::is_object_form;

/// The keys of verbs and checks whose value is a string, or a list or map of strings.
const TEXT_KEYS: &str = "as body branch chart client cluster command component condition configMap container dir dirs env \
                         file from headers hosts hub images kubernetes kustomization labels lift matches message name \
                         namespace node refused release remove replace repo repository revision secret seen selector \
                         service serviceAccount since tag url version";

/// The type of value that a field of a step expects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExpectedType {
    /// The body of a verb or a check. Each key decides the type of its own value.
    Step,
    /// Strings, at any depth.
    Text,
    /// Values of any type.
    Typed,
    /// Values of any type, except that a number with an unusual spelling, such as `1.10`, becomes a string.
    Written,
    /// Part of a Kubernetes object. Only params are converted to strings, so a manifest that kubectl rejects is
    /// rejected here too.
    Object(FieldHint),
    /// Part of a chart's values. Their types are unknown, so a number becomes a string only to keep its spelling.
    Chart(FieldHint),
}

/// The type that a field's name suggests. Files are read before any cluster exists, so no OpenAPI schema is available.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldHint {
    Other,
    /// A string, or a list of strings.
    Text,
    TextMap,
    /// A string, unless the value is a boolean, as in `shareProcessNamespace`.
    Name,
    /// A list of `name` and `value`.
    Env,
    /// A spec whose `selector` is a map of labels.
    SelectingSpec,
    /// A number or a string. A number whose spelling would be lost, such as `4.10`, becomes a string.
    Version,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueOrigin {
    Param,
    Literal,
}

impl ExpectedType {
    pub const OBJECT: Self = Self::Object(FieldHint::Other);

    /// The type expected under `key` of `parent`. The elements of a list have the type of the list.
    pub fn under(self, parent: &Map<String, Value>, key: &str) -> Self {
        match self {
            Self::Step => match key {
                "manifest" | "object" | "patches" | "files" => Self::OBJECT,
                _ if is_object_form(key) => Self::OBJECT,
                "values" => Self::Chart(FieldHint::Other),
                "with" | "operations" => Self::Typed,
                _ if TEXT_KEYS.split(' ').any(|text_key| text_key == key) => Self::Text,
                _ => Self::Step,
            },
            Self::Object(field) => Self::Object(field.under(parent, key)),
            Self::Chart(field) => Self::Chart(field.under(parent, key)),
            Self::Text | Self::Typed | Self::Written => self,
        }
    }

    /// Converts `value` to this type. `written` is the same value with its numbers as they were typed.
    pub fn convert(self, value: &Value, written: &Value, origin: ValueOrigin) -> Value {
        match value {
            Value::Null | Value::String(_) => value.clone(),
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, item)| self.convert(item, &written[index], origin)).collect()
            }
            Value::Object(fields) => {
                let mut converted = Map::new();
                for (key, field) in fields {
                    converted.insert(key.clone(), self.under(fields, key).convert(field, &written[key], origin));
                }
                converted.into()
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
            (_, "value" | "values") if parent.contains_key("key") && is_key_value_matcher(parent) => Self::Text,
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

/// Whether `fields` are a label selector's expression, a toleration or a taint.
fn is_key_value_matcher(fields: &Map<String, Value>) -> bool {
    let operator = fields.get("operator").and_then(Value::as_str);
    fields.contains_key("effect") || matches!(operator, Some("In" | "NotIn" | "Gt" | "Lt" | "Equal"))
}
