//! Implements `patches`, which changes or leaves out objects before they are applied.

use serde_json::{Map, Value};

use crate::error::Result;
use crate::json::child_pointer;
use crate::spec::{Located, PartialObject};

/// As in kustomize, `$patch: delete` leaves the object out.
const DIRECTIVE: &str = "$patch";
const SELECTORS: [&str; 4] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"];

/// Merges `patch` into each object of its kind, or only into those with its name and namespace if it has them.
pub fn merge_into(objects: &mut Vec<PartialObject>, patch: &Map<String, Value>, source: &Located) -> Result<()> {
    let mut patch = Value::from(patch.clone());
    if !patch["kind"].is_string() {
        return Err(source.error("a patch needs the `kind` of the objects that it changes"));
    }
    let wanted = SELECTORS.map(|path| (path, patch.pointer(path).cloned()));
    let is_selected = |object: &PartialObject| {
        wanted.iter().all(|(path, wanted)| wanted.is_none() || object.0.pointer(path) == wanted.as_ref())
    };
    if !objects.iter().any(is_selected) {
        return Err(source.error("this patch selects none of the step's objects; check its `kind` and its name"));
    }
    let directive = patch.as_object_mut().and_then(|fields| fields.remove(DIRECTIVE));
    let changes = leaves(&patch, String::new());
    let mut changes = changes.iter().filter(|(path, _)| !SELECTORS.contains(&path.as_str()));
    if let Some(directive) = directive {
        // Any other key was meant to select fewer objects.
        if directive != "delete" || changes.next().is_some() {
            let keys = "`apiVersion`, `kind`, `metadata.name` and `metadata.namespace`";
            return Err(source.error(format!("`{DIRECTIVE}` can only be `delete`, and goes only with {keys}")));
        }
        objects.retain(|object| !is_selected(object));
        return Ok(());
    }
    let exists = |path: &str| objects.iter().any(|object| is_selected(object) && object.0.pointer(path).is_some());
    if let Some((path, _)) = changes.find(|(path, value)| value.is_null() && !exists(path)) {
        return Err(source.error(format!("this patch removes {path}, which none of its objects has")));
    }
    for object in objects.iter_mut().filter(|object| is_selected(object)) {
        json_patch::merge(&mut object.0, &patch);
    }
    Ok(())
}

/// Each value in `patch` that is not a map, with its JSON pointer.
fn leaves(patch: &Value, path: String) -> Vec<(String, &Value)> {
    let Value::Object(fields) = patch else { return vec![(path, patch)] };
    fields.iter().flat_map(|(key, field)| leaves(field, child_pointer(&path, key))).collect()
}
