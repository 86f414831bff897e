//! `--reuse`: plays the rest of a file on clusters that an earlier run has kept.

mod checks;
mod fit;
mod past;
mod rollout;
mod secrets;
mod swap;

use std::sync::Arc;

use indexmap::IndexSet;
use jiff::Timestamp;
use tokio::time::Instant;

pub use past::Past;

use super::{Fingerprint, Images, Runner, Scope, Start, Supplies, Turn};
use crate::env::Environment;
use crate::error::{Error, Result};
use crate::events::{Emitter, Event, Status};
use crate::host::lock;
use crate::options::{Keep, Reuse};
use crate::plan::{Outline, Plan, Step, Work};
use checks::{CheckOutcome, StepIdentity};

/// Changes nothing, unless the clusters fit.
pub async fn attach(plan: &Plan, reuse: &Reuse, events: &Emitter) -> Result<(Arc<Environment>, Images, Start)> {
    let Reuse { run, from } = reuse;
    let after = fit::find_step(plan, from).map_err(|cause| Error::Input(format!("--from: {cause}")))?;
    let (env, images) = Supplies::gather(plan, events).await?.into_kept_environment(run).await?;
    let mut past = Past::read(&env)?;
    let fits = fit::check_state(&env, plan, after)
        .and_then(|()| fit::align(&mut past, plan, after))
        .and_then(|()| swap::check_it_can(&env, &past, &images));
    fits.map_err(|cause| Error::Input(format!("the clusters of run {run} do not fit --from {from}: {cause}")))?;

    events.emit(Event::Reused { run: run.clone(), from: plan.steps[after].id.clone() });
    past.checks.renumber(&Vec::from_iter(plan.steps.iter().map(StepIdentity::of)));
    let reuse_doubt = doubt_about(&past, plan, after);
    if let Some(doubt) = &reuse_doubt {
        events.progress(format!("this run cannot pass: {doubt}"));
    }
    for (step, _) in plan.steps.iter().zip(&plan.outlines).take(after).filter(|(_, outline)| outline.has_judge) {
        events.warn(format!("{}: this judge is not played again, and has no part in the verdict", step.source.place()));
    }
    for (step, outline) in plan.steps.iter().zip(&plan.outlines).take(after) {
        if outline.has_check && !past.checks.has_played(&StepIdentity::of(step)) {
            events.warn(format!(
                "{}: this check is skipped, and has never been played on these clusters",
                step.source.place()
            ));
        }
    }
    Ok((env, images, Start { after, past, reuse_doubt, ..Start::default() }))
}

/// Why a pass of the steps after the first `skipped` would prove nothing.
fn doubt_about(past: &Past, plan: &Plan, skipped: usize) -> Option<String> {
    if let Some(title) = past.checks.failed_among(skipped, plan.expect) {
        return Some(format!("--from skips `{title}`, which has not passed on these clusters"));
    }
    let titles: IndexSet<String> = past.leftovers.iter().map(|played| format!("`{}`", played.title)).collect();
    let titles = Vec::from_iter(titles).join(", ");
    (!titles.is_empty()).then(|| format!("the clusters still have the effects of {titles}, which new ones would not"))
}

impl Runner {
    /// The scenario's own steps. A kept run notes each, so that it can be reused even if this process is killed.
    pub(super) async fn play_scenario(&self, plan: &Plan) -> Result<()> {
        if self.basis.options.reuse.is_some() {
            for vantage in self.observer.vantages() {
                lock(&vantage.pods).taken_over = Some(Instant::now());
            }
        }
        self.steps(&plan.steps[..self.starts_after], &self.scenario).await?;
        self.swap_images(&plan.needs).await?;
        for (index, (step, outline)) in plan.steps.iter().zip(&plan.outlines).enumerate().skip(self.starts_after) {
            if let Some(witness) = &self.witness {
                witness.before_step(index, outline.leaves, &self.env).await?;
            }
            self.note_start(step, outline)?;
            let played = self.step(step, &self.scenario).await;
            self.note_end(step, outline, played.is_ok());
            if let (Err(Error::Failed(_)), Some(witness)) = (&played, &self.witness) {
                witness.after_failure(&self.env, &self.events).await;
            }
            played.and(self.write_past())?;
        }
        if let Some(witness) = &self.witness {
            witness.after_steps(&self.env, &self.events).await?;
        }
        self.check_no_former_image_runs().await
    }

