//! Fires many rules in one run, with at most one open fault for each client.
//!
//! After a request has failed, its client gets no watch events until it has repeated the request. So the client has
//! either retried by itself, or would have needed an event to notice what it had left undone.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::request::{RequestInfo, Target};
use super::rules::InjectedRule;
use crate::protocol::{ProxyEffect, RuleDefinition, SweepLimits};

#[derive(Default)]
pub struct Sweep {
    state: Mutex<SweepState>,
    /// How many `kill-client` rules have fired. `None` once the sweep has ended.
    kills: watch::Sender<Option<usize>>,
}

#[derive(Default)]
struct SweepState {
    limits: SweepLimits,
    waiting: Vec<Arc<InjectedRule>>,
    /// In the order in which they began.
    faults: Vec<SweptFault>,
    /// The faults before this index do not count towards [`SweepLimits::total`].
    counted_from: usize,
}

struct SweptFault {
    rule: Arc<InjectedRule>,
    request: RequestInfo,
}

impl SweptFault {
    fn expects_a_retry(&self) -> bool {
        matches!(self.rule.effect(), ProxyEffect::Status(_) | ProxyEffect::Conflict | ProxyEffect::LoseAnswer)
    }

    fn is_retried_by(&self, later: &Target) -> bool {
        let failed = &self.request.target;
        let is_repeated = later.verb == failed.verb && later.resource == failed.resource;
        // The write has taken effect, so reading its object is enough.
        let is_read = self.rule.effect() == ProxyEffect::LoseAnswer && later.verb != "watch";
        later.has_object_of(failed) && (is_repeated || is_read)
    }

    /// The time between this fault's end and the client's next fault.
    fn pause(&self, limits: SweepLimits) -> Duration {
        let duration = self.rule.progress().duration();
        // A work queue doubles its delay until a reconcile succeeds, and would soon be taken not to retry at all.
        let is_backing_off = self.expects_a_retry() && duration > limits.retry / 4;
        if is_backing_off { duration.min(limits.retry / 2) } else { Duration::ZERO }
    }
}

impl SweepState {
    fn latest_of(&self, info: &RequestInfo) -> Option<&SweptFault> {
        self.faults.iter().rfind(|fault| fault.request.has_client_of(info))
    }

    fn awaiting_retry(&self, info: &RequestInfo) -> Option<&SweptFault> {
        self.latest_of(info).filter(|fault| fault.expects_a_retry() && fault.rule.progress().is_open())
    }

    fn may_fault(&self, info: &RequestInfo) -> bool {
        let counted = self.faults[self.counted_from..].iter().filter(|fault| fault.request.has_client_of(info));
        let total: Duration = counted.map(|fault| fault.rule.progress().duration()).sum();
        let is_over = |fault: &SweptFault| {
            let pause = fault.pause(self.limits);
            fault.rule.progress().closes_at().is_none_or(|end| end + pause <= Instant::now())
        };
        total < self.limits.total && self.latest_of(info).is_none_or(is_over)
    }
}

impl Sweep {
    fn state(&self) -> MutexGuard<'_, SweepState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, rules: Vec<(String, RuleDefinition)>, limits: SweepLimits) -> Result<(), regex::Error> {
        let mut state = self.state();
        for (id, definition) in rules {
            state.waiting.push(Arc::new(InjectedRule::new(&id, 0, definition)?));
        }
        (state.limits, state.counted_from) = (limits, state.faults.len());
        self.kills.send_modify(|kills| *kills = kills.or(Some(0)));
        Ok(())
    }

    pub fn drop_unfired(&self) {
        self.state().waiting.clear();
    }

    pub fn end(&self) {
        std::mem::take(&mut *self.state()).faults.iter().for_each(|fault| fault.rule.lift());
        self.kills.send_replace(None);
    }

    pub fn note_kill(&self) {
        self.kills.send_modify(|kills| *kills = kills.map(|kills| kills + 1));
    }

    pub async fn wait_for_kills(&self, known: usize) {
        let _ = self.kills.subscribe().wait_for(|kills| kills.is_none_or(|kills| kills > known)).await;
    }

    pub fn is_active(&self) -> bool {
        let state = self.state();
        !state.waiting.is_empty() || !state.faults.is_empty()
    }

    /// The rules that have been due. Such a rule fires once the API server has responded, if it needs a response.
    pub fn begun(&self) -> Vec<Arc<InjectedRule>> {
        self.state().faults.iter().map(|fault| fault.rule.clone()).collect()
    }

    /// Counts an event that has just been released from a hold. The client gets it together with the others.
    pub fn count(&self, event: &RequestInfo) {
        for rule in &self.state().waiting {
            rule.count(event);
        }
    }

    /// Counts a request or an event for each waiting rule that `applies` accepts, and returns the rule that is due.
    ///
    /// A retry is not counted, so that later requests keep the numbers that they have in a run without faults.
    pub fn due(&self, info: &RequestInfo, applies: impl Fn(&InjectedRule) -> bool) -> Option<Arc<InjectedRule>> {
        let mut state = self.state();
        if let Some(fault) = state.awaiting_retry(info)
            && !fault.rule.stats.borrow().firings.is_empty()
            && fault.is_retried_by(&info.target)
        {
            fault.rule.progress().note_reaction(Duration::ZERO);
            fault.rule.lift();
            return None;
        }
        // Each retried reconcile repeats its reads, so a read whose turn has passed gets another chance.
        let is_read = ["get", "list"].contains(&info.target.verb.as_str());
        let mut due = None;
        for (index, rule) in state.waiting.iter().enumerate().filter(|(_, rule)| applies(rule)) {
            if rule.count(info).is_some_and(|number| number == rule.first() || is_read && number > rule.first()) {
                due.get_or_insert(index);
            }
        }
        let index = due.filter(|_| state.may_fault(info))?;
        let rule = state.waiting.remove(index);
        let fault = SweptFault { rule: rule.clone(), request: info.clone() };
        if rule.effect() != ProxyEffect::HoldWatch {
            rule.progress().keep_open(state.limits.retry);
        }
        state.faults.push(fault);
        Some(rule)
    }

    /// The rule whose failed request the client of `watch` has yet to repeat. The watch's events wait for that.
    pub fn holder_of(&self, watch: &RequestInfo) -> Option<Arc<InjectedRule>> {
        let state = self.state();
        let fault = state.awaiting_retry(watch)?;
        // After a conflict, a client may rightly wait for the object's new version.
        let reports_the_conflict =
            fault.rule.effect() == ProxyEffect::Conflict && watch.target.resource == fault.request.target.plural();
        (!reports_the_conflict).then(|| fault.rule.clone())
    }
}

