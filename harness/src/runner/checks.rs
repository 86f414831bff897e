//! The verbs that look: `eventually`, `holds`, `never`, `watch` and `judge`.

use super::World;
use super::script::Script;
use crate::error::{Error, Result};
use crate::events::Event;
use crate::host::lock;
use crate::observe::{Monitor, SharedBoard};
use crate::spec::{Action, Check, Judge, Verdict};
use crate::verdict::{Board, Eventually, Judging, Throughout, Window};

const PODS_SHOWN: usize = 5;

/// The checks that a step is waiting on.
pub struct OpenCheck {
    board: SharedBoard,
    explain: fn(&Board) -> String,
}

impl World {
    pub(super) async fn check(&self, action: &Action, script: &Script) -> Result<String> {
        match action {
            Action::Eventually(verb) => self.require(&verb.check, Eventually::new(verb.within), script).await?,
            Action::Holds(verb) => self.require(&verb.check, Throughout::new(verb.span, true), script).await?,
            Action::Never(verb) => self.require(&verb.check, Throughout::new(verb.span, false), script).await?,
            Action::Watch(watch) => {
                let monitor = self.observer.monitor(std::slice::from_ref(&watch.check), &script.followers)?;
                self.spawn(self.observer.watch(&watch.name, monitor).await?);
            }
            Action::Judge(rules) => return self.judge(rules, script).await,
            _ => {}
        }
        Ok(String::new())
    }

    pub(super) async fn require(
        &self,
        check: &Check,
        window: impl Window<Outcome = Result<(), String>>,
        script: &Script,
    ) -> Result<()> {
        let mut monitor = self.observer.monitor(std::slice::from_ref(check), &script.followers)?;
        self.look(&mut monitor, window, |board| board.explain(0)).await?.map_err(Error::Failed)?;
        if script.is_scenario {
            self.observer.suspect(|census| lock(&monitor.board).suspicions(0, census));
        }
        Ok(())
    }

    async fn judge(&self, rules: &Judge, script: &Script) -> Result<String> {
        let mut monitor = self.observer.monitor(&Judging::sides(rules), &script.followers)?;
        let (verdict, grounds) = self.look(&mut monitor, Judging::new(rules), Judging::explain).await?;
        self.check_health(true).await?;
        self.observer.suspect(|census| Judging::suspicions(verdict, &lock(&monitor.board), census));
        lock(&self.progress).verdicts.push((verdict, grounds.clone()));
        if verdict == Verdict::Inconclusive { Err(Error::Failed(grounds)) } else { Ok(grounds) }
    }

    pub(super) async fn look<W: Window>(
        &self,
        monitor: &mut Monitor,
        window: W,
        explain: fn(&Board) -> String,
    ) -> Result<W::Outcome> {
        lock(&self.progress).open_check = Some(OpenCheck { board: monitor.board.clone(), explain });
        let outcome = monitor.run(window).await;
        lock(&self.progress).open_check = None;
        let board = lock(&monitor.board);
        for (cluster, line) in board.matched_lines() {
            self.events.emit(Event::LogMatched { cluster, line });
        }
        // The other leaves may have decided it, but one that can never be true is a mistake all the same.
        board.misfit().map_or(outcome, |cause| Err(Error::Failed(cause)))
    }

    /// Adds to a step's failure what one would look up next.
    pub(super) fn with_context(&self, error: Error) -> Error {
        let Error::Failed(mut message) = error else { return error };
        if let Some(open) = lock(&self.progress).open_check.take() {
            message += &format!("\nthe checks at that point:\n{}", (open.explain)(&lock(&open.board)));
        }
        for vantage in self.observer.vantages() {
            let obstacles = lock(&vantage.pods).obstacles();
            if !obstacles.is_empty() {
                message +=
                    &format!("\npods on {} that cannot pull or start ({}):", vantage.cluster.name, obstacles.len());
                obstacles.iter().take(PODS_SHOWN).for_each(|line| message += &format!("\n  {line}"));
            }
        }
        Error::Failed(message)
    }

    /// Ends the watches, and gives the warnings that the run has not cleared.
    pub(super) async fn conclude_checks(&self) -> Result<()> {
        self.observer.conclude().await?.into_iter().for_each(|warning| self.events.warn(warning));
        Ok(())
    }
}
