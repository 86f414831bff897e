//! The clean runs, which give a search its trials and the end to expect.

use super::record::{Entry, Tried};
use super::world::World;
use super::{Search, points, trial};
use crate::error::{Error, Result};

pub const CLEAN_RUNS: usize = 3;

/// The name of its directory.
pub fn clean_run(number: usize) -> String {
    format!("clean-{number}")
}

impl Search<'_> {
    pub(super) async fn learn(&mut self) -> Result<()> {
        let (mut runs, mut clean) = (Vec::new(), None::<World>);
        for number in 1..=CLEAN_RUNS {
            (self.say)(format!("clean run {number} of {CLEAN_RUNS}"));
            // Copies of one checkpoint share their random names and keys, so one run has to do without.
            let (name, is_fresh) = (clean_run(number), number == 1);
            let (played, notes) = self.play_watched(&name, self.subject.script.clean(), is_fresh, None).await?;
            let (dir, disagree) =
                (self.folder.run(&name), "the clean runs disagree, so no difference would say anything");
            if let Some(cause) = played.message {
                let refusal = if number == 1 { "the scenario does not pass without a fault" } else { disagree };
                return Err(Error::input(format!("{refusal}. Run {number} failed (see {}): {cause}", dir.display())));
            }
            if let Some(one) = clean.as_ref().and_then(|clean| clean.disagreement(&notes.world)) {
                let cause = format!("{} ended as {}, and in run {number} as {}", one.subject, one.clean, one.seen);
                return Err(Error::input(format!("{disagree}: {cause}. Let the scenario wait until that has settled")));
            }
            clean.get_or_insert_with(|| notes.world.clone()).merge(&notes.world);
            runs.push(notes.segments);
        }
        let mut learned = points::learn(&runs, &self.settings.clients);
        learned.points.retain(|point| !self.subject.script.ends_rules(point.step - 1, &point.series.cluster));
        if learned.points.is_empty() {
            return Err(Error::input(format!("there is no point for a fault: {}", points::why_none(&runs))));
        }
        let mut trials = trial::in_order(&learned.points);
        trials.retain(|trial| self.settings.shard.is_none_or(|shard| shard.has(trial)));
        self.record.trials =
            trials.into_iter().map(|trial| Entry { trial, result: Tried::Untried, note: String::new() }).collect();
        (self.record.points, self.record.unsteady) = (Some(learned.points.len()), learned.unsteady);
        self.folder.save_clean(&clean.unwrap_or_default())?;
        self.save()
    }
}
