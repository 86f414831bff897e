//! Watches and filters objects for the verbs that act on each match: `delete`, `save`, `approve` and `measure`.

use std::sync::Arc;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::expr::{Expr, Program};
use crate::observe::{ClusterObserver, Recovery, Watcher};
use crate::spec::{PartialObject, Selection};
use crate::verdict::{Change, InvalidMatcher, ObjectMatcher, ServedKind, misspelt_field};

pub struct FilteredWatch {
    watcher: Watcher,
    pub filter: ObjectFilter,
}

/// Matches the objects that a watcher delivers. Several filters with one selection can share a watcher.
pub struct ObjectFilter {
    partial: PartialObject,
    filter: Option<Expr>,
    value: Option<Expr>,
    /// The three fields above, validated against the kind's schema once that is known.
    validated: Option<ValidatedFilter>,
}

struct ValidatedFilter {
    matcher: ObjectMatcher,
    value: Option<Program>,
}

impl FilteredWatch {
    /// `value` is the expression to evaluate on each matching object.
    pub fn new(
        observer: &Arc<ClusterObserver>,
        partial: &PartialObject,
        filter: Option<&Expr>,
        value: Option<&Expr>,
    ) -> Self {
        let watcher = observer.watcher(Selection::of(partial), Recovery::Relist);
        Self { watcher, filter: ObjectFilter::new(observer, partial, filter, value) }
    }

    pub async fn next(&mut self) -> Result<Change> {
        loop {
            let change = self.watcher.next().await;
            self.filter.apply(&change)?;
            if !matches!(change, Change::Served(_)) {
                return Ok(change);
            }
        }
    }
}

impl ObjectFilter {
    pub fn new(
        observer: &Arc<ClusterObserver>,
        partial: &PartialObject,
        filter: Option<&Expr>,
        value: Option<&Expr>,
    ) -> Self {
        let [filter, value] = [filter, value].map(|expression| expression.map(|one| observer.with_clock(one)));
        Self { partial: partial.clone(), filter, value, validated: None }
    }

    /// Call this with each of the watcher's changes. It fails if the filter does not fit the kind, or the watch was refused.
    pub fn apply(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Served(kind) => self.validated = Some(self.validate(kind).map_err(Error::input)?),
            Change::Refused(cause) => return Err(Error::input(cause.clone())),
            Change::Forbidden(cause) => return Err(Error::inconclusive(cause.clone())),
            _ => {}
        }
        Ok(())
    }

    fn validate(&self, kind: &ServedKind) -> Result<ValidatedFilter, InvalidMatcher> {
        let value = self.value.as_ref().map(|value| value.as_value(&kind.schema.root)).transpose()?;
        Ok(ValidatedFilter { matcher: ObjectMatcher::new(&self.partial, self.filter.as_ref(), kind)?, value })
    }

    pub fn matches(&self, object: &Value) -> Result<bool> {
        self.validated.as_ref().map_or(Ok(false), |validated| validated.matcher.matches(object)).map_err(Error::input)
    }

    /// Returns `None` if the object does not match, or lacks the value.
    pub fn value(&self, object: &Value) -> Result<Option<Value>> {
        match self.validated.as_ref().and_then(|validated| validated.value.as_ref()) {
            Some(value) if self.matches(object)? => value.value(object).map_err(Error::input),
            _ => Ok(None),
        }
    }

    /// Describes a typo in the step that may be why `object` does not match, or gives no value.
    pub fn typo(&self, object: &Value) -> Option<String> {
        let ValidatedFilter { matcher, value } = self.validated.as_ref()?;
        let near_miss = matcher.near_miss(object, matcher.evaluate(object).ok()?).filter(|hint| hint.is_typo);
        let accesses = [&matcher.accesses[..], value.as_ref().map_or(&[], |value| &value.accesses)].concat();
        near_miss.map(|hint| hint.text).or_else(|| misspelt_field(&accesses, object))
    }

    /// The first reason why the object does not match.
    pub fn mismatch_reason(&self, object: &Value) -> Option<String> {
        self.validated.as_ref()?.matcher.mismatch_reasons(object).into_iter().next()
    }
}
