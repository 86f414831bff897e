//! Parses `stack.yaml`, which describes the system under test: its images, its components, and how clusters join it.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::allowed::{self, Allowed, DisallowedValue};
use super::file::{ClusterSpec, check_name};
use super::image::check_images;
use super::spelling::Spelled;
use super::{ImageSpec, Located};
use crate::embedded;
use crate::error::{Error, Result, UnknownName};
use crate::expr::Expr;

pub const BUILT_IN: [&str; 4] = ["bundled", "upstream", "argocd", "karmada"];

/// A step needs a procedure that the stack does not define.
#[derive(Debug, thiserror::Error)]
pub enum UndefinedProcedure {
    #[error("stack {stack}: {source}")]
    Component { stack: String, source: UnknownName },
    #[error("stack {stack} does not define `{verb}`")]
    Verb { stack: String, verb: String },
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct StackFile {
    name: String,
    #[serde(default)]
    about: String,
    #[serde(default)]
    #[expect(dead_code, reason = "read from the source, which keeps how each number is spelled")]
    params: Map<String, Value>,
    #[serde(default)]
    allowed: Allowed,
    #[serde(default)]
    images: IndexMap<String, ImageSpec>,
    #[serde(default)]
    components: IndexMap<String, ProcedureSpec>,
    #[serde(default)]
    presets: IndexMap<String, ClusterSpec>,
    #[serde(default)]
    up: UpSettings,
    import: Option<ProcedureSpec>,
    detach: Option<ProcedureSpec>,
    fleet: Option<ProcedureSpec>,
}

/// What `hubspoke up` starts before it imports the spokes.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct UpSettings {
    /// The component to install on the cluster `hub`.
    component: Option<String>,
    /// The settings of `hub`, and any other clusters that the component needs.
    pub clusters: Map<String, Value>,
}

/// One of the two clusters of an `import` or a `detach`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImportSide {
    Hub,
    Cluster,
}

/// A [`Procedure`] as it is written. Its steps stay unparsed until the values of their params are known.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ProcedureSpec {
    /// The directory of another stack, whose procedure of the same name is used instead.
    from: Option<PathBuf>,
    #[serde(default)]
    params: Map<String, Value>,
    #[serde(default)]
    allowed: Allowed,
    #[serde(default)]
    requires: Vec<Requirement>,
    /// The preset that a component's cluster must have.
    preset: Option<String>,
    /// The side whose steps run first.
    first: Option<ImportSide>,
    steps: Option<Vec<Value>>,
    hub: Option<Vec<Value>>,
    cluster: Option<Vec<Value>>,
    joined: Option<Value>,
    cleanup: Option<Vec<Value>>,
    #[serde(default, rename = "perSpoke")]
    per_spoke: SpokeCost,
}

/// A condition on the params of a procedure, and the error message to show if it is false.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub that: Expr,
    pub otherwise: String,
}

/// The host resources that one virtual spoke uses, including what the hub uses to serve it.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SpokeCost {
    #[serde(rename = "memoryKiB")]
    pub memory_kib: u64,
    pub descriptors: u64,
}

#[derive(Debug)]
pub struct Stack {
    pub name: String,
    pub about: String,
    pub allowed: Allowed,
    pub images: IndexMap<String, ImageSpec>,
    pub source: Located,
    pub up: UpSettings,
    components: IndexMap<String, Procedure>,
    verbs: IndexMap<&'static str, Procedure>,
}

/// The steps that install a component, or that implement the stack's `import`, `detach` or `fleet`.
#[derive(Clone, Debug)]
pub struct Procedure {
    definition: ProcedureSpec,
    source: Located,
}

/// Splits a `--stack` value, which is `STACK` or `CLUSTER=STACK`. A directory may have a `=` in its name.
pub fn split_choice(choice: &str) -> (Option<&str>, &str) {
    match choice.split_once('=').filter(|(cluster, _)| !cluster.contains('/')) {
        Some((cluster, stack)) => (Some(cluster), stack),
        None => (None, choice),
    }
}

impl Stack {
    /// Loads the stack in a directory relative to `base`, or else a built-in stack by name.
    pub fn find(name_or_dir: &str, base: &Path) -> Result<Self> {
        if Self::is_built_in(name_or_dir, base) {
            return Self::read(&embedded::root()?.join("fixtures/stacks").join(name_or_dir));
        }
        if !Self::exists(name_or_dir, base) {
            let unknown = UnknownName::new("stack", name_or_dir, BUILT_IN);
            return Err(Error::input(format!("{unknown} (or pass a directory that contains a stack.yaml)")));
        }
        Self::read(&base.join(name_or_dir))
    }

    /// A user's own stack comes first, so that a new built-in stack never takes its place.
    pub fn is_built_in(name_or_dir: &str, base: &Path) -> bool {
        BUILT_IN.contains(&name_or_dir) && !base.join(name_or_dir).join("stack.yaml").is_file()
    }

    pub fn exists(name_or_dir: &str, base: &Path) -> bool {
        BUILT_IN.contains(&name_or_dir) || base.join(name_or_dir).join("stack.yaml").is_file()
    }

