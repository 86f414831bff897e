//! Finds and parses scenario files, and validates everything in them except the steps.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::allowed::{self, Allowed};
use super::image::check_images;
use super::{BUILT_IN_STACKS, ImageSpec, KubernetesComponent, KubernetesVersion, Located, Stack, from_beside};
use crate::embedded;
use crate::error::{Context, Error, Result, UnknownName};

/// A node's name must fit 63 characters, including the run ID before the cluster name and `-control-plane` after.
const MAX_CLUSTER_NAME: usize = 30;
const MAX_CLUSTERS: usize = 100;
const BUILT_IN_DIRS: [&str; 5] = [
    "scenarios",
    "scenarios/examples",
    "scenarios/examples/upstream",
    "scenarios/examples/argocd",
    "scenarios/examples/karmada",
];

/// The result of a `judge` step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The symptom held until the end of the wait.
    Reproduced,
    /// The healthy state held.
    Healthy,
    /// Neither state held, both held, or the run ended early. This verdict never passes.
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
    /// A one-line summary of the scenario.
    #[serde(default)]
    pub about: String,
    /// The bug report that the scenario reproduces, such as the URL of an issue.
    pub source: Option<String>,
    /// Another scenario, given as a file or a built-in name. Relative paths start in that scenario's directory.
    #[expect(dead_code, reason = "read from the source, before the rest is decoded")]
    pub beside: Option<String>,
    /// The stack to use if `--stack` is not given: a built-in name or a directory. Defaults to `bundled`.
    pub stack: Option<String>,
    /// Params and their default values. Steps refer to a param as `${name}`, and `--set` overrides it.
    #[serde(default)]
    #[expect(dead_code, reason = "read from the source, which keeps how each number is spelled")]
    pub params: Map<String, Value>,
    /// Different defaults for `params`, keyed by stack name. They apply if a cluster runs that stack.
    #[serde(default)]
    #[schemars(!default)]
    pub params_on: IndexMap<String, Map<String, Value>>,
    /// The allowed values of each param. Any other value is rejected.
    #[serde(default)]
    pub allowed: Allowed,
    /// Container images by name. Steps refer to an image as `${images.name}`, and `--image` overrides it.
    #[serde(default)]
    #[schemars(!default)]
    pub images: IndexMap<String, ImageSpec>,
    /// Overridden images that do not have to run. Every other overridden image must have run when the steps end.
    #[serde(default)]
    pub may_not_run: Vec<String>,
    pub clusters: IndexMap<String, Option<ClusterSpec>>,
    #[serde(default)]
    #[schemars(!default)]
    pub variants: IndexMap<String, Variant>,
    #[schemars(with = "Vec<WrittenStep>")]
    #[expect(dead_code, reason = "read from the source, which keeps the line numbers")]
    pub steps: Vec<Value>,
}

/// The placeholder for a step in the JSON Schema. `plan::schema` replaces it with the schemas of the verbs.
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
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(dead_code, reason = "read from the source, once params are known")]
pub struct ClusterSpec {
    /// The kubeconfig of an existing cluster, which supports no faults, `destroy` or image loading. If it is empty, a
    /// kind cluster is created.
    pub kubeconfig: Option<String>,
    /// The name of settings that the cluster's stack defines. The other keys add to them.
    pub preset: Option<String>,
    /// The Kubernetes version. If it is empty, the cluster runs 1.34.
    #[schemars(with = "Option<KubernetesVersion>")]
    pub kubernetes: Option<Value>,
    /// The number of worker nodes, which are named `worker1`, `worker2` and so on.
    #[schemars(extend("type" = ["integer", "string"]))]
    pub workers: Option<Value>,
    /// Runs only etcd, the API server and the controller manager. The cluster has no node and runs no pod.
    #[schemars(extend("type" = ["boolean", "string"]))]
    pub api_only: Option<Value>,
    /// For each component, a map from a flag's name to its value.
    #[schemars(with = "Option<BTreeMap<KubernetesComponent, Map<String, Value>>>")]
    pub flags: Option<Value>,
    /// Whether each feature gate is enabled, in every component.
    #[schemars(with = "Option<Map<String, Value>>")]
    pub feature_gates: Option<Value>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    /// The expected verdict. Required if the scenario has a `judge` step.
    #[schemars(with = "Option<String>", extend("enum" = ["reproduced", "healthy"]))]
    pub expect: Option<Verdict>,
    #[serde(default)]
    pub params: Map<String, Value>,
    /// Overrides images of the scenario or the stack. An image keeps each key but `ref` and `binary` unless set here.
    #[serde(default)]
    #[schemars(!default)]
    pub images: IndexMap<String, ImageSpec>,
    /// The stacks that this variant runs on. Defaults to all stacks.
    pub stacks: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub file: ScenarioFile,
    pub source: Located,
}

/// Rejects a name that cannot be used in container names, image tags and file names.
pub fn check_name(name: &str, what: &str, source: &Located) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.len() <= 100 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(source.error(format!("`{name}` is not a valid {what} name: use up to 100 letters, digits, `-`, `_` and `.`")))
}

