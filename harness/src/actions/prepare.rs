//! Gives an action what it may use while its step is planned: the step's place in its file, its params, and files.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::params::{Expander, RuntimeValue, Vars};
use crate::runtime::StepPosition;
use crate::spec::{Located, Span};
use crate::time_limits;

/// Parsed manifests by name and text, so that the rounds of a `repeat` parse each file once.
pub type ManifestCache = HashMap<(PathBuf, String), Vec<Located>>;

pub struct PrepareContext<'a> {
    /// The value under the verb, for errors and for relative paths.
    pub body: Located,
    pub offline: bool,
    vars: &'a Vars,
    position: StepPosition,
    manifests: &'a mut ManifestCache,
    pub notes: PrepareNotes,
}

/// What the context has recorded for the planner.
#[derive(Default)]
pub struct PrepareNotes {
    pub runtime_values: BTreeSet<RuntimeValue>,
    pub files_read: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl<'a> PrepareContext<'a> {
    pub fn new(
        body: Located,
        vars: &'a Vars,
        position: StepPosition,
        offline: bool,
        manifests: &'a mut ManifestCache,
    ) -> Self {
        Self { body, offline, vars, position, manifests, notes: PrepareNotes::default() }
    }

    /// Replaces `${...}` outside the step's own body, such as in a file that it reads.
    pub fn expand<T>(&mut self, expand: impl FnOnce(&mut Expander) -> Result<T>) -> Result<T> {
        let mut expander = self.vars.expander().for_step(&self.body);
        let result = expand(&mut expander);
        self.notes.runtime_values.extend(expander.runtime_values);
        result
    }

    /// Records that the step reads `path`. It is then prepared again just before it runs, because an earlier step may
    /// have rewritten the file.
    pub fn reads(&mut self, path: PathBuf) {
        self.notes.runtime_values.insert(RuntimeValue::Files);
        self.notes.files_read.push(path);
    }

    /// The documents in the text of a file of Kubernetes objects.
    pub fn parse_manifests(&mut self, name: &Path, text: String) -> Result<Vec<Located>> {
        let key = (name.to_owned(), text);
        if let Some(documents) = self.manifests.get(&key) {
            return Ok(documents.clone());
        }
        let documents = Located::parse_manifests(name, key.1.clone())?;
        self.manifests.insert(key, documents.clone());
        Ok(documents)
    }

    /// The time limit under `key`. A limit that a stack sets is scaled like a built-in one, since users cannot edit it.
    pub fn time_limit(&self, key: &str, limit: Span) -> Span {
        let is_set_by_a_stack = !self.position.is_in_scenario() && self.body.value().get(key).is_some();
        if is_set_by_a_stack { Span(time_limits::scaled(limit.0)) } else { limit }
    }

    pub fn warn(&mut self, source: &Located, message: impl Display) {
        self.notes.warnings.push(format!("{}: {message}", source.place()));
    }
}
