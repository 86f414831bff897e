//! Describes an image of a scenario or a stack: a reference, or the parts that hubspoke builds it from.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Located, ScalarText, check_name};
use crate::error::Result;

/// The image of the `commit` verb. Every scenario has it.
pub const GIT_SERVER_IMAGE: &str = "hubspoke-git";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageSpec {
    /// The reference of an image in the local Docker daemon or in a registry.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// A Linux binary to build the image from. It may be next to this file, next to hubspoke, or on PATH.
    pub binary: Option<PathBuf>,
    /// The path of `binary` inside the image. Defaults to `/` followed by the image's name.
    pub path: Option<String>,
    /// The entrypoint of an image that is built. Defaults to its `binary`.
    pub entrypoint: Option<Vec<String>>,
    /// More content, by its path in the image: a file or a directory next to this file, or a program on PATH.
    pub files: Option<BTreeMap<String, PathBuf>>,
    /// The target of each symbolic link, by the link's path in the image.
    pub links: Option<BTreeMap<String, String>>,
    /// Debian 13 packages. They come with a shell and the other essential programs.
    pub packages: Option<Vec<String>>,
    /// The numeric ID of the user that runs the image. Defaults to 10001.
    pub user: Option<u32>,
    /// Environment variables.
    pub env: Option<BTreeMap<String, ScalarText>>,
    /// The directory that a relative `binary` is resolved from.
    #[serde(skip)]
    pub dir: PathBuf,
    /// The image's name in the file that declares it. Its key in a plan differs if another stack uses the same name.
    #[serde(skip)]
    pub name: String,
}

impl ImageSpec {
    pub fn git_server() -> Self {
        Self { name: GIT_SERVER_IMAGE.into(), binary: Some("hubspoke-controllers".into()), ..Self::default() }
    }

    /// Applies a variant's override. The keys that say how to build the image are kept unless `other` sets them.
    pub fn replaced_by(&self, other: &Self) -> Self {
        let (old, new) = (self.clone(), other.clone());
        Self {
            path: new.path.or(old.path),
            entrypoint: new.entrypoint.or(old.entrypoint),
            files: new.files.or(old.files),
            links: new.links.or(old.links),
            packages: new.packages.or(old.packages),
            user: new.user.or(old.user),
            env: new.env.or(old.env),
            ..new
        }
    }

    /// The image with `tag` in the same repository. Only a reference has tags, so any other image then has no source.
    pub fn at_tag(&self, tag: &str) -> Self {
        let reference = self.reference.as_deref().map(|reference| format!("{}:{tag}", repository(reference)));
        Self { reference, binary: None, path: Some(self.binary_path()), ..self.clone() }
    }

    pub fn binary_path(&self) -> String {
        self.path.clone().unwrap_or_else(|| format!("/{}", self.name))
    }

    /// Whether the image is complete without a `binary`.
    pub fn needs_no_binary(&self) -> bool {
        self.path.is_none() && self.binary.is_none() && self.has_other_programs()
    }

    pub fn has_other_programs(&self) -> bool {
        self.packages.is_some() || self.files.is_some()
    }

    /// Whether it says what goes into an image that hubspoke builds.
    pub fn has_contents(&self) -> bool {
        self.has_other_programs() || self.links.is_some() || self.user.is_some() || self.env.is_some()
    }

    fn check_contents(&self, source: &Located) -> Result<()> {
        let files = self.files.iter().flat_map(BTreeMap::keys).map(|path| ("files", path));
        let links = self.links.iter().flat_map(BTreeMap::keys).map(|path| ("links", path));
        // A file there would replace the binary under test.
        let mut taken = Vec::from_iter((!self.needs_no_binary()).then(|| PathBuf::from(self.binary_path())));
        for (key, path) in files.chain(links) {
            let place = source.at(key).at(path);
            if !path.starts_with('/') || Path::new(path).components().any(|part| part == Component::ParentDir) {
                return Err(place.error(format!("`{path}` must be an absolute path in the image, without `..`")));
            }
            if taken.contains(&path.into()) {
                return Err(place.error(format!("the image already has something at {path}")));
            }
            taken.push(path.into());
        }
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:=~".contains(c))
        };
        match self.packages.iter().flatten().find(|name| !is_name(name)) {
            Some(name) => Err(source.at("packages").error(format!("`{name}` is not the name of one Debian package"))),
            None => Ok(()),
        }
    }
}

/// An image reference without its tag and its digest.
pub fn repository(reference: &str) -> &str {
    let name = reference.split_once('@').map_or(reference, |(name, _digest)| name);
    match name.rsplit_once(':') {
        // A colon before a slash introduces the registry's port, not a tag.
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => name,
    }
}

/// Validates the `images` of `source`, and fills in the `dir` and the `name` of each image.
pub fn check_images(images: &mut IndexMap<String, ImageSpec>, source: &Located) -> Result<()> {
    for (name, image) in images {
        let source = source.at("images").at(name);
        check_name(name, "image", &source)?;
        if name.contains(char::is_uppercase) || image.reference.is_some() && image.binary.is_some() {
            return Err(source.error("an image must have a lower-case name, and cannot have both `ref` and `binary`"));
        }
        image.dir = source.dir().into();
        image.name = name.clone();
        image.check_contents(&source)?;
        // A variant keeps these files, and has another directory.
        for file in image.files.iter_mut().flat_map(BTreeMap::values_mut) {
            if let Ok(found) = source.dir().join(&file).canonicalize() {
                *file = found;
            }
        }
    }
    Ok(())
}
