//! Sends the rules of a sweep to the proxies, step by step, and kills the clients that those rules have caught.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use futures::future::try_join_all;

use super::recorder::running_clusters;
use crate::cluster::proxy::SweepLimits;
use crate::cluster::{Cluster, Environment, KilledPod};
use crate::error::{Context, Result};
use crate::host::lock;
use crate::search::Times;
use crate::search::generate::ScenarioGenerator;
use crate::search::schedule::Trial;
use crate::spec::{Capability, Rule};

/// How often a proxy is asked for its kills while it has no sweep, or is down.
const RETRY_INTERVAL: Duration = Duration::from_millis(300);

pub struct SweepRules<'a> {
    rules: Vec<(&'a Trial, Rule)>,
    limits: SweepLimits,
    /// The names of the rules that have found no process to kill.
    pub failed_kills: Mutex<Vec<String>>,
    /// The pods whose containers have been restarted after a kill.
    restarted: Mutex<HashSet<KilledPod>>,
}

impl<'a> SweepRules<'a> {
    pub fn new(trials: &'a [Trial], Times { hold, heal }: Times) -> Result<Self> {
        let mut rules = Vec::new();
        for trial in trials {
            rules.push((
                trial,
                serde_json::from_value(trial.rule(&trial.sweep_rule_name(), hold))
                    .input(format!("cannot inject {trial}"))?,
            ));
        }
        // The scenario's time limits are extended by the heal time, and several clients may be held up one after another.
        Ok(Self {
            rules,
            failed_kills: Mutex::default(),
            restarted: Mutex::default(),
            limits: SweepLimits { retry: hold, total: heal.max(hold) * 2 / 3 },
        })
    }

    pub async fn before_step(&self, step: usize, generator: &ScenarioGenerator, env: &Environment) -> Result<()> {
        let mut commands = Vec::new();
        for cluster in running_clusters(env) {
            let due =
                self.rules.iter().filter(|(trial, rule)| trial.step_index() == step && rule.cluster == cluster.name);
            let due = Vec::from_iter(due.map(|(_, rule)| rule.clone()));
            if generator.ends_rules(step, &cluster.name) {
                cluster.control_plane_for(Capability::Proxy)?.end_sweep().await?;
            }
            if !due.is_empty() {
                commands.push(async move { cluster.sweep(&due, self.limits).await });
            }
        }
        try_join_all(commands).await.map(drop)
    }

    pub async fn drop_unfired(&self, env: &Environment) -> Result<()> {
        for cluster in running_clusters(env).into_iter().filter(|cluster| self.has_rules_on(cluster)) {
            cluster.control_plane_for(Capability::Proxy)?.drop_unfired_rules().await?;
        }
        Ok(())
    }

    fn has_rules_on(&self, cluster: &Cluster) -> bool {
        self.rules.iter().any(|(_, rule)| rule.cluster == cluster.name)
    }

    /// Returns only with an error.
    pub async fn kill_clients(&self, env: &Environment) -> Result<()> {
        if self.rules.iter().any(|(trial, _)| trial.fault.kills()) {
            let clusters = env.clusters().filter(|cluster| self.has_rules_on(cluster));
            try_join_all(Vec::from_iter(clusters.map(|cluster| self.kill_clients_of(cluster, env)))).await?;
        }
        std::future::pending().await
    }

    async fn kill_clients_of(&self, cluster: &Cluster, env: &Environment) -> Result<()> {
        let (mut killed, mut known) = (HashSet::new(), 0);
        loop {
            // The scenario may have stopped the cluster, and the steps fail by themselves if it should be running.
            let faults = cluster.control_plane_for(Capability::Proxy)?.next_kills(known).await.unwrap_or_default();
            let rule_named = |name: &str| self.rules.iter().map(|(_, rule)| rule).find(|rule| rule.id == name);
            let own = Vec::from_iter(faults.iter().filter_map(|fault| Some((rule_named(&fault.rule)?, fault.peer))));
            if std::mem::replace(&mut known, own.len()) == own.len() {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            for (rule, peer) in own {
                if killed.insert(&rule.id) {
                    self.kill_client(rule, peer, env).await?;
                }
            }
        }
    }

    /// The kubelet delays a container's second restart by 10 s, and doubles that each time. A client would soon stay
    /// down for longer than the heal time, so its pod is replaced after every second kill.
    async fn kill_client(&self, rule: &Rule, peer: SocketAddr, env: &Environment) -> Result<()> {
        let Some(pod) = env.kill_client(rule, peer).await? else {
            lock(&self.failed_kills).push(rule.id.clone());
            return Ok(());
        };
        if lock(&self.restarted).insert(pod.clone()) {
            return Ok(());
        }
        lock(&self.restarted).remove(&pod);
        env.replace_pod(&pod).await
    }
}

/// Removes the rules that a sweep has left, which would otherwise fire during the next rewind.
pub async fn end_sweeps(env: &Environment) -> Result<()> {
    for cluster in running_clusters(env) {
        cluster.control_plane_for(Capability::Proxy)?.end_sweep().await?;
    }
    Ok(())
}
