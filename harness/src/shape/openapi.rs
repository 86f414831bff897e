//! Reads a kind's shape from the API server's OpenAPI v3 document, or from its CustomResourceDefinition.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::{Value, json};

use super::{FieldShape, NumberRules, RecordShape, Schema, Shape, TextFormat, TextRules};

/// OpenAPI does not say whether an omitted number or boolean means zero, or means "not set" as it does for `runAsUser`.
/// Only the description of the field says so.
static MENTIONS_UNSET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)default|unset|unspecified|not (specified|set|present)|only set|\b(nil|null)\b")
        .expect("the pattern is valid")
});
static DEFAULTS_TO_ZERO: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)default(s| value)?( to| is|:) "?(0|zero|false)("|\.?\s|\.?$|,)"#).expect("the pattern is valid")
});
/// Built-in booleans that are omitted when they are false, and whose description does not say so.
const FALSE_WHEN_OMITTED: [&str; 4] = ["paused", "unschedulable", "readOnly", "publishNotReadyAddresses"];

impl Schema {
    /// The fallback for a kind whose schema is unavailable. It declares only `apiVersion`, `kind` and `metadata`.
    pub fn unknown() -> Self {
        static ROOT: LazyLock<Arc<Shape>> = LazyLock::new(|| {
            Schema::from_crd(&json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})).root
        });
        Self { root: ROOT.clone(), custom: false }
    }

    /// Converts the `openAPIV3Schema` of a CRD.
    pub fn from_crd(schema: &Value) -> Self {
        let mut schema = schema.clone();
        if !schema.is_object() {
            return Self { custom: true, ..Self::unknown() };
        }
        schema["x-kubernetes-embedded-resource"] = true.into();
        let root = SchemaConverter { components: &Value::Null, resolved: HashMap::new(), custom: true }.shape(&schema);
        Self { root, custom: true }
    }

    /// Finds a kind in the OpenAPI document of its group and version. Returns `None` if the document lacks the kind.
    pub fn from_openapi(document: &Value, api_version: &str, kind: &str, custom: bool) -> Option<Self> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let wanted = json!({"group": group, "version": version, "kind": kind});
        let components = &document["components"]["schemas"];
        let describes_kind = |schema: &&Value| {
            schema["x-kubernetes-group-version-kind"].as_array().is_some_and(|all| all.contains(&wanted))
        };
        let schema = components.as_object()?.values().find(describes_kind)?;
        Some(Self { root: SchemaConverter { components, resolved: HashMap::new(), custom }.shape(schema), custom })
    }
}

struct SchemaConverter<'a> {
    /// The schemas that a `$ref` can point to.
    components: &'a Value,
    /// The shapes of the references that have been resolved so far.
    resolved: HashMap<String, Arc<Shape>>,
    custom: bool,
}