impl Scenario {
    /// Loads a scenario file, or a built-in scenario by name.
    pub fn find(name_or_path: &Path) -> Result<Self> {
        let name = name_or_path.to_string_lossy();
        if name_or_path.is_file() || looks_like_path(&name) {
            return Self::from_source(Located::read_one(name_or_path)?);
        }
        let built_in = Self::built_in()?;
        let names = built_in.iter().map(|scenario| &scenario.file.name);
        let found = built_in.iter().find(|scenario| scenario.file.name == name).cloned();
        found.ok_or_else(|| Error::input(UnknownName::new("scenario", &name, names)))
    }

    /// The command-line argument that selects this scenario: its name if it is built in, and otherwise its path.
    pub fn argument(&self) -> String {
        let path = self.source.file();
        let is_built_in = embedded::root().is_ok_and(|root| path.starts_with(root));
        if is_built_in { self.file.name.clone() } else { path.display().to_string() }
    }

    /// Whether its `stack` is a built-in one that needs a registry or a config.
    pub fn names_a_built_in_product(&self) -> bool {
        self.file.stack.as_deref().is_some_and(|name| name != "bundled" && Stack::is_built_in(name, self.source.dir()))
    }

    pub fn built_in() -> Result<Vec<Self>> {
        let mut scenarios = Vec::new();
        for dir in BUILT_IN_DIRS {
            scenarios.extend(Self::all_in(&embedded::root()?.join(dir))?);
        }
        Ok(scenarios)
    }

    /// Loads the `.yaml` files directly in `dir`.
    pub fn all_in(dir: &Path) -> Result<Vec<Self>> {
        let entries = std::fs::read_dir(dir).input(format!("cannot read {}", dir.display()))?;
        let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
        files.sort();
        files.iter().map(|file| Self::from_source(Located::read_one(file)?)).collect()
    }

    pub fn from_source(mut source: Located) -> Result<Self> {
        if !source.value().is_object() {
            return Err(source.error("a scenario is a map with `name`, `clusters` and `steps`"));
        }
        if let Some(other) = source.value()["beside"].as_str() {
            let other = locate(other, &source).map_err(|cause| source.at("beside").error(cause))?;
            source = from_beside::resolve(source.beside(&other), &other)?;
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

fn looks_like_path(name: &str) -> bool {
    name.contains('/') || name.ends_with(".yaml") || name.ends_with(".yml")
}

/// Returns the file of the scenario that the `beside` of `source` names.
fn locate(name: &str, source: &Located) -> Result<PathBuf> {
    if !looks_like_path(name) {
        let root = embedded::root()?;
        let found =
            BUILT_IN_DIRS.iter().map(|dir| root.join(dir).join(format!("{name}.yaml"))).find(|file| file.exists());
        return found
            .ok_or_else(|| Error::input(format!("no scenario `{name}` is built in; `hubspoke list` shows them all")));
    }
    let path = source.dir().join(name);
    if path.is_dir() {
        return Err(Error::input(format!("{} is a directory; name a scenario file in it", path.display())));
    }
    path.canonicalize().input(format!("cannot find {}", path.display()))
}

fn check_clusters(clusters: &Located) -> Result<()> {
    if !(1..=MAX_CLUSTERS).contains(&clusters.keys().len()) {
        return Err(clusters.error(format!("a scenario must have 1 to {MAX_CLUSTERS} clusters")));
    }
    for name in clusters.keys() {
        let has_valid_chars = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        if !has_valid_chars
            || !(1..=MAX_CLUSTER_NAME).contains(&name.len())
            || name.starts_with('-')
            || name.ends_with('-')
        {
            let rule =
                format!("use up to {MAX_CLUSTER_NAME} lower-case letters, digits and `-`, with no `-` at either end");
            return Err(clusters.at(&name).error(format!("`{name}` is not a valid cluster name: {rule}")));
        }
    }
    Ok(())
}

/// Each key of `paramsOn` must be a known stack name, so that a typo is not silently ignored.
fn check_params_on(file: &ScenarioFile, scenario: &Located) -> Result<()> {
    let mut known: IndexSet<&str> = BUILT_IN_STACKS.into_iter().collect();
    known.extend(file.variants.values().flat_map(|variant| variant.stacks.iter().flatten()).map(String::as_str));
    for (stack, params) in &file.params_on {
        let source = scenario.at("paramsOn").at(stack);
        if !known.contains(stack.as_str()) {
            let cause = UnknownName::new("stack", stack, known);
            return Err(source.error(format!("{cause} (a custom stack must be listed in a variant's `stacks`)")));
        }
        check_overrides(params, &source, scenario)?;
    }
    Ok(())
}

/// Validates `params`, which are written at `source` and override params of `scenario`.
fn check_overrides(params: &Map<String, Value>, source: &Located, scenario: &Located) -> Result<()> {
    let declared = scenario.at("params").keys();
    for param in params.keys() {
        let given = source.at(param);
        if !declared.contains(param) {
            return Err(given.error(UnknownName::new("param", param, &declared)));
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
