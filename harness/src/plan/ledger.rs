//! What the steps so far allow the next one: the names that they gave, and the state that they left clusters in.

use std::collections::{BTreeMap, HashMap, HashSet};

use indexmap::IndexMap;

use super::checkpoint::Inputs;
use super::step::Position;
use crate::env::Backups;
use crate::env::faults::{Effect, Fault, Faults, Outage, Stopped};
use crate::error::unknown;
use crate::spec::{Kubernetes, Provider, Topology};

#[derive(Clone, Default)]
pub struct Ledger {
    pub steps: Names,
    pub watches: Names,
    /// The names of steps whose logs a restored run does not have.
    pub(super) before_checkpoint: HashSet<String>,
    pub(super) inputs: Inputs,
    pub(super) faults: Faults,
    /// Of the clusters that name one.
    versions: HashMap<String, Kubernetes>,
    backups: IndexMap<String, BackupOrigin>,
    /// Each fault that was injected or lifted, in order.
    pub changed_faults: Vec<Fault>,
    /// The scenario's own watches that no `seen` has named so far, each with its place.
    pub unread_watches: BTreeMap<String, String>,
    pub any_step_runs: bool,
    /// Not counting a stack's checks, which only wait for what it installs.
    pub any_check_runs: bool,
}

#[derive(Clone)]
struct BackupOrigin {
    cluster: String,
    version: Option<Kubernetes>,
}

#[derive(Clone, Default)]
pub struct Names {
    /// Those that the next step may refer to.
    pub visible: imbl::OrdSet<String>,
    /// Those that the scenario may not give again.
    taken: HashSet<String>,
}

impl Names {
    /// False if the name is taken. A stack's steps, and the later rounds of a `repeat`, may use any.
    pub fn give(&mut self, name: &str, position: Position) -> bool {
        self.visible.insert(name.into());
        !position.is_in_scenario() || position.is_repeating() || self.taken.insert(name.into())
    }
}

impl Ledger {
    pub fn new(topology: &Topology, faults: Faults, kept: Backups) -> Self {
        let mut versions = HashMap::new();
        for (cluster, provider) in topology {
            if let Provider::Kind { kubernetes: Some(version) } = provider {
                versions.insert(cluster.clone(), *version);
            }
        }
        let mut backups = IndexMap::new();
        for (name, backup) in kept {
            backups.insert(name, BackupOrigin { cluster: backup.cluster, version: backup.image.kubernetes });
        }
        Self { faults, versions, backups, ..Self::default() }
    }

    /// `at_first`, with the versions that the clusters have by now.
    pub(super) fn topology(&self, at_first: &Topology) -> Topology {
        let mut topology = at_first.clone();
        for (cluster, version) in &self.versions {
            topology.insert(cluster.clone(), Provider::Kind { kubernetes: Some(*version) });
        }
        topology
    }

    pub fn back_up(&mut self, cluster: &str, name: &str) -> Result<(), String> {
        if let Some(obstacle) = Stopped(cluster.into()).obstacle(&self.faults) {
            return Err(obstacle);
        }
        if let Some(other) = self.backups.get(name).filter(|other| other.cluster != cluster) {
            return Err(format!("`{name}` is a backup of {}; give this one another name", other.cluster));
        }
        let origin = BackupOrigin { cluster: cluster.into(), version: self.versions.get(cluster).copied() };
        self.backups.insert(name.into(), origin);
        self.claim_node(cluster);
        Ok(())
    }

    pub fn create_from(&mut self, cluster: &str, name: &str) -> Result<(), String> {
        let origin = self.backups.get(name).ok_or_else(|| unknown("backup", name, self.backups.keys()))?;
        if origin.cluster != cluster {
            return Err(format!("`{name}` is a backup of {}, and fits only that cluster's address", origin.cluster));
        }
        if let Some(version) = origin.version {
            self.versions.insert(cluster.into(), version);
        }
        Ok(())
    }

    pub fn upgrade(&mut self, cluster: &str, to: Kubernetes) -> Result<(), String> {
        if let Some(obstacle) = Outage(cluster.into()).obstacle(&self.faults) {
            return Err(obstacle);
        }
        if let Some(rule) = self.faults.rules().find(|rule| rule.cluster == cluster) {
            return Err(format!(
                "an upgrade may restart the proxy, which would lose the rule `{}`; lift it first",
                rule.id
            ));
        }
        let Some(&from) = self.versions.get(cluster) else {
            return Err(format!(
                "cluster {cluster} names no version to upgrade from; give it `kubernetes` under `clusters`"
            ));
        };
        let now = format!("at this point, cluster {cluster} runs Kubernetes {from}");
        match from.next() {
            None => return Err(format!("{now}, which is the newest")),
            Some(next) if next != to => return Err(format!("{now}, and can be upgraded only to {next}")),
            Some(_) => {}
        }
        self.versions.insert(cluster.into(), to);
        self.claim_node(cluster);
        Ok(())
    }

    /// For a step that no fault in a parallel branch may overlap, just as none may overlap a `stop`.
    fn claim_node(&mut self, cluster: &str) {
        self.changed_faults.push(Stopped(cluster.into()).into());
    }

    pub fn inject(&mut self, fault: &Fault) -> Result<(), String> {
        if let Some(obstacle) = fault.effect().obstacle(&self.faults) {
            return Err(obstacle);
        }
        self.faults.add(fault);
        self.changed_faults.push(fault.clone());
        Ok(())
    }

    pub fn lift(&mut self, fault: &Fault) -> Result<(), String> {
        if !self.faults.has(fault.clone()) {
            return Err(fault.effect().absence());
        }
        self.faults.remove(fault);
        self.changed_faults.push(fault.clone());
        Ok(())
    }
}
