//! Holds the clusters of one run, and everything that watches them in the background.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::background::Background;
use super::evidence::Evidence;
use super::measuring::{ActiveMeasurement, check_are_met};
use super::rules::ActiveRules;
use crate::cluster::{Environment, HealthCheckDepth};
use crate::error::Result;
use crate::events::{BudgetResult, Emitter, Event};
use crate::host::lock;
use crate::observe::RunObserver;
use crate::options::Options;
use crate::verdict::Claim;

/// Dropping it ends all background work.
pub struct Services {
    /// Declared first, so that its programs end before the environment is dropped.
    pub background: Background,
    pub env: Arc<Environment>,
    pub events: Emitter,
    pub observer: RunObserver,
    pub evidence: Evidence,
    pub rules: ActiveRules,
    pub(super) measurements: Mutex<Vec<ActiveMeasurement>>,
    /// Of each measurement that has ended. They are checked at the end of the run, so that no `attempt` can hide them.
    budget_results: Mutex<Vec<(String, Vec<BudgetResult>)>>,
    pub options: Options,
    /// What a check claims if it shows a bug. That depends on whether the scenario has a control variant.
    pub symptom_claim: Claim,
    /// On kept clusters: how often each watch and rule had fired when the previous run ended.
    pub earlier_counts: BTreeMap<String, usize>,
}

impl Services {
    /// Evidence is written under `out`.
    pub fn new(env: Arc<Environment>, events: Emitter, out: PathBuf) -> Self {
        Self {
            background: Background::default(),
            evidence: Evidence::new(out, events.clone(), &env),
            rules: ActiveRules::new(env.clone()),
            env,
            events,
            observer: RunObserver::default(),
            measurements: Mutex::default(),
            budget_results: Mutex::default(),
            options: Options::new(),
            symptom_claim: Claim::Symptom,
            earlier_counts: BTreeMap::new(),
        }
    }

    /// Fails if a node is broken, or if background work has failed.
    pub async fn check_health(&self, depth: HealthCheckDepth) -> Result<()> {
        self.env.check_health(depth).await?;
        self.background.check()
    }

    /// Ends and reports the measurements on one cluster, or on all clusters.
    pub(super) async fn finish_measurements(&self, cluster: Option<&str>) {
        let is_due = |active: &mut ActiveMeasurement| cluster.is_none_or(|name| name == active.cluster.name);
        let due: Vec<ActiveMeasurement> = lock(&self.measurements).extract_if(.., is_due).collect();
        // All of them end first, because completing one takes a while.
        let summaries = futures::future::join_all(due.iter().map(ActiveMeasurement::end)).await;
        for (active, summary) in due.into_iter().zip(summaries) {
            let measurement = active.complete(summary, self.env.id(), &self.evidence).await;
            if let Some(stage) = measurement.doubtful_stage() {
                let name = &measurement.name;
                self.events.warn(format!(
                    "in `{name}`, no subject reached the stage `{stage}`; check its `object`, `where` and `by`"
                ));
            }
            lock(&self.budget_results).push((measurement.name.clone(), measurement.budgets.clone()));
            self.events.emit(Event::Measured(Box::new(measurement)));
        }
    }

    pub fn has_budgets(&self) -> bool {
        lock(&self.measurements).iter().any(|active| !active.budgets.is_empty())
            || lock(&self.budget_results).iter().any(|(_, results)| !results.is_empty())
    }

    /// Ends all measurements, and fails unless each has met its budgets.
    pub async fn conclude_measurements(&self) -> Result<()> {
        self.finish_measurements(None).await;
        check_are_met(&lock(&self.budget_results))
    }
}
