//! Holds the params and images that a step can use. Some are placeholders for values that are known only at run time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Expander;
use crate::error::{Error, Result};
use crate::options::Assignment;
use crate::spec::Located;
use crate::spec::allowed::{self, Allowed};
use crate::spec::spelling::Spelled;

/// Both placeholders are valid as an object name, a label value and a namespace.
const SAVED_PLACEHOLDER: &str = "saved";
const RUN_ID_PLACEHOLDER: &str = "0a1b2c3d";

/// A value that a step needs, and that is known only at run time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuntimeValue {
    /// The value that an earlier step saves under this name.
    Saved(String),
    /// The reference of the image with this key.
    Image(String),
    RunId,
    /// The content of the step's files when it runs. An earlier step may have written them.
    Files,
}

/// The runtime values that are known at one moment of a run.
#[derive(Default)]
pub struct KnownValues {
    pub run_id: String,
    /// Image references by image key.
    pub images: BTreeMap<String, String>,
    pub saved: Map<String, Value>,
}

#[derive(Clone, Debug)]
enum PendingValue {
    RunId,
    /// `before` is the value that the param keeps if the step that saves it does not run.
    Saved {
        before: Option<Spelled>,
    },
}

#[derive(Clone, Debug)]
struct Param {
    value: Spelled,
    /// Set if `value` is a placeholder.
    pending: Option<PendingValue>,
    /// Its index in the order of declaration.
    position: usize,
}

/// The params and images in scope for a step. Every step keeps a clone, so clones share their unchanged data.
#[derive(Clone, Debug, Default)]
pub struct Vars {
    pub params: ParamTable,
    /// The allowed values of each param that has an `allowed` list.
    pub allowed: Arc<Allowed>,
    /// The keys of the images that files declare.
    pub declared_images: Arc<BTreeSet<String>>,
    /// Maps an image's key to the reference that pods use. Until a run has resolved an image, its key is the
    /// placeholder.
    pub images: Arc<BTreeMap<String, String>>,
    /// Maps a stack's own name for an image to the image's key.
    pub image_keys: BTreeMap<String, String>,
    /// The image names in `--image` flags.
    pub flagged_images: Arc<BTreeSet<String>>,
}

#[derive(Clone, Debug, Default)]
pub struct ParamTable {
    by_name: imbl::HashMap<String, Arc<Param>>,
    /// If set, it replaces the placeholder of every saved value.
    saved_placeholder: Option<Value>,
}

