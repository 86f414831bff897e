//! Enforces `allowed`, which lists the values that a param may take. Without it, a typo in a value would make every
//! `when` false, and the run would pass.

use indexmap::IndexMap;
use serde_json::Value;

use super::Located;
use super::spelling::Spelled;
use crate::error::{Result, UnknownName};

/// The allowed values by param name. A param that is not listed may have any value.
pub type Allowed = IndexMap<String, Vec<Value>>;

#[derive(Debug, thiserror::Error)]
pub enum DisallowedValue {
    #[error("`{param}` allows `{value}` only with a different type; put both values in quotes, or neither")]
    WrongType { param: String, value: String },
    #[error(transparent)]
    NotListed(UnknownName),
}

/// Validates the `allowed` of `owner` against its `params`. `owner` is a scenario, a stack or a stack's procedure.
pub fn check_declaration(owner: &Located) -> Result<()> {
    let params = owner.at("params");
    for name in owner.at("allowed").keys() {
        let list = owner.at("allowed").at(&name);
        if params.value().get(&name).is_none() {
            return Err(list.error(format!("`allowed`: {}", UnknownName::new("param", &name, params.keys()))));
        }
        if list.elements().is_empty() {
            return Err(list.error(format!("`allowed` lists no value for `{name}`; list some, or remove the key")));
        }
        // A null default means that the value is given later.
        let default = params.at(&name);
        if !default.value().is_null() {
            check_value(owner, &name, &default.spelled()).map_err(|cause| default.error(cause))?;
        }
    }
    Ok(())
}

/// Fails unless `owner` allows `value` for its param `name`. The spelling matters: 4.1 is not 4.10.
pub fn check_value(owner: &Located, name: &str, value: &Spelled) -> Result<(), DisallowedValue> {
    let choices: Vec<Spelled> = owner.at("allowed").at(name).elements().iter().map(Located::spelled).collect();
    if choices.is_empty() || choices.contains(value) {
        return Ok(());
    }
    let text = value.text();
    let texts: Vec<String> = choices.iter().map(Spelled::text).collect();
    if texts.contains(&text) {
        return Err(DisallowedValue::WrongType { param: name.into(), value: text });
    }
    Err(DisallowedValue::NotListed(UnknownName::new(&format!("`{name}` value"), &text, texts)))
}
