//! What the sources of a check tell it.

use std::sync::Arc;

use serde_json::Value;

use super::{MatchCount, UnknownReason};
use crate::shape::Schema;

/// A kind as a cluster serves it.
#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    pub schema: Schema,
    pub namespaced: bool,
}

/// What a feed of objects says.
#[derive(Clone, Debug)]
pub enum Change {
    /// Comes before the first object, and again when the kind's definition has changed.
    Served(Kind),
    /// All that is selected now.
    Listed(Vec<Arc<Value>>),
    Changed(Arc<Value>),
    Deleted(Arc<Value>),
    /// Nothing is known from here until the next `Listed` or `Resumed`.
    Unknown(UnknownReason),
    /// The watch goes on where it broke off, and nothing was lost.
    Resumed,
    /// The answer to a barrier: all that had happened by then has been said.
    CaughtUp,
    /// The request itself is wrong, as for a misspelt kind. The feed ends.
    Refused(String),
    /// The server does not let this client watch. The feed ends.
    Forbidden(String),
}

impl Change {
    /// The objects that it tells of, deleted or not.
    pub fn objects(&self) -> &[Arc<Value>] {
        match self {
            Self::Listed(objects) => objects,
            Self::Changed(object) | Self::Deleted(object) => std::slice::from_ref(object),
            _ => &[],
        }
    }
}

#[derive(Clone, Debug)]
pub enum News {
    Objects(Change),
    Count(MatchCount),
}
