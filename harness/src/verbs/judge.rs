//! `judge`. Its keys are in `spec`, because `verdict` goes by them.

use async_trait::async_trait;

use super::{Action, Verb};
use crate::error::{Error, Result};
use crate::observe::Recovery;
use crate::plan::{Planning, Vet};
use crate::runner::{Ruling, Turn};
use crate::spec::{Check, Judge, Verdict};
use crate::verdict::{Judging, Tracking};

impl Verb for Judge {
    fn clusters(&self) -> Vec<&str> {
        self.checks().into_iter().flat_map(Check::clusters).collect()
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn checks(&self) -> Vec<&Check> {
        self.symptom.iter().chain(&self.healthy).collect()
    }

    fn vet(&mut self, vet: &mut Vet) -> Result<(), String> {
        for check in self.symptom.iter_mut().chain(&mut self.healthy) {
            vet.check(check)?;
        }
        if self.symptom.is_empty() || self.healthy.is_empty() {
            return Err("a judge needs at least one `symptom` and one `healthy` check".into());
        }
        if self.expect == Some(Verdict::Inconclusive) {
            return Err("`inconclusive` never passes; expect `reproduced` or `healthy`".into());
        }
        if self.span.0 >= self.within.0 || self.after.is_some_and(|after| after.0 > self.within.0) {
            return Err("a judge's `for` must be shorter than its `within`, and `after` no longer".into());
        }
        Ok(())
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        match self.expect {
            Some(_) => planning.decides(),
            None => planning.judges(),
        }
        Ok(self)
    }
}

#[async_trait]
impl Action for Judge {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let mut monitor = turn.monitor(&Judging::sides(self), Recovery::Relist)?;
        turn.track_near_misses(&mut monitor, Tracking::Typos).await?;
        let (verdict, grounds) = turn.look(&mut monitor, Judging::new(self), Judging::explain).await?;
        turn.check_health().await?;
        turn.suspect(&monitor, |board, census| Judging::suspicions(verdict, turn.symptom_claim(), board, census))
            .map_err(|doubt| Error::Inconclusive(format!("{doubt}\nwithout that doubt, the verdict is {grounds}")))?;
        if self.expect.is_none() {
            turn.rule(Ruling { verdict, grounds: grounds.clone() });
        }
        match self.expect {
            _ if verdict == Verdict::Inconclusive => Err(Error::Inconclusive(grounds)),
            Some(expected) if expected != verdict => {
                // A doubt that is still open would make this no symptom.
                turn.observer().check_doubts()?;
                Err(Error::Failed(format!("expected {expected}, and the verdict is {grounds}")))
            }
            _ => Ok(grounds),
        }
    }
}
