//! Several runs into one report: side by side, or one after the other with the next one's clusters ready.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::report::{Recording, Reporter};
use crate::runner::{Outcome, Ready, Relay, Stop, play_relayed};

struct Job<'a> {
    index: usize,
    plan: &'a Plan,
    recording: Recording,
    /// Whether it prepares the clusters for the run after it.
    looks_ahead: bool,
}

/// Plays up to `jobs` side by side, and returns the outcomes in the order of the plans.
pub async fn play_all(
    plans: impl IntoIterator<Item = &Plan>,
    jobs: usize,
    mut reporter: Reporter,
    stop: &Stop,
) -> Result<Vec<Outcome>> {
    let mut waiting = plans.into_iter().enumerate().peekable();
    let mut running = FuturesUnordered::new();
    let mut outcomes = BTreeMap::new();
    let mut goes_on = true;
    let mut ready = None;
    loop {
        while goes_on
            && running.len() < jobs
            && let Some((index, plan)) = waiting.next()
        {
            let recording = reporter.begin(&plan.basis.scenario.file.name, &plan.basis.variant)?;
            let is_repeated = waiting.peek().is_some_and(|(_, next)| std::ptr::eq(*next, plan));
            let looks_ahead = jobs == 1 && is_repeated && Ready::suits(plan);
            running.push(Job { index, plan, recording, looks_ahead }.play(ready.take(), stop));
        }
        let Some((job, outcome, next)) = running.next().await else { break };
        reporter.end(&job.recording)?;
        goes_on &= lets_others_start(&outcome);
        outcomes.insert(job.index, outcome);
        ready = next;
    }
    reporter.close()?;
    Ok(outcomes.into_values().collect())
}

/// After any error but a failed check, they would fail in the same way.
fn lets_others_start(outcome: &Outcome) -> bool {
    matches!(outcome.error, None | Some(Error::Failed(_)))
}

impl Job<'_> {
    /// Takes the clusters that are ready for it, and returns those for the next run.
    async fn play(self, ready: Option<Ready>, stop: &Stop) -> (Self, Outcome, Option<Ready>) {
        let (past_checkpoints, given_up) = (CancellationToken::new(), CancellationToken::new());
        let this_run = async {
            let relay = Relay { ready, past_checkpoints: past_checkpoints.clone() };
            let Recording { events, dir, .. } = &self.recording;
            let outcome = play_relayed(self.plan, relay, events, dir.clone(), stop).await;
            if !past_checkpoints.is_cancelled() || !lets_others_start(&outcome) {
                given_up.cancel();
            }
            outcome
        };
        let next_clusters = async {
            if !self.looks_ahead {
                return Ok(None);
            }
            past_checkpoints.cancelled().await;
            Ok(Ready::prepare(self.plan).await)
        };
        let (outcome, next) =
            tokio::join!(this_run, given_up.run_until_cancelled(stop.unless_requested(next_clusters)));
        (self, outcome, next.and_then(Result::ok).flatten())
    }
}
