//! The proxy before a node's API server, as the harness commands it. The program is `hubspoke-controllers proxy`.

use std::net::SocketAddr;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Node;
use crate::error::{Context, Error, Result};
use crate::events::Firing;
use crate::spec::{Rule, RuleEffect};

/// Its name in a node: that of its image, its pod and its process.
pub const PROXY: &str = "hubspoke-proxy";

/// What a rule has met.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleReport {
    pub matches: u64,
    /// Without those that were known.
    pub firings: Vec<RuleFiring>,
    /// Some of what its client has sent, and the other selectors did not match.
    pub misses: Vec<String>,
    /// Some of those that have sent a request.
    pub users: Vec<String>,
    pub is_lifted: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleFiring {
    pub seconds_ago: f64,
    /// Where the connection came from.
    pub peer: SocketAddr,
    #[serde(flatten)]
    pub request: Firing,
}

/// A request that was answered, or with the verb `watch` an event.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxiedRequest {
    pub user: String,
    pub program: String,
    pub verb: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub status: u16,
    pub has_changed: bool,
}

impl Node {
    /// What has passed the proxy since the last call. The first after a boot starts the journal, and gives `None`.
    pub async fn take_journal(&self) -> Result<Option<Vec<ProxiedRequest>>> {
        self.command_proxy("takeJournal".into()).await
    }

    pub(super) async fn inject_rule(&self, rule: &Rule) -> Result<()> {
        let Rule { client, program, verb, resource, namespace, name, .. } = rule;
        let effect = match rule.effect {
            RuleEffect::Delay(span) => json!({"delay": span.0}),
            other => json!(other),
        };
        let terms = json!({
            "client": client,
            "program": program,
            "verb": verb,
            "resource": resource,
            "namespace": namespace,
            "name": name,
            "first": rule.first(),
            "last": rule.last(),
            "effect": effect,
            "hold": {"time": rule.hold_for.map(|span| span.0), "expires": rule.expire},
        });
        self.command_proxy(json!({"inject": {"rule": rule.id, "terms": terms}})).await
    }

    pub(super) async fn lift_rule(&self, rule: &Rule) -> Result<()> {
        self.command_proxy(json!({"lift": {"rule": rule.id}})).await
    }

    /// Also of a rule that has been lifted. `known` is how many firings to leave out.
    pub async fn report_on(&self, rule: &Rule, known: usize) -> Result<RuleReport> {
        self.command_proxy(json!({"read": {"rule": rule.id, "known": known}})).await
    }

    /// The same, once there is a new firing or the rule is lifted.
    pub async fn next_report_on(&self, rule: &Rule, known: usize) -> Result<RuleReport> {
        self.command_proxy(json!({"await": {"rule": rule.id, "known": known}})).await
    }

    /// From inside the node, so that it works in an outage too.
    async fn command_proxy<T: DeserializeOwned>(&self, command: Value) -> Result<T> {
        let proxy = format!("the proxy on node {}", self.container.name);
        let script = r#"bash -ec 'exec 3<>/dev/tcp/127.0.0.1/6444; printf "%s\n" "$0" >&3; cat <&3' "$1""#;
        let answer = self.container.shell(script, &[&command.to_string()]).await;
        let answer = answer.environment(format!("cannot reach {proxy}"))?;
        let answer: Result<T, String> = serde_json::from_str(&answer).environment(format!("{proxy} gave no answer"))?;
        answer.map_err(|cause| Error::environment(format!("{proxy} refused a command: {cause}")))
    }
}
