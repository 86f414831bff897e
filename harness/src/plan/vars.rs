//! The params that a step sees, of which some may stand for a value that only the run will know.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;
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
pub enum Hole {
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
pub struct Known {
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
        before: Option<Value>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Vars {
    pub values: Map<String, Value>,
    /// The values that a param may take, for those that list them.
    pub allowed: Allowed,
    /// How the values were typed.
    pub spellings: IndexMap<String, Spelled>,
    /// The keys of the images that files declare.
    pub declared_images: Arc<BTreeSet<String>>,
    /// An image's key to the reference that pods use. Until a run has resolved it, an image stands for itself.
    pub images: Arc<BTreeMap<String, String>>,
    /// What a stack calls an image to its key.
    pub image_keys: BTreeMap<String, String>,
    /// The names that `--image` has.
    pub flagged_images: Arc<BTreeSet<String>>,
    /// The stack is not at hand, so nobody can say which images it has.
    pub takes_any_image: bool,
    pub(super) pending: PendingParams,
}

/// The params whose value is a stand-in.
#[derive(Clone, Debug, Default)]
pub struct PendingParams(BTreeMap<String, Pending>);

impl PendingParams {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// The hole that reading `name` leaves in a step.
    pub fn hole(&self, name: &str) -> Option<Hole> {
        match self.0.get(name)? {
            Pending::RunId => Some(Hole::RunId),
            Pending::Saved { .. } => Some(Hole::Saved(name.into())),
        }
    }
}

impl Vars {
    pub fn expander(&self) -> Expander<'_> {
        Expander::new(self)
    }

    pub fn insert(&mut self, name: &str, value: Spelled) {
        self.pending.0.remove(name);
        self.values.insert(name.into(), value.value.clone());
        self.spellings.insert(name.into(), value);
    }

    /// Takes each key of `params` as it stands in its file.
    pub fn insert_all(&mut self, params: &Located) {
        for name in params.keys() {
            self.insert(&name, params.at(&name).spelled());
        }
    }

    pub fn insert_run_id(&mut self, name: &str) {
        self.values.insert(name.into(), SOME_RUN.into());
        self.pending.0.insert(name.into(), Pending::RunId);
    }

    /// From here on, `name` is what a step has saved.
    pub fn insert_saved(&mut self, name: &str) {
        self.doubt(name);
        self.values.insert(name.into(), SOME_TEXT.into());
    }

    /// From here on, `name` may be another value than it is now.
    pub fn doubt(&mut self, name: &str) {
        if !matches!(self.pending.0.get(name), Some(Pending::Saved { .. })) {
            self.pending.0.insert(name.into(), Pending::Saved { before: self.values.get(name).cloned() });
        }
        self.values.entry(name).or_insert(SOME_TEXT.into());
    }

    pub fn get(&self, name: &str) -> Option<Spelled> {
        let value = self.values.get(name)?;
        // A `save` may have replaced the value since it was typed.
        let typed = self.spellings.get(name).filter(|typed| typed.value == *value);
        Some(typed.cloned().unwrap_or_else(|| Spelled::plain(value.clone())))
    }

    /// Takes the params of `other` that it lacks.
    pub fn fill_from(&mut self, other: &Self) {
        for (name, value) in &other.spellings {
            if !self.values.contains_key(name) {
                self.insert(name, value.clone());
                self.pending.0.extend(other.pending.0.get(name).map(|pending| (name.clone(), pending.clone())));
            }
        }
    }

    /// With what the run knows in place of the stand-ins. One for a value that was never saved stays.
    pub fn with_known(&self, known: &Known) -> Self {
        let mut vars = self.clone();
        Arc::make_mut(&mut vars.images).extend(known.images.clone());
        for (name, pending) in &self.pending.0 {
            let value = match pending {
                Pending::RunId => Some(known.run_id.as_str().into()),
                Pending::Saved { before } => known.saved.get(name).or(before.as_ref()).cloned(),
            };
            if let Some(value) = value {
                vars.values.insert(name.clone(), value);
                vars.pending.0.remove(name);
            }
        }
        vars
    }

    /// A saved value has no type yet. These are the same params, with stand-ins of the other types that verbs take.
    pub fn other_guesses(&self) -> Vec<Self> {
        let saved: Vec<&String> = self
            .pending
            .0
            .iter()
            .filter(|(_, pending)| matches!(pending, Pending::Saved { .. }))
            .map(|(name, _)| name)
            .collect();
        if saved.is_empty() {
            return Vec::new();
        }
        let mut guesses = Vec::new();
        for stand_in in [Value::from(1), Value::from(true), Value::from("1s")] {
            let mut vars = self.clone();
            for name in &saved {
                vars.values.insert((*name).clone(), stand_in.clone());
            }
            guesses.push(vars);
        }
        guesses
    }

    /// Applies `--set` to the params of `owner`, a scenario or `cluster`'s stack, and holds them to its `allowed`.
    pub fn apply_flags(&mut self, set: &[Assignment], owner: &Located, cluster: Option<&str>) -> Result<()> {
        let refusal =
            |flag: &Assignment, cause: String| Error::Input(format!("{} {}: {cause}", flag.origin("--set"), flag.name));
        let mut flags_by_param = HashMap::new();
        for flag in set {
            let for_this_cluster = cluster.and_then(|cluster| flag.name.strip_prefix(cluster)?.strip_prefix('/'));
            let name = for_this_cluster.unwrap_or(&flag.name);
            if let Some(old) = self.get(name) {
                self.insert(name, Spelled::typed_like(&old, &flag.value).map_err(|cause| refusal(flag, cause))?);
                flags_by_param.insert(name, flag);
            }
        }
        for (name, value) in &self.spellings {
            allowed::check_value(owner, name, value).map_err(|cause| match flags_by_param.get(name.as_str()) {
                Some(flag) => refusal(flag, cause),
                None => owner.at("params").at(name).error(cause),
            })?;
        }
        Ok(())
    }
}
