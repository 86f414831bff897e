//! A stack: the system under test, as data.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::allowed::{self, Allowed};
use super::file::{check_images, check_name};
use super::spelling::Spelled;
use super::{ImageSpec, Located};
use crate::embedded;
use crate::error::{Error, Result, unknown};
use crate::expr::Expr;

pub const BUILT_IN: [&str; 2] = ["bundled", "upstream"];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct StackFile {
    name: String,
    #[serde(default)]
    about: String,
    #[serde(default)]
    #[expect(dead_code, reason = "read from the source, which has their spellings")]
    params: Map<String, Value>,
    #[serde(default)]
    allowed: Allowed,
    #[serde(default)]
    images: IndexMap<String, ImageSpec>,
    #[serde(default)]
    components: IndexMap<String, Definition>,
    import: Option<Definition>,
    detach: Option<Definition>,
    fleet: Option<Definition>,
}

/// A component, or the stack's `import`, `detach` or `fleet`. Steps stay unparsed until their values are known.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    /// Another stack's directory, whose definition of the same name is used.
    from: Option<PathBuf>,
    #[serde(default)]
    params: Map<String, Value>,
    #[serde(default)]
    allowed: Allowed,
    #[serde(default)]
    requires: Vec<Requirement>,
    steps: Option<Vec<Value>>,
    hub: Option<Vec<Value>>,
    cluster: Option<Vec<Value>>,
    joined: Option<Value>,
    cleanup: Option<Vec<Value>>,
    #[serde(default, rename = "perSpoke")]
    per_spoke: Cost,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub that: Expr,
    pub otherwise: String,
}

/// What one virtual spoke takes from the machine, the hub's share included.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Cost {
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
    components: IndexMap<String, Procedure>,
    verbs: IndexMap<&'static str, Procedure>,
}

#[derive(Clone, Debug)]
pub struct Procedure {
    definition: Definition,
    source: Located,
}

impl Stack {
    /// A built-in stack by name, or a directory relative to `base`.
    pub fn find(name_or_dir: &str, base: &Path) -> Result<Self> {
        if BUILT_IN.contains(&name_or_dir) {
            return Self::read(&embedded::root()?.join("fixtures/stacks").join(name_or_dir));
        }
        let dir = base.join(name_or_dir);
        if !Self::exists(name_or_dir, base) {
            let unknown = unknown("stack", name_or_dir, BUILT_IN);
            return Err(Error::input(format!("{unknown} (or pass a directory that holds a stack.yaml)")));
        }
        Self::read(&dir)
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
        let mut components = IndexMap::new();
        for (name, definition) in file.components {
            let procedure = Procedure::new(definition, &source, &["components", &name], &["steps"])?;
            components.insert(name, procedure);
        }
        let mut verbs = IndexMap::new();
        let mut define = |verb: &'static str, definition: Option<Definition>, keys: &[&str]| -> Result<()> {
            if let Some(definition) = definition {
                verbs.insert(verb, Procedure::new(definition, &source, &[verb], keys)?);
            }
            Ok(())
        };
        define("import", file.import, &["hub", "cluster", "joined"])?;
        define("detach", file.detach, &["hub", "cluster"])?;
        define("fleet", file.fleet, &["steps", "cleanup"])?;
        let StackFile { name, about, allowed, images, .. } = file;
        Ok(Self { name, about, allowed, images, source, components, verbs })
    }

    pub fn component(&self, name: &str) -> Result<&Procedure, String> {
        let unknown = || format!("stack {}: {}", self.name, unknown("component", name, self.components.keys()));
        self.components.get(name).ok_or_else(unknown)
    }

    pub fn verb(&self, verb: &str) -> Result<&Procedure, String> {
        self.verbs.get(verb).ok_or_else(|| format!("stack {} does not say how to `{verb}`", self.name))
    }
}

impl Procedure {
    /// `keys` are the lists that this kind of definition has.
    fn new(mut definition: Definition, file: &Located, path: &[&str], keys: &[&str]) -> Result<Self> {
        let descend = |file: &Located| path.iter().fold(file.clone(), |place, key| place.at(key));
        let mut source = descend(file);
        if let Some(other) = &definition.from {
            let lender = descend(&Located::read_one(&source.dir().join(other).join("stack.yaml"))?);
            if source.value().as_object().is_some_and(|keys| keys.len() > 1) || !lender.value().is_object() {
                return Err(source.error("`from` stands alone, and names a stack that defines this itself"));
            }
            definition = lender.decode(lender.value().clone())?;
            source = lender;
        }
        let Definition { steps, hub, cluster, joined, cleanup, .. } = &definition;
        let given = [steps.is_some(), hub.is_some(), cluster.is_some(), joined.is_some(), cleanup.is_some()];
        for (key, given) in ["steps", "hub", "cluster", "joined", "cleanup"].into_iter().zip(given) {
            if given != keys.contains(&key) {
                let problem = if given { "unknown" } else { "missing" };
                return Err(source.at(key).error(format!("{problem} key `{key}`; this takes {}", keys.join(", "))));
            }
        }
        allowed::check_declaration(&source)?;
        Ok(Self { definition, source })
    }

    pub fn part(&self, key: &str) -> Located {
        self.source.at(key)
    }

    pub fn cost(&self) -> Cost {
        self.definition.per_spoke
    }

    pub fn param_names(&self) -> impl Iterator<Item = &String> {
        self.definition.params.keys()
    }

    pub fn check_allowed(&self, name: &str, value: &Spelled) -> Result<(), String> {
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
