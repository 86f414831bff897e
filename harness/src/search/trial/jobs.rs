//! Runs a search's sweeps and trials in one or more jobs. A run spends much of its time waiting, so a second job fits
//! on the same cores.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use futures::future::join_all;
use tokio::sync::Notify;

use super::{Job, JobClusters};
use crate::error::Result;
use crate::search::Searcher;
use crate::search::baseline::Baseline;
use crate::search::record::TrialResult;
use crate::search::sweeps::{NextRun, SweepPlanner};

struct Queue {
    planner: RefCell<SweepPlanner>,
    /// Notified when a run has ended, because its results may give an idle job something to do.
    run_has_ended: Notify,
    has_failed: Cell<bool>,
    began: Instant,
}

impl Searcher<'_> {
    /// The budget counts from `began`.
    pub async fn try_trials(&self, baseline: &Baseline, jobs: &[JobClusters], began: Instant) -> Result<()> {
        let rechecks = self.settings.recheck.saturating_sub(self.record.borrow().rechecked().count());
        let planner = SweepPlanner::new(&mut self.record.borrow_mut().trials, self.settings.limit, rechecks);
        let queue = Queue { planner: planner.into(), run_has_ended: Notify::new(), has_failed: false.into(), began };
        let work = async |clusters: &JobClusters| {
            let result = Box::pin(Job { search: self, baseline, clusters }.work(&queue)).await;
            queue.has_failed.set(queue.has_failed.get() || result.is_err());
            queue.run_has_ended.notify_waiters();
            result
        };
        // After an error, the other jobs finish their runs, so that those results and reports are not lost.
        join_all(jobs.iter().map(work)).await.into_iter().collect()
    }
}

impl Job<'_> {
    async fn work(&self, queue: &Queue) -> Result<()> {
        let Searcher { record, settings, say, .. } = self.search;
        while !queue.has_failed.get() && settings.budget.is_none_or(|budget| queue.began.elapsed() < budget) {
            let next = queue.planner.borrow_mut().next(&record.borrow().trials, self.baseline);
            match &next {
                Some(NextRun::Sweep(chosen)) => self.run_sweep(chosen, &queue.planner).await?,
                Some(NextRun::Alone(index)) => self.try_alone(*index).await?,
                None if queue.planner.borrow().has_runs_under_way() => queue.run_has_ended.notified().await,
                None => break,
            }
            if let Some(ended) = next {
                let unexplained = queue.planner.borrow_mut().end(&ended, &mut record.borrow_mut().trials);
                for symptom in unexplained {
                    say(format!("no single fault of the sweep reproduces its symptom: {}", symptom.text));
                    self.search.note_unexplained(symptom.comparison, &symptom.subjects);
                }
                self.search.save()?;
                queue.run_has_ended.notify_waiters();
            }
        }
        Ok(())
    }

    async fn try_alone(&self, index: usize) -> Result<()> {
        let Searcher { record, say, .. } = self.search;
        let (trial, sweeps, is_a_recheck) = {
            let entry = &mut record.borrow_mut().trials[index];
            if entry.result.is_cleared() {
                entry.begin_recheck();
            }
            let reason = entry.note.lines().next().map(|why| format!(" ({why})"));
            say(format!("{}: {}{}", entry.trial.id, entry.trial, reason.unwrap_or_default()));
            (entry.trial.clone(), entry.sweeps, entry.before_recheck.is_some())
        };
        self.search.save()?;
        let began = Instant::now();
        let (result, note) =
            match self.run_alone(&trial, if is_a_recheck { usize::MAX } else { sweeps.runs_until }).await? {
                (TrialResult::Unreached, why) if sweeps.has_fired && !is_a_recheck => {
                    (TrialResult::Inconclusive, format!("the fault fired in a sweep, but not alone: {why}"))
                }
                other => other,
            };
        let (word, first_line) = (format!("{result:?}").to_lowercase(), note.lines().next().unwrap_or_default());
        say(format!("  {}: {word} in {:.0?} {first_line}", trial.id, began.elapsed()));
        record.borrow_mut().trials[index].conclude(result, note, &trial.id);
        Ok(())
    }
}
