//! Resolves `{fromBeside: POINTER}`, a reference to a string or a number in the scenario that the file's `beside` names.
//!
//! A search writes these references in place of secrets, so that a finding is safe to share and can still be run.

use std::path::Path;

use serde_json::Value;

use super::Located;
use crate::error::Result;

pub const FROM_BESIDE: &str = "fromBeside";

/// Returns `source` with each reference replaced by its value in the file `original`.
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
        let target = original.at_pointer(pointer);
        if !matches!(target.value(), Value::String(_) | Value::Number(_)) {
            let file = original.file().display();
            return Err(
                reference.error(format!("{file} has no text at `{pointer}`; if it has moved, update this pointer"))
            );
        }
        replacements.push((reference, target));
    }
    Ok(source.with_replacements(replacements))
}

fn find_references(source: &Located, found: &mut Vec<Located>) {
    if source.keys() == [FROM_BESIDE] {
        return found.push(source.clone());
    }
    source.parts().iter().for_each(|part| find_references(part, found));
}
