//! Defines an entry in a list of verbs: its name, its schema, and how to decode its body.

use std::collections::HashMap;

use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::Result;
use crate::params::Expander;
use crate::spec::Located;

/// `Body` is the trait object that the verb's body is decoded into.
pub struct Verb<Body: ?Sized> {
    pub name: &'static str,
    /// Its description in the JSON Schema.
    pub about: &'static str,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub expand: fn(&Located, &mut Expander) -> Result<Value>,
    pub decode: fn(&Located, Value) -> Result<Box<Body>>,
}

impl<Body: ?Sized> Verb<Body> {
    /// Returns the body of `step`, and the expanded `{verb: body}` that it was decoded from.
    pub fn read(&self, step: &Located, expander: &mut Expander) -> Result<(Box<Body>, Value)> {
        let expanded = json!({self.name: (self.expand)(&step.at(self.name), expander)?});
        Ok(((self.decode)(step, expanded.clone())?, expanded))
    }
}

/// Decodes `{verb: body}` and not just the body, so that an error about the body as a whole names the verb.
pub fn decode<T: DeserializeOwned>(step: &Located, expanded: Value) -> Result<T> {
    let by_verb: HashMap<String, T> = step.decode(expanded)?;
    by_verb.into_values().next().ok_or_else(|| step.error("this step has no verb"))
}
