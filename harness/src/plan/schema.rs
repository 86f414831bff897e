//! Generates the JSON Schema of scenario files from the types that decode them.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::blocks::BLOCKS;
use crate::actions::ACTIONS;
use crate::spec::{ScenarioFile, WrittenStep};

pub fn schema() -> Value {
    let mut generator = SchemaSettings::draft07().with_transform(RecursiveTransform(allow_param)).into_generator();
    generator.subschema_for::<WrittenStep>();
    let step = step(&mut generator);
    generator.definitions_mut().insert(WrittenStep::schema_name().into(), step);
    generator.into_root_schema_for::<ScenarioFile>().to_value()
}

/// The schema of a step: exactly one verb, and optionally `name` and `when`.
fn step(generator: &mut SchemaGenerator) -> Value {
    let mut properties = Map::new();
    let mut one_verb = Vec::new();
    let actions = ACTIONS.iter().map(|verb| (verb.name, verb.about, verb.schema));
    for (name, about, schema) in actions.chain(BLOCKS.iter().map(|verb| (verb.name, verb.about, verb.schema))) {
        properties.insert(name.into(), json!({"description": about, "allOf": [schema(generator)]}));
        one_verb.push(json!({"required": [name]}));
    }
    properties.insert(
        "name".into(),
        json!({"type": "string", "description": "The step's name, which has to be unique in the scenario."}),
    );
    properties.insert("when".into(), json!({"type": "string", "description": "A CEL condition on `params`. The step runs only if it is true. A check cannot have one."}));
    json!({"type": "object", "properties": properties, "additionalProperties": false, "oneOf": one_verb})
}

/// Also allows `${name}` wherever the schema expects an integer, a boolean or an enum value.
fn allow_param(schema: &mut Schema) {
    let is_scalar = |name: &Value| name == "integer" || name == "boolean";
    let takes_scalar = match schema.get("type") {
        Some(Value::Array(names)) => names.iter().any(is_scalar),
        Some(name) => is_scalar(name),
        None => false,
    };
    // The recursive transform also visits the schemas that it has created.
    let is_done = schema.get("x-literal").is_some();
    if is_done || !takes_scalar && schema.get("enum").is_none() {
        return;
    }
    let mut literal = schema.clone();
    let description = literal.remove("description");
    literal.insert("x-literal".into(), true.into());
    *schema = json_schema!({"anyOf": [literal, {"type": "string", "pattern": r"^\$\{.+\}$"}]});
    if let Some(description) = description {
        schema.insert("description".into(), description);
    }
}
