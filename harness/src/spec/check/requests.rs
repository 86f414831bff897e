//! The check `requests`: a client has sent matching requests to the API server, or has matching watches open.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::log::deserialize_regex;
use super::{Check, CheckSyntaxError, Probe, polled};
use crate::spec::rule::{RequestVerb, is_rbac_resource};
use crate::spec::{Span, names, seconds};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RequestsProbe {
    /// A regular expression that must match part of the client's username.
    #[serde(deserialize_with = "deserialize_regex")]
    #[schemars(with = "String")]
    pub client: Regex,
    /// The client's User-Agent up to its first `/`. Use it if several programs share one username.
    pub program: Option<String>,
    pub verb: Option<RequestVerb>,
    /// The resource as it is written in RBAC rules, such as `configmaps` or `pods/status`.
    pub resource: Option<String>,
    pub namespace: Option<String>,
    /// The name of the requested object.
    pub name: Option<String>,
    /// The status code of the response.
    pub status: Option<u16>,
    /// The name of a step. Only requests since that step started are counted. Defaults to the current step.
    pub since: Option<String>,
    /// `requests.rate` is the average over this much time before each poll. By default 10s.
    #[serde(default = "seconds::<10>")]
    #[schemars(!default)]
    pub rate_over: Span,
    /// The time between two polls. By default 1s.
    #[serde(default = "seconds::<1>")]
    #[schemars(!default)]
    pub period: Span,
}

impl std::fmt::Display for RequestsProbe {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let what = [self.verb.map(RequestVerb::name), self.resource.clone(), Some("requests".into())];
        write!(out, "{} by {}", Vec::from_iter(what.into_iter().flatten()).join(" "), self.client)?;
        self.status.map_or(Ok(()), |status| write!(out, " with status {status}"))
    }
}

impl CheckForm for RequestsProbe {
    const OPTIONS: &[&str] = polled::OPTIONS;
    const IS_OBJECT: bool = false;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        self.namespace.as_deref().map(names::namespace).transpose()?;
        let problem = if !self.resource.as_deref().is_none_or(is_rbac_resource) {
            "`resource` must be a lower-case plural without an API group, such as `configmaps` or `pods/status`"
        } else if self.status.is_some_and(|status| !(100..600).contains(&status)) {
            "`status` must be an HTTP status code"
        } else if self.rate_over.0.is_zero() {
            "`rateOver` must be longer than 0s"
        } else {
            return Probe::Requests(self).into_check(options, None);
        };
        Err(CheckSyntaxError::Invalid(problem))
    }
}
