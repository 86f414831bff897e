//! Replaces the images that a product's own manifests name with those of the run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::error::UnknownName;
use crate::spec::repository;

/// The new reference for each image name. A name has no tag, and may leave out the registry and the start of the path.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<String, String>")]
#[schemars(with = "BTreeMap<String, String>")]
pub struct ImageMap(Vec<(String, String)>);

#[derive(Debug, thiserror::Error)]
pub enum ImageMapError {
    #[error("`{0}` is not an image reference")]
    Invalid(String),
    #[error("write `{0}` without its tag or digest; every version of the image is replaced")]
    Tagged(String),
}

impl TryFrom<BTreeMap<String, String>> for ImageMap {
    type Error = ImageMapError;

    fn try_from(entries: BTreeMap<String, String>) -> Result<Self, ImageMapError> {
        let is_valid =
            |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c));
        if let Some(text) = entries.keys().chain(entries.values()).find(|text| !is_valid(text)) {
            return Err(ImageMapError::Invalid(text.clone()));
        }
        if let Some(name) = entries.keys().find(|name| repository(name) != *name) {
            return Err(ImageMapError::Tagged(name.clone()));
        }
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
        Ok(Self(entries))
    }
}

impl ImageMap {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The longest name comes first, and the first name that matches applies.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, new)| (name.as_str(), new.as_str()))
    }

    /// Fails if a name replaces nothing, because the run would then not test that image.
    pub fn replace_in<'a>(&self, objects: impl IntoIterator<Item = &'a mut Value>) -> Result<(), UnknownName> {
        let (mut used, mut others) = (Vec::new(), Vec::new());
        for image in objects.into_iter().flat_map(image_fields) {
            let old = repository(image).to_owned();
            match self.entries().find(|(name, _)| old == *name || old.ends_with(&format!("/{name}"))) {
                Some((name, new)) => {
                    used.push(name);
                    *image = new.into();
                }
                None => others.push(old),
            }
        }
        let unused = self.entries().find(|(name, _)| !used.contains(name));
        unused.map_or(Ok(()), |(name, _)| Err(UnknownName::new("image in these manifests", name, others)))
    }
}

/// The text of each field named `image`, at any depth, so that it also covers custom resources.
fn image_fields(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(image_fields).collect(),
        Value::Object(fields) => fields
            .iter_mut()
            .flat_map(|(key, field)| match field {
                Value::String(image) => Vec::from_iter((key == "image").then_some(image)),
                other => image_fields(other),
            })
            .collect(),
        _ => Vec::new(),
    }
}
