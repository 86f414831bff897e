//! Follows the rules of `inject`: reports their firings, kills for them, and finds those that never fired.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::background::Background;
use crate::cluster::proxy::{RuleFiring, RuleReport};
use crate::cluster::{Environment, Node};
use crate::error::{Error, Result};
use crate::events::{Emitter, Event, to_millis};
use crate::host::lock;
use crate::observe::{CatchUpRequest, Counter, CounterSender};
use crate::spec::Capability;
use crate::spec::{Rule, RuleEffect};
use crate::verdict::MatchCount;

/// Each reading is a command in the node, and a rule may fire hundreds of times a second.
const BETWEEN_READINGS: Duration = Duration::from_millis(500);

/// The rules that a run follows, each with the counter that `seen` reads.
pub struct ActiveRules {
    env: Arc<Environment>,
    followed: Mutex<Vec<(Arc<RuleFollower>, Arc<Counter>)>>,
}

struct RuleFollower {
    rule: Rule,
    env: Arc<Environment>,
    events: Emitter,
    /// The firings that have been dealt with.
    tally: watch::Sender<MatchCount>,
    /// Held while dealing with more.
    processing: tokio::sync::Mutex<()>,
    is_over: CancellationToken,
}

impl ActiveRules {
    pub(super) fn new(env: Arc<Environment>) -> Self {
        Self { env, followed: Mutex::default() }
    }

    pub(super) fn counter_of(&self, rule: &Rule) -> Option<Arc<Counter>> {
        lock(&self.followed).iter().find(|(follower, _)| follower.rule == *rule).map(|(_, counter)| counter.clone())
    }

    /// Those that an earlier run has left active. Their firings so far count, and are not reported again.
    pub async fn take_over(&self, events: &Emitter, background: &Background) -> Result<()> {
        for rule in self.env.active_faults().rules() {
            let report =
                self.env.cluster(&rule.cluster)?.control_plane_for(Capability::Proxy)?.report_on(rule, 0).await?;
            self.follow(rule, report.firings.len(), events, background);
        }
        Ok(())
    }

    pub(super) fn follow(&self, rule: &Rule, count: usize, events: &Emitter, background: &Background) -> Arc<Counter> {
        let (counter, CounterSender { tally, asks }) = Counter::at(count);
        let follower = Arc::new(RuleFollower {
            rule: rule.clone(),
            env: self.env.clone(),
            events: events.clone(),
            tally,
            processing: Default::default(),
            is_over: CancellationToken::new(),
        });
        lock(&self.followed).push((follower.clone(), counter.clone()));
        background.spawn(async move {
            let followed = tokio::try_join!(follower.follow(), follower.answer(asks)).map(drop);
            followed.inspect_err(|error| follower.tally.send_modify(|tally| tally.error = Some(error.clone())))
        });
        counter
    }

    /// Takes the last firings of the `chosen` rules, and fails if one of them has had none. Returns their count.
    pub async fn conclude(&self, chosen: impl Fn(&Rule) -> bool) -> Result<usize> {
        let ended: Vec<_> = lock(&self.followed).extract_if(.., |(follower, _)| chosen(&follower.rule)).collect();
        let (mut firings, mut result) = (0, Ok(()));
        for (follower, _) in ended {
            result = result.and(follower.conclude().await);
            firings += follower.count();
        }
        result.map(|()| firings)
    }
}

impl RuleFollower {
    fn node(&self) -> Result<&Node> {
        self.env.cluster(&self.rule.cluster)?.control_plane_for(Capability::Proxy)
    }

    fn count(&self) -> usize {
        self.tally.borrow().count
    }

    async fn follow(&self) -> Result<()> {
        loop {
            let known = self.count();
            let next = self.is_over.run_until_cancelled(self.node()?.next_report_on(&self.rule, known)).await;
            let Some(report) = next.transpose()? else { return Ok(()) };
            let processing = self.processing.lock().await;
            // A check may have caught up meanwhile.
            self.take(report.firings.get(self.count() - known..).unwrap_or_default()).await?;
            drop(processing);
            if report.is_lifted {
                return Ok(());
            }
            tokio::time::sleep(BETWEEN_READINGS).await;
        }
    }

    /// Catches up whenever a check asks.
    async fn answer(&self, mut asks: mpsc::UnboundedReceiver<CatchUpRequest>) -> Result<()> {
        while let Some(_ask) = asks.recv().await {
            let _turn = self.processing.lock().await;
            if !self.is_over.is_cancelled() {
                self.catch_up().await?;
            }
        }
        Ok(())
    }

    async fn conclude(&self) -> Result<()> {
        let _turn = self.processing.lock().await;
        self.is_over.cancel();
        let report = self.catch_up().await?;
        match self.count() {
            0 => Err(Error::inconclusive(format!(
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

    async fn take(&self, firings: &[RuleFiring]) -> Result<()> {
        let (began, rule) = (Instant::now(), &self.rule);
        for RuleFiring { seconds_ago, peer, request } in firings {
            let request = crate::events::Firing::from(request);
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
                return Err(Error::inconclusive(format!(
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
