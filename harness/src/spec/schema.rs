//! The JSON Schema of scenario files, derived from the types that read them.

use std::borrow::Cow;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::Action;
use super::file::ScenarioFile;

/// A step as it is written: a verb, beside `name` and `when`.
pub struct WrittenStep;

impl JsonSchema for WrittenStep {
    fn schema_name() -> Cow<'static, str> {
        "Step".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut properties = Map::new();
        for verb in Action::json_schema(generator).get("oneOf").and_then(Value::as_array).into_iter().flatten() {
            for (name, body) in verb["properties"].as_object().into_iter().flatten() {
                properties.insert(name.clone(), json!({"description": verb["description"], "allOf": [body]}));
            }
        }
        let one_verb: Vec<Value> = properties.keys().map(|verb| json!({"required": [verb]})).collect();
        properties.insert("name".into(), json!({"type": "string", "description": "Unique in the scenario."}));
        properties
            .insert("when".into(), json!({"type": "string", "description": "CEL over `params`. On actions only."}));
        json_schema!({"type": "object", "properties": properties, "additionalProperties": false, "oneOf": one_verb})
    }
}

pub fn verbs() -> &'static [String] {
    // serde tells the names of an enum's variants only in this error.
    static VERBS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let error =
            serde_json::from_value::<Action>("?".into()).err().map(|error| error.to_string()).unwrap_or_default();
        error.split('`').skip(3).step_by(2).map(Into::into).collect()
    });
    &VERBS
}

pub fn schema() -> Value {
    // A value that is only `${x}` may stand for a number, a boolean or a word.
    let allow_params = RecursiveTransform(|schema: &mut Schema| {
        let typed = |name: &Value| name == "integer" || name == "boolean";
        let scalar = schema
            .get("type")
            .is_some_and(|kind| typed(kind) || kind.as_array().is_some_and(|all| all.iter().any(typed)));
        if (scalar || schema.get("enum").is_some()) && schema.get("x-literal").is_none() {
            let mut literal = schema.clone();
            let description = literal.remove("description");
            literal.insert("x-literal".into(), true.into());
            *schema = json_schema!({"anyOf": [literal, {"type": "string", "pattern": r"^\$\{.+\}$"}]});
            schema.ensure_object().extend(description.map(|text| ("description".into(), text)));
        }
    });
    SchemaSettings::draft07()
        .with_transform(allow_params)
        .into_generator()
        .into_root_schema_for::<ScenarioFile>()
        .to_value()
}
