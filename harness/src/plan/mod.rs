//! One variant of a scenario with its stacks and values settled.

mod call;
mod manifest;
mod parse;
mod scopes;
#[cfg(test)]
mod tests;
mod upload;
mod validate;
mod vars;
pub mod vet;
mod wanted;

pub use call::Call;
pub use parse::Step;
pub use validate::Validator;
pub use vars::Vars;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::error::{Context, Error, Result, unknown};
use crate::spec::allowed;
use crate::spec::file::Variant;
use crate::spec::spelling::Spelled;
use crate::spec::{ImageSpec, Located, Scenario, Stack, Verdict};
use scopes::{Chosen, Scopes};
use validate::Needs;

/// What the user chose beyond the file.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub variant: Option<String>,
    /// `NAME|DIR` for all clusters, or `CLUSTER=NAME|DIR` for one.
    pub stacks: Vec<String>,
    pub set: Vec<(String, String)>,
    pub offline: bool,
}

impl Choices {
    /// Applies `--set` to the params of `owner`, a scenario or `cluster`'s stack, and holds them to its `allowed`.
    pub(super) fn set_params(&self, owner: &Located, cluster: Option<&str>, vars: &mut Vars) -> Result<()> {
        let mut flags = HashMap::new();
        for (key, text) in &self.set {
            let name = cluster.and_then(|cluster| key.strip_prefix(cluster)?.strip_prefix('/')).unwrap_or(key);
            let Some(old) = vars.get(name) else { continue };
            let new = Spelled::typed_like(&old, text);
            vars.insert(name, new.map_err(|cause| Error::Input(format!("--set {key}: {cause}")))?);
            flags.insert(name, key);
        }
        for (name, value) in &vars.spellings {
            allowed::check_value(owner, name, value).map_err(|cause| match flags.get(name.as_str()) {
                Some(key) => Error::Input(format!("--set {key}: {cause}")),
                None => owner.at("params").at(name).error(cause),
            })?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub scenario: Scenario,
    pub variant: String,
    pub expect: Option<Verdict>,
    pub params: Map<String, Value>,
    /// These two are by name, or by `CLUSTER/NAME` where an earlier stack has that name.
    pub stack_params: Map<String, Value>,
    pub images: IndexMap<String, ImageSpec>,
    /// Each cluster's kubeconfig, if it is an existing one.
    pub clusters: IndexMap<String, Option<PathBuf>>,
    pub offline: bool,
    pub needs: Needs,
    vars: Vars,
    scopes: Scopes,
    stacks: Stacks,
}

#[derive(Clone, Debug)]
struct Stacks {
    default: Arc<Stack>,
    by_cluster: IndexMap<String, Arc<Stack>>,
}

impl Stacks {
    fn choose(scenario: &Scenario, choices: &Choices) -> Result<Self> {
        let (mut default, mut by_cluster) = (None, IndexMap::new());
        for choice in &choices.stacks {
            match choice.split_once('=').filter(|(cluster, _)| !cluster.contains('/')) {
                Some((cluster, _)) if !scenario.file.clusters.contains_key(cluster) => {
                    return Err(Error::Input(format!(
                        "--stack: {}",
                        unknown("cluster", cluster, scenario.file.clusters.keys())
                    )));
                }
                Some((cluster, stack)) => {
                    drop(by_cluster.insert(cluster.into(), Arc::new(Stack::find(stack, Path::new(""))?)))
                }
                None if default.is_some() => {
                    return Err(Error::Input("--stack: give one stack, or CLUSTER=STACK".into()));
                }
                None => default = Some(Stack::find(choice, Path::new(""))?),
            }
        }
        let own = || {
            let stack = Stack::find(scenario.file.stack.as_deref().unwrap_or("bundled"), scenario.source.dir());
            stack.map_err(|error| error.within(scenario.source.at("stack").place()))
        };
        Ok(Self { default: Arc::new(default.map_or_else(own, Ok)?), by_cluster })
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Stack>> {
        std::iter::once(&self.default).chain(self.by_cluster.values())
    }

    /// The default stack is first, unless no cluster runs it.
    fn by_precedence(&self, scenario: &Scenario) -> Vec<Chosen<'_>> {
        let mut stacks: Vec<Chosen> =
            self.by_cluster.iter().map(|(cluster, stack)| Chosen { cluster: Some(cluster), stack }).collect();
        let place = if stacks.len() < scenario.file.clusters.len() { 0 } else { stacks.len() };
        stacks.insert(place, Chosen { cluster: None, stack: &self.default });
        stacks
    }

    fn support(&self, variant: &Variant) -> bool {
        variant.stacks.as_ref().is_none_or(|names| self.all().all(|stack| names.contains(&stack.name)))
    }

    fn label(&self) -> String {
        let exceptions = self.by_cluster.iter().map(|(cluster, stack)| format!(",{cluster}={}", stack.name));
        self.default.name.clone() + &exceptions.collect::<String>()
    }
}

impl Plan {
    /// A validated plan for the chosen variant, or for every variant that supports the stacks.
    pub fn all(scenario: &Scenario, choices: &Choices) -> Result<Vec<Self>> {
        let stacks = Stacks::choose(scenario, choices)?;
        let (name, variants) = (&scenario.file.name, &scenario.file.variants);
        if let Some(chosen) = choices.variant.as_ref().filter(|chosen| !variants.contains_key(*chosen)) {
            return Err(Error::Input(format!("{name}: {}", unknown("variant", chosen, variants.keys()))));
        }
        let chosen = variants.iter().filter(|(name, _)| choices.variant.as_ref().is_none_or(|chosen| chosen == *name));
        let (supported, others): (Vec<_>, Vec<_>) = chosen.partition(|(_, variant)| stacks.support(variant));
        if let ([], [(variant, other), ..]) = (&supported[..], &others[..]) {
            let (label, only) = (stacks.label(), other.stacks.clone().unwrap_or_default().join(", "));
            let cause = format!("variant {variant} of {name} does not support stack {label}; it runs on: {only}");
            return Err(scenario.source.at("variants").at(variant).error(cause));
        }
        supported
            .into_iter()
            .map(|(name, variant)| Self::new(scenario, name, variant, stacks.clone(), choices))
            .collect()
    }

    fn new(scenario: &Scenario, name: &str, variant: &Variant, stacks: Stacks, choices: &Choices) -> Result<Self> {
        let mut vars = Vars { allowed: scenario.file.allowed.clone(), ..Vars::default() };
        vars.insert_all(&scenario.source.at("params"));
        vars.insert_all(&scenario.source.at("variants").at(name).at("params"));
        choices.set_params(&scenario.source, None, &mut vars)?;
        let scopes = Scopes::settle(scenario, &stacks.by_precedence(scenario), choices)?;
        let mut plan = Self {
            scenario: scenario.clone(),
            variant: name.into(),
            expect: variant.expect,
            clusters: IndexMap::new(),
            offline: choices.offline,
            needs: Needs::default(),
            params: vars.values.clone(),
            stack_params: scopes.params.values.clone(),
            vars,
            images: scopes.images.clone(),
            scopes,
            stacks,
        };
        plan.clusters = plan.kubeconfigs()?;
        plan.needs = Validator::whole(&plan)?;
        Ok(plan)
    }

    fn kubeconfigs(&self) -> Result<IndexMap<String, Option<PathBuf>>> {
        let kubeconfig = |name: &String| {
            let source = self.scenario.source.at("clusters").at(name).at("kubeconfig");
            let path: Option<String> = source.decode(self.vars().expander().expand(&source)?)?;
            // Absolute, because commands run beside the file and not where we do.
            let path = path.filter(|path| !path.is_empty()).map(|path| std::path::absolute(source.dir().join(path)));
            Ok((name.clone(), path.transpose().input(source.place())?))
        };
        self.scenario.file.clusters.keys().map(kubeconfig).collect()
    }

    /// The values that the first step sees. Images stand for themselves until a run has resolved them.
    pub fn vars(&self) -> Vars {
        Vars { images: self.images.keys().map(|name| (name.clone(), name.clone())).collect(), ..self.vars.clone() }
    }

    pub(super) fn stack_vars(&self, cluster: &str) -> Vars {
        self.scopes.of(cluster)
    }

    /// For reports: a number such as `4.10` is text here, so that it is shown as it was typed.
    pub fn params_as_written(&self) -> Map<String, Value> {
        self.params.keys().filter_map(|name| Some((name.clone(), self.vars.get(name)?.written))).collect()
    }

    /// Whether `--image FLAG=...` replaces the image under `key`. A plain name stands for every stack's.
    pub fn image_is_named(&self, key: &str, flag: &str) -> bool {
        key == flag || self.images.get(key).is_some_and(|image| image.name == flag)
    }

    pub fn steps(&self) -> Vec<Located> {
        self.scenario.source.at("steps").elements()
    }

    pub fn stack_of(&self, cluster: &str) -> &Stack {
        self.stacks.by_cluster.get(cluster).unwrap_or(&self.stacks.default)
    }

    /// `bundled`, or for a mixed install `bundled,spoke=upstream`.
    pub fn stack_label(&self) -> String {
        self.stacks.label()
    }
}
