//! Sends commands to the proxy in front of a node's API server. The crate `hubspoke-proxy` has the proxy and its protocol.

use hubspoke_proxy::protocol::{CONTROL_PORT, Command, HoldEnd, MatchedRequest, ProxyEffect, Reply, RuleDefinition};
pub use hubspoke_proxy::protocol::{ProxiedRequest, RuleFiring, RuleReport};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Node;
use crate::error::{Context, Error, Result};
use crate::events::Firing;
use crate::spec::{RequestVerb, Rule, RuleEffect};

/// The name of the proxy's program, and of its image, pod and process in a node.
pub const PROXY: &str = "hubspoke-proxy";

impl Node {
    /// The requests that have passed the proxy since the previous call. The first call after a boot starts the journal,
    /// and returns `None`.
    pub async fn take_journal(&self) -> Result<Option<Vec<ProxiedRequest>>> {
        self.command_proxy(Command::TakeJournal).await
    }

    pub(super) async fn inject_rule(&self, rule: &Rule) -> Result<()> {
        self.command_proxy(Command::Inject { rule: rule.id.clone(), definition: definition_of(rule).into() }).await
    }

    pub(super) async fn lift_rule(&self, rule: &Rule) -> Result<()> {
        self.command_proxy(Command::Lift { rule: rule.id.clone() }).await
    }

    /// What the rule has matched, without its first `known` firings. The rule may have been lifted.
    pub async fn report_on(&self, rule: &Rule, known: usize) -> Result<RuleReport> {
        self.command_proxy(Command::Read { rule: rule.id.clone(), known }).await
    }

    /// Like [`Self::report_on`], but first waits until the rule fires again or is lifted.
    pub async fn next_report_on(&self, rule: &Rule, known: usize) -> Result<RuleReport> {
        self.command_proxy(Command::Await { rule: rule.id.clone(), known }).await
    }

    /// Sends the command from inside the node, so that it also arrives during an outage.
    async fn command_proxy<T: DeserializeOwned>(&self, command: Command) -> Result<T> {
        let proxy = format!("the proxy on node {}", self.container.name);
        let script = r#"bash -ec 'exec 3<>"/dev/tcp/127.0.0.1/$0"; printf "%s\n" "$1" >&3; cat <&3' "$1" "$2""#;
        let reply = self.container.shell(script, &[&CONTROL_PORT.to_string(), &json!(command).to_string()]).await;
        let reply = reply.environment(format!("cannot reach {proxy}"))?;
        match serde_json::from_str(&reply).environment(format!("{proxy} gave no answer"))? {
            Reply::Done(value) => Ok(value),
            Reply::Refused(reason) => Err(Error::environment(format!("{proxy} refused a command: {reason}"))),
        }
    }
}

fn definition_of(rule: &Rule) -> RuleDefinition {
    RuleDefinition {
        client: rule.client.clone(),
        program: rule.program.clone(),
        verb: rule.verb.map(RequestVerb::name),
        resource: rule.resource.clone(),
        namespace: rule.namespace.clone(),
        name: rule.name.clone(),
        first: rule.first(),
        last: rule.last(),
        effect: match rule.effect {
            RuleEffect::Status(code) => ProxyEffect::Status(code),
            RuleEffect::Delay(span) => ProxyEffect::Delay(span.0),
            RuleEffect::LoseAnswer => ProxyEffect::LoseAnswer,
            RuleEffect::KillClient => ProxyEffect::KillClient,
            RuleEffect::HoldWatch => ProxyEffect::HoldWatch,
            RuleEffect::ExpireWatch => ProxyEffect::ExpireWatch,
        },
        hold: HoldEnd { time: rule.hold_for.map(|span| span.0), expires: rule.expire },
    }
}

/// Events are stored and must stay readable, so they have their own type, which does not change with the protocol.
impl From<&MatchedRequest> for Firing {
    fn from(request: &MatchedRequest) -> Self {
        let MatchedRequest { user, agent, verb, resource, namespace, name } = request.clone();
        Self { user, agent, verb, resource, namespace, name }
    }
}
