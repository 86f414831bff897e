//! Defines the updates that a check receives from its source.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{MatchCount, UnknownReason};
use crate::error::Error;
use crate::shape::Schema;
use crate::spec::KindName;

/// A kind as a cluster serves it.
#[derive(Clone, Debug, PartialEq)]
pub struct ServedKind {
    pub schema: Schema,
    pub namespaced: bool,
    /// The kind that a short name or a plural stands for. `None` if the check gives the API version and the kind itself.
    pub resolved: Option<KindName>,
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
    Polled(Result<Vec<Reading>, PollError>),
}

/// What one poll has read from one pod, or from the audit log.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// Such as the pod's name.
    pub subject: String,
    /// The fields of the check's variable. A field that is not known is left out, and no field means no answer.
    pub fields: Map<String, Value>,
    /// Why fields are missing.
    pub problem: Option<String>,
    /// Describes a name in the check that looks misspelt.
    pub typo: Option<String>,
}

/// Why a poll has no readings at all.
#[derive(Clone, Debug)]
pub enum PollError {
    /// A later poll may have some.
    Unknown(String),
    /// The check is wrong, so its step ends.
    Mistake(Error),
}

impl PollError {
    pub fn message(&self) -> String {
        match self {
            Self::Unknown(cause) => cause.clone(),
            Self::Mistake(error) => error.to_string(),
        }
    }
}

impl Reading {
    /// `fields` is a JSON object, or the reason why there is no answer.
    pub fn new(subject: String, fields: Result<Value, String>) -> Self {
        match fields {
            Ok(Value::Object(fields)) => Self { subject, fields, ..Self::default() },
            other => Self { subject, problem: other.err(), ..Self::default() },
        }
    }
}
