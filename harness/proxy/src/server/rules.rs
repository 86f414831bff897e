//! Keeps the rules that the harness has injected, matches requests against them, and counts what each rule has matched.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use regex::Regex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::journal::Journal;
use super::progress::FaultProgress;
use super::request::{RequestInfo, Target};
use super::sweep::Sweep;
use crate::protocol::{HoldEnd, ProxyEffect, RuleDefinition, SEARCH_RULE};

/// How many users, and how many unmatched requests, are kept to explain why a rule has not fired.
const MAX_HINTS: usize = 20;

pub struct InjectedRule {
    id: String,
    /// Numbers the rules in the order of their injection, from 1. A sweep's rules have 0.
    pub serial: usize,
    definition: RuleDefinition,
    client: Regex,
    pub lifted: CancellationToken,
    pub stats: watch::Sender<RuleStats>,
    progress: Mutex<FaultProgress>,
}

#[derive(Default)]
pub struct RuleStats {
    pub matches: u64,
    pub firings: Vec<RecordedFiring>,
    /// A sample of the requests that came from the rule's client but did not match its other selectors.
    pub misses: BTreeSet<String>,
    /// The resources of which the restarted client has received a stale list.
    stale_lists: BTreeSet<String>,
}

pub struct RecordedFiring {
    pub time: Instant,
    pub info: RequestInfo,
}

impl InjectedRule {
    pub fn new(id: &str, serial: usize, definition: RuleDefinition) -> Result<Self, regex::Error> {
        let client = Regex::new(&definition.client)?;
        let (lifted, stats, progress) = Default::default();
        Ok(Self { id: id.into(), serial, definition, client, lifted, stats, progress })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn is_of_a_sweep(&self) -> bool {
        self.serial == 0
    }

    pub fn effect(&self) -> ProxyEffect {
        self.definition.effect
    }

    pub fn hold(&self) -> HoldEnd {
        self.definition.hold
    }

    pub fn first(&self) -> u64 {
        self.definition.first
    }

    pub fn stale_version(&self) -> Option<u64> {
        self.definition.stale_version
    }

    pub fn progress(&self) -> MutexGuard<'_, FaultProgress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lift(&self) {
        self.lifted.cancel();
        self.progress().close();
    }

    pub fn record_firing(&self, info: &RequestInfo) {
        match self.effect() {
            ProxyEffect::KillClient => self.progress().await_restart(),
            _ => self.progress().keep_open(self.hold().time.unwrap_or_default()),
        }
        self.stats.send_modify(|stats| stats.firings.push(RecordedFiring { time: Instant::now(), info: info.clone() }));
    }

    /// Notes that a killed client is back. Returns true if `info` is one of its requests that get a stale view.
    fn follow_restart(&self, info: &RequestInfo) -> bool {
        let (stats, mut progress) = (self.stats.borrow(), self.progress());
        let is_of_client = self.client.is_match(&info.user.name)
            && stats.firings.first().is_some_and(|firing| firing.info.program() == info.program());
        if !is_of_client || !progress.is_killed || self.lifted.is_cancelled() {
            return false;
        }
        let Some(version) = self.stale_version() else {
            if progress.is_open() {
                progress.note_reaction(Duration::ZERO);
            }
            return false;
        };
        if info.target.accepts_a_stale_list() {
            // Most informers start only after the leader election, which may be later than the first list by any time.
            return progress.is_open()
                || progress.is_restarting() && !stats.stale_lists.contains(&info.target.resource);
        }
        progress.is_open() && info.target.verb == "watch" && info.target.from_version == Some(version)
    }

    /// The view of each resource stays behind for the rule's time after its first list.
    pub fn note_stale_list(&self, resource: &str) {
        self.stats.send_if_modified(|stats| {
            if stats.stale_lists.insert(resource.into()) {
                self.progress().note_reaction(self.hold().time.unwrap_or_default());
            }
            false
        });
    }

    /// Counts the request if it matches, and returns its number among the matches.
    pub fn count(&self, info: &RequestInfo) -> Option<u64> {
        if !self.client.is_match(&info.user.name) {
            return None;
        }
        let mut number = None;
        // Returning false keeps the subscribers asleep. Only a firing wakes them.
        self.stats.send_if_modified(|stats| {
            match self.miss(info) {
                Some(miss) => add_hint(&mut stats.misses, &miss),
                None => {
                    stats.matches += 1;
                    number = Some(stats.matches);
                }
            }
            false
        });
        number
    }

