//! Looks up a plan's images by key, and the `--image` flag or config entry that overrides each.

use super::PlanInputs;
use crate::options::Assignment;
use crate::params::ImageKey;
use crate::spec::ImageSpec;

impl PlanInputs {
    /// The image with this key, or `None` if no file declares it.
    pub fn image(&self, key: &str) -> Option<ImageSpec> {
        let key = ImageKey::parse(key);
        let declared = match (self.images().get(&key.untagged()), key.cluster) {
            (Some(declared), _) => declared,
            (None, Some(cluster)) if self.topology.contains_key(cluster) => self.images().get(key.name)?,
            (None, _) => return None,
        };
        Some(key.tag.map_or(declared.clone(), |tag| declared.at_tag(tag)))
    }

    /// The `--image` flag or config entry that replaces the image under `key`. Flags override the variant, and the
    /// variant overrides the config. Within flags or config, an entry that names the cluster takes precedence.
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

    /// Whether the override that applies to the image under `key` has the name `flag`.
    pub fn image_is_named(&self, key: &str, flag: &str) -> bool {
        self.override_of(key).is_some_and(|winner| winner.name == flag)
    }
}
