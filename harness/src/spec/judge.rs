//! A judge as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Span, Verdict, limit, seconds};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Judge {
    #[serde(default = "limit::<60>")]
    #[schemars(!default)]
    pub within: Span,
    #[serde(rename = "for", default = "seconds::<5>")]
    #[schemars(!default)]
    pub span: Span,
    /// `healthy` is not given before this has passed.
    pub after: Option<Span>,
    /// Makes it a plain check, which passes on this verdict and has no part in the run's.
    #[schemars(with = "Option<String>", extend("enum" = ["reproduced", "healthy"]))]
    pub expect: Option<Verdict>,
    pub symptom: Vec<Check>,
    pub healthy: Vec<Check>,
}
