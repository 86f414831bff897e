//! Holds the clusters of one run, and everything that watches them in the background.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::ActiveMeasurement;
use super::background::Background;
use super::evidence::Evidence;
use super::rules::ActiveRules;
use crate::cluster::{Environment, HealthCheckDepth};
use crate::error::Result;
use crate::events::{Emitter, Event};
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
    pub(super) measurements: Mutex<Vec<Arc<ActiveMeasurement>>>,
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
    pub async fn finish_measurements(&self, cluster: Option<&str>) -> Result<()> {
        let is_due = |active: &mut Arc<ActiveMeasurement>| cluster.is_none_or(|name| name == active.cluster);
        let due: Vec<Arc<ActiveMeasurement>> = lock(&self.measurements).extract_if(.., is_due).collect();
        // All of them end first, because counting the requests of one takes a while.
        let summaries: Vec<_> = due.iter().map(|active| active.end()).collect();
        for (active, mut measurement) in due.iter().zip(summaries) {
            active.count_requests(self.env.cluster(&active.cluster)?, &mut measurement).await?;
            self.events.emit(Event::Measured(Box::new(measurement)));
        }
        Ok(())
    }
}
