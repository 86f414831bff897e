//! Holds the saved values, and the names of steps and watches, that one list of steps shares.

use std::sync::{Arc, Mutex};

use serde_json::{Map, Value};

use super::BranchStart;
use crate::host::lock;
use crate::observe::NameScope;

/// The scenario's steps have one scope, and each call to a stack has its own.
#[derive(Default)]
pub struct Scope {
    pub names: NameScope,
    saved: Mutex<Map<String, Value>>,
    /// Set in a branch of a `parallel`.
    pub branch: Option<Arc<BranchStart>>,
}

impl Scope {
    /// The scope for a branch of a `parallel`. It shares the names, and gets its own copy of the saved values.
    pub fn fork(&self, branch: Arc<BranchStart>) -> Self {
        Self { names: self.names.clone(), saved: Mutex::new(self.all_saved()), branch: Some(branch) }
    }

    pub fn save(&self, name: &str, value: Value) {
        lock(&self.saved).insert(name.into(), value);
    }

    pub fn saved(&self, name: &str) -> Option<Value> {
        lock(&self.saved).get(name).cloned()
    }

    pub fn all_saved(&self) -> Map<String, Value> {
        lock(&self.saved).clone()
    }
}
