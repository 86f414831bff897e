//! Follows the faults, versions and backups of the clusters from step to step, without touching a cluster.
//!
//! A `start` without a `stop` is then a mistake in the file, and not a failed run.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::actions::ClusterChange;
use crate::cluster::Backups;
use crate::cluster::faults::{Fault, FaultEffect, Faults, InactiveRule, Outage, Stopped};
use crate::error::UnknownName;
use crate::spec::{KubernetesVersion, NodeTarget, Provider, Topology};

#[derive(Clone, Default)]
pub struct PlannedClusters {
    pub faults: Faults,
    /// Every fault that was injected or lifted, in order.
    pub changed_faults: Vec<Fault>,
    /// The Kubernetes version of each cluster that names one.
    versions: HashMap<String, KubernetesVersion>,
    backups: IndexMap<String, PlannedBackup>,
}

#[derive(Clone)]
struct PlannedBackup {
    cluster: String,
    version: Option<KubernetesVersion>,
}

#[derive(Debug, thiserror::Error)]
pub enum ImpossibleChange {
    /// Each kind of fault provides its own explanation.
    #[error("{explanation}")]
    Fault { explanation: String },
    #[error(transparent)]
    InactiveRule(#[from] InactiveRule),
    #[error(transparent)]
    UnknownBackup(#[from] UnknownName),
    #[error("`{name}` is a backup of {cluster}; give this backup another name")]
    BackupNameTaken { name: String, cluster: String },
    #[error("`{name}` is a backup of {cluster}, and can be restored only to that cluster")]
    BackupOfOtherCluster { name: String, cluster: String },
    #[error("an upgrade may restart the proxy, which would lose the rule `{0}`; lift it first")]
    UpgradeWithRule(String),
    #[error("cluster {0} names no version to upgrade from; give it `kubernetes` under `clusters`")]
    UpgradeWithoutVersion(String),
    #[error("an upgrade needs every node of cluster {0}; at this point, one is stopped or partitioned from the others")]
    UpgradeWithoutAllNodes(String),
    #[error("at this point, cluster {cluster} runs Kubernetes {from}, and can be upgraded only to {next}")]
    UpgradeToOtherVersion { cluster: String, from: KubernetesVersion, next: KubernetesVersion },
}

impl PlannedClusters {
    pub fn new(topology: &Topology, faults: Faults, backups: Backups) -> Self {
        let mut state = Self { faults, ..Self::default() };
        for (cluster, provider) in topology {
            if let Provider::Kind { kubernetes: Some(version), .. } = provider {
                state.versions.insert(cluster.clone(), *version);
            }
        }
        for (name, backup) in backups {
            state
                .backups
                .insert(name, PlannedBackup { version: backup.saved.image.kubernetes, cluster: backup.cluster });
        }
        state
    }

    /// `initial`, with the versions that the clusters have by now.
    pub fn topology(&self, initial: &Topology) -> Topology {
        let mut topology = initial.clone();
        for (cluster, version) in &self.versions {
            if let Some(Provider::Kind { kubernetes, .. }) = topology.get_mut(cluster) {
                *kubernetes = Some(*version);
            }
        }
        topology
    }

    pub fn apply(&mut self, change: &ClusterChange) -> Result<(), ImpossibleChange> {
        match change {
            ClusterChange::Inject(fault) => self.inject(fault),
            ClusterChange::Lift(fault) => self.lift(fault),
            ClusterChange::LiftRule(name) => self.lift(&self.faults.rule(name)?.into()),
            ClusterChange::Backup { cluster, name } => self.back_up(cluster, name),
            ClusterChange::RestoreBackup { cluster, name } => self.restore_backup(cluster, name),
            ClusterChange::Upgrade { cluster, to } => self.upgrade(cluster, *to),
        }
    }

    fn inject(&mut self, fault: &Fault) -> Result<(), ImpossibleChange> {
        self.check_could_begin(fault.effect())?;
        self.faults.add(fault);
        self.changed_faults.push(fault.clone());
        Ok(())
    }

    fn lift(&mut self, fault: &Fault) -> Result<(), ImpossibleChange> {
        if let Some(explanation) = self.faults.why_not_lift(fault) {
            return Err(ImpossibleChange::Fault { explanation });
        }
        self.faults.remove(fault);
        self.changed_faults.push(fault.clone());
        Ok(())
    }

    fn back_up(&mut self, cluster: &str, name: &str) -> Result<(), ImpossibleChange> {
        self.check_could_begin(&Stopped(NodeTarget::whole(cluster)))?;
        if let Some(other) = self.backups.get(name).filter(|other| other.cluster != cluster) {
            return Err(ImpossibleChange::BackupNameTaken { name: name.into(), cluster: other.cluster.clone() });
        }
        let backup = PlannedBackup { cluster: cluster.into(), version: self.versions.get(cluster).copied() };
        self.backups.insert(name.into(), backup);
        self.reserve_node(cluster);
        Ok(())
    }

    fn restore_backup(&mut self, cluster: &str, name: &str) -> Result<(), ImpossibleChange> {
        let backup = self.backups.get(name).ok_or_else(|| UnknownName::new("backup", name, self.backups.keys()))?;
        if backup.cluster != cluster {
            return Err(ImpossibleChange::BackupOfOtherCluster { name: name.into(), cluster: backup.cluster.clone() });
        }
        self.versions.extend(backup.version.map(|version| (cluster.into(), version)));
        Ok(())
    }

    fn upgrade(&mut self, cluster: &str, to: KubernetesVersion) -> Result<(), ImpossibleChange> {
        self.check_could_begin(&Outage(cluster.into()))?;
        if self.faults.splits(cluster) {
            return Err(ImpossibleChange::UpgradeWithoutAllNodes(cluster.into()));
        }
        if let Some(rule) = self.faults.rules().find(|rule| rule.cluster == cluster) {
            return Err(ImpossibleChange::UpgradeWithRule(rule.id.clone()));
        }
        let from =
            *self.versions.get(cluster).ok_or_else(|| ImpossibleChange::UpgradeWithoutVersion(cluster.into()))?;
        let next = from.next();
        if next != to {
            return Err(ImpossibleChange::UpgradeToOtherVersion { cluster: cluster.into(), from, next });
        }
        self.versions.insert(cluster.into(), to);
        self.reserve_node(cluster);
        Ok(())
    }

    fn check_could_begin(&self, fault: &dyn FaultEffect) -> Result<(), ImpossibleChange> {
        fault.conflict(&self.faults).map_or(Ok(()), |explanation| Err(ImpossibleChange::Fault { explanation }))
    }

    /// No fault in another branch of a `parallel` may overlap this step, just as none may overlap a `stop`.
    fn reserve_node(&mut self, cluster: &str) {
        self.changed_faults.push(Stopped(NodeTarget::whole(cluster)).into());
    }
}
