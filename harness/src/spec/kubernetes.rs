//! Lists and parses the Kubernetes versions that a cluster can run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error(
    "unknown Kubernetes version `{0}`; choose a minor version from {oldest} to {newest}",
    oldest = KubernetesVersion::OLDEST,
    newest = KubernetesVersion::NEWEST
)]
pub struct UnsupportedVersion(String);

/// A minor version of Kubernetes, from "1.29" on. A version after "1.37" needs `--node-image VERSION=IMAGE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", extend("type" = ["string", "number"]))]
pub struct KubernetesVersion {
    minor: u8,
}

impl KubernetesVersion {
    pub const OLDEST: Self = Self { minor: 29 };
    /// The newest version whose node image can also be built offline, so that a run is the same with and without a registry.
    pub const DEFAULT: Self = Self { minor: 34 };
    pub const NEWEST: Self = Self { minor: 37 };

    /// The versions for which hubspoke knows a node image.
    pub fn all() -> impl Iterator<Item = Self> {
        (Self::OLDEST.minor..=Self::NEWEST.minor).map(|minor| Self { minor })
    }

    pub fn minor(self) -> u8 {
        self.minor
    }

    /// The version that this one can be upgraded to.
    pub fn next(self) -> Self {
        Self { minor: self.minor.saturating_add(1) }
    }
}

impl std::fmt::Display for KubernetesVersion {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "1.{}", self.minor)
    }
}

impl std::str::FromStr for KubernetesVersion {
    type Err = UnsupportedVersion;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let minor = text.trim().trim_start_matches('v').strip_prefix("1.").and_then(|minor| minor.parse().ok());
        let version = minor.map(|minor| Self { minor }).filter(|version| *version >= Self::OLDEST);
        version.ok_or_else(|| UnsupportedVersion(text.into()))
    }
}

impl TryFrom<String> for KubernetesVersion {
    type Error = UnsupportedVersion;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<KubernetesVersion> for String {
    fn from(version: KubernetesVersion) -> Self {
        version.to_string()
    }
}
