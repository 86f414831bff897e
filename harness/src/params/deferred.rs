//! Keeps a part of a file with its params, so that it can be expanded later than the step that it belongs to.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{KnownValues, Validator, Vars};
use crate::error::Result;
use crate::spec::{Check, Located};

#[derive(Clone)]
pub struct DeferredValue {
    source: Located,
    vars: Arc<Vars>,
}

impl DeferredValue {
    pub fn new(source: Located, vars: &Vars) -> Self {
        Self { source, vars: Arc::new(vars.clone()) }
    }

    /// Everything that its value depends on, for a hash.
    pub fn inputs(&self) -> Value {
        json!([self.source.value(), self.vars.values()])
    }

    /// Like [`Self::read`], and gives the check's expressions their params.
    pub fn read_check(&self, known: &KnownValues) -> Result<Check> {
        let mut check = self.read(known)?;
        Validator::new(&self.vars.with_known(known), self.source.clone()).check(&mut check)?;
        Ok(check)
    }

    /// A runtime value that is not in `known` keeps its placeholder.
    pub fn read<T: DeserializeOwned>(&self, known: &KnownValues) -> Result<T> {
        self.source.decode(self.vars.with_known(known).expander().expand(&self.source)?)
    }
}