#[cfg(test)]
pub mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};
    use tokio::time::advance;

    use super::*;
    use crate::server::rules::tests::request_info;

    pub const LIMITS: SweepLimits = SweepLimits { retry: Duration::from_secs(4), total: Duration::from_secs(6) };

    /// Each rule is `CLIENT VERB NAME NTH`, which is also its ID.
    pub fn add(sweep: &Sweep, effect: &Value, rules: &[&str]) {
        let parse = |rule: &&str| {
            let [client, verb, name, nth] = Vec::from_iter(rule.split(' ')).try_into().unwrap();
            let nth: u64 = nth.parse().unwrap();
            let hold = json!({"time": (verb == "watch").then_some(Duration::from_secs(1)), "expires": false});
            let definition =
                json!({"client": client, "verb": verb, "name": name, "first": nth, "effect": effect, "hold": hold});
            ((*rule).to_owned(), serde_json::from_value(definition).unwrap())
        };
        sweep.add(rules.iter().map(parse).collect(), LIMITS).unwrap();
    }

    /// Sends a request, and returns whether it got a fault.
    pub fn fails(sweep: &Sweep, user: &str, method: &str, name: &str) -> bool {
        let info = request_info(user, &format!("{method} /api/v1/configmaps/{name}"));
        sweep.due(&info, |_| true).inspect(|rule| rule.record_firing(&info)).is_some()
    }

    fn retried(sweep: &Sweep) -> Vec<bool> {
        sweep.begun().iter().map(|rule| rule.progress().reacted_at.is_some()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_has_one_open_fault_and_other_clients_have_their_own() {
        let sweep = Sweep::default();
        add(&sweep, &json!({"status": 500}), &["a update x 1", "a update y 1", "a update x 2", "b update y 1"]);
        assert!(fails(&sweep, "a", "PUT", "x"));
        assert!(!fails(&sweep, "a", "PUT", "y") && fails(&sweep, "b", "PUT", "y"));
        assert!(!fails(&sweep, "a", "PUT", "x"), "this is the retry");
        assert!(!fails(&sweep, "a", "PUT", "y"), "its turn has passed");
        assert!(fails(&sweep, "a", "PUT", "x"), "the retry was not counted");
        assert_eq!(retried(&sweep), [true, false, false]);
    }

    #[rstest]
    #[case(json!({"status": 500}), "GET", "x", false)]
    #[case(json!({"status": 500}), "PUT", "y", false)]
    #[case(json!({"status": 500}), "PUT", "x/status", false)]
    #[case(json!("conflict"), "PUT", "x", true)]
    #[case(json!("lose-answer"), "GET", "x", true)]
    #[case(json!("lose-answer"), "GET", "y", false)]
    #[tokio::test(start_paused = true)]
    async fn only_a_request_for_the_same_thing_is_a_retry(
        #[case] effect: Value,
        #[case] method: &str,
        #[case] name: &str,
        #[case] is_retry: bool,
    ) {
        let sweep = Sweep::default();
        add(&sweep, &effect, &["a update x 1"]);
        assert!(fails(&sweep, "a", "PUT", "x") && !fails(&sweep, "a", method, name));
        assert_eq!(retried(&sweep), [is_retry]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_retry_does_not_count_and_a_client_is_not_held_up_without_limit() {
        let sweep = Sweep::default();
        add(&sweep, &json!({"status": 500}), &["a get x 1", "a get y 1", "a get z 1"]);
        assert!(fails(&sweep, "a", "GET", "x") && !fails(&sweep, "a", "GET", "y"));
        advance(LIMITS.retry * 2).await;
        assert!(!fails(&sweep, "a", "GET", "x"));
        assert!(fails(&sweep, "a", "GET", "y"), "a read gets another chance");
        advance(LIMITS.retry * 2).await;
        assert!(!fails(&sweep, "a", "GET", "z"));
        assert_eq!(retried(&sweep), [false, false]);
    }
}
