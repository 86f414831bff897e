//! Parses the body of an `inject` step: a rule that says which API requests of which client fail, and how.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::Span;

pub use hubspoke_proxy::protocol::SEARCH_RULE;

#[derive(Debug, thiserror::Error)]
pub enum InvalidRule {
    #[error("`client` is not a valid regex: {0}")]
    ClientRegex(#[source] regex::Error),
    #[error("`resource` must be a lower-case plural without an API group, such as `configmaps` or `pods/status`")]
    Resource,
    #[error("`for` and `interval` require `effect: hold-watch` or `stale-restart`, and `expire` requires `hold-watch`")]
    NeedsHoldWatch,
    #[error("`expire` drops the held events, so there are none to deliver at an `interval`; remove one of the two")]
    NothingToDeliver,
    #[error(
        "`stale-restart` needs `for`, the time until the restarted client's view catches up. It fires only once, so give `nth` and no `times`"
    )]
    IncompleteStaleRestart,
    #[error("only an `update` or a `patch` can get a conflict")]
    NotAnUpdate,
    #[error("`freeLeases` requires `effect: kill-client` or `stale-restart`")]
    NeedsKillClient,
    #[error("status {0} is not an error; give a status from 400 to 599")]
    NotAnErrorStatus(u16),
    #[error("this effect applies only to watches; remove `verb`")]
    NotAWatch,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    /// The name of the rule, by which `lift` removes it.
    #[serde(rename = "as")]
    pub id: String,
    pub cluster: String,
    /// A regular expression that must match part of the client's username.
    pub client: String,
    /// The client's User-Agent up to its first `/`. Use it if several programs share one username.
    pub program: Option<String>,
    pub verb: Option<RequestVerb>,
    /// The resource as it is written in RBAC rules, such as `configmaps` or `pods/status`.
    pub resource: Option<String>,
    pub namespace: Option<String>,
    /// The name of the requested object.
    pub name: Option<String>,
    /// The first matching request that the rule fires on, counted from 1.
    pub nth: Option<NonZeroU32>,
    /// How many times the rule fires. By default it fires once if `nth` is set, and otherwise until it is lifted.
    pub times: Option<NonZeroU32>,
    #[serde(deserialize_with = "deserialize_effect")]
    pub effect: RuleEffect,
    /// With `hold-watch` or `stale-restart`: how long each watch is held before it is released automatically.
    #[serde(rename = "for")]
    pub hold_for: Option<Span>,
    /// With `hold-watch`: end the held watch with status 410 Gone, and drop the held events.
    #[serde(default)]
    pub expire: bool,
    /// With `hold-watch` or `stale-restart`: deliver the held events one at a time, with this pause between them.
    pub interval: Option<Span>,
    /// With `kill-client` or `stale-restart`: free the leader election Leases of the killed pod, so that its successor does not wait.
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

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RuleEffect {
    /// The client gets a response with this error status, and the request is not executed.
    Status(u16),
    /// The request is delayed by this duration, and then executed.
    Delay(Span),
    /// The object changes just before the request, so that the API server rejects the request with 409 Conflict.
    Conflict,
    /// The request is executed, but the client gets no response.
    LoseAnswer,
    /// The request is executed, and the client's process is killed before it gets the response.
    KillClient,
    /// Like `kill-client`, and the restarted client lists the objects as they were when the rule was injected.
    StaleRestart,
    /// The events of a watch are held back until the rule is lifted.
    HoldWatch,
    /// The watch ends with status 410 Gone, and any events that were held back are dropped.
    ExpireWatch,
}

/// Adds the valid forms to serde's error message, which does not list them.
fn deserialize_effect<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RuleEffect, D::Error> {
    let forms =
        "{status: 500}, {delay: 5s}, conflict, lose-answer, kill-client, stale-restart, hold-watch or expire-watch";
    serde_json::from_value(Value::deserialize(deserializer)?)
        .map_err(|cause| serde::de::Error::custom(format!("write one of {forms} ({cause})")))
}

pub(super) fn is_rbac_resource(resource: &str) -> bool {
    !resource.is_empty() && resource.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-/".contains(c))
}

impl RuleEffect {
    pub fn kills(self) -> bool {
        matches!(self, Self::KillClient | Self::StaleRestart)
    }
}

impl RequestVerb {
    /// The verb as RBAC and the audit log spell it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Rule {
    pub fn check(&self) -> Result<(), InvalidRule> {
        regex::Regex::new(&self.client).map_err(InvalidRule::ClientRegex)?;
        if !self.resource.as_deref().is_none_or(is_rbac_resource) {
            return Err(InvalidRule::Resource);
        }
        let [holds, is_stale] = [RuleEffect::HoldWatch, RuleEffect::StaleRestart].map(|effect| self.effect == effect);
        if (self.hold_for.is_some() || self.interval.is_some()) && !holds && !is_stale || self.expire && !holds {
            return Err(InvalidRule::NeedsHoldWatch);
        }
        if self.expire && self.interval.is_some() {
            return Err(InvalidRule::NothingToDeliver);
        }
        if self.free_leases && !self.effect.kills() {
            return Err(InvalidRule::NeedsKillClient);
        }
        let names_other_than = |verbs: &[RequestVerb]| self.verb.is_some_and(|verb| !verbs.contains(&verb));
        match self.effect {
            RuleEffect::Status(code) if !(400..600).contains(&code) => Err(InvalidRule::NotAnErrorStatus(code)),
            RuleEffect::HoldWatch | RuleEffect::ExpireWatch if names_other_than(&[RequestVerb::Watch]) => {
                Err(InvalidRule::NotAWatch)
            }
            RuleEffect::Conflict if names_other_than(&[RequestVerb::Update, RequestVerb::Patch]) => {
                Err(InvalidRule::NotAnUpdate)
            }
            RuleEffect::StaleRestart
                if self.hold_for.is_none_or(|span| span.0.is_zero()) || self.last() != Some(self.first()) =>
            {
                Err(InvalidRule::IncompleteStaleRestart)
            }
            _ => Ok(()),
        }
    }

    /// The number of the first matching request that the rule fires on.
    pub fn first(&self) -> u64 {
        self.nth.map_or(1, |nth| nth.get().into())
    }

    /// The number of the last matching request that the rule fires on, or `None` if it fires until it is lifted.
    pub fn last(&self) -> Option<u64> {
        match (self.nth, self.times) {
            (_, Some(times)) => Some(self.first() + u64::from(times.get()) - 1),
            (Some(_), None) => Some(self.first()),
            (None, None) => None,
        }
    }
}
