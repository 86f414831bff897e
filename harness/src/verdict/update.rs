//! Defines the updates that a check receives from its source.

use std::sync::Arc;

use serde_json::Value;

use super::{MatchCount, UnknownReason};
use crate::shape::Schema;

/// A kind as a cluster serves it.
#[derive(Clone, Debug, PartialEq)]
pub struct ServedKind {
    pub schema: Schema,
    pub namespaced: bool,
}

/// An event from a watcher of objects.
#[derive(Clone, Debug)]
pub enum Change {
    /// Sent before the first object, and again whenever the kind's definition changes.
    Served(ServedKind),
    /// All objects that are selected now.
    Listed(Vec<Arc<Value>>),
    Changed(Arc<Value>),
    Deleted(Arc<Value>),
    /// Nothing is known from here until the next `Listed` or `Resumed`.
    Unknown(UnknownReason),
    /// The watch has resumed where it broke off, and no event was lost.
    Resumed,
    /// The response to a barrier: every event from before the barrier has been sent.
    CaughtUp,
    /// The request itself is wrong, for example because the kind is misspelt. The watcher stops.
    Refused(String),
    /// The server does not allow this client to watch. The watcher stops.
    Forbidden(String),
}

impl Change {
    /// The objects in this change, including a deleted one.
    pub fn objects(&self) -> &[Arc<Value>] {
        match self {
            Self::Listed(objects) => objects,
            Self::Changed(object) | Self::Deleted(object) => std::slice::from_ref(object),
            _ => &[],
        }
    }
}

#[derive(Clone, Debug)]
pub enum CheckUpdate {
    Objects(Change),
    Count(MatchCount),
}
