//! A scenario file.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::allowed::{self, Allowed};
use super::{BUILT_IN_STACKS, Kubernetes, Located, borrowed};
use crate::embedded;
use crate::error::{Context, Error, Result, unknown};

/// A node's name must fit 63 characters, with the run's id before it and `-control-plane` after.
const MAX_CLUSTER_NAME: usize = 30;
const MAX_CLUSTERS: usize = 100;
const BUILT_IN_DIRS: [&str; 3] = ["scenarios", "scenarios/examples", "scenarios/examples/upstream"];

/// What a judge found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The symptom held through the end of the wait.
    Reproduced,
    /// The healthy state held.
    Healthy,
    /// Neither, both, or the run ended early. It never passes.
    Inconclusive,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Reproduced => "reproduced",
            Self::Healthy => "healthy",
            Self::Inconclusive => "inconclusive",
        })
    }
}

/// A hubspoke scenario.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ScenarioFile {
    pub name: String,
    /// One line.
    #[serde(default)]
    pub about: String,
    /// The bug report.
    pub source: Option<String>,
    /// Another scenario, as a file or a built-in name. Relative paths start where that one is.
    #[expect(dead_code, reason = "read from the source, before the rest is decoded")]
    pub beside: Option<String>,
    /// The stack to use without `--stack`: a name, or a directory. By default `bundled`.
    pub stack: Option<String>,
    /// Used as `${name}`; `--set` overrides.
    #[serde(default)]
    #[expect(dead_code, reason = "read from the source, which has their spellings")]
    pub params: Map<String, Value>,
    /// By stack: other defaults for `params`, where a cluster runs that stack.
    #[serde(default)]
    #[schemars(!default)]
    pub params_on: IndexMap<String, Map<String, Value>>,
    /// The values that a param may take. Any other is bad input.
    #[serde(default)]
    pub allowed: Allowed,
    /// Used as `${images.name}`; `--image` overrides.
    #[serde(default)]
    #[schemars(!default)]
    pub images: IndexMap<String, ImageSpec>,
    /// Replaced images that the steps may end without running. Any other has to run.
    #[serde(default)]
    pub may_not_run: Vec<String>,
    pub clusters: IndexMap<String, Option<ClusterSpec>>,
    #[serde(default)]
    #[schemars(!default)]
    pub variants: IndexMap<String, Variant>,
    #[schemars(with = "Vec<WrittenStep>")]
    #[expect(dead_code, reason = "read from the source, which has their lines")]
    pub steps: Vec<Value>,
}

/// In the JSON Schema, stands for a step. The verbs say what that is.
pub struct WrittenStep;

