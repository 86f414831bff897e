//! `{fromBeside: POINTER}`: a value that a file takes from the scenario that its `beside` names.
//!
//! A search writes these in place of secret values, so that a finding can be shared and still runs.

use std::path::Path;

use serde_json::Value;

use super::Located;
use crate::error::Result;

pub const FROM_BESIDE: &str = "fromBeside";

/// `source`, with the values that it takes from the file `original`.
pub fn resolve(source: Located, original: &Path) -> Result<Located> {
    let mut references = Vec::new();
    find_references(&source, &mut references);
    if references.is_empty() {
        return Ok(source);
    }
    let original = Located::read_one(original)?;
    let mut replacements = Vec::new();
    for reference in references {
        let pointer = reference.value()[FROM_BESIDE].as_str().unwrap_or_default();
        let Some(value @ Value::String(_)) = original.value().pointer(pointer) else {
            let file = original.file().display();
            return Err(reference
                .error(format!("{file} has no text at `{pointer}`; if it has moved, write its new place here")));
        };
        replacements.push((reference.pointer().to_owned(), value.clone()));
    }
    Ok(source.with_replacements(replacements))
}

fn find_references(source: &Located, found: &mut Vec<Located>) {
    if source.keys() == [FROM_BESIDE] {
        return found.push(source.clone());
    }
    source.parts().iter().for_each(|part| find_references(part, found));
}
