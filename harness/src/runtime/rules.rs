//! Follows the rules of `inject` steps. It reports each firing, kills the client for `kill-client`, and fails the run
//! on a rule that never fired.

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

/// Reading a report runs a command in the node, and a rule may fire hundreds of times a second.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// The rules that a run follows, each with the counter that `seen` reads.
pub struct ActiveRules {
    env: Arc<Environment>,
    followed: Mutex<Vec<(Arc<RuleFollower>, Arc<Counter>)>>,
}

struct RuleFollower {
    rule: Rule,
    env: Arc<Environment>,
    events: Emitter,
    /// Counts the firings that have been handled.
    match_count: watch::Sender<MatchCount>,
    /// Held while new firings are handled, so that none is handled twice.
    processing: tokio::sync::Mutex<()>,
    concluded: CancellationToken,
}

impl ActiveRules {
    pub(super) fn new(env: Arc<Environment>) -> Self {
        Self { env, followed: Mutex::default() }
    }

    pub(super) fn counter_of(&self, rule: &Rule) -> Option<Arc<Counter>> {
        lock(&self.followed).iter().find(|(follower, _)| follower.rule == *rule).map(|(_, counter)| counter.clone())
    }

    /// Follows the rules that an earlier run has left active. Their earlier firings count, but are not reported again.
    pub async fn take_over(&self, events: &Emitter, background: &Background) -> Result<()> {
        for rule in self.env.active_faults().rules() {
            let report =
                self.env.cluster(&rule.cluster)?.control_plane_for(Capability::Proxy)?.report_on(rule, 0).await?;
            self.follow(rule, report.firings.len(), events, background);
        }
        Ok(())
    }

    pub(super) fn follow(&self, rule: &Rule, count: usize, events: &Emitter, background: &Background) -> Arc<Counter> {
        let (counter, CounterSender { match_count, requests }) = Counter::at(count);
        let follower = Arc::new(RuleFollower {
            rule: rule.clone(),
            env: self.env.clone(),
            events: events.clone(),
            match_count,
            processing: Default::default(),
            concluded: CancellationToken::new(),
        });
        lock(&self.followed).push((follower.clone(), counter.clone()));
        background.spawn(async move {
            let followed = tokio::try_join!(follower.follow(), follower.serve_catch_ups(requests)).map(drop);
            followed.inspect_err(|error| {
                follower.match_count.send_modify(|match_count| match_count.error = Some(error.clone()))
            })
        });
        counter
    }

    /// Stops following the `chosen` rules, and returns how often they fired. Fails if one of them never fired.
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
        self.match_count.borrow().count
    }

    async fn follow(&self) -> Result<()> {
        loop {
            let known = self.count();
            let next = self.concluded.run_until_cancelled(self.node()?.next_report_on(&self.rule, known)).await;
            let Some(report) = next.transpose()? else { return Ok(()) };
            let processing = self.processing.lock().await;
            // A check may have triggered a catch-up meanwhile, which has handled some of these firings.
            self.handle_firings(report.firings.get(self.count() - known..).unwrap_or_default()).await?;
            drop(processing);
            if report.is_lifted {
                return Ok(());
            }
            tokio::time::sleep(REPORT_INTERVAL).await;
        }
    }

    /// Reads the latest firings whenever a check needs a current count. Dropping the request tells the check to go on.
    async fn serve_catch_ups(&self, mut requests: mpsc::UnboundedReceiver<CatchUpRequest>) -> Result<()> {
        while let Some(_request) = requests.recv().await {
            let _guard = self.processing.lock().await;
            if !self.concluded.is_cancelled() {
                self.catch_up().await?;
            }
        }
        Ok(())
    }

    async fn conclude(&self) -> Result<()> {
        let _guard = self.processing.lock().await;
        self.concluded.cancel();
        let report = self.catch_up().await?;
        match self.count() {
            0 => Err(Error::inconclusive(format!(
                "the rule `{}` never fired: {}",
                self.rule.id,
                why_it_never_fired(&self.rule, &report)
            ))),
            _ if self.rule.effect == RuleEffect::StaleRestart => self.check_view_was_stale().await,
            _ => Ok(()),
        }
    }

    async fn check_view_was_stale(&self) -> Result<()> {
        let faults = self.node()?.fired_faults().await?;
        if faults.iter().any(|fault| fault.rule == self.rule.id && fault.reacted_at.is_some()) {
            return Ok(());
        }
        Err(Error::inconclusive(format!(
            "the rule `{}` has killed its client, but the client got no stale view: no list with \
             `resourceVersion=0` has succeeded since. Wait for its restart, or use `kill-client` if it lists consistently",
            self.rule.id
        )))
    }

    async fn catch_up(&self) -> Result<RuleReport> {
        let report = self.node()?.report_on(&self.rule, self.count()).await?;
        self.handle_firings(&report.firings).await?;
        Ok(report)
    }

    async fn handle_firings(&self, firings: &[RuleFiring]) -> Result<()> {
        let (began, rule) = (Instant::now(), &self.rule);
        for RuleFiring { seconds_ago, peer, request } in firings {
            let request = crate::events::Firing::from(request);
            self.events.emit(Event::RuleFired {
                rule: rule.id.clone(),
                cluster: rule.cluster.clone(),
                seconds_ago: to_millis(seconds_ago + began.elapsed().as_secs_f64()),
                request: request.clone(),
            });
            let found_no_process = rule.effect.kills() && self.env.kill_client(rule, *peer).await?.is_none();
            self.match_count.send_modify(|match_count| match_count.add(|| request.to_string()));
            // Only the first firing has to find a process. A later one may come from a process that is already killed.
            if found_no_process && self.count() == 1 {
                return Err(Error::inconclusive(format!(
                    "the rule `{}` found no process to kill after {request}: the client has exited, \
                     or does not run in a kind cluster",
                    rule.id
                )));
            }
        }
        Ok(())
    }
}

fn why_it_never_fired(rule: &Rule, RuleReport { matches, misses, users, .. }: &RuleReport) -> String {
    let what = match rule.effect {
        RuleEffect::HoldWatch => "events",
        RuleEffect::ExpireWatch => "watches",
        _ => "requests",
    };
    if *matches >= rule.first() && rule.effect == RuleEffect::Conflict {
        "no request that it matched got a 409; only a request that names a `resourceVersion` can".into()
    } else if *matches >= rule.first() {
        "the requests that it matched had no response yet".into()
    } else if *matches > 0 {
        format!("`nth` is {}, but its count of {what} reached only {matches}", rule.first())
    } else if !misses.is_empty() {
        format!("its client had only other {what}, such as: {}", misses.join(", "))
    } else if users.is_empty() {
        "only administrators have sent requests, and no rule applies to them".into()
    } else {
        let users = users.join(", ");
        format!(
            "while it was active, there were no {what} of a user that matches `{}`. Users so far: {users}",
            rule.client
        )
    }
}
