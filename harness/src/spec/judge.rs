//! Parses the body of a `judge` step.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Span, Verdict, limit, seconds};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Judge {
    /// The deadline for a verdict.
    #[serde(default = "limit::<60>")]
    #[schemars(!default)]
    pub within: Span,
    /// How long the symptom or the healthy state must hold.
    #[serde(rename = "for", default = "seconds::<5>")]
    #[schemars(!default)]
    pub span: Span,
    /// The minimum time before the verdict can be `healthy`, or with `early` any verdict.
    pub after: Option<Span>,
    /// Gives `reproduced` as soon as the symptom has held. Only for a symptom that a healthy system never passes through.
    #[serde(default)]
    pub early: bool,
    /// Turns the step into an ordinary check that passes on this verdict, and does not affect the verdict of the run.
    #[schemars(with = "Option<String>", extend("enum" = ["reproduced", "healthy"]))]
    pub expect: Option<Verdict>,
    pub symptom: Vec<Check>,
    pub healthy: Vec<Check>,
}
