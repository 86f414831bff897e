//! Lists and parses the Kubernetes versions that a cluster can run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("unknown Kubernetes version `{0}`; choose from: {choices}", choices = supported_versions())]
pub struct UnsupportedVersion(String);

fn supported_versions() -> String {
    KubernetesVersion::all().map(String::from).collect::<Vec<_>>().join(", ")
}

/// A minor version of Kubernetes, from "1.29" to "1.34".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", extend("type" = ["string", "number"]))]
pub struct KubernetesVersion {
    minor: u8,
}

impl KubernetesVersion {
    pub const OLDEST: Self = Self { minor: 29 };
    /// This is also the default version. From 1.35 on, the kubelet refuses to start on cgroup v1.
    pub const NEWEST: Self = Self { minor: 34 };

    pub fn all() -> impl Iterator<Item = Self> {
        (Self::OLDEST.minor..=Self::NEWEST.minor).map(|minor| Self { minor })
    }

    pub fn minor(self) -> u8 {
        self.minor
    }

    /// The version that this one can be upgraded to.
    pub fn next(self) -> Option<Self> {
        Self::all().find(|other| *other > self)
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
        let wanted = text.trim().trim_start_matches('v');
        Self::all().find(|version| version.to_string() == wanted).ok_or_else(|| UnsupportedVersion(text.into()))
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
