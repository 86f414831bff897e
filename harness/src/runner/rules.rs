//! Follows the rules of `inject`: reports their firings, kills for them, and finds those that never fired.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::Runner;
use crate::env::proxy::{Caught, RuleReport};
use crate::env::{Environment, Node};
use crate::error::{Error, Result};
use crate::events::{Emitter, Event, to_millis};
use crate::host::lock;
use crate::observe::{Ask, Counter, Counting};
use crate::plan::Needs;
use crate::spec::{Rule, RuleEffect};
use crate::verdict::Tally;

/// Each reading is a command in the node, and a rule may fire hundreds of times a second.
const BETWEEN_READINGS: Duration = Duration::from_millis(500);

/// Those that a run follows, each with what `seen` reads.
#[derive(Default)]
pub struct Rules(Mutex<Vec<(Arc<Follower>, Arc<Counter>)>>);

struct Follower {
    rule: Rule,
    env: Arc<Environment>,
    events: Emitter,
    /// The firings that have been dealt with.
    tally: watch::Sender<Tally>,
    /// Held while dealing with more.
    turn: tokio::sync::Mutex<()>,
    is_over: CancellationToken,
}

impl Rules {
    pub fn counter_of(&self, rule: &Rule) -> Option<Arc<Counter>> {
        lock(&self.0).iter().find(|(follower, _)| follower.rule == *rule).map(|(_, counter)| counter.clone())
    }
}

impl Runner {
    pub(super) fn check_proxies(&self, needs: &Needs) -> Result<()> {
        for cluster in &needs.proxied {
            if self.env.cluster(cluster)?.node()?.proxy.is_none() {
                return Err(Error::Input(format!(
                    "cluster {cluster} was booted without the proxy that `inject` needs; boot it with `--proxy {cluster}`, \
                     or with `Options::proxy`"
                )));
            }
        }
        Ok(())
    }

    /// Those that an earlier run has left active. Their firings so far count, and are not reported again.
    pub(super) async fn take_over_rules(&self) -> Result<()> {
        for rule in self.env.active_faults().rules() {
            let report = self.env.cluster(&rule.cluster)?.node()?.report_on(rule, 0).await?;
            self.follow_rule(rule, report.firings.len(), &self.events);
        }
        Ok(())
    }

    pub(super) fn follow_rule(&self, rule: &Rule, count: usize, events: &Emitter) -> Arc<Counter> {
        let (counter, Counting { tally, asks }) = Counter::at(count);
        let follower = Arc::new(Follower {
            rule: rule.clone(),
            env: self.env.clone(),
            events: events.clone(),
            tally,
            turn: Default::default(),
            is_over: CancellationToken::new(),
        });
        lock(&self.rules.0).push((follower.clone(), counter.clone()));
        self.background.spawn(async move {
            let followed = tokio::try_join!(follower.follow(), follower.answer(asks)).map(drop);
            followed.inspect_err(|error| follower.tally.send_modify(|tally| tally.error = Some(error.clone())))
        });
        counter
    }

    /// Takes the last firings of the `chosen` rules, and fails if one of them has had none. Returns their count.
    pub(super) async fn conclude_rules(&self, chosen: impl Fn(&Rule) -> bool) -> Result<usize> {
        let ended: Vec<_> = lock(&self.rules.0).extract_if(.., |(follower, _)| chosen(&follower.rule)).collect();
        let (mut firings, mut result) = (0, Ok(()));
        for (follower, _) in ended {
            result = result.and(follower.conclude().await);
            firings += follower.count();
        }
        result.map(|()| firings)
    }
}

impl Follower {
    fn node(&self) -> Result<&Node> {
        self.env.cluster(&self.rule.cluster)?.node()
    }

    fn count(&self) -> usize {
        self.tally.borrow().count
    }

    async fn follow(&self) -> Result<()> {
        loop {
            let known = self.count();
            let next = self.is_over.run_until_cancelled(self.node()?.next_report_on(&self.rule, known)).await;
            let Some(report) = next.transpose()? else { return Ok(()) };
            let turn = self.turn.lock().await;
            // A check may have caught up meanwhile.
            self.take(report.firings.get(self.count() - known..).unwrap_or_default()).await?;
            drop(turn);
            if report.is_lifted {
                return Ok(());
            }
            tokio::time::sleep(BETWEEN_READINGS).await;
        }
    }

    /// Catches up whenever a check asks.
    async fn answer(&self, mut asks: mpsc::UnboundedReceiver<Ask>) -> Result<()> {
        while let Some(_ask) = asks.recv().await {
            let _turn = self.turn.lock().await;
            if !self.is_over.is_cancelled() {
                self.catch_up().await?;
            }
        }
        Ok(())
    }

    async fn conclude(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        self.is_over.cancel();
        let report = self.catch_up().await?;
        match self.count() {
            0 => Err(Error::Inconclusive(format!(
                "the rule `{}` never fired: {}",
                self.rule.id,
                why(&self.rule, &report)
            ))),
            _ => Ok(()),
        }
    }

    async fn catch_up(&self) -> Result<RuleReport> {
        let report = self.node()?.report_on(&self.rule, self.count()).await?;
        self.take(&report.firings).await?;
        Ok(report)
    }

    async fn take(&self, firings: &[Caught]) -> Result<()> {
        let (began, rule) = (Instant::now(), &self.rule);
        for Caught { seconds_ago, peer, request } in firings {
            self.events.emit(Event::RuleFired {
                rule: rule.id.clone(),
                cluster: rule.cluster.clone(),
                seconds_ago: to_millis(seconds_ago + began.elapsed().as_secs_f64()),
                request: request.clone(),
            });
            let kills = matches!(rule.effect, RuleEffect::KillClient);
            let has_missed = kills && !self.env.kill_client(rule, *peer).await?;
            self.tally.send_modify(|tally| tally.add(|| request.to_string()));
            // A later firing may be of a process that an earlier one has killed.
            if has_missed && self.count() == 1 {
                return Err(Error::Inconclusive(format!(
                    "the rule `{}` found no process to kill after {request}: it has ended, or runs in no kind cluster",
                    rule.id
                )));
            }
        }
        Ok(())
    }
}

fn why(rule: &Rule, RuleReport { matches, misses, users, .. }: &RuleReport) -> String {
    let what = match rule.effect {
        RuleEffect::HoldWatch => "events",
        RuleEffect::ExpireWatch => "watches",
        _ => "requests",
    };
    if *matches >= rule.first() {
        "what it matched was still unanswered".into()
    } else if *matches > 0 {
        format!("`nth` is {}, and its count of {what} came to {matches}", rule.first())
    } else if !misses.is_empty() {
        format!("its client had only other {what}, such as: {}", misses.join(", "))
    } else if users.is_empty() {
        "only administrators have sent requests, and no rule applies to them".into()
    } else {
        let users = users.join(", ");
        format!("while it stood, there were no {what} of a user that matches `{}`. Users so far: {users}", rule.client)
    }
}