impl Vars {
    pub fn expander(&self) -> Expander<'_> {
        Expander::new(self)
    }

    pub fn has(&self, name: &str) -> bool {
        self.params.by_name.contains_key(name)
    }

    /// The names of the params, in the order in which they were declared.
    pub fn names(&self) -> Vec<&String> {
        let mut params: Vec<_> = self.params.by_name.iter().collect();
        params.sort_by_key(|(_, param)| param.position);
        params.into_iter().map(|(name, _)| name).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, Spelled)> {
        self.names().into_iter().filter_map(|name| Some((name, self.get(name)?)))
    }

    pub fn values(&self) -> Map<String, Value> {
        self.all().map(|(name, param)| (name.clone(), param.value)).collect()
    }

    /// The runtime value that a step depends on if it reads the param `name`. `None` if the param is already known.
    pub fn runtime_value(&self, name: &str) -> Option<RuntimeValue> {
        match self.pending(name)? {
            PendingValue::RunId => Some(RuntimeValue::RunId),
            PendingValue::Saved { .. } => Some(RuntimeValue::Saved(name.into())),
        }
    }

    fn pending(&self, name: &str) -> Option<&PendingValue> {
        self.params.by_name.get(name)?.pending.as_ref()
    }

    fn set(&mut self, name: &str, value: Spelled, pending: Option<PendingValue>) {
        let by_name = &mut self.params.by_name;
        let position = by_name.get(name).map_or(by_name.len(), |old| old.position);
        by_name.insert(name.into(), Arc::new(Param { value, pending, position }));
    }

    pub fn insert(&mut self, name: &str, value: Spelled) {
        self.set(name, value, None);
    }

    /// Defines a param that hides any other of that name, with its `allowed` list, until [`Self::reset_to`].
    pub fn shadow(&mut self, name: &str, value: Spelled) {
        self.insert(name, value);
        Arc::make_mut(&mut self.allowed).shift_remove(name);
    }

    /// Makes `name` what it is in `outer`, where it may not exist.
    pub fn reset_to(&mut self, name: &str, outer: &Self) {
        self.params.by_name.remove(name);
        self.params.by_name.extend(outer.params.by_name.get(name).map(|param| (name.to_owned(), param.clone())));
        Arc::make_mut(&mut self.allowed).extend(outer.allowed.get(name).map(|list| (name.to_owned(), list.clone())));
    }

    /// Adds each key of `params`, with its value as it is spelled in the file.
    pub fn insert_all(&mut self, params: &Located) {
        for name in params.keys() {
            self.insert(&name, params.at(&name).spelled());
        }
    }

    pub fn insert_run_id(&mut self, name: &str) {
        self.set(name, Spelled::plain(RUN_ID_PLACEHOLDER.into()), Some(PendingValue::RunId));
    }

    /// From here on, `name` is a value that a step saves at run time.
    pub fn insert_saved(&mut self, name: &str) {
        self.mark_unknown(name);
        self.set(name, Spelled::plain(SAVED_PLACEHOLDER.into()), self.pending(name).cloned());
    }

    /// From here on, a step may have changed `name`. Its current value serves as the placeholder.
    pub fn mark_unknown(&mut self, name: &str) {
        if !matches!(self.pending(name), Some(PendingValue::Saved { .. })) {
            let before = self.get(name);
            let placeholder = before.clone().unwrap_or(Spelled::plain(SAVED_PLACEHOLDER.into()));
            self.set(name, placeholder, Some(PendingValue::Saved { before }));
        }
    }

    pub fn get(&self, name: &str) -> Option<Spelled> {
        let param = self.params.by_name.get(name)?;
        Some(match (&param.pending, &self.params.saved_placeholder) {
            (Some(PendingValue::Saved { .. }), Some(placeholder)) => Spelled::plain(placeholder.clone()),
            _ => param.value.clone(),
        })
    }

    /// Adds each param of `other` that is not defined here.
    pub fn fill_from(&mut self, other: &Self) {
        for (name, value) in other.all() {
            if !self.has(name) {
                self.set(name, value, other.pending(name).cloned());
            }
        }
    }

    /// A copy with the `known` values in place of the placeholders. A value that was never saved keeps its placeholder.
    pub fn with_known(&self, known: &KnownValues) -> Self {
        let mut vars = self.clone();
        Arc::make_mut(&mut vars.images).extend(known.images.clone());
        for (name, param) in &self.params.by_name {
            let value = match &param.pending {
                None => None,
                Some(PendingValue::RunId) => Some(Spelled::plain(known.run_id.as_str().into())),
                Some(PendingValue::Saved { before }) => {
                    known.saved.get(name).cloned().map(Spelled::plain).or(before.clone())
                }
            };
            if let Some(value) = value {
                vars.insert(name, value);
            }
        }
        vars
    }

    /// A saved value has no type yet. These are the same params with a number, a boolean and a duration as placeholder.
    pub fn with_other_placeholders(&self) -> [Self; 3] {
        [Value::from(1), Value::from(true), Value::from("1s")].map(|placeholder| {
            let mut vars = self.clone();
            vars.params.saved_placeholder = Some(placeholder);
            vars
        })
    }

    /// Applies `--set` to the params of `owner`, and checks them against its `allowed` lists. `owner` is a scenario, or
    /// the stack of `cluster`.
    pub fn apply_flags(&mut self, set: &[Assignment], owner: &Located, cluster: Option<&str>) -> Result<()> {
        let flag_error = |flag: &Assignment, cause: &dyn Display| {
            Error::input(format!("{} {}: {cause}", flag.origin("--set"), flag.name))
        };
        let mut flags_by_param = HashMap::new();
        for flag in set {
            let for_this_cluster = cluster.and_then(|cluster| flag.name.strip_prefix(cluster)?.strip_prefix('/'));
            let name = for_this_cluster.unwrap_or(&flag.name);
            if let Some(old) = self.get(name) {
                self.insert(name, Spelled::typed_like(&old, &flag.value).map_err(|cause| flag_error(flag, &cause))?);
                flags_by_param.insert(name, flag);
            }
        }
        for (name, value) in self.all() {
            allowed::check_value(owner, name, &value).map_err(|cause| match flags_by_param.get(name.as_str()) {
                Some(flag) => flag_error(flag, &cause),
                None => owner.at("params").at(name).error(cause),
            })?;
        }
        Ok(())
    }
}
