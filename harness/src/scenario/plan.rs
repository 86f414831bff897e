//! One variant of a scenario with its stacks and values settled.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::allowed::{self, Allowed};
use super::file::Variant;
use super::validate::{Needs, Validator};
use super::{ImageSpec, Located, Scenario, Stack, Vars, Verdict};
use crate::error::{Context, Error, Result, unknown};

/// What the user chose beyond the file.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub variant: Option<String>,
    /// `NAME|DIR` for all clusters, or `CLUSTER=NAME|DIR` for one.
    pub stacks: Vec<String>,
    pub set: Vec<(String, String)>,
    pub offline: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub scenario: Scenario,
    pub variant: String,
    pub expect: Option<Verdict>,
    pub params: Map<String, Value>,
    pub stack_params: Map<String, Value>,
    pub images: IndexMap<String, ImageSpec>,
    /// Each cluster's kubeconfig, if it is an existing one.
    pub clusters: IndexMap<String, Option<PathBuf>>,
    pub offline: bool,
    pub needs: Needs,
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

    fn all(&self) -> impl DoubleEndedIterator<Item = &Arc<Stack>> {
        std::iter::once(&self.default).chain(self.by_cluster.values())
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
        let mut params = scenario.file.params.clone();
        params.extend(variant.params.clone());
        // Reversed, so that the default stack has the last word on a name that two stacks share.
        let mut stack_params: Map<String, Value> = stacks.all().rev().flat_map(|stack| stack.params.clone()).collect();
        let mut images: IndexMap<String, ImageSpec> =
            stacks.all().rev().flat_map(|stack| stack.images.clone()).collect();
        images.extend(scenario.file.images.clone());
        for (key, text) in &choices.set {
            for value in [params.get_mut(key), stack_params.get_mut(key)].into_iter().flatten() {
                *value = typed_like(value, text).map_err(|cause| Error::Input(format!("--set {key}: {cause}")))?;
            }
        }
        check_allowed(&scenario.source, &params, choices)?;
        for stack in stacks.all() {
            check_allowed(&stack.source, &stack_params, choices)?;
        }
        let mut plan = Self {
            scenario: scenario.clone(),
            variant: name.into(),
            expect: variant.expect,
            clusters: IndexMap::new(),
            offline: choices.offline,
            needs: Needs::default(),
            params,
            stack_params,
            images,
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
        Vars {
            values: self.params.clone(),
            images: self.images.keys().map(|name| (name.clone(), name.clone())).collect(),
            allowed: self.scenario.file.allowed.clone(),
            ..Vars::default()
        }
    }

    pub(super) fn stack_allowed(&self) -> Allowed {
        self.stacks.all().rev().flat_map(|stack| stack.allowed.clone()).collect()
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

fn check_allowed(owner: &Located, params: &Map<String, Value>, choices: &Choices) -> Result<()> {
    for (name, value) in params {
        let Err(cause) = allowed::check_value(owner, name, value) else { continue };
        if choices.set.iter().any(|(key, _)| key == name) {
            return Err(Error::Input(format!("--set {name}: {cause}")));
        }
        return Err(owner.at("params").at(name).error(cause));
    }
    Ok(())
}

/// `--set` gives text. It takes the type of the value that it replaces, so `4.10` stays text where text was.
fn typed_like(old: &Value, text: &str) -> Result<Value, String> {
    let parsed = serde_json::from_str::<Value>(text).ok();
    match old {
        Value::String(_) => Ok(text.into()),
        Value::Null => Ok(parsed.unwrap_or_else(|| text.into())),
        _ => (parsed.filter(|new| std::mem::discriminant(new) == std::mem::discriminant(old)))
            .ok_or_else(|| format!("`{text}` is not of the same type as its default, {old}")),
    }
}
