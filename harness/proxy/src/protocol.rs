//! Defines the messages between the harness and the proxy. Both sides use these types.
//!
//! The harness connects to [`CONTROL_PORT`], sends one [`Command`] as a line of JSON, and reads one [`Reply`].

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The proxy takes commands on this port of the node's loopback address, which no network fault affects.
pub const CONTROL_PORT: u16 = 6444;
/// The requests that a rule has kept from the API server, in the format of its audit log.
pub const BLOCKED_REQUESTS_LOG: &str = "/var/log/kubernetes/blocked.log";
/// The message of an injected error is this text, followed by the rule's name in backticks.
pub const INJECTED_BY: &str = "injected by hubspoke's rule";
/// The name of the rule that a search injects. A sweep's rules are `search/ID`, which no scenario can name a rule.
pub const SEARCH_RULE: &str = "search";

/// What the harness asks of the proxy. `rule` is always a rule's ID.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Command {
    /// Returns a [`JournalPage`]. The first such command starts the journal, and returns `None`.
    TakeJournal,
    /// Adds a rule, which replaces any earlier rule with the same ID. Returns nothing.
    Inject {
        rule: String,
        #[serde(rename = "terms")]
        definition: Box<RuleDefinition>,
    },
    /// Ends a rule, and releases whatever it holds back. Returns nothing.
    Lift { rule: String },
    /// Returns a [`RuleReport`] without the first `known` firings.
    Read { rule: String, known: usize },
    /// Like `Read`, but first waits until the rule has more than `known` firings or is lifted.
    Await { rule: String, known: usize },
    /// Adds rules to the sweep, by ID. Each fires at most once, and only if its client has no other open fault. Returns
    /// nothing.
    Sweep { rules: Vec<(String, RuleDefinition)>, limits: SweepLimits },
    /// Removes the sweep's rules that have not fired. Returns nothing.
    DropUnfired,
    /// Lifts and forgets all rules of the sweep. Returns nothing.
    EndSweep,
    /// Returns a [`FiredFault`] for each rule that has fired, whether it was injected or belongs to the sweep.
    ReadFaults,
    /// Like `ReadFaults`, but first waits until the sweep has more than `known` clients to kill, or has ended.
    AwaitKills { known: usize },
}

/// How long the faults of a sweep may keep one client from its work.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct SweepLimits {
    /// How long a client has to retry a failed request. Its watch events are held meanwhile.
    pub retry: Duration,
    /// A client gets no further fault once its faults have been open for this long since the last `Sweep`.
    pub total: Duration,
}

/// The first firing of a rule, and what its client did next. Times are seconds since 1970, as in the journal.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FiredFault {
    pub rule: String,
    pub time: f64,
    pub peer: SocketAddr,
    pub request: MatchedRequest,
    /// When the client repeated the failed request, came back after a kill, or got a stale list.
    pub reacted_at: Option<f64>,
    /// `None` while the fault is open: a watch is held, or the proxy waits for the client's reaction.
    pub closed_at: Option<f64>,
}

/// The proxy's response. Each [`Command`] says what `T` is.
#[derive(Debug, Deserialize, Serialize)]
pub enum Reply<T> {
    #[serde(rename = "Ok")]
    Done(T),
    /// The command was not carried out, for this reason.
    #[serde(rename = "Err")]
    Refused(String),
}

/// Which requests a rule matches, and what it does to them. A selector that is `None` matches anything.
#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RuleDefinition {
    /// A regex that is searched for in the user's name.
    pub client: String,
    /// The User-Agent, up to its first `/`.
    pub program: Option<String>,
    pub verb: Option<String>,
    pub resource: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// The first match that the rule fires on, counted from 1.
    pub first: u64,
    /// The last match that the rule fires on. With `None`, it fires until it is lifted.
    pub last: Option<u64>,
    pub effect: ProxyEffect,
    #[serde(default)]
    pub hold: HoldEnd,
    /// For [`ProxyEffect::KillClient`]: the restarted client lists the objects as they were at this resource version.
    pub stale_version: Option<u64>,
}

/// What the proxy does when a rule fires.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProxyEffect {
    /// Responds with this HTTP status, and does not forward the request.
    Status(u16),
    /// Waits before it forwards the request.
    Delay(Duration),
    /// Changes the object's resource version before it forwards the request, so that the API server responds with 409.
    Conflict,
    /// Forwards the request, and drops the response.
    LoseAnswer,
    /// Forwards the request, and keeps the client waiting so that the harness can kill it.
    KillClient,
    /// Holds back a watch's events.
    HoldWatch,
    /// Ends a watch with status 410.
    ExpireWatch,
}

/// How the hold of a watch ends.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct HoldEnd {
    /// The hold ends after this time, even if the rule has not been lifted.
    pub time: Option<Duration>,
    /// The watch expires when the hold ends, and the held events are dropped.
    pub expires: bool,
    /// The held events are delivered one at a time, with this pause between them.
    pub interval: Option<Duration>,
}

/// What a rule has matched so far.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleReport {
    pub matches: u64,
    /// The firings that the harness did not know yet.
    pub firings: Vec<RuleFiring>,
    /// A sample of the requests that came from the rule's client but did not match its other selectors.
    pub misses: Vec<String>,
    /// A sample of the users that have sent requests.
    pub users: Vec<String>,
    pub is_lifted: bool,
}

/// One occasion on which a rule fired.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleFiring {
    /// An age rather than a timestamp, because the node's clock may differ from the harness's.
    pub seconds_ago: f64,
    /// The address that the client connected from.
    pub peer: SocketAddr,
    #[serde(flatten)]
    pub request: MatchedRequest,
}

/// The request or watch event that a rule fired on. A field that does not apply is empty.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct MatchedRequest {
    pub user: String,
    /// The whole User-Agent.
    pub agent: String,
    pub verb: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

impl MatchedRequest {
    pub fn program(&self) -> &str {
        program_of(&self.agent)
    }
}

/// A User-Agent up to its first `/`, which leaves out the versions.
pub fn program_of(agent: &str) -> &str {
    agent.split('/').next().unwrap_or_default()
}

/// The journal since it was last taken.
#[derive(Debug, Deserialize, Serialize)]
pub struct JournalPage {
    /// The node's current time, in seconds since 1970.
    pub time: f64,
    pub requests: Vec<ProxiedRequest>,
    /// All of them, and not only the new ones.
    pub faults: Vec<FiredFault>,
}

/// A journal entry: a request that got a response or, if it has an `event`, one event of a watch.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxiedRequest {
    /// When the request arrived or the event was delivered, in seconds since 1970.
    pub time: f64,
    /// The address that the client connected from.
    pub address: Option<IpAddr>,
    pub user: String,
    /// The User-Agent, up to its first `/`.
    pub program: String,
    pub verb: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// The HTTP status of the response.
    pub status: u16,
    /// `ADDED`, `MODIFIED` or `DELETED`.
    pub event: Option<String>,
    /// Of the object in the response or the event. Empty if there is none.
    pub resource_version: String,
    pub uid: String,
    /// Whether the request was a write that changed an object.
    pub has_changed: bool,
    /// Whether the request named the resource version that it expects, so that it can get a conflict.
    pub has_precondition: bool,
    /// Whether this client has ever listed with `resourceVersion=0`, which allows a stale response.
    pub accepts_stale_lists: bool,
    /// Whether a rule has failed the request or dropped its response.
    pub is_faulted: bool,
}
