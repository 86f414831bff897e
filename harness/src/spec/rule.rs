//! What `inject` takes: which requests of which client fail, and how.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::Span;

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    /// Its name, for `lift`.
    #[serde(rename = "as")]
    pub id: String,
    pub cluster: String,
    /// A regex that is looked for in the user's name.
    pub client: String,
    /// The client's User-Agent up to its first `/`, where several programs have one user.
    pub program: Option<String>,
    pub verb: Option<RequestVerb>,
    /// As RBAC has it, such as `configmaps` or `pods/status`.
    pub resource: Option<String>,
    pub namespace: Option<String>,
    /// The object's.
    pub name: Option<String>,
    /// The match that it first fires on, from 1.
    pub nth: Option<NonZeroU32>,
    /// How often it fires. By default once with `nth`, and else until it is lifted.
    pub times: Option<NonZeroU32>,
    #[serde(deserialize_with = "read_effect")]
    pub effect: RuleEffect,
    /// With `hold-watch`: each hold ends by itself after this long.
    #[serde(rename = "for")]
    pub hold_for: Option<Span>,
    /// With `hold-watch`: a hold ends with status 410, and what was held is lost.
    #[serde(default)]
    pub expire: bool,
    /// With `kill-client`: its successor does not have to wait for the leader's Leases that its pod held.
    #[serde(default)]
    pub free_leases: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RequestVerb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RuleEffect {
    /// The request is answered with this error, and not carried out.
    Status(u16),
    /// The request waits, and is then carried out.
    Delay(Span),
    /// The request is carried out, and the client gets no answer.
    LoseAnswer,
    /// The request is carried out, and the client's process is killed before it gets the answer.
    KillClient,
    /// A watch's events wait until the rule is lifted.
    HoldWatch,
    /// A watch ends with status 410, and what was held of it is lost.
    ExpireWatch,
}

/// serde's own words for a wrong form name no right one.
fn read_effect<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RuleEffect, D::Error> {
    let forms = "{status: 500}, {delay: 5s}, lose-answer, kill-client, hold-watch or expire-watch";
    serde_json::from_value(Value::deserialize(deserializer)?)
        .map_err(|cause| serde::de::Error::custom(format!("write one of {forms} ({cause})")))
}

impl Rule {
    pub fn check(&self) -> Result<(), String> {
        regex::Regex::new(&self.client).map_err(|error| format!("`client` is not a valid regex: {error}"))?;
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-/".contains(c);
        if self.resource.as_ref().is_some_and(|resource| resource.is_empty() || !resource.chars().all(is_plain)) {
            return Err(
                "`resource` is a plural in lower case with no group, such as `configmaps` or `pods/status`".into()
            );
        }
        if (self.hold_for.is_some() || self.expire) && !matches!(self.effect, RuleEffect::HoldWatch) {
            return Err("`for` and `expire` go with `effect: hold-watch`".into());
        }
        if self.free_leases && !matches!(self.effect, RuleEffect::KillClient) {
            return Err("`freeLeases` goes with `effect: kill-client`".into());
        }
        let names_other_verb = self.verb.is_some_and(|verb| verb != RequestVerb::Watch);
        match self.effect {
            RuleEffect::Status(code) if !(400..600).contains(&code) => {
                Err(format!("status {code} is no error; give one from 400 to 599"))
            }
            RuleEffect::HoldWatch | RuleEffect::ExpireWatch if names_other_verb => {
                Err("this effect is for watches; leave `verb` out".into())
            }
            _ => Ok(()),
        }
    }

    /// The number of the first match that it fires on.
    pub fn first(&self) -> u64 {
        self.nth.map_or(1, |nth| nth.get().into())
    }

    /// `None` if it fires until it is lifted.
    pub fn last(&self) -> Option<u64> {
        match (self.nth, self.times) {
            (_, Some(times)) => Some(self.first() + u64::from(times.get()) - 1),
            (Some(_), None) => Some(self.first()),
            (None, None) => None,
        }
    }
}
