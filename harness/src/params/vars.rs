//! The params that a step sees, of which some may stand for a value that only the run will know.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Expander;
use crate::error::{Error, Result};
use crate::options::Assignment;
use crate::spec::Located;
use crate::spec::allowed::{self, Allowed};
use crate::spec::spelling::Spelled;

/// Stand-ins. Both are valid as a name, a label and a namespace.
const SOME_TEXT: &str = "saved";
const SOME_RUN: &str = "0a1b2c3d";

/// Something that a step needs, and that only the run will know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuntimeValue {
    /// The value that an earlier step saves under this name.
    Saved(String),
    /// The reference of the image with this key.
    Image(String),
    RunId,
    /// What its files hold by then: an earlier step may have written them.
    Files,
}

/// What the run knows at one moment.
#[derive(Default)]
pub struct KnownValues {
    pub run_id: String,
    /// References by key.
    pub images: BTreeMap<String, String>,
    pub saved: Map<String, Value>,
}

#[derive(Clone, Debug)]
enum Pending {
    RunId,
    /// `before` is what the param stays if the step that saves it is skipped.
    Saved {
        before: Option<Spelled>,
    },
}

#[derive(Clone, Debug)]
struct Param {
    value: Spelled,
    /// Set if `value` is a stand-in.
    pending: Option<Pending>,
    /// How many params came before it.
    position: usize,
}

/// Each step keeps a copy, so the copies share all that they have in common.
#[derive(Clone, Debug, Default)]
pub struct Vars {
    pub params: ParamTable,
    /// The values that a param may take, for those that list them.
    pub allowed: Arc<Allowed>,
    /// The keys of the images that files declare.
    pub declared_images: Arc<BTreeSet<String>>,
    /// An image's key to the reference that pods use. Until a run has resolved it, an image stands for itself.
    pub images: Arc<BTreeMap<String, String>>,
    /// What a stack calls an image to its key.
    pub image_keys: BTreeMap<String, String>,
    /// The names that `--image` has.
    pub flagged_images: Arc<BTreeSet<String>>,
}

#[derive(Clone, Debug, Default)]
pub struct ParamTable {
    by_name: imbl::HashMap<String, Arc<Param>>,
    /// Replaces the stand-in of every saved value.
    guess: Option<Value>,
}

impl Vars {
    pub fn expander(&self) -> Expander<'_> {
        Expander::new(self)
    }

    pub fn has(&self, name: &str) -> bool {
        self.params.by_name.contains_key(name)
    }

    /// In the order in which they were declared.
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

    /// The runtime_value that reading `name` leaves in a step.
    pub fn runtime_value(&self, name: &str) -> Option<RuntimeValue> {
        match self.pending(name)? {
            Pending::RunId => Some(RuntimeValue::RunId),
            Pending::Saved { .. } => Some(RuntimeValue::Saved(name.into())),
        }
    }

    fn pending(&self, name: &str) -> Option<&Pending> {
        self.params.by_name.get(name)?.pending.as_ref()
    }

    fn set(&mut self, name: &str, value: Spelled, pending: Option<Pending>) {
        let by_name = &mut self.params.by_name;
        let position = by_name.get(name).map_or(by_name.len(), |old| old.position);
        by_name.insert(name.into(), Arc::new(Param { value, pending, position }));
    }

    pub fn insert(&mut self, name: &str, value: Spelled) {
        self.set(name, value, None);
    }

    /// Takes each key of `params` as it stands in its file.
    pub fn insert_all(&mut self, params: &Located) {
        for name in params.keys() {
            self.insert(&name, params.at(&name).spelled());
        }
    }

    pub fn insert_run_id(&mut self, name: &str) {
        self.set(name, Spelled::plain(SOME_RUN.into()), Some(Pending::RunId));
    }

    /// From here on, `name` is what a step has saved.
    pub fn insert_saved(&mut self, name: &str) {
        self.doubt(name);
        self.set(name, Spelled::plain(SOME_TEXT.into()), self.pending(name).cloned());
    }

    /// From here on, `name` may be another value than it is now.
    pub fn doubt(&mut self, name: &str) {
        if !matches!(self.pending(name), Some(Pending::Saved { .. })) {
            let before = self.get(name);
            let stand_in = before.clone().unwrap_or(Spelled::plain(SOME_TEXT.into()));
            self.set(name, stand_in, Some(Pending::Saved { before }));
        }
    }

    pub fn get(&self, name: &str) -> Option<Spelled> {
        let param = self.params.by_name.get(name)?;
        Some(match (&param.pending, &self.params.guess) {
            (Some(Pending::Saved { .. }), Some(guess)) => Spelled::plain(guess.clone()),
            _ => param.value.clone(),
        })
    }

    /// Takes the params of `other` that it lacks.
    pub fn fill_from(&mut self, other: &Self) {
        for (name, value) in other.all() {
            if !self.has(name) {
                self.set(name, value, other.pending(name).cloned());
            }
        }
    }

    /// With what the run knows in place of the stand-ins. One for a value that was never saved stays.
    pub fn with_known(&self, known: &KnownValues) -> Self {
        let mut vars = self.clone();
        Arc::make_mut(&mut vars.images).extend(known.images.clone());
        for (name, param) in &self.params.by_name {
            let value = match &param.pending {
                None => None,
                Some(Pending::RunId) => Some(Spelled::plain(known.run_id.as_str().into())),
                Some(Pending::Saved { before }) => {
                    known.saved.get(name).cloned().map(Spelled::plain).or(before.clone())
                }
            };
            if let Some(value) = value {
                vars.insert(name, value);
            }
        }
        vars
    }

    /// A saved value has no type yet. These are the same params, with stand-ins of the other types that verbs take.
    pub fn other_guesses(&self) -> [Self; 3] {
        [Value::from(1), Value::from(true), Value::from("1s")].map(|guess| {
            let mut vars = self.clone();
            vars.params.guess = Some(guess);
            vars
        })
    }

    /// Applies `--set` to the params of `owner`, a scenario or `cluster`'s stack, and holds them to its `allowed`.
    pub fn apply_flags(&mut self, set: &[Assignment], owner: &Located, cluster: Option<&str>) -> Result<()> {
        let refusal =
            |flag: &Assignment, cause: String| Error::input(format!("{} {}: {cause}", flag.origin("--set"), flag.name));
        let mut flags_by_param = HashMap::new();
        for flag in set {
            let for_this_cluster = cluster.and_then(|cluster| flag.name.strip_prefix(cluster)?.strip_prefix('/'));
            let name = for_this_cluster.unwrap_or(&flag.name);
            if let Some(old) = self.get(name) {
                self.insert(name, Spelled::typed_like(&old, &flag.value).map_err(|cause| refusal(flag, cause))?);
                flags_by_param.insert(name, flag);
            }
        }
        for (name, value) in self.all() {
            allowed::check_value(owner, name, &value).map_err(|cause| match flags_by_param.get(name.as_str()) {
                Some(flag) => refusal(flag, cause),
                None => owner.at("params").at(name).error(cause),
            })?;
        }
        Ok(())
    }
}
