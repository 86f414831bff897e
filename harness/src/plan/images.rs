//! The images of a plan, by key, and the `--image` that replaces each.
//!
//! A key is `[CLUSTER/]NAME[:TAG]`. With a tag it is another release of the image. With a cluster it is that cluster's
//! own: its stack has another image of this name, or an `--image` has named the cluster.

use super::Basis;
use crate::options::Assignment;
use crate::spec::ImageSpec;

#[derive(Clone, Copy)]
pub struct ImageKey<'a> {
    pub cluster: Option<&'a str>,
    pub name: &'a str,
    pub tag: Option<&'a str>,
}

impl<'a> ImageKey<'a> {
    /// An empty tag is none, so that a param can choose.
    pub fn parse(text: &'a str) -> Self {
        let (path, tag) = text.split_once(':').unwrap_or((text, ""));
        let (cluster, name) = path.split_once('/').map_or((None, path), |(cluster, name)| (Some(cluster), name));
        Self { cluster, name, tag: Some(tag).filter(|tag| !tag.is_empty()) }
    }

    pub fn untagged(self) -> String {
        Self { tag: None, ..self }.to_string()
    }

    pub fn check_tag(self) -> Result<(), String> {
        let Some(tag) = self.tag else { return Ok(()) };
        let is_plain = tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if is_plain && tag.len() <= 100 && !tag.starts_with(['-', '.']) {
            return Ok(());
        }
        Err(format!("`{tag}` is not a valid tag of an image: use up to 100 letters, digits, `-`, `_` and `.`"))
    }
}

impl std::fmt::Display for ImageKey<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Some(cluster) = self.cluster {
            write!(out, "{cluster}/")?;
        }
        out.write_str(self.name)?;
        self.tag.map_or(Ok(()), |tag| write!(out, ":{tag}"))
    }
}

impl Basis {
    /// `None` if no file declares it.
    pub fn image(&self, key: &str) -> Option<ImageSpec> {
        let key = ImageKey::parse(key);
        let declared = match (self.images().get(&key.untagged()), key.cluster) {
            (Some(declared), _) => declared,
            (None, Some(cluster)) if self.topology.contains_key(cluster) => self.images().get(key.name)?,
            (None, _) => return None,
        };
        Some(key.tag.map_or(declared.clone(), |tag| declared.at_tag(tag)))
    }

    /// The `--image`, or the image of the config, that replaces the image under `key`. Flags override the variant, and
    /// the variant overrides the config. Among equals, one that names the cluster comes first.
    pub fn override_of(&self, key: &str) -> Option<&Assignment> {
        let names = [key.to_owned(), ImageKey { cluster: None, ..ImageKey::parse(key) }.to_string()];
        let find = |is_from_config: bool| {
            let assignments = || self.options.images.iter().filter(|image| image.is_from_config == is_from_config);
            names.iter().find_map(|name| assignments().rfind(|image| image.name == *name))
        };
        find(false).or_else(|| find(true).filter(|_| !self.image_is_varied(key)))
    }

    /// Whether the variant has its own image under `key`.
    pub fn image_is_varied(&self, key: &str) -> bool {
        let key = ImageKey::parse(key);
        key.tag.is_none() && self.scenario.file.variants[&self.variant].images.contains_key(key.name)
    }

    /// Whether a flag, the variant or the config has chosen the image under `key`, which then has to run.
    pub fn image_is_chosen(&self, key: &str) -> bool {
        self.override_of(key).is_some() || self.image_is_varied(key)
    }

    /// Whether it is an `--image FLAG=...` that replaces the image under `key`.
    pub fn image_is_named(&self, key: &str, flag: &str) -> bool {
        self.override_of(key).is_some_and(|winner| winner.name == flag)
    }
}
