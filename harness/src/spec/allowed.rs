//! `allowed`: the values that a param may take. A misspelt one would turn every `when` off, and pass.

use indexmap::IndexMap;
use serde_json::Value;

use super::Located;
use super::spelling::Spelled;
use crate::error::{Result, unknown};

/// Param name to its values. A param that is not here takes any value.
pub type Allowed = IndexMap<String, Vec<Value>>;

/// Checks the `allowed` of `owner`, which is a scenario, a stack or a definition, against the `params` beside it.
pub fn check_declaration(owner: &Located) -> Result<()> {
    let params = owner.at("params");
    for name in owner.at("allowed").keys() {
        let list = owner.at("allowed").at(&name);
        if params.value().get(&name).is_none() {
            return Err(list.error(format!("`allowed`: {}", unknown("param", &name, params.keys()))));
        }
        if list.elements().is_empty() {
            return Err(list.error(format!("`allowed` lists no value for `{name}`; list some, or remove the key")));
        }
        // A null default stands for a value that is given later.
        let default = params.at(&name);
        if !default.value().is_null() {
            check_value(owner, &name, &default.spelled()).map_err(|cause| default.error(cause))?;
        }
    }
    Ok(())
}

/// Whether `owner` lets its param `name` have `value`. The spelling counts: 4.1 is not 4.10.
pub fn check_value(owner: &Located, name: &str, value: &Spelled) -> Result<(), String> {
    let choices: Vec<Spelled> = owner.at("allowed").at(name).elements().iter().map(Located::spelled).collect();
    if choices.is_empty() || choices.contains(value) {
        return Ok(());
    }
    let text = value.text();
    let texts: Vec<String> = choices.iter().map(Spelled::text).collect();
    if texts.contains(&text) {
        return Err(format!("`{name}` allows `{text}` only as another type; put both in quotes, or neither"));
    }
    Err(unknown(&format!("`{name}` value"), &text, texts))
}