impl JsonSchema for WrittenStep {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Step".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        true.into()
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterSpec {
    /// An existing cluster: no faults, no destroy, no image loading. Empty means a kind cluster.
    #[expect(dead_code, reason = "read from the source, once params are known")]
    pub kubeconfig: Option<String>,
    /// From "1.29" to "1.34". Empty means the newest.
    #[schemars(with = "Option<Kubernetes>")]
    #[expect(dead_code, reason = "read from the source, once params are known")]
    pub kubernetes: Option<Value>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    /// Required where there is a judge.
    #[schemars(with = "Option<String>", extend("enum" = ["reproduced", "healthy"]))]
    pub expect: Option<Verdict>,
    #[serde(default)]
    pub params: Map<String, Value>,
    /// Replaces images of the scenario or the stack. `path` and `entrypoint` stay unless they are given.
    #[serde(default)]
    #[schemars(!default)]
    pub images: IndexMap<String, ImageSpec>,
    /// The stacks that it runs on. By default, all.
    pub stacks: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageSpec {
    /// An image in Docker or in a registry.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// A Linux binary: beside this file, beside hubspoke, or on PATH.
    pub binary: Option<PathBuf>,
    /// Where a bare binary goes in the image. By default `/` and the image's name.
    pub path: Option<String>,
    /// Of an image made from a bare binary. By default, the binary.
    pub entrypoint: Option<Vec<String>>,
    #[serde(skip)]
    pub dir: PathBuf,
    /// The name in its file. Its key in a plan differs if another stack has that name too.
    #[serde(skip)]
    pub name: String,
}

impl ImageSpec {
    /// With the source of `other`, which is a variant's.
    pub fn replaced_by(&self, other: &Self) -> Self {
        let path = other.path.clone().or(self.path.clone());
        Self { path, entrypoint: other.entrypoint.clone().or(self.entrypoint.clone()), ..other.clone() }
    }

    /// Another release, from the same repository. A binary has none, and so no default.
    pub fn at_tag(&self, tag: &str) -> Self {
        let reference = self.reference.as_deref().map(|reference| format!("{}:{tag}", repository(reference)));
        Self { reference, binary: None, ..self.clone() }
    }
}

fn repository(reference: &str) -> &str {
    let name = reference.split_once('@').map_or(reference, |(name, _digest)| name);
    match name.rsplit_once(':') {
        // A colon before a slash is that of a registry's port.
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => name,
    }
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub file: ScenarioFile,
    pub source: Located,
}

/// These names end up in container names, image tags and file names.
pub fn check_name(name: &str, what: &str, source: &Located) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.len() <= 100 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(plain) {
        return Ok(());
    }
    Err(source.error(format!("`{name}` is not a valid {what} name: use up to 100 letters, digits, `-`, `_` and `.`")))
}

pub fn check_images(images: &mut IndexMap<String, ImageSpec>, source: &Located) -> Result<()> {
    for (name, image) in images {
        let source = source.at("images").at(name);
        check_name(name, "image", &source)?;
        if name.contains(char::is_uppercase) || image.reference.is_some() && image.binary.is_some() {
            return Err(source.error("an image has a lower-case name, and `ref` or `binary` but not both"));
        }
        image.dir = source.dir().into();
        image.name = name.clone();
    }
    Ok(())
}

impl Scenario {
    /// A file, or a built-in scenario by name.
    pub fn find(name_or_path: &Path) -> Result<Self> {
        let name = name_or_path.to_string_lossy();
        if name_or_path.is_file() || is_meant_as_file(&name) {
            return Self::from_source(Located::read_one(name_or_path)?);
        }
        let built_in = Self::built_in()?;
        let names = built_in.iter().map(|scenario| &scenario.file.name);
        let found = built_in.iter().find(|scenario| scenario.file.name == name).cloned();
        found.ok_or_else(|| Error::input(unknown("scenario", &name, names)))
    }

    /// What finds it again: the name of a built-in one, or else the path.
    pub fn argument(&self) -> String {
        let path = self.source.file();
        let is_built_in = embedded::root().is_ok_and(|root| path.starts_with(root));
        if is_built_in { self.file.name.clone() } else { path.display().to_string() }
    }

    pub fn built_in() -> Result<Vec<Self>> {
        let mut scenarios = Vec::new();
        for dir in BUILT_IN_DIRS {
            scenarios.extend(Self::all_in(&embedded::root()?.join(dir))?);
        }
        Ok(scenarios)
    }

    /// The `.yaml` files directly in `dir`.
    pub fn all_in(dir: &Path) -> Result<Vec<Self>> {
        let entries = std::fs::read_dir(dir).input(format!("cannot read {}", dir.display()))?;
        let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|end| end == "yaml"));
        files.sort();
        files.iter().map(|file| Self::from_source(Located::read_one(file)?)).collect()
    }

    pub fn from_source(mut source: Located) -> Result<Self> {
        if !source.value().is_object() {
            return Err(source.error("a scenario is a map with `name`, `clusters` and `steps`"));
        }
        if let Some(other) = source.value()["beside"].as_str() {
            let other = locate(other, &source).map_err(|cause| source.at("beside").error(cause))?;
            source = borrowed::resolve(source.beside(&other), &other)?;
        }
        let mut file: ScenarioFile = source.decode(source.value().clone())?;
        check_name(&file.name, "scenario", &source.at("name"))?;
        check_images(&mut file.images, &source)?;
        allowed::check_declaration(&source)?;
        check_clusters(&source.at("clusters"))?;
        for (name, variant) in &mut file.variants {
            check_images(&mut variant.images, &source.at("variants").at(name))?;
            check_variant(name, variant, &source)?;
        }
        check_params_on(&file, &source)?;
        if file.variants.is_empty() {
            file.variants.insert("default".into(), Variant::default());
        }
        Ok(Self { file, source })
    }
}