    /// False for a rule that acts on the events of a watch.
    pub fn is_for_requests(&self) -> bool {
        ![ProxyEffect::HoldWatch, ProxyEffect::ExpireWatch].contains(&self.effect())
    }

    /// Counts the request if it matches, and returns whether the rule fires on this match.
    fn fires(&self, info: &RequestInfo) -> bool {
        let due = self.definition.first..=self.definition.last.unwrap_or(u64::MAX);
        self.count(info).is_some_and(|number| due.contains(&number))
    }

    /// Describes the request in enough detail to show why it does not match. Returns `None` if it matches.
    fn miss(&self, info: &RequestInfo) -> Option<String> {
        let Target { verb, resource, namespace, name, .. } = &info.target;
        let differs = |selector: &Option<String>, value: &str| selector.as_ref().is_some_and(|own| own != value);
        if differs(&self.definition.program, info.program()) {
            Some(format!("requests of the program `{}`", info.program()))
        } else if differs(&self.definition.verb, verb) || differs(&self.definition.resource, resource) {
            Some(format!("{verb} {}", if resource.is_empty() { "(discovery)" } else { resource }))
        } else if differs(&self.definition.namespace, namespace) || differs(&self.definition.name, name) {
            Some(format!("{verb} {resource} {}", format!("{namespace}/{name}").trim_start_matches('/')))
        } else {
            None
        }
    }
}

fn add_hint(hints: &mut BTreeSet<String>, hint: &str) {
    if hints.len() < MAX_HINTS && !hints.contains(hint) {
        hints.insert(hint.into());
    }
}

#[derive(Default)]
pub struct Rules {
    state: Mutex<RulesState>,
    /// The serial of the newest rule.
    pub newest: watch::Sender<usize>,
    pub journal: Journal,
    pub sweep: Sweep,
}

#[derive(Default)]
struct RulesState {
    /// Ordered from oldest to newest. A lifted rule stays, so that its counts can be read, until its ID is reused.
    rules: Vec<Arc<InjectedRule>>,
    users: BTreeSet<String>,
}

