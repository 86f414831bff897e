//! `judge` decides from its `symptom` and `healthy` checks whether the bug is reproduced. Its fields are defined in
//! `spec`, because `verdict` reads them too.

use async_trait::async_trait;

use super::{Action, Changes, Effects, Output, Role, Skip};
use crate::error::{Error, Result};
use crate::host::lock;
use crate::observe::Recovery;
use crate::params::Validator;
use crate::runtime::StepContext;
use crate::spec::{Judge, Verdict};
use crate::verdict::{JudgeWindow, NearMissTracking};

#[async_trait]
impl Action for Judge {
    fn subject(&self) -> String {
        String::new()
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        for check in self.symptom.iter_mut().chain(&mut self.healthy) {
            validator.check(check)?;
        }
        if self.symptom.is_empty() || self.healthy.is_empty() {
            return Err(validator.error("a judge needs at least one `symptom` and one `healthy` check"));
        }
        if self.expect == Some(Verdict::Inconclusive) {
            return Err(validator.error("`inconclusive` never passes; expect `reproduced` or `healthy`"));
        }
        if self.span.0 >= self.within.0 || self.after.is_some_and(|after| after.0 > self.within.0) {
            return Err(validator.error("a judge's `for` must be shorter than its `within`, and `after` no longer"));
        }
        Ok(())
    }

    fn effects(&self) -> Effects {
        let reason = "a restored run would not have this verdict; put the checkpoint before the judge";
        let effects = match self.expect {
            Some(_) => Effects::new(Role::Check, Changes::Nothing, Skip::Allowed),
            None => Effects::new(Role::Judge, Changes::Nothing, Skip::NotByCheckpoint { restart: false, reason }),
        };
        effects.checking(self.symptom.iter().chain(&self.healthy))
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let mut monitor = step.monitor(&JudgeWindow::sides(self), Recovery::Relist)?;
        step.track_near_misses(&mut monitor, NearMissTracking::Typos).await?;
        let (verdict, explanation) = step.wait(&mut monitor, JudgeWindow::new(self), JudgeWindow::explain).await?;
        // `after` makes a verdict late on purpose.
        let waited = lock(&monitor.check_state).now();
        if verdict == Verdict::Healthy && self.after.is_none_or(|after| waited > after.0 + self.span.0) {
            step.note_if_late(waited, self.within);
        }
        step.check_health().await?;
        step.fail_on_likely_mistakes(&monitor, |state, seen| {
            JudgeWindow::likely_mistakes(verdict, step.symptom_claim(), state, seen)
        })
        .map_err(|doubt| Error::inconclusive(format!("{doubt}\nwithout that doubt, the verdict is {explanation}")))?;
        match self.expect {
            _ if verdict == Verdict::Inconclusive => Err(Error::inconclusive(explanation)),
            Some(expected) if expected != verdict => {
                // If an earlier check is still doubtful, the unexpected verdict is not a symptom.
                step.observer().fail_on_likely_mistake()?;
                Err(Error::failed(format!("expected {expected}, and the verdict is {explanation}")))
            }
            Some(_) => Ok(explanation.into()),
            None => Ok(Output::judging(verdict, explanation)),
        }
    }
}