impl SchemaConverter<'_> {
    fn shape(&mut self, schema: &Value) -> Arc<Shape> {
        if let Some(reference) = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str()) {
            return self.reference(reference.trim_start_matches("#/components/schemas/"));
        }
        if schema["x-kubernetes-int-or-string"] == true || schema["format"] == "int-or-string" {
            // In a CRD, only the pattern distinguishes a quantity from any other int-or-string.
            let is_quantity = schema["pattern"].as_str().is_some_and(|pattern| pattern.contains("[KMGTPE]i"));
            return Arc::new(if is_quantity { Shape::Quantity } else { Shape::NumberOrText });
        }
        Arc::new(match schema["type"].as_str() {
            Some("boolean") => Shape::Boolean,
            Some(name @ ("integer" | "number")) => Shape::Number(NumberRules {
                is_integer: name == "integer",
                min: schema["minimum"].as_f64(),
                max: schema["maximum"].as_f64(),
            }),
            Some("string") => Shape::Text(text_rules(schema)),
            Some("array") => Shape::List(self.shape(&schema["items"])),
            Some("object") if schema["additionalProperties"].is_object() => {
                Shape::Map(self.shape(&schema["additionalProperties"]))
            }
            Some("object") => Shape::Record(self.record(schema)),
            _ => Shape::Any,
        })
    }

    fn reference(&mut self, name: &str) -> Arc<Shape> {
        if name.ends_with(".resource.Quantity") {
            return Arc::new(Shape::Quantity);
        }
        if let Some(shape) = self.resolved.get(name) {
            return shape.clone();
        }
        // This placeholder ends the recursion: where a type contains itself, the inner value has the shape `Any`.
        self.resolved.insert(name.into(), Arc::default());
        let mut schema = self.components[name].clone();
        if name.starts_with("io.k8s.") && name.ends_with("Condition") && schema["properties"]["status"].is_object() {
            schema["properties"]["status"]["enum"] = json!(["True", "False", "Unknown"]);
        }
        let shape = self.shape(&schema);
        self.resolved.insert(name.into(), shape.clone());
        shape
    }

    fn record(&mut self, schema: &Value) -> RecordShape {
        let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
        // A built-in type without properties is raw JSON. In a CRD, it is an object whose fields are all pruned.
        let preserves_unknown_fields = schema["x-kubernetes-preserve-unknown-fields"] == true
            || schema["additionalProperties"] == true
            || (properties.is_empty() && !self.custom);
        if schema["x-kubernetes-embedded-resource"] == true {
            properties.insert("apiVersion".into(), json!({"type": "string"}));
            properties.insert("kind".into(), json!({"type": "string"}));
            properties.insert("metadata".into(), metadata());
        }
        let required = schema["required"].as_array().cloned().unwrap_or_default();
        let mut record =
            RecordShape { preserves_unknown_fields, has_required_fields: !required.is_empty(), ..Default::default() };
        for (name, property) in properties {
            let shape = self.shape(&property);
            let is_required = required.contains(&name.as_str().into());
            let omitted = if is_required { None } else { self.omitted(&name, &property, &shape) };
            record.fields.insert(name, FieldShape { shape, omitted });
        }
        record
    }

    /// The value that an optional field implies when it is omitted. See [`FieldShape::omitted`].
    fn omitted(&self, name: &str, property: &Value, shape: &Shape) -> Option<Value> {
        let description = property["description"].as_str().unwrap_or_default();
        let said_to_be_zero = DEFAULTS_TO_ZERO.is_match(description);
        let zero = match shape {
            Shape::Boolean if said_to_be_zero || property["default"] == false => json!(false),
            Shape::Boolean if !self.custom && FALSE_WHEN_OMITTED.contains(&name) => json!(false),
            Shape::Number(_) if said_to_be_zero || !MENTIONS_UNSET.is_match(description) => json!(0),
            Shape::Text(rules) if rules.format != TextFormat::Time => json!(""),
            Shape::List(_) => json!([]),
            Shape::Map(_) => json!({}),
            Shape::Record(record) if !record.has_required_fields => return Some(json!({})),
            _ => return None,
        };
        let has_other_default = !property["default"].is_null() && property["default"] != zero;
        if has_other_default { None } else { Some(zero) }
    }
}

fn text_rules(schema: &Value) -> TextRules {
    let choices = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect();
    let format = match schema["format"].as_str() {
        Some("byte") => TextFormat::Base64,
        Some("date-time") => TextFormat::Time,
        _ => TextFormat::Plain,
    };
    TextRules { choices, pattern: schema["pattern"].as_str().map(Into::into), format }
}

/// The schema of `metadata`, which a CRD does not include.
fn metadata() -> Value {
    let text = json!({"type": "string"});
    let time = json!({"type": "string", "format": "date-time"});
    let texts = json!({"type": "object", "additionalProperties": text});
    let owner = json!({"type": "object", "required": ["uid"], "properties": {
        "apiVersion": text, "kind": text, "name": text, "uid": text,
        "controller": {"type": "boolean"}, "blockOwnerDeletion": {"type": "boolean", "default": false},
    }});
    json!({"type": "object", "properties": {
        "name": text, "generateName": text, "namespace": text, "uid": text, "resourceVersion": text, "selfLink": text,
        "labels": texts, "annotations": texts,
        "creationTimestamp": time, "deletionTimestamp": time,
        "generation": {"type": "integer"},
        "deletionGracePeriodSeconds": {"type": "integer", "description": "Unset until it is deleted."},
        "finalizers": {"type": "array", "items": text},
        "ownerReferences": {"type": "array", "items": owner},
        "managedFields": {"type": "array"},
    }})
}
