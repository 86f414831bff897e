//! Gives up a step that takes much longer than in the clean runs. A finding's own runs get the whole time limit.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::FaultDriver;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::plan::TopLevelStep;
use crate::provision::LiveExecutor;
use crate::search::record::subject_before;

/// The subject of a run's symptom if a step was given up.
pub const STEP_TIME: &str = "the time that the steps take";
/// After the last fault, a step may take the heal time plus this multiple of its duration in the clean runs.
const SLOWDOWN: f64 = 2.0;

impl FaultDriver<'_> {
    /// `comparison` is the index of the next comparison with the clean runs.
    pub(super) async fn run_unless_overdue(
        &self,
        step: &TopLevelStep,
        comparison: usize,
        executor: &LiveExecutor,
    ) -> Result<()> {
        let (has_ended, is_overdue) = (CancellationToken::new(), CancellationToken::new());
        let run = async {
            let _guard = has_ended.clone().drop_guard();
            let overdue = async {
                is_overdue.cancelled().await;
                lock(&self.observed).is_overdue = true;
                Error::failed("the step takes much longer than in the clean runs")
            };
            executor.step_unless(step, overdue).await
        };
        // This is not dropped when the step ends, because a journal that is being read would be lost.
        let supervise = async {
            if self.waits_in_vain(comparison, &has_ended, executor).await? {
                is_overdue.cancel();
            }
            Ok(())
        };
        let (ran, supervised) = tokio::join!(run, supervise);
        ran.and(supervised)
    }

    /// Returns false once the step `has_ended`, or if it has to get its whole time limit.
    async fn waits_in_vain(
        &self,
        comparison: usize,
        has_ended: &CancellationToken,
        executor: &LiveExecutor,
    ) -> Result<bool> {
        let is_ignored = self.ignored.contains(&subject_before(comparison, STEP_TIME));
        let Some(clean) = self.baseline.comparisons.get(&comparison).filter(|_| !is_ignored) else { return Ok(false) };
        let patience = self.times.heal + Duration::from_secs_f64(clean.seconds * SLOWDOWN);
        let mut left = patience;
        while !left.is_zero() {
            if has_ended.run_until_cancelled(sleep(left)).await.is_none() {
                return Ok(false);
            }
            self.recorder.read_journals(executor.backend().env()).await?;
            let Some(calm) = self.time_since_last_fault() else { return Ok(false) };
            left = patience.saturating_sub(calm);
        }
        Ok(true)
    }

    /// `None` if no fault has fired.
    fn time_since_last_fault(&self) -> Option<Duration> {
        let recorded = self.recorder.recorded();
        let ends = self.faults(&recorded).map(|(_, fault)| fault.closed_at.unwrap_or(recorded.time));
        Some(Duration::from_secs_f64((recorded.time - ends.reduce(f64::max)?).max(0.0)))
    }
}
