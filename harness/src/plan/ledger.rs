//! What the steps so far allow the next one: the names that they gave, and the faults that they left active.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::step::Position;
use crate::env::faults::{Fault, Faults};

#[derive(Clone, Default)]
pub struct Ledger {
    pub steps: Names,
    pub watches: Names,
    faults: Faults,
    /// Each fault that was injected or lifted, in order.
    pub changed_faults: Vec<Fault>,
    /// The scenario's own watches that no `seen` has named so far, each with its place.
    pub unread_watches: IndexMap<String, String>,
    pub any_step_runs: bool,
    /// Not counting a stack's checks, which only wait for what it installs.
    pub any_check_runs: bool,
}

#[derive(Clone, Default)]
pub struct Names {
    /// Those that the next step may refer to.
    pub visible: HashSet<String>,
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
    pub fn new(faults: Faults) -> Self {
        Self { faults, ..Self::default() }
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