fn is_meant_as_file(name: &str) -> bool {
    name.contains('/') || name.ends_with(".yaml") || name.ends_with(".yml")
}

/// The file of the scenario that `source` names.
fn locate(name: &str, source: &Located) -> Result<PathBuf> {
    if !is_meant_as_file(name) {
        let root = embedded::root()?;
        let found =
            BUILT_IN_DIRS.iter().map(|dir| root.join(dir).join(format!("{name}.yaml"))).find(|file| file.exists());
        return found
            .ok_or_else(|| Error::input(format!("no scenario `{name}` is built in; `hubspoke list` shows all")));
    }
    let path = source.dir().join(name);
    if path.is_dir() {
        return Err(Error::input(format!("{} is a directory; name a scenario's file in it", path.display())));
    }
    path.canonicalize().input(format!("cannot find {}", path.display()))
}

fn check_clusters(clusters: &Located) -> Result<()> {
    if !(1..=MAX_CLUSTERS).contains(&clusters.keys().len()) {
        return Err(clusters.error(format!("a scenario has 1 to {MAX_CLUSTERS} clusters")));
    }
    for name in clusters.keys() {
        let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        if !is_plain || !(1..=MAX_CLUSTER_NAME).contains(&name.len()) || name.starts_with('-') || name.ends_with('-') {
            let rule = format!("use up to {MAX_CLUSTER_NAME} lower-case letters, digits and inner `-`");
            return Err(clusters.at(&name).error(format!("`{name}` is not a valid cluster name: {rule}")));
        }
    }
    Ok(())
}

/// A stack has to be known by name, so that a misspelt one is not passed over in silence.
fn check_params_on(file: &ScenarioFile, scenario: &Located) -> Result<()> {
    let mut known: IndexSet<&str> = BUILT_IN_STACKS.into_iter().collect();
    known.extend(file.variants.values().flat_map(|variant| variant.stacks.iter().flatten()).map(String::as_str));
    for (stack, params) in &file.params_on {
        let source = scenario.at("paramsOn").at(stack);
        if !known.contains(stack.as_str()) {
            let cause = unknown("stack", stack, known);
            return Err(source.error(format!("{cause} (name one of your own in a variant's `stacks`)")));
        }
        check_overrides(params, &source, scenario)?;
    }
    Ok(())
}

/// `params` stand at `source`, and replace some of the scenario's.
fn check_overrides(params: &Map<String, Value>, source: &Located, scenario: &Located) -> Result<()> {
    let declared = scenario.at("params").keys();
    for param in params.keys() {
        let given = source.at(param);
        if !declared.contains(param) {
            return Err(given.error(unknown("param", param, &declared)));
        }
        allowed::check_value(scenario, param, &given.spelled()).map_err(|cause| given.error(cause))?;
    }
    Ok(())
}

fn check_variant(name: &str, variant: &Variant, scenario: &Located) -> Result<()> {
    let source = scenario.at("variants").at(name);
    check_name(name, "variant", &source)?;
    check_overrides(&variant.params, &source.at("params"), scenario)?;
    if variant.expect == Some(Verdict::Inconclusive) {
        return Err(source.at("expect").error("`inconclusive` never passes; expect `reproduced` or `healthy`"));
    }
    Ok(())
}
