//! Several runs into one report: side by side, or one after the other with the next one's clusters ready.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::report::Reporter;
use crate::runner::{Outcome, Relay, Stop, play_relayed};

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
    // A mistake in a scenario would show in each of its repeats.
    let mut mistaken: Option<&Plan> = None;
    loop {
        while goes_on
            && running.len() < jobs
            && let Some((index, plan)) =
                waiting.find(|(_, plan)| mistaken.is_none_or(|mistaken| !std::ptr::eq(mistaken, *plan)))
        {
            let recording = reporter.begin(&plan.basis.scenario.file.name, &plan.basis.variant)?;
            let is_repeated = waiting.peek().is_some_and(|(_, next)| std::ptr::eq(*next, plan));
            let relay = Relay { ready: ready.take(), looks_ahead: jobs == 1 && is_repeated, witness: None };
            running.push(async move {
                let played = play_relayed(plan, relay, &recording.events, recording.dir.clone(), stop).await;
                (index, plan, recording, played)
            });
        }
        let Some((index, plan, recording, (outcome, next))) = running.next().await else { break };
        reporter.end(&recording)?;
        goes_on &= outcome.lets_others_start();
        if matches!(outcome.error, Some(Error::Input(_))) {
            mistaken = Some(plan);
        }
        outcomes.insert(index, outcome);
        ready = next;
    }
    reporter.close()?;
    Ok(outcomes.into_values().collect())
}
