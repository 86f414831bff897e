//! Runs several plans into one report, one after the other or several at a time.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::error::{Error, Result};
use crate::executor::{Outcome, RunContext, Stop};
use crate::plan::Plan;
use crate::provision::{AllSteps, Prefetch};
use crate::report::Reporter;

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
    let mut prefetch = Prefetch::default();
    // A mistake in a scenario would show in each of its repeats.
    let mut mistaken: Option<&Plan> = None;
    loop {
        while goes_on
            && running.len() < jobs
            && let Some((index, plan)) =
                waiting.find(|(_, plan)| mistaken.is_none_or(|mistaken| !std::ptr::eq(mistaken, *plan)))
        {
            let recording = reporter.begin(&plan.inputs.scenario.file.name, &plan.inputs.variant)?;
            let is_repeated = waiting.peek().is_some_and(|(_, next)| std::ptr::eq(*next, plan));
            let context =
                RunContext { events: recording.events.clone(), out: recording.dir.clone(), stop: stop.clone() };
            let mut prefetch = std::mem::take(&mut prefetch);
            running.push(async move {
                let outcome = prefetch.run(plan, &AllSteps, &context, jobs == 1 && is_repeated).await;
                (index, plan, recording, outcome, prefetch)
            });
        }
        let Some((index, plan, recording, outcome, next)) = running.next().await else { break };
        reporter.end(&recording)?;
        goes_on &= outcome.lets_others_start();
        if matches!(outcome.error, Some(Error::Input(_))) {
            mistaken = Some(plan);
        }
        outcomes.insert(index, outcome);
        prefetch = next;
    }
    reporter.close()?;
    Ok(outcomes.into_values().collect())
}