    pub fn read(dir: &Path) -> Result<Self> {
        let source = Located::read_one(&dir.join("stack.yaml"))?;
        let mut file: StackFile = source.decode(source.value().clone())?;
        check_name(&file.name, "stack", &source.at("name"))?;
        check_images(&mut file.images, &source)?;
        allowed::check_declaration(&source)?;
        for name in file.presets.keys() {
            let preset = source.at("presets").at(name);
            if let Some(key) =
                ["preset", "kubeconfig", "kubernetes"].iter().find(|key| preset.value().get(key).is_some())
            {
                return Err(preset.at(key).error("a preset takes `workers`, `apiOnly`, `flags` and `featureGates`"));
            }
        }
        let mut components = IndexMap::new();
        for (name, definition) in file.components {
            let procedure = Procedure::new(definition, &source, &["components", &name], &["steps"])?;
            components.insert(name, procedure);
        }
        let mut verbs = IndexMap::new();
        let mut define = |verb: &'static str, definition: Option<ProcedureSpec>, keys: &[&str]| -> Result<()> {
            if let Some(definition) = definition {
                verbs.insert(verb, Procedure::new(definition, &source, &[verb], keys)?);
            }
            Ok(())
        };
        define("import", file.import, &["hub", "cluster", "joined"])?;
        define("detach", file.detach, &["hub", "cluster"])?;
        define("fleet", file.fleet, &["steps", "cleanup"])?;
        let StackFile { name, about, allowed, images, up, .. } = file;
        Ok(Self { name, about, allowed, images, source, up, components, verbs })
    }

    pub fn component(&self, name: &str) -> Result<&Procedure, UndefinedProcedure> {
        self.components.get(name).ok_or_else(|| UndefinedProcedure::Component {
            stack: self.name.clone(),
            source: UnknownName::new("component", name, self.components.keys()),
        })
    }

    /// The component that `hubspoke up` installs: the one that `up` names, or the only one, or `hub`.
    pub fn main_component(&self) -> &str {
        let only = self.components.keys().next().filter(|_| self.components.len() == 1);
        self.up.component.as_ref().or(only).map_or("hub", String::as_str)
    }

    pub fn verb(&self, verb: &str) -> Result<&Procedure, UndefinedProcedure> {
        self.verbs.get(verb).ok_or_else(|| UndefinedProcedure::Verb { stack: self.name.clone(), verb: verb.into() })
    }
}

impl Procedure {
    /// `path` leads to the procedure in `file`. `keys` are the parts that this kind of procedure must have.
    fn new(mut definition: ProcedureSpec, file: &Located, path: &[&str], keys: &[&str]) -> Result<Self> {
        let descend = |file: &Located| path.iter().fold(file.clone(), |place, key| place.at(key));
        let mut source = descend(file);
        if let Some(other) = &definition.from {
            let original = descend(&Located::read_one(&source.dir().join(other).join("stack.yaml"))?);
            if source.value().as_object().is_some_and(|keys| keys.len() > 1) || !original.value().is_object() {
                return Err(source.error(
                    "`from` must be the only key here, and must name a stack that has its own definition of this entry",
                ));
            }
            definition = original.decode(original.value().clone())?;
            source = original;
        }
        let ProcedureSpec { steps, hub, cluster, joined, cleanup, .. } = &definition;
        let given = [steps.is_some(), hub.is_some(), cluster.is_some(), joined.is_some(), cleanup.is_some()];
        for (key, given) in ["steps", "hub", "cluster", "joined", "cleanup"].into_iter().zip(given) {
            if given != keys.contains(&key) {
                let problem = if given { "unknown" } else { "missing" };
                return Err(source.at(key).error(format!("{problem} key `{key}`; expected {}", keys.join(", "))));
            }
        }
        if definition.first.is_some() && !keys.contains(&"hub") {
            return Err(source.at("first").error("`first` goes with `import` and `detach`"));
        }
        if definition.preset.is_some() && keys != ["steps"] {
            return Err(source.at("preset").error("`preset` goes with a component"));
        }
        allowed::check_declaration(&source)?;
        Ok(Self { definition, source })
    }

    /// The unparsed value of a key such as `steps`, `hub` or `joined`.
    pub fn part(&self, key: &str) -> Located {
        self.source.at(key)
    }

    pub fn first_side(&self) -> ImportSide {
        self.definition.first.unwrap_or(ImportSide::Hub)
    }

    pub fn preset(&self) -> Option<&str> {
        self.definition.preset.as_deref()
    }

    pub fn cost(&self) -> SpokeCost {
        self.definition.per_spoke
    }

    pub fn param_names(&self) -> impl Iterator<Item = &String> {
        self.definition.params.keys()
    }

    pub fn check_allowed(&self, name: &str, value: &Spelled) -> Result<(), DisallowedValue> {
        allowed::check_value(&self.source, name, value)
    }

    pub fn default_of(&self, param: &str) -> Spelled {
        self.source.at("params").at(param).spelled()
    }

    pub fn allowed(&self) -> &Allowed {
        &self.definition.allowed
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.definition.requires
    }
}
