//! Implements `--reuse`, which runs the rest of a file on clusters that an earlier run has kept.

mod fit;
mod rewind;
mod rollout;
mod shared;
mod swap;

use std::time::Instant;

use indexmap::IndexSet;

pub use rewind::{RewindPoint, RewindPoints};
pub use shared::{PossibleStart, SharedClusters};
pub use swap::ImageSwap;

use super::kept_state::{KeptFile, KeptState};
use super::{ProvidedClusters, RunImages};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Event};
use crate::executor::{StartPoint, StepHistory, StepIdentity};
use crate::options::Reuse;
use crate::plan::Plan;

/// Attaches to the kept clusters, and checks that they fit the step that `--from` names. Only `--rewind` changes them.
pub async fn attach(plan: &Plan, reuse: &Reuse, events: &Emitter) -> Result<ProvidedClusters> {
    let Reuse { run, from, rewind } = reuse;
    let skipped = find_step(plan, from).map_err(|error| error.within("--from"))?;
    let images = RunImages::gather(plan, events).await?;
    let env = images.attach_environment(run).await?;
    let (mut history, mut kept) = (StepHistory::read(&env)?, KeptState::read(&env)?);
    let mut rewind_points = RewindPoints::read(&env)?;
    let misfit = format!("the clusters of run {run} do not fit --from {from}");
    if *rewind {
        fit::check_rewindable(&env, plan).input(&misfit)?;
        if !rewind_points.has_point_for(plan, skipped) {
            fit::align(&mut history, plan, skipped).input(&misfit)?;
        }
        // The run's time includes the rewind, as it would include a boot.
        let clusters = env.clusters().map(|cluster| cluster.name.clone()).collect();
        events.emit(Event::Booting { run: run.clone(), clusters });
        let began = Instant::now();
        match rewind_points.rewind(&env, plan, skipped).await {
            Ok(mut point) => {
                // A skipped check that has failed still counts, even if it ran after that state was recorded.
                point.history.checks = history.checks;
                (history, kept) = (point.history, point.kept);
            }
            Err(reason) => {
                let message = format!("cannot rewind to step {from}, so every step runs on new clusters: {reason}");
                events.emit(Event::Note { message });
                env.reset(&images.node_images).await?;
                return Ok(ProvidedClusters::new(env, images.workloads));
            }
        }
        rewind_points.write(&env)?;
        events.progress(format!("rewound to step {from} in {:.1}s", began.elapsed().as_secs_f64()));
    }
    fit::check_state(&env, plan, skipped)
        .and_then(|()| fit::align(&mut history, plan, skipped))
        .and_then(|()| swap::check_possible(&env, &kept, &images.workloads))
        .input(misfit)?;

    events.emit(Event::Reused { run: run.clone(), from: plan.steps[skipped].id.clone(), rewound: *rewind });
    history.checks.renumber(&Vec::from_iter(plan.steps.iter().map(StepIdentity::of)));
    let doubt = why_a_pass_proves_nothing(&history, plan, skipped);
    if let Some(doubt) = &doubt {
        events.progress(format!("this run cannot pass: {doubt}"));
    }
    for step in &plan.steps[..skipped] {
        let place = step.source.place();
        if step.has_judge() {
            events.warn(format!("{place}: this judge does not run again, and has no part in the verdict"));
        }
        if step.has_check() && !history.checks.has_run(&StepIdentity::of(step)) {
            events.warn(format!("{place}: this check is skipped, and has never run on these clusters"));
        }
    }
    let start = StartPoint { skipped, history, doubt, ..StartPoint::default() };
    Ok(ProvidedClusters { kept, rewind_points, start, is_reused: true, ..ProvidedClusters::new(env, images.workloads) })
}

/// The index of the step that `--from` names.
fn find_step(plan: &Plan, from: &str) -> Result<usize> {
    let index = plan.find_step(from)?;
    if plan.has_judge && !plan.steps[index..].iter().any(|step| step.has_judge()) {
        return Err(Error::input("that is after the last judge, so there would be no verdict"));
    }
    Ok(index)
}

/// Why a pass of the steps after the first `skipped` would prove nothing.
fn why_a_pass_proves_nothing(history: &StepHistory, plan: &Plan, skipped: usize) -> Option<String> {
    if let Some(title) = history.checks.failed_among(skipped, plan.expect) {
        return Some(format!("--from skips `{title}`, which has not passed on these clusters"));
    }
    let titles: IndexSet<String> = history.leftovers.iter().map(|step| format!("`{}`", step.title)).collect();
    let titles = Vec::from_iter(titles).join(", ");
    (!titles.is_empty())
        .then(|| format!("the clusters still have the effects of {titles}, which new ones would not; add --rewind"))
}
