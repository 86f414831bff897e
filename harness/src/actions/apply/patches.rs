//! Implements `patches`, which changes or leaves out objects before they are applied.

use serde_json::{Map, Value};

use crate::error::Result;
use crate::spec::{Located, PartialObject};

/// As in kustomize, `$patch: delete` leaves the object out.
const DIRECTIVE: &str = "$patch";

/// Merges `patch` into each object of its kind, or only into those with its name and namespace if it has them.
pub fn merge_into(objects: &mut Vec<PartialObject>, patch: &Map<String, Value>, source: &Located) -> Result<()> {
    let mut patch = Value::from(patch.clone());
    if !patch["kind"].is_string() {
        return Err(source.error("a patch needs the `kind` of the objects that it changes"));
    }
    let wanted = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"]
        .map(|path| (path, patch.pointer(path).cloned()));
    let is_selected = |object: &PartialObject| {
        wanted.iter().all(|(path, wanted)| wanted.is_none() || object.0.pointer(path) == wanted.as_ref())
    };
    if !objects.iter().any(is_selected) {
        return Err(source.error("this patch selects none of the step's objects; check its `kind` and its name"));
    }
    match patch.as_object_mut().and_then(|fields| fields.remove(DIRECTIVE)) {
        Some(directive) if directive == "delete" => objects.retain(|object| !is_selected(object)),
        Some(_) => return Err(source.at(DIRECTIVE).error(format!("`{DIRECTIVE}` can only be `delete`"))),
        None => objects
            .iter_mut()
            .filter(|object| is_selected(object))
            .for_each(|object| json_patch::merge(&mut object.0, &patch)),
    }
    Ok(())
}
