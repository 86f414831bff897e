//! Parses the `budgets` of a `measure` step: limits on what the measured period may cost.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::rule::is_rbac_resource;
use super::{RequestVerb, ScalarText, Span};
use crate::shape::Quantity;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenBudget")]
#[schemars(with = "WrittenBudget")]
pub enum Budget {
    Memory { container: Regex, limit: CostLimit },
    Cpu { container: Regex, limit: CostLimit },
    Requests { client: Option<Regex>, filter: RequestFilter, limit: CostLimit },
    P99 { filter: RequestFilter, seconds: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CostLimit {
    PerSubject(f64),
    /// The later subjects may not cost much more than the earlier ones.
    Linear,
}

#[derive(Clone, Debug, Default)]
pub struct RequestFilter {
    pub verb: Option<String>,
    pub resource: Option<String>,
}

impl RequestFilter {
    pub fn selects(&self, verb: &str, resource: &str) -> bool {
        self.verb.as_ref().is_none_or(|wanted| wanted == verb)
            && self.resource.as_ref().is_none_or(|wanted| wanted == resource)
    }

    /// Such as `get secrets requests`.
    pub fn describe(&self) -> String {
        Vec::from_iter([self.verb.as_deref(), self.resource.as_deref(), Some("requests")].into_iter().flatten())
            .join(" ")
    }
}

/// One limit, with the keys that select what it applies to.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenBudget {
    /// A regular expression for containers, as the report names them. The limit applies to each.
    container: Option<String>,
    /// A regular expression for clients, as the report names them. The limit applies to each. By default, it applies to
    /// all clients together.
    client: Option<String>,
    verb: Option<RequestVerb>,
    /// The resource as it is written in RBAC rules, such as `configmaps` or `pods/status`.
    resource: Option<String>,
    /// A limit on the growth of a container's memory, such as `200Ki`.
    memory_per_subject: Option<ScalarText>,
    /// A limit on a container's CPU time, such as `50ms`.
    cpu_per_subject: Option<Span>,
    requests_per_subject: Option<f64>,
    /// A limit on the API server's latency for each selected verb and resource.
    p99: Option<Span>,
    /// This cost may not grow faster than the number of subjects.
    linear: Option<Cost>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Cost {
    Memory,
    Cpu,
    Requests,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidBudget {
    #[error(
        "a budget needs exactly one of `memoryPerSubject`, `cpuPerSubject`, `requestsPerSubject`, `p99` and `linear`"
    )]
    NotOneLimit,
    #[error("a budget for memory or CPU needs `container`")]
    NoContainer,
    #[error("`{0}` does not apply to this budget's limit")]
    UnusedKey(&'static str),
    #[error("`{0}` is not an amount of memory; write it like 200Ki or 1Mi")]
    NotMemory(String),
    #[error("`requestsPerSubject` must be a number above 0")]
    NotPositive,
    #[error("`resource` must be a lower-case plural without an API group, such as `configmaps` or `pods/status`")]
    NotAResource,
    #[error("a watch stays open, so it has no `p99`")]
    WatchLatency,
    #[error(transparent)]
    Regex(#[from] regex::Error),
}

impl WrittenBudget {
    /// The one limit other than `p99`, if there is one.
    fn cost_limit(&self) -> Result<Option<(Cost, CostLimit)>, InvalidBudget> {
        if self.requests_per_subject.is_some_and(|count| count <= 0.0) {
            return Err(InvalidBudget::NotPositive);
        }
        let memory = self.memory_per_subject.as_ref().map(|text| bytes(&text.0)).transpose()?;
        let limits = [
            memory.map(|bytes| (Cost::Memory, CostLimit::PerSubject(bytes))),
            self.cpu_per_subject.map(|span| (Cost::Cpu, CostLimit::PerSubject(span.0.as_secs_f64()))),
            self.requests_per_subject.map(|count| (Cost::Requests, CostLimit::PerSubject(count))),
            self.linear.map(|cost| (cost, CostLimit::Linear)),
        ];
        let mut given = limits.into_iter().flatten();
        match (given.next(), given.next()) {
            (only, None) => Ok(only),
            _ => Err(InvalidBudget::NotOneLimit),
        }
    }

    fn take_container(&mut self) -> Result<Regex, InvalidBudget> {
        Ok(Regex::new(&self.container.take().ok_or(InvalidBudget::NoContainer)?)?)
    }

    fn take_filter(&mut self) -> Result<RequestFilter, InvalidBudget> {
        if !self.resource.as_deref().is_none_or(is_rbac_resource) {
            return Err(InvalidBudget::NotAResource);
        }
        Ok(RequestFilter { verb: self.verb.take().map(RequestVerb::name), resource: self.resource.take() })
    }

    /// A selecting key that the limit has not taken.
    fn unused_key(&self) -> Option<&'static str> {
        let keys = [
            ("container", self.container.is_some()),
            ("client", self.client.is_some()),
            ("verb", self.verb.is_some()),
            ("resource", self.resource.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_left)| is_left.then_some(key))
    }
}

/// Less than a byte is a mistake: `200m` means 0.2 bytes, not 200 MB.
fn bytes(text: &str) -> Result<f64, InvalidBudget> {
    let amount = Quantity::parse(text).map(Quantity::as_approximate_float);
    amount.filter(|bytes| *bytes >= 1.0).ok_or_else(|| InvalidBudget::NotMemory(text.into()))
}

impl TryFrom<WrittenBudget> for Budget {
    type Error = InvalidBudget;

    fn try_from(mut written: WrittenBudget) -> Result<Self, InvalidBudget> {
        let budget = match (written.cost_limit()?, written.p99) {
            (Some((Cost::Memory, limit)), None) => Self::Memory { container: written.take_container()?, limit },
            (Some((Cost::Cpu, limit)), None) => Self::Cpu { container: written.take_container()?, limit },
            (Some((Cost::Requests, limit)), None) => {
                let client = written.client.take().as_deref().map(Regex::new).transpose()?;
                Self::Requests { client, filter: written.take_filter()?, limit }
            }
            (None, Some(_)) if written.verb == Some(RequestVerb::Watch) => return Err(InvalidBudget::WatchLatency),
            (None, Some(p99)) => Self::P99 { filter: written.take_filter()?, seconds: p99.0.as_secs_f64() },
            _ => return Err(InvalidBudget::NotOneLimit),
        };
        written.unused_key().map_or(Ok(budget), |key| Err(InvalidBudget::UnusedKey(key)))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    #[rstest]
    #[case(json!({"container": "a"}), "exactly one")]
    #[case(json!({"container": "a", "linear": "cpu", "p99": "1s"}), "exactly one")]
    #[case(json!({"container": "a", "linear": "cpu", "memoryPerSubject": "1Mi"}), "exactly one")]
    #[case(json!({"memoryPerSubject": "1Mi"}), "needs `container`")]
    #[case(json!({"container": "a", "memoryPerSubject": "200m"}), "not an amount of memory")]
    #[case(json!({"container": "a", "memoryPerSubject": "2MB"}), "not an amount of memory")]
    #[case(json!({"container": "(", "linear": "memory"}), "unclosed group")]
    #[case(json!({"container": "a", "requestsPerSubject": 3}), "`container` does not apply")]
    #[case(json!({"container": "a", "verb": "get", "linear": "cpu"}), "`verb` does not apply")]
    #[case(json!({"client": "a", "p99": "1s"}), "`client` does not apply")]
    #[case(json!({"requestsPerSubject": 0}), "above 0")]
    #[case(json!({"resource": "Secret", "p99": "1s"}), "lower-case plural")]
    #[case(json!({"verb": "watch", "p99": "1s"}), "stays open")]
    fn a_budget_that_would_not_do_what_it_says_is_rejected(#[case] written: Value, #[case] expected: &str) {
        let message = serde_json::from_value::<Budget>(written).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
