//! The key of an image in a plan: `[CLUSTER/]NAME[:TAG]`.
//!
//! With a tag, the key means another release of the image. With a cluster, it means that cluster's own image: either
//! the cluster's stack has a different image of the same name, or an `--image` flag names the cluster.

#[derive(Clone, Copy)]
pub struct ImageKey<'a> {
    pub cluster: Option<&'a str>,
    pub name: &'a str,
    pub tag: Option<&'a str>,
}

impl<'a> ImageKey<'a> {
    /// An empty tag counts as no tag, so that a param can leave the tag out.
    pub fn parse(text: &'a str) -> Self {
        let (path, tag) = text.split_once(':').unwrap_or((text, ""));
        let (cluster, name) = path.split_once('/').map_or((None, path), |(cluster, name)| (Some(cluster), name));
        Self { cluster, name, tag: Some(tag).filter(|tag| !tag.is_empty()) }
    }

    pub fn untagged(self) -> String {
        Self { tag: None, ..self }.to_string()
    }

    pub fn has_valid_tag(self) -> bool {
        let Some(tag) = self.tag else { return true };
        let has_valid_characters = tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        has_valid_characters && tag.len() <= 100 && !tag.starts_with(['-', '.'])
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
