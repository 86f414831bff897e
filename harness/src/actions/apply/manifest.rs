//! Reads and validates the objects of an `apply`. It accepts the same manifests as `kubectl apply`.

use serde_json::Value;

use crate::error::{Error, Result, UnknownName};
use crate::params::{Expander, ExpectedType};
use crate::spec::{Located, METADATA_KEYS, PartialObject};

/// The error suggests `expand: false`, because a `${...}` in a third-party manifest is often meant for a shell or a
/// template.
pub fn expand(source: &Located, expander: &mut Expander) -> Result<Value> {
    let expanded = expander.expand_as(source, ExpectedType::OBJECT);
    expanded.map_err(|error| Error::input(format!("{error}; to apply this as it is, give the step `expand: false`")))
}

pub struct ManifestObjects<'a> {
    /// The namespace for objects that have none.
    namespace: Option<&'a str>,
    pub objects: Vec<PartialObject>,
}

impl<'a> ManifestObjects<'a> {
    pub fn new(namespace: Option<&'a str>) -> Self {
        Self { namespace, objects: Vec::new() }
    }

    /// Adds an object, or the items of a list.
    pub fn add(&mut self, mut object: Value, source: &Located) -> Result<()> {
        if !object.is_object() {
            return Err(source.error("a manifest is a map with `apiVersion`, `kind` and `metadata`"));
        }
        let item_kind = object["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
        // The kind of a custom resource may end in `List` too, as in AllowList.
        if let Some(item_kind) = item_kind.filter(|kind| kind.is_empty() || object.get("items").is_some()) {
            return self.add_items(object, &item_kind, source);
        }
        drop_empty_metadata(&mut object);
        check_common_fields(&object, source)?;
        let mut object = PartialObject(object);
        if let Some(namespace) = self.namespace {
            if object.namespace().is_some_and(|own| own != namespace) {
                let cause = format!("{object} is not in the step's namespace, {namespace}; remove one of the two");
                return Err(source.at("metadata").at("namespace").error(cause));
            }
            object.0["metadata"]["namespace"] = namespace.into();
        }
        self.objects.push(object);
        Ok(())
    }

    fn add_items(&mut self, mut list: Value, item_kind: &str, source: &Located) -> Result<()> {
        let items: Option<Vec<Value>> = source.at("items").decode(list["items"].take())?;
        for (index, mut item) in items.into_iter().flatten().enumerate() {
            // The API server leaves these out of the items of a list such as ConfigMapList.
            if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                item["kind"] = item_kind.into();
                item["apiVersion"] = list["apiVersion"].clone();
            }
            self.add(item, &source.at("items").at(index))?;
        }
        Ok(())
    }
}

/// Templates and generators leave keys such as `namespace:` without a value.
fn drop_empty_metadata(object: &mut Value) {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|_, value| !value.is_null() && value != "");
    }
}

/// Checks only the fields that every kind has. The API server validates the rest.
fn check_common_fields(object: &Value, source: &Located) -> Result<()> {
    for key in ["apiVersion", "kind"] {
        if object[key].as_str().is_none_or(str::is_empty) {
            return Err(source.error(format!("an object needs `{key}`")));
        }
    }
    let (metadata, place) = (&object["metadata"], source.at("metadata"));
    for (key, value) in metadata.as_object().into_iter().flatten() {
        match key.as_str() {
            "name" | "generateName" | "namespace" => check_text(key, value, &place)?,
            "labels" | "annotations" => {
                let entries = value.as_object().ok_or_else(|| place.at(key).error(format!("`{key}` must be a map")))?;
                for (name, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
                    check_text(name, value, &place.at(key))?;
                }
            }
            _ if METADATA_KEYS.contains(&key.as_str()) => {}
            _ => return Err(place.at(key).error(UnknownName::new("metadata key", key, METADATA_KEYS))),
        }
    }
    if metadata["name"].is_null() && metadata["generateName"].is_null() {
        return Err(source.error(format!("this {} needs `metadata.name`", crate::json::as_text(&object["kind"]))));
    }
    // A custom kind may have a top-level field with one of these names, but no built-in kind does.
    let is_custom =
        object["apiVersion"].as_str().is_some_and(|version| version.contains('.') && !version.contains(".k8s.io/"));
    match ["namespace", "labels"].into_iter().find(|key| !is_custom && object.get(key).is_some()) {
        Some(key) => Err(source.at(key).error(format!("`{key}` belongs under `metadata`"))),
        None => Ok(()),
    }
}

fn check_text(key: &str, value: &Value, parent: &Located) -> Result<()> {
    if value.is_string() {
        return Ok(());
    }
    let place = parent.at(key);
    let typed = if place.value() == value { place.spelled().text() } else { value.to_string() };
    Err(place.error(format!("`{key}` must be text, and is {typed}; put it in quotes")))
}
