//! Sends commands to the proxy in front of a node's API server. The crate `hubspoke-proxy` has the proxy and its protocol.

use hubspoke_proxy::protocol::{CONTROL_PORT, Command, HoldEnd, MatchedRequest, ProxyEffect, Reply, RuleDefinition};
pub use hubspoke_proxy::protocol::{
    FiredFault, INJECTED_BY, JournalPage, ProxiedRequest, RuleFiring, RuleReport, SweepLimits,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Cluster, Node};
use crate::error::{Context, Error, Result};
use crate::events::Firing;
use crate::spec::{Capability, RequestVerb, Rule, RuleEffect};

/// The name of the proxy's program, and of its image, pod and process in a node.
pub const PROXY: &str = "hubspoke-proxy";

impl Node {
    /// The requests that have passed the proxy since the previous call. The first call after a boot starts the journal,
    /// and returns `None`.
    pub async fn take_journal(&self) -> Result<Option<JournalPage>> {
        self.command_proxy(Command::TakeJournal).await
    }

    /// The first firing of each rule that has fired.
    pub async fn fired_faults(&self) -> Result<Vec<FiredFault>> {
        self.command_proxy(Command::ReadFaults).await
    }

    /// Like [`Self::fired_faults`], but first waits until the sweep has more than `known` clients to kill.
    pub async fn next_kills(&self, known: usize) -> Result<Vec<FiredFault>> {
        self.command_proxy(Command::AwaitKills { known }).await
    }

    pub async fn drop_unfired_rules(&self) -> Result<()> {
        self.command_proxy(Command::DropUnfired).await
    }

    pub async fn end_sweep(&self) -> Result<()> {
        self.command_proxy(Command::EndSweep).await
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
        let script = r#"bash -ec 'exec 3<>"/dev/tcp/127.0.0.1/$0"; head -n 1 >&3; cat <&3' "$1""#;
        let (port, line) = (CONTROL_PORT.to_string(), format!("{}\n", json!(command)));
        let reply = self.container.shell_with_input(script, &[&port], Some(line.as_bytes())).await;
        let reply = reply.environment(format!("cannot reach {proxy}"))?;
        match serde_json::from_str(&reply).environment(format!("{proxy} gave no answer"))? {
            Reply::Done(value) => Ok(value),
            Reply::Refused(reason) => Err(Error::environment(format!("{proxy} refused a command: {reason}"))),
        }
    }
}

impl Cluster {
    pub(super) async fn inject_rule(&self, rule: &Rule) -> Result<()> {
        let definition = definition_of(rule, self.stale_version_for(std::slice::from_ref(rule)).await?).into();
        self.control_plane()?.command_proxy(Command::Inject { rule: rule.id.clone(), definition }).await
    }

    /// Adds `rules` to the proxy's sweep, in which each client has at most one open fault.
    pub async fn sweep(&self, rules: &[Rule], limits: SweepLimits) -> Result<()> {
        let version = self.stale_version_for(rules).await?;
        let rules = rules.iter().map(|rule| (rule.id.clone(), definition_of(rule, version))).collect();
        self.control_plane_for(Capability::Proxy)?.command_proxy(Command::Sweep { rules, limits }).await
    }

    async fn stale_version_for(&self, rules: &[Rule]) -> Result<Option<u64>> {
        if rules.iter().all(|rule| rule.effect != RuleEffect::StaleRestart) {
            return Ok(None);
        }
        let unknown = || Error::inconclusive(format!("cannot read the current resource version of {}", self.name));
        self.revision().await.map(Some).ok_or_else(unknown)
    }
}

fn definition_of(rule: &Rule, stale_version: Option<u64>) -> RuleDefinition {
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
            RuleEffect::Conflict => ProxyEffect::Conflict,
            RuleEffect::KillClient | RuleEffect::StaleRestart => ProxyEffect::KillClient,
            RuleEffect::HoldWatch => ProxyEffect::HoldWatch,
            RuleEffect::ExpireWatch => ProxyEffect::ExpireWatch,
        },
        hold: HoldEnd {
            time: rule.hold_for.map(|span| span.0),
            expires: rule.expire,
            interval: rule.interval.map(|span| span.0),
        },
        stale_version: stale_version.filter(|_| rule.effect == RuleEffect::StaleRestart),
    }
}

/// Events are stored and must stay readable, so they have their own type, which does not change with the protocol.
impl From<&MatchedRequest> for Firing {
    fn from(request: &MatchedRequest) -> Self {
        let MatchedRequest { user, agent, verb, resource, namespace, name } = request.clone();
        Self { user, agent, verb, resource, namespace, name }
    }
}
