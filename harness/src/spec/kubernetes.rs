//! The versions of Kubernetes that a cluster can run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A minor version of Kubernetes, from "1.29" to "1.34".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", extend("type" = ["string", "number"]))]
pub struct Kubernetes {
    minor: u8,
}

impl Kubernetes {
    pub const OLDEST: Self = Self { minor: 29 };
    /// And the default. From 1.35 the kubelet refuses cgroup v1.
    pub const NEWEST: Self = Self { minor: 34 };

    pub fn all() -> impl Iterator<Item = Self> {
        (Self::OLDEST.minor..=Self::NEWEST.minor).map(|minor| Self { minor })
    }

    pub fn minor(self) -> u8 {
        self.minor
    }

    /// The one that it can be upgraded to.
    pub fn next(self) -> Option<Self> {
        Self::all().find(|other| *other > self)
    }
}

impl std::fmt::Display for Kubernetes {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "1.{}", self.minor)
    }
}

impl std::str::FromStr for Kubernetes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wanted = text.trim().trim_start_matches('v');
        Self::all().find(|version| version.to_string() == wanted).ok_or_else(|| {
            let choices: Vec<String> = Self::all().map(String::from).collect();
            format!("unknown Kubernetes version `{text}`; choose from: {}", choices.join(", "))
        })
    }
}

impl TryFrom<String> for Kubernetes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Kubernetes> for String {
    fn from(version: Kubernetes) -> Self {
        version.to_string()
    }
}