impl Rules {
    fn state(&self) -> MutexGuard<'_, RulesState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn inject(&self, id: &str, definition: RuleDefinition) -> Result<(), regex::Error> {
        let serial = *self.newest.borrow() + 1;
        let rule = Arc::new(InjectedRule::new(id, serial, definition)?);
        let mut state = self.state();
        for earlier in state.rules.extract_if(.., |rule| rule.id == id) {
            earlier.lift();
        }
        state.rules.push(rule);
        self.newest.send_replace(serial);
        Ok(())
    }

    pub fn named(&self, id: &str) -> Option<Arc<InjectedRule>> {
        self.state().rules.iter().find(|rule| rule.id == id).cloned()
    }

    /// The injected rules, and the sweep's rules that have been due.
    pub fn all(&self) -> Vec<Arc<InjectedRule>> {
        [self.state().rules.clone(), self.sweep.begun()].concat()
    }

    /// Notes the restart of a killed client. Returns the rule that gives this request a stale view, if there is one.
    pub fn follow_restarts(&self, info: &RequestInfo) -> Option<Arc<InjectedRule>> {
        self.all().into_iter().find(|rule| rule.effect() == ProxyEffect::KillClient && rule.follow_restart(info))
    }

    pub fn any_is_active(&self) -> bool {
        self.sweep.is_active() || self.state().rules.iter().any(|rule| !rule.lifted.is_cancelled())
    }

    /// Matches the request against each active rule that `applies` accepts, and stops at the first rule that fires.
    pub fn first_to_fire(
        &self,
        info: &RequestInfo,
        applies: impl Fn(&InjectedRule) -> bool,
    ) -> Option<Arc<InjectedRule>> {
        let mut state = self.state();
        add_hint(&mut state.users, &info.user.name);
        state.rules.iter().find(|rule| !rule.lifted.is_cancelled() && applies(rule) && rule.fires(info)).cloned()
    }

    /// The search's rule that fires on a request that `delay` has taken. The clean runs count a delayed request as a
    /// point, so the search has to reach it.
    pub fn search_rule_after(&self, delay: &InjectedRule, info: &RequestInfo) -> Option<Arc<InjectedRule>> {
        let has_not_seen_it = |rule: &InjectedRule| rule.id == SEARCH_RULE && rule.serial > delay.serial;
        let alone = self.first_to_fire(info, |rule| has_not_seen_it(rule) && rule.is_for_requests());
        alone.or_else(|| self.sweep.due(info, InjectedRule::is_for_requests))
    }

    /// The first few users that have sent a request.
    pub fn users(&self) -> BTreeSet<String> {
        self.state().users.clone()
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::server::user::User;

    pub fn request_info(user: &str, request: &str) -> RequestInfo {
        let (method, uri) = request.split_once(' ').unwrap();
        let (user, peer) = (User { name: user.into(), is_master: false }, "10.0.0.1:1".parse().unwrap());
        RequestInfo {
            user,
            agent: String::new(),
            peer,
            target: Target::of(&method.parse().unwrap(), &uri.parse().unwrap()),
        }
    }

    pub fn inject(rules: &Rules, id: &str, definition: Value) -> Arc<InjectedRule> {
        rules.inject(id, serde_json::from_value(definition).unwrap()).unwrap();
        rules.named(id).unwrap()
    }

    #[test]
    fn program_tells_apart_clients_with_the_same_user() {
        let rules = Rules::default();
        let rule = inject(&rules, "r", json!({"client": "a", "program": "one", "first": 1, "effect": "lose-answer"}));
        let fires = |agent: &str| {
            rules
                .first_to_fire(&RequestInfo { agent: agent.into(), ..request_info("a", "GET /api/v1/pods") }, |_| true)
                .is_some()
        };
        assert_eq!(["one/v1 (linux/amd64)", "one", "ones/v1"].map(fires), [true, true, false]);
        assert_eq!(json!(rule.stats.borrow().misses), json!(["requests of the program `ones`"]));
    }

    #[test]
    fn only_the_searchs_rule_sees_a_request_that_an_older_rule_has_taken() {
        let rules = Rules::default();
        let definition = json!({"client": "a", "first": 1, "last": 1, "effect": "lose-answer"});
        let [older, other, search, newer] =
            ["older", "other", SEARCH_RULE, "newer"].map(|id| inject(&rules, id, definition.clone()));
        let info = request_info("a", "GET /api/v1/pods");
        assert!(rules.search_rule_after(&newer, &info).is_none());
        assert_eq!(rules.search_rule_after(&older, &info).unwrap().id, SEARCH_RULE);
        assert_eq!([other, search].map(|rule| rule.stats.borrow().matches), [0, 1]);
    }

    #[test]
    fn a_rule_counts_what_it_matches_and_no_earlier_rule_has_fired_on() {
        let rules = Rules::default();
        let definition = json!({"client": "^a", "resource": "pods", "first": 2, "last": 3, "effect": "lose-answer"});
        let some = inject(&rules, "some", definition);
        let all = inject(&rules, "all", json!({"client": "^a", "name": "x", "first": 1, "effect": {"status": 500}}));
        let fired =
            |user, request| rules.first_to_fire(&request_info(user, request), |_| true).map(|rule| rule.id.clone());

        assert_eq!(fired("ba", "GET /api/v1/pods/x"), None);
        assert_eq!(fired("a", "PUT /api/v1/pods/y/status"), None);
        let four = [(); 4].map(|()| fired("a", "GET /api/v1/pods/x").unwrap());
        assert_eq!(four, ["all", "some", "some", "all"]);
        all.lifted.cancel();
        assert_eq!(fired("a", "GET /api/v1/pods/x"), None);

        assert_eq!((some.stats.borrow().matches, all.stats.borrow().matches), (5, 2));
        assert_eq!(json!(some.stats.borrow().misses), json!(["update pods/status"]));
        assert_eq!(json!(all.stats.borrow().misses), json!(["update pods/status y"]));
        assert_eq!(json!(rules.users()), json!(["a", "ba"]));
    }
}
