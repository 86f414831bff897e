//! From the end of the steps to an outcome.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::{Measuring, Outcome, Runner, Scope, Stop, StopReason};
use crate::env::Scrutiny;
use crate::error::{Error, Result};
use crate::events::{Event, StepId};
use crate::host::lock;
use crate::options::EvidenceRule;
use crate::pace::Limit;
use crate::plan::Step;
use crate::spec::Verdict;

/// Whoever sent SIGTERM will send SIGKILL soon, often after 10 s. The teardown needs some of those.
const EVIDENCE_ON_SIGTERM: Duration = Duration::from_secs(6);
const EVIDENCE_OTHERWISE: Limit = Limit::seconds(120);

/// The loose ends that steps leave.
#[derive(Default)]
pub struct Loose {
    pub rulings: Vec<Ruling>,
    pub measurements: Vec<Arc<Measuring>>,
    pub cleanups: Vec<Cleanup>,
}

/// What one judge found.
pub struct Ruling {
    pub verdict: Verdict,
    pub grounds: String,
}

/// Steps that take something out of an existing cluster as the run ends, unless the run is kept.
pub struct Cleanup {
    /// What they remove.
    pub what: &'static str,
    pub steps: Arc<[Step]>,
    pub scope: Arc<Scope>,
}

impl Runner {
    /// Settles the verdict, collects evidence and ends the background work. `steps` is how the steps ended.
    pub async fn finish(&self, steps: Result<()>, stop: &Stop) -> Outcome {
        let mut result = steps;
        if let Err(error) = &result {
            self.open_steps.fail_inside(&StepId::ROOT, &error.to_string());
        }
        if stop.reason().is_none() {
            result = self.last_look(result, stop).await;
        }
        let has_false_claim =
            matches!(result, Err(Error::Failed(_))) && self.images.overrides_ran(&self.basis.scenario.file.may_not_run);
        let ruling = if result.is_ok() { self.take_ruling() } else { None };
        if let Some(ruling) = &ruling {
            result = self.check_expectation(ruling);
        }
        let verdict = ruling.map(|ruling| ruling.verdict);
        result = result.and_then(|()| self.check_warnings());
        let has_something_to_explain = result.is_err() || verdict == Some(Verdict::Reproduced);
        self.collect_evidence(has_something_to_explain || self.basis.options.evidence == EvidenceRule::Always, stop)
            .await;

        self.report_images();
        self.background.end();
        result = result.and(self.write_secrets());
        if !self.basis.options.keep.applies(result.is_ok()) {
            let cleaned = self.clean_up().await;
            // Those steps can warn too.
            result = result.and(cleaned).and_then(|()| self.check_warnings());
        }
        Outcome {
            partial: self.starts_after > 0 || self.basis.options.reuse.is_some(),
            shows_a_symptom: has_false_claim || result.is_ok() && verdict == Some(Verdict::Reproduced),
            scenario: self.basis.scenario.file.name.clone(),
            variant: self.basis.variant.clone(),
            verdict: verdict.or(self.has_judge.then_some(Verdict::Inconclusive)),
            expected: self.expect,
            error: result.err(),
            warnings: self.events.warnings(),
            directory: self.evidence.dir.clone(),
        }
    }

    /// Ends the watches, the rules and the measurements, any of which can still fail the run.
    async fn last_look(&self, steps: Result<()>, stop: &Stop) -> Result<()> {
        let mut result = steps;
        if result.is_ok() {
            result = stop.unless_requested(self.observer.conclude()).await;
        }
        match stop.unless_requested(self.conclude_rules(|_| true)).await {
            Err(error) if result.is_ok() => result = Err(error),
            // It may be why the steps have failed.
            Err(Error::Inconclusive(cause)) => self.events.warn(cause),
            _ => {}
        }
        // A dead node or a full disk overrules whatever the steps made of it.
        result = self.check_health(Scrutiny::Inside).await.and(result);
        let measured = stop.unless_requested(self.finish_measurements(None)).await;
        result.and(measured)?;
        self.images.check_overrides_ran(&self.basis.scenario.file.may_not_run, &self.events)?;
        self.check_result_is_not_left_over()
    }

    /// Ends the measurements on one cluster, or on all.
    pub(super) async fn finish_measurements(&self, cluster: Option<&str>) -> Result<()> {
        let is_due = |measuring: &mut Arc<Measuring>| cluster.is_none_or(|name| name == measuring.cluster);
        let due: Vec<Arc<Measuring>> = lock(&self.loose).measurements.extract_if(.., is_due).collect();
        // All end now, because counting the requests of one takes a while.
        let summaries: Vec<_> = due.iter().map(|measuring| measuring.end()).collect();
        for (measuring, mut measurement) in due.iter().zip(summaries) {
            measuring.count_requests(self.env.cluster(&measuring.cluster)?, &mut measurement).await?;
            self.events.emit(Event::Measured(Box::new(measurement)));
        }
        Ok(())
    }

    /// What all judges since the last call agree on.
    pub fn take_ruling(&self) -> Option<Ruling> {
        let rulings = std::mem::take(&mut lock(&self.loose).rulings);
        let first = rulings.first()?.verdict;
        let verdict = if rulings.iter().all(|ruling| ruling.verdict == first) { first } else { Verdict::Inconclusive };
        let grounds: Vec<String> = rulings.into_iter().map(|ruling| ruling.grounds).collect();
        Some(Ruling { verdict, grounds: grounds.join("\n") })
    }

    fn check_expectation(&self, Ruling { verdict, grounds }: &Ruling) -> Result<()> {
        if *verdict == Verdict::Inconclusive {
            return Err(Error::Inconclusive(format!("the judges disagree\n{grounds}")));
        }
        match self.expect {
            Some(expected) if expected != *verdict => {
                Err(Error::Failed(format!("expected {expected}, and the verdict is {grounds}")))
            }
            _ => Ok(()),
        }
    }

    fn check_warnings(&self) -> Result<()> {
        self.events.check_warnings(self.basis.options.strict)
    }

    async fn collect_evidence(&self, is_wanted: bool, stop: &Stop) {
        match stop.reason() {
            Some(StopReason::Terminate) => self.evidence.collect_final(&self.env, EVIDENCE_ON_SIGTERM).await,
            None if is_wanted => {
                let collect = self.evidence.collect_final(&self.env, EVIDENCE_OTHERWISE.get());
                let _ = stop.unless_requested(collect.map(Ok)).await;
            }
            Some(StopReason::Interrupt) | None => {}
        }
    }

    /// One that fails does not keep the others from running.
    async fn clean_up(&self) -> Result<()> {
        let cleanups = std::mem::take(&mut lock(&self.loose).cleanups);
        let mut result = Ok(());
        for Cleanup { what, steps, scope } in cleanups {
            self.events.progress(format!("removing {what}"));
            let cleaned = self.steps(&steps, &scope).await;
            result = result.and(cleaned.map_err(|error| error.within(format!("cannot remove {what}"))));
        }
        result
    }
}
