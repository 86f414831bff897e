//! Finds the images of the Kubernetes components among those that a node image contains.

use crate::error::{Error, Result};
use crate::spec::KubernetesVersion;

/// The names of the images that the node image contains, one on each line.
#[derive(Clone, Default)]
pub struct PreloadedImages(pub String);

impl PreloadedImages {
    pub fn find(&self, component: &str) -> Result<&str> {
        let tagged = |name: &&str| {
            ["", "-amd64", "-arm64"].iter().any(|suffix| name.contains(&format!("/{component}{suffix}:")))
        };
        let missing =
            || Error::environment(format!("the node image holds no {component} image; is it a kind node image?"));
        self.0.lines().find(tagged).ok_or_else(missing)
    }

    /// Reads the version from the API server's image tag, which also works for a custom `--node-image`.
    pub fn minor_version(&self) -> Result<u8> {
        let image = self.find("kube-apiserver")?;
        let minor = image.rsplit_once(":v1.").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        minor.ok_or_else(|| Error::environment(format!("the tag of {image} is not a Kubernetes version")))
    }

    /// Fails if `--node-image VERSION=IMAGE` gave an image of another version, because the result would name the wrong one.
    pub fn check_version(&self, expected: KubernetesVersion, node_image: &str) -> Result<()> {
        match self.minor_version()? {
            minor if minor == expected.minor() => Ok(()),
            minor => {
                Err(Error::input(format!("the node image {node_image} has Kubernetes 1.{minor}, and not {expected}")))
            }
        }
    }
}