    fn note_start(&self, step: &Step, outline: &Outline) -> Result<()> {
        let may_be_skipped_later = self.basis.options.keep != Keep::Never || self.checkpoints.are_in_use();
        let host = if may_be_skipped_later { Fingerprint::of(&outline.host)? } else { Fingerprint::default() };
        lock(&self.past).begin(step, outline, host);
        self.write_past()
    }

    fn note_end(&self, step: &Step, outline: &Outline, has_passed: bool) {
        let verdict = lock(&self.loose).rulings.last().map(|ruling| ruling.verdict).filter(|_| outline.has_judge);
        let mut past = lock(&self.past);
        if has_passed {
            past.pass();
        }
        if outline.has_check {
            let outcome = if has_passed { CheckOutcome::Passed(verdict) } else { CheckOutcome::Failed };
            past.checks.record(StepIdentity::of(step), &step.title, outcome, self.images.references());
        } else {
            past.checks.replace(step.id.top());
        }
    }

    /// For a run whose steps have all passed.
    pub(super) fn check_result_is_not_left_over(&self) -> Result<()> {
        let predates_swap = lock(&self.past).checks.predate(self.starts_after, &self.images.references());
        let of_swap =
            "the checks gave the same result before the image was swapped, so it may be the earlier image's work";
        match self.reuse_doubt.as_deref().or(predates_swap.then_some(of_swap)) {
            Some(doubt) => Err(Error::Inconclusive(format!(
                "the steps have passed, but {doubt}\nRun without --reuse to confirm it"
            ))),
            None => Ok(()),
        }
    }

    fn write_past(&self) -> Result<()> {
        if self.basis.options.keep == Keep::Never {
            return Ok(());
        }
        let mut past = lock(&self.past);
        past.watches = self.observer.watch_counts();
        let doubtful: Vec<usize> = self.observer.doubts().iter().map(|(origin, _)| origin.step).collect();
        past.checks.note_doubts(self.starts_after, &doubtful);
        for (key, reference) in self.images.references() {
            past.images.entry(key).or_insert(reference);
        }
        self.write_secrets()?;
        past.write(&self.env)
    }

    pub(super) fn was_played_earlier(&self, step: &Step) -> bool {
        step.id.top() <= self.starts_after
    }

    /// Brings back what the step has left in the earlier run's memory. It does nothing to the clusters.
    pub(super) async fn recall(&self, step: &Step, scope: &Scope) -> Result<()> {
        if let Work::Draft(draft) = &step.work {
            return self.step(&self.complete(draft, step, scope).await?, scope).await;
        }
        let turn = Turn { runner: self, step, scope, events: self.events.for_step(&step.id) };
        if let (Some(name), Some(start)) = (&step.name, self.earlier_start_of(step)) {
            self.observer.mark_past(name, start, turn.author());
        }
        for (name, value) in lock(&self.past).values_of(&step.id) {
            scope.save(&name, value);
        }
        if let Work::Ready(action) = &step.work {
            action.resume(&turn).await.map_err(|error| error.within(&step.title))?;
        }
        if step.id.is_top() {
            let start = if self.basis.options.reuse.is_some() { "--from" } else { "the restored checkpoint" };
            let (name, message) = (step.title.clone(), format!("it comes before {start}"));
            turn.events.emit(Event::StepFinished { name, status: Status::Skipped, seconds: 0.0, message });
        }
        Ok(())
    }

    fn earlier_start_of(&self, step: &Step) -> Option<Instant> {
        let past = lock(&self.past);
        // By its place where that is known, since the name may be new.
        let start = match past.around(&step.id) {
            Some(played) if step.id.is_top() => played.started,
            _ => *past.starts.get(step.name.as_ref()?)?,
        };
        Instant::now().checked_sub(Timestamp::now().duration_since(start).try_into().ok()?)
    }
}
