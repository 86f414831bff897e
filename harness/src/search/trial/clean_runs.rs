//! Runs the scenario without a fault, to discover the search's trials and the final state that they should reach.

use crate::error::{Error, Result};
use crate::search::Searcher;
use crate::search::oracles::ObservedState;
use crate::search::output_dir::clean_run_name;
use crate::search::record::{TrialRecord, TrialResult};
use crate::search::schedule::{self, CLEAN_RUNS, points};

impl Searcher<'_> {
    pub async fn do_clean_runs(&mut self) -> Result<()> {
        let (mut runs, mut clean) = (Vec::new(), None::<ObservedState>);
        for number in 1..=CLEAN_RUNS {
            (self.say)(format!("clean run {number} of {CLEAN_RUNS}"));
            // Clusters that are restored from one checkpoint share its random names and keys. One run uses new
            // clusters, so that those values are seen to vary.
            let (name, is_fresh) = (clean_run_name(number), number == 1);
            let (run, observed) = self.run_observed(&name, self.target.generator.clean(), is_fresh, None).await?;
            let (dir, disagree) =
                (self.output.run(&name), "the clean runs disagree, so a trial cannot be compared with them");
            if let Some(cause) = run.message {
                let problem = if number == 1 { "the scenario does not pass without a fault" } else { disagree };
                return Err(Error::input(format!("{problem}. Run {number} failed (see {}): {cause}", dir.display())));
            }
            if let Some(difference) = clean.as_ref().and_then(|clean| clean.disagreement(&observed.final_state)) {
                let cause = format!(
                    "{} ended as {}, and in run {number} as {}",
                    difference.subject, difference.clean, difference.seen
                );
                return Err(Error::input(format!("{disagree}: {cause}. Add a step that waits until it has settled")));
            }
            clean.get_or_insert_with(|| observed.final_state.clone()).merge(&observed.final_state);
            runs.push(observed.segments);
        }
        let mut discovered = points::discover(&runs, &self.settings.clients);
        discovered.points.retain(|point| !self.target.generator.may_upgrade(point.step - 1, &point.series.cluster));
        if discovered.points.is_empty() {
            return Err(Error::input(format!("there is no point for a fault: {}", points::why_none(&runs))));
        }
        let mut trials = schedule::in_order(&discovered.points);
        trials.retain(|trial| self.settings.shard.is_none_or(|shard| shard.has(trial)));
        self.record.trials = trials
            .into_iter()
            .map(|trial| TrialRecord { trial, result: TrialResult::Untried, note: String::new() })
            .collect();
        (self.record.points, self.record.unstable_series) = (Some(discovered.points.len()), discovered.unstable_series);
        self.output.save_clean(&clean.unwrap_or_default())?;
        self.save()
    }
}
