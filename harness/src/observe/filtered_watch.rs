//! A feed for the verbs that act on each matching object: `delete`, `save`, `approve` and `measure`.

use std::sync::Arc;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::expr::{Expr, Program};
use crate::observe::{ClusterObserver, Feed, Recovery};
use crate::shape::TypeMismatch;
use crate::spec::{PartialObject, Selection};
use crate::verdict::{Change, Kind, Wanted, misspelt_field};

pub struct FilteredWatch {
    feed: Feed,
    partial: PartialObject,
    filter: Option<Expr>,
    value: Option<Expr>,
    /// The above, checked against the kind's schema once that is known.
    checked: Option<Checked>,
}

struct Checked {
    wanted: Wanted,
    value: Option<Program>,
}

impl FilteredWatch {
    /// `value` is what to read from an object that matches.
    pub fn new(
        cluster_observer: &Arc<ClusterObserver>,
        partial: &PartialObject,
        filter: Option<&Expr>,
        value: Option<&Expr>,
    ) -> Self {
        let feed = cluster_observer.feed(Selection::of(partial), Recovery::Relist);
        Self { feed, partial: partial.clone(), filter: filter.cloned(), value: value.cloned(), checked: None }
    }

    pub async fn next(&mut self) -> Result<Change> {
        loop {
            match self.feed.next().await {
                Change::Served(kind) => {
                    self.checked = Some(self.check(&kind).map_err(|type_mismatch| Error::input(type_mismatch.cause))?)
                }
                Change::Refused(cause) => return Err(Error::input(cause)),
                Change::Forbidden(cause) => return Err(Error::inconclusive(cause)),
                change => return Ok(change),
            }
        }
    }

    fn check(&self, kind: &Kind) -> Result<Checked, TypeMismatch> {
        let value = self.value.as_ref().map(|value| value.as_value(&kind.schema.root)).transpose()?;
        Ok(Checked { wanted: Wanted::new(&self.partial, self.filter.as_ref(), kind)?, value })
    }

    pub fn matches(&self, object: &Value) -> Result<bool> {
        self.checked.as_ref().map_or(Ok(false), |checked| checked.wanted.matches(object)).map_err(Error::input)
    }

    /// `None` if the object does not match, or has not got the value.
    pub fn value(&self, object: &Value) -> Result<Option<Value>> {
        match self.checked.as_ref().and_then(|checked| checked.value.as_ref()) {
            Some(value) if self.matches(object)? => value.value(object).map_err(Error::input),
            _ => Ok(None),
        }
    }

    /// Describes a typo in the step that may be why `object` does not match, or gives no value.
    pub fn typo(&self, object: &Value) -> Option<String> {
        let Checked { wanted, value } = self.checked.as_ref()?;
        let near_miss = wanted.near_miss(object, wanted.fit(object).ok()?).filter(|hint| hint.is_typo);
        let reaches = [&wanted.reaches[..], value.as_ref().map_or(&[], |value| &value.reaches)].concat();
        near_miss.map(|hint| hint.text).or_else(|| misspelt_field(&reaches, object))
    }

    /// The first reason why the object does not match.
    pub fn objection(&self, object: &Value) -> Option<String> {
        self.checked.as_ref()?.wanted.objections(object).into_iter().next()
    }
}
