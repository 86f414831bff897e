//! Runs several plans, sequentially or concurrently, and collects their results in one report.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::error::{Error, Result};
use crate::executor::{Outcome, RunContext, Stop};
use crate::plan::Plan;
use crate::provision::{AllSteps, Prefetch};
use crate::report::Reporter;

/// Runs up to `jobs` plans at a time, and returns the outcomes in the order of the plans.
pub async fn run_all(
    plans: impl IntoIterator<Item = &Plan>,
    jobs: usize,
    mut reporter: Reporter,
    stop: &Stop,
) -> Result<Vec<Outcome>> {
    let mut waiting = plans.into_iter().enumerate().peekable();
    let mut running = FuturesUnordered::new();
    let mut outcomes = BTreeMap::new();
    let mut may_start_more = true;
    let mut prefetch = Prefetch::default();
    // The last plan that failed with bad input. Its remaining repeats are skipped, since they would fail the same way.
    let mut invalid_plan: Option<&Plan> = None;
    loop {
        while may_start_more
            && running.len() < jobs
            && let Some((index, plan)) =
                waiting.find(|(_, plan)| invalid_plan.is_none_or(|invalid_plan| !std::ptr::eq(invalid_plan, *plan)))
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
        may_start_more &= outcome.allows_further_runs();
        if matches!(outcome.error, Some(Error::Input(_))) {
            invalid_plan = Some(plan);
        }
        outcomes.insert(index, outcome);
        prefetch = next;
    }
    reporter.close()?;
    Ok(outcomes.into_values().collect())
}
